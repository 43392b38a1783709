//! Hides the values of sensitive fields.

mod text;

use std::borrow::Cow;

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
}
