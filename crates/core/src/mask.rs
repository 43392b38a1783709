//! Hides the values of sensitive fields.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

const MASK: &str = "***";

const DEFAULT_FIELDS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "pwd",
    "secret",
    "secrets",
    "token",
    "tokens",
    "api_key",
    "api_keys",
    "access_key",
    "private_key",
    "authorization",
    "cookie",
    "cookies",
    "credential",
    "credentials",
    "card_number",
    "credit_card",
    "pan",
    "cvv",
    "cvc",
    "pin",
    "iban",
    "ssn",
];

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

#[derive(Debug, Clone)]
pub struct Masker {
    /// In lower case, without separators.
    fields: Vec<String>,
}

/// A name's words in lower case and run together. `apiKey`, `API_KEY` and `api-key` are all alike.
#[derive(Default)]
struct RunTogether {
    joined: String,
    starts: Vec<usize>,
    /// Where a word may start as well, as at the second T of `JWTToken`.
    after_acronyms: Vec<usize>,
}

fn run_together(name: &str) -> RunTogether {
    let mut own = RunTogether { joined: String::with_capacity(name.len()), ..RunTogether::default() };
    let (mut last, mut last_at) = (' ', 0);
    for character in name.chars() {
        let at = own.joined.len();
        if character.is_alphabetic() {
            if !last.is_alphabetic() || (last.is_lowercase() && character.is_uppercase()) {
                own.starts.push(at);
            } else if last.is_uppercase() && character.is_lowercase() && own.starts.last() != Some(&last_at) {
                own.after_acronyms.push(last_at);
            }
            own.joined.extend(character.to_lowercase());
        }
        (last, last_at) = (character, at);
    }
    own
}

pub(crate) fn words(name: &str) -> Vec<String> {
    let RunTogether { joined, starts, .. } = run_together(name);
    let ends = starts.iter().skip(1).copied().chain([joined.len()]);
    starts.iter().zip(ends).map(|(start, end)| joined[*start..end].into()).collect()
}

impl Masker {
    /// The default list with `add` and without `remove`.
    pub fn new(add: &[String], remove: &[String]) -> Self {
        let plain = |name: &str| run_together(name).joined;
        let mut fields: Vec<_> =
            DEFAULT_FIELDS.iter().copied().chain(add.iter().map(String::as_str)).map(plain).collect();
        fields.retain(|field| !field.is_empty() && !remove.iter().any(|name| plain(name) == *field));
        Self { fields }
    }

    /// Masks nothing.
    pub fn off() -> Self {
        Self { fields: Vec::new() }
    }

    /// Whole words must match, so that `pin` hides `cardPin` and not `shipping`.
    pub fn is_sensitive(&self, name: &str) -> bool {
        let RunTogether { joined, starts, after_acronyms } = run_together(name);
        let is_boundary = |at: usize| {
            at == joined.len() || [&starts, &after_acronyms].iter().any(|all| all.binary_search(&at).is_ok())
        };
        self.fields.iter().any(|field| {
            // A long name is unmistakable even when it is run together with others, as in `dbpassword`.
            let is_whole = |at| field.len() >= 8 || (is_boundary(at) && is_boundary(at + field.len()));
            let mut places = joined.as_bytes().windows(field.len()).enumerate();
            places
                .any(|(at, part)| part[0] == field.as_bytes()[0] && part == field.as_bytes() && is_whole(at))
        })
    }

    /// As in `max_tokens=4096`.
    fn is_count(&self, name: &str, value: &str) -> bool {
        let Some((kind, last)) = name.split_at_checked(name.len().saturating_sub("tokens".len())) else {
            return false;
        };
        last.eq_ignore_ascii_case("tokens") && value.parse::<u32>().is_ok() && !self.is_sensitive(kind)
    }

    pub fn value(&self, value: &mut Value) {
        match value {
            _ if self.fields.is_empty() => {}
            Value::String(text) => {
                if let Cow::Owned(masked) = self.text(text) {
                    *text = masked;
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(map) => {
                for (name, value) in map {
                    let counts =
                        matches!(&*value, Value::Number(number) if self.is_count(name, number.as_str()));
                    if self.is_sensitive(name) && !value.is_null() && !counts {
                        *value = MASK.into()
                    } else {
                        self.value(value)
                    }
                }
            }
            _ => {}
        }
    }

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
    use serde_json::json;

    use super::*;

    #[test]
    fn masks_by_whole_words_at_any_depth() {
        let mut value =
            json!({"shipping": 1, "a": [{"cardPin": 2, "X-API-Key": "k", "email": "e", "token": "t"}]});
        Masker::new(&["Email".into()], &["token".into()]).value(&mut value);
        assert_eq!(
            value,
            json!({"shipping": 1, "a": [{"cardPin": "***", "X-API-Key": "***", "email": "***", "token": "t"}]})
        );
    }

    #[test]
    fn masks_plurals_but_no_count_of_tokens() {
        let mut value =
            json!({"tokens": ["t"], "appSecrets": "s", "passwords": 1, "max_tokens": 9, "pins": 2});
        Masker::new(&[], &[]).value(&mut value);
        assert_eq!(
            value,
            json!({"tokens": "***", "appSecrets": "***", "passwords": "***", "max_tokens": 9, "pins": 2})
        );
    }

    #[test]
    fn an_acronym_ends_before_the_next_word() {
        let masker = Masker::new(&[], &[]);
        let names = [
            "JWTToken",
            "APISecret",
            "IBANNumber",
            "PINCode",
            "gr\u{f6}\u{df}eJWTToken",
            "SPAN",
            "SPANId",
            "Spin",
            "PANEL",
        ];
        assert_eq!(
            names.map(|name| masker.is_sensitive(name)),
            [true, true, true, true, true, false, false, false, false]
        );
    }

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
