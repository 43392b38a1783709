use std::fmt;

use percent_encoding::percent_decode_str;

/// A password. It has no `Display`, and `Debug` hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    /// An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
}

impl Node {
    pub fn parse(text: &str, default_port: u16) -> Result<Self, InvalidUrl> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, port.parse().ok()),
            _ => (text, Some(default_port)),
        };
        let port = port.ok_or(InvalidUrl("its port is not a number from 0 to 65535"))?;
        match host.trim_matches(['[', ']']) {
            "" => Err(InvalidUrl("it names no host")),
            host => Ok(Self { host: host.to_owned(), port }),
        }
    }

    pub fn join(nodes: &[Self]) -> String {
        nodes.iter().map(Self::to_string).collect::<Vec<_>>().join(",")
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Never quotes the URL, which may hold a password.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidUrl(pub &'static str);

pub fn percent_decode(text: &str) -> Result<String, InvalidUrl> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| InvalidUrl("a % escape is not UTF-8; write a literal % as %25"))
}

/// Splits what follows `://` at its last @, so that a password can hold @, / and ? unescaped.
/// Behind the first option whose name starts with one of `options`, an @ belongs to a value.
pub fn split_login<'a>(text: &'a str, options: &[&str]) -> (Option<&'a str>, &'a str) {
    let starts_option = |at: &usize| options.iter().any(|name| text[at + 1..].starts_with(name));
    let end = text.match_indices(['?', '&']).map(|(at, _)| at).find(starts_option).unwrap_or(text.len());
    text[..end].rfind('@').map_or((None, text), |at| (Some(&text[..at]), &text[at + 1..]))
}
