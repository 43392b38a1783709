//! Class names from Java serialization, found by scanning: no object graph is ever built.

use serde_json::{Value, json};

const CLASS_DESCRIPTOR: u8 = 0x72;
const MOST_NAMES: usize = 64;
const LONGEST_NAME: usize = 512;

/// A descriptor is its tag, the name, an 8-byte version, and a byte of flags.
fn name_at(bytes: &[u8]) -> Option<&str> {
    let [CLASS_DESCRIPTOR, high, low, rest @ ..] = bytes else { return None };
    let length = Some(usize::from(u16::from_be_bytes([*high, *low])))
        .filter(|length| (1..=LONGEST_NAME).contains(length))?;
    let is_serializable = rest.get(length + 8).is_some_and(|flags| flags & 0x06 != 0 && *flags < 0x20);
    let name = str::from_utf8(rest.get(..length).filter(|_| is_serializable)?).ok()?;
    name.chars().all(|character| character.is_alphanumeric() || "._$[;".contains(character)).then_some(name)
}

pub(super) fn class_names(bytes: &[u8]) -> Value {
    let mut names = Vec::new();
    for name in (0..bytes.len()).filter_map(|at| name_at(&bytes[at..])) {
        if !names.contains(&name) {
            names.push(name);
        }
        if names.len() == MOST_NAMES {
            break;
        }
    }
    json!({ "classes": names })
}
