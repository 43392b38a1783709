//! Masks the parts of an exception message that differ from letter to letter.
//!
//! It goes by the text alone, never by what came before, so that arrival order cannot change a class.

use crate::text::shorten;

pub(super) const VALUE: &str = "<…>";
const LONGEST: usize = 400;

/// After one of these, a quoted word names a field and so belongs to the cause.
const NAMING_WORDS: &[&str] = &[
    "field",
    "property",
    "attribute",
    "column",
    "argument",
    "parameter",
    "constraint",
    "table",
    "relation",
    "method",
    "reading",
    "invoke",
    "because",
    "element",
    "missing",
    "required",
    "variable",
    "class",
    "type",
    "header",
];
const CALENDAR_WORDS: &[&str] = &[
    "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun", "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug",
    "Sep", "Oct", "Nov", "Dec", "AM", "PM", "UTC", "GMT",
];

fn is_word_part(character: char) -> bool {
    character.is_alphanumeric() || "_-+.@/\\%$#~".contains(character)
}

fn is_variable(word: &str) -> bool {
    word.contains(|character: char| character.is_numeric() || character == '@')
        || word.starts_with('/')
        || (word.len() >= 8
            && word.chars().all(|character| character.is_ascii_hexdigit() || character == '-'))
        || CALENDAR_WORDS.contains(&word)
}

fn names_a_field(quoted: &str, before: &str, after: &str) -> bool {
    let is_name = quoted.len() <= 80
        && quoted.chars().all(|character| character.is_alphabetic() || "_.()$-".contains(character));
    let previous = before.rsplit(|character: char| !character.is_alphabetic()).find(|word| !word.is_empty());
    let is_announced =
        previous.is_some_and(|word| NAMING_WORDS.iter().any(|naming| word.eq_ignore_ascii_case(naming)));
    let is_followed = [" is a required", " is required", " must ", " cannot be "]
        .iter()
        .any(|rest| after.starts_with(rest));
    // A message that is one quoted word is Python's KeyError.
    is_name && (is_announced || is_followed || (before.is_empty() && after.is_empty()))
}

/// The length of the quoted or braced text that `rest` starts with.
fn enclosed(rest: &str) -> Option<usize> {
    match rest.chars().next()? {
        '{' => Some(rest.rfind('}').map_or(rest.len(), |end| end + 1)),
        quote @ ('"' | '\'' | '`') => {
            let is_end = |(at, _): &(usize, &str)| !rest[at + 2..].starts_with(char::is_alphabetic);
            rest[1..].match_indices(quote).find(is_end).map(|(at, _)| at + 2)
        }
        _ => None,
    }
}

pub fn mask(message: &str) -> String {
    let line = shorten(
        message.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default(),
        10 * LONGEST,
    );
    let (mut masked, mut rest) = (String::new(), &*line);
    while let Some(first) = rest.chars().next() {
        let in_word = masked.ends_with(char::is_alphabetic) && first == '\'';
        let word = rest.find(|character| !is_word_part(character)).unwrap_or(rest.len());
        let (length, is_value) = match enclosed(rest).filter(|_| !in_word) {
            Some(length) => {
                (length, first == '{' || !names_a_field(&rest[1..length - 1], &masked, &rest[length..]))
            }
            None if rest[word..].starts_with("://") => {
                (rest.find(char::is_whitespace).unwrap_or(rest.len()), true)
            }
            None if word > 0 => {
                let word =
                    Some(rest[..word].trim_end_matches('.')).filter(|word| !word.is_empty()).unwrap_or(".");
                (word.len(), is_variable(word))
            }
            None => (first.len_utf8(), false),
        };
        if is_value {
            // A list of values, or a date with its time, is one value however long it is.
            let before = masked.trim_end_matches([' ', ',', ':', ';']);
            if before.ends_with(VALUE) { masked.truncate(before.len()) } else { masked.push_str(VALUE) }
        } else {
            masked.push_str(&rest[..length]);
        }
        rest = &rest[length..];
    }
    shorten(&masked, LONGEST).into_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn masks_values_and_keeps_field_names() {
        let cases = [
            ("order 42 for 'O'Neil' isn't paid.", "order <…> for <…> isn't paid."),
            ("ids [1, 2, 3] at Sat Jan 02 14:00:01 UTC 2027", "ids [<…>] at <…>"),
            (
                "GET https://a.example/x?y failed for bo@example.com at 10.0.0.1:80",
                "GET <…> failed for <…> at <…>",
            ),
            ("Missing field 'customer_id' in {\"a\": {}}\nmore", "Missing field 'customer_id' in <…>"),
            ("'sku'", "'sku'"),
        ];
        for (message, masked) in cases {
            assert_eq!(mask(message), masked);
        }
    }

    proptest! {
        #[test]
        fn no_digit_survives(message in "[a-c0-9'\"{}:/. é…]{0,40}") {
            let masked = mask(&message);
            prop_assert!(!masked.contains(char::is_numeric), "{}", masked);
        }
    }
}
