//! Finds sensitive values in text that has not been parsed.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use super::{MASK, Masker};

/// A name and what follows it, in JSON that does not parse, XML, PHP's serialization, a form, a query, jq or a log line.
/// With neither group, the start of a URL up to where its password would be.
static ASSIGNMENT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let (tag, php) = (r"<([\w:.-]+)(?:\s[^<>]*)?>", r#"\\*";(?:s:\d+|[id]):"#);
    let other = r#"(?:%5[Dd])?[\\"'\]?]*\s*(?:=>|[|=!]=|[:=])\s*"#;
    let login = r"[\w+.-]+://[\w.%+-]*:";
    Regex::new(&format!(r"{tag}|{login}|(?:%5[Bb])?([\w.-]+)(?:{php}|{other})")).ok()
});
/// A bare value goes on through groups of digits, as a card number does.
static VALUE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let quoted = r#"(?:\w+\()?(?:\\+".*?(?:\\+"|$)|"(?:[^"\\]|\\.)*"?|[bu]?'(?:[^'\\]|\\.)*'?)"#;
    let cookies = r#"[\w.-]+=[^\s&,;<>"'})]*(?:; [\w.-]+=[^\s;<>"']*)+"#;
    let iban = r"[A-Z]{2}[0-9]{2}(?: [A-Z0-9]{1,4}(?-u:\b))+";
    let bare = r#"(?i:bearer |basic |token )?[^\s&,;<>"'})]*(?: [0-9]{2,4}(?-u:\b))*"#;
    Regex::new(&format!("^(?s:{quoted}|{cookies}|{iban}|{bare})")).ok()
});

/// Of the object or array that `text` starts with. All of `text` if that is never closed.
fn nested_length(text: &str) -> usize {
    let (mut depth, mut backslashes, mut in_string) = (0_usize, 0_usize, false);
    // In JSON that is itself in a string, every quote has the backslashes of the first.
    let mut of_first_quote = None;
    let closes = |byte: u8| {
        match byte {
            b'"' => {
                let own = *of_first_quote.get_or_insert(backslashes);
                in_string ^= backslashes % (2 * own + 2) == own;
            }
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth -= 1,
            _ => {}
        }
        backslashes = if byte == b'\\' { backslashes + 1 } else { 0 };
        depth == 0
    };
    text.bytes().position(closes).map_or(text.len(), |last| last + 1)
}

/// Of the password that `text` starts with in a URL. 0 if it starts with a port, which options may follow.
fn password_length(text: &str) -> usize {
    let ends_host = |character: char| character.is_whitespace() || "/?\"'<>".contains(character);
    let login = &text[..text.find(ends_host).unwrap_or(text.len())];
    let is_port = |port: &str| port.parse::<u16>().is_ok();
    let has_options =
        login.split_once([';', ',', '&']).is_some_and(|(port, rest)| is_port(port) && rest.contains('='));
    login.rfind('@').filter(|_| !has_options).unwrap_or(0)
}

/// Of the value that `text` starts with. An unquoted one goes on through `,` and `)`, up to the next name.
fn value_length(text: &str, value: &Regex, assignment: &Regex) -> usize {
    let (first, rest) = text.split_at(value.find(text).map_or(0, |value| value.len()));
    if first.ends_with(['"', '\'']) || !rest.starts_with([',', ')']) {
        return first.len();
    }
    let rest = &rest[..assignment.find(rest).map_or(rest.len(), |next| next.start())];
    let ends = |character: char| character.is_whitespace() || "&;<>\"'\\}".contains(character);
    first.len()
        + rest.split(ends).next().unwrap_or_default().trim_end_matches([',', '(', ')', '.', ':']).len()
}

