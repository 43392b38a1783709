//! `${NAME}` and `${file:PATH}` in the config file's secrets.

use std::path::Path;

use lazaret_core::{Error, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::files;

fn look_up(name: &str, folder: &Path) -> Result<String> {
    match name.strip_prefix("file:") {
        Some(path) => Ok(files::read_text(&folder.join(path.trim()))?.trim_end_matches(['\r', '\n']).into()),
        None => std::env::var(name).map_err(|_| {
            Error::input(format!(
                "the environment variable {name} is not set; set it, or write $${{ for a plain ${{"
            ))
        }),
    }
}

/// In a URL's login or as an option's value, where a `/`, `@` or `&` of the secret's would end it.
fn needs_escaping(before: &str, after: &str) -> bool {
    let is_in_login = |rest: &str| {
        !rest.contains(['/', '@']) && after.split('/').next().is_some_and(|next| next.contains('@'))
    };
    before.rsplit_once("://").is_some_and(|(_, rest)| rest.ends_with('=') || is_in_login(rest))
}

/// Files are relative to `folder`.
pub(crate) fn fill_in(text: &mut String, folder: &Path) -> Result<()> {
    let (mut filled, mut rest) = (String::new(), text.as_str());
    while let Some((before, inside)) = rest.split_once("${") {
        if let Some(plain) = before.strip_suffix('$') {
            (filled, rest) = (filled + plain + "${", inside);
            continue;
        }
        let (name, after) = inside
            .split_once('}')
            .ok_or_else(|| Error::input("a ${ is never closed; add the }, or write $${ for a plain ${"))?;
        let secret = look_up(name.trim(), folder)?;
        filled += before;
        let outline: String = after.split("${").map(|part| part.rsplit('}').next().unwrap_or(part)).collect();
        match needs_escaping(&filled, &outline) {
            true => filled.extend(utf8_percent_encode(&secret, NON_ALPHANUMERIC)),
            false => filled += &secret,
        }
        rest = after;
    }
    *text = filled + rest;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_escaped_only_where_it_is_one_part_of_a_url() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("s"), "\u{feff}a/b@${c}\r\n").unwrap();
        let filled = |text: &str| {
            let mut text = text.to_owned();
            fill_in(&mut text, folder.path()).map(|()| text).unwrap_or_else(|error| error.message)
        };
        let escaped = "a%2Fb%40%24%7Bc%7D";
        assert_eq!(
            filled("amqp://${file:./s}:${file:./s}@mq/shop"),
            format!("amqp://{escaped}:{escaped}@mq/shop")
        );
        assert_eq!(
            filled("tcp://mq?jms.password=${file:s}&x=1"),
            format!("tcp://mq?jms.password={escaped}&x=1")
        );
        assert_eq!(filled("https://chat/${file:s}"), "https://chat/a/b@${c}");
        assert_eq!(filled("${file:s} $${x}"), "a/b@${c} ${x}");
        assert!(
            filled("${LAZARET_UNSET}").contains("LAZARET_UNSET is not set")
                && filled("pw${x").contains("never closed")
        );
    }
}