impl Masker {
    pub fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        if self.fields.is_empty() || !text.contains([':', '=', '<']) {
            return text.into();
        }
        let (Some(assignment), Some(value)) = (&*ASSIGNMENT, &*VALUE) else { return MASK.into() };
        let (mut masked, mut copied, mut at) = (String::new(), 0, 0);
        while let Some(found) = assignment.captures_at(text, at) {
            let (start, end) = (found.get_match().start(), found.get_match().end());
            let rest = &text[end..];
            let length = match (found.get(1), found.get(2)) {
                (Some(tag), _) if self.is_sensitive(tag.as_str()) && !text[..end].ends_with("/>") => {
                    rest.find(&format!("</{}", tag.as_str())).unwrap_or(rest.len())
                }
                // Its attributes may still be sensitive.
                (Some(tag), _) => {
                    at = start + 1 + tag.len();
                    continue;
                }
                (_, Some(name)) if self.is_sensitive(name.as_str()) => match rest.starts_with(['{', '[']) {
                    true => nested_length(rest),
                    false => match value_length(rest, value, assignment) {
                        length if self.is_count(name.as_str(), &rest[..length]) => 0,
                        length => length,
                    },
                },
                (None, None) => match password_length(rest) {
                    // The user's name may still be sensitive.
                    0 => {
                        at = text[..end].rfind('/').unwrap_or(end);
                        continue;
                    }
                    length => length,
                },
                _ => 0,
            };
            at = end + length;
            if length > 0 {
                masked.extend([&text[copied..end], MASK]);
                copied = at;
            }
        }
        if copied == 0 { text.into() } else { (masked + &text[copied..]).into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_text_that_does_not_parse() {
        let cases = [
            (r#"{"id": 1, "password": "a \" b", "cvv": 12"#, r#"{"id": 1, "password": ***, "cvv": ***"#),
            (r#"{"inner": "{\"secret\":\"x y\",\"n\":1}""#, r#"{"inner": "{\"secret\":***,\"n\":1}""#),
            (
                r#"<a token="t" n="1"><x:Password>p</x:Password>b</a>"#,
                r#"<a token=*** n="1"><x:Password>***</x:Password>b</a>"#,
            ),
            ("user=u&pwd=p&n=1 Authorization: Bearer abc.d", "user=u&pwd=***&n=1 Authorization: ***"),
            (r#"s:5:"token";s:3:"abc";s:1:"n";i:1;"#, r#"s:5:"token";s:3:***;s:1:"n";i:1;"#),
            (r#"s:8:\"password\";s:1:\"p\";"#, r#"s:8:\"password\";s:1:***;"#),
            ("user[password]=p&user%5Bpin%5D=1&n=1", "user[password]=***&user%5Bpin%5D=***&n=1"),
            (r#""credit_card":{"end":{"m":1},"number":"4"},"n":1"#, r#""credit_card":***,"n":1"#),
            ("card_number=4111 1111 1111 1111 failed", "card_number=*** failed"),
            (
                "{'password': b'p', 'n': 1} Authorization: Token t",
                "{'password': ***, 'n': 1} Authorization: ***",
            ),
            (r#".pin? == "1" | .token |= "t""#, r#".pin? == *** | .token |= ***"#),
            (
                "amqp://u:p@h:1/v redis://:p@h http://h:1/a@b",
                "amqp://u:***@h:1/v redis://:***@h http://h:1/a@b",
            ),
            (
                "jdbc:sqlserver://db:1433;user=sa;password=P@ss",
                "jdbc:sqlserver://db:1433;user=sa;password=***",
            ),
            ("https://x-access-token:a/b@h", "https://x-access-token:***"),
            ("secret_tokens=1", "secret_tokens=***"),
            ("pwd=a,b)c failed (pin=1).", "pwd=*** failed (pin=***)."),
            ("pwd=a,b,n=1,token='x y',z", "pwd=***,n=1,token=***,z"),
            (r#"\"cvv\":12,\"n\":1"#, r#"\"cvv\":***,\"n\":1"#),
            ("max_tokens=9,tokens=a,b", "max_tokens=9,tokens=***"),
            ("Cookie: a=1; session=s failed", "Cookie: *** failed"),
            ("iban: GB29 NWBK 6016 1331 9268 19 failed", "iban: *** failed"),
            (r#"pwd=Some("p") pin=u'1' n=1"#, "pwd=***) pin=*** n=1"),
            (r#""secret":{"a":"\"}","b":"p"},"n":1"#, r#""secret":***,"n":1"#),
            (r#"\"secret\":[\"\\\"]\",\"p\"],\"n\":1"#, r#"\"secret\":***,\"n\":1"#),
        ];
        for (text, masked) in cases {
            assert_eq!(Masker::new(&[], &[]).text(text), masked);
        }
    }
}
