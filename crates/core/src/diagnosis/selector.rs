//! A JMS selector with which consumers skip one kind of message.

use std::collections::BTreeMap;

use lazaret_amqp::Property;
use serde::Serialize;
use serde_json::Value;

use crate::frameworks::Framework;
use crate::{Masker, Message, json, marks};

const RESERVED: [&str; 12] =
    ["null", "true", "false", "not", "and", "or", "between", "like", "in", "is", "escape", "xpath"];

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Selector {
    /// For consumers.
    pub skip: String,
    /// Its opposite, for `capture --selector`.
    pub take: String,
    /// How many other messages it would skip too, and of how many.
    pub collateral: [u64; 2],
}

fn literal(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if text.len() <= 255 && !text.contains(char::is_control) => {
            Some(format!("'{}'", text.replace('\'', "''")))
        }
        Value::Bool(flag) => Some(flag.to_string().to_uppercase()),
        Value::Number(number) => number.as_i64().map(|number| number.to_string()),
        _ => None,
    }
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || "_$".contains(character))
        && !RESERVED.iter().any(|word| name.eq_ignore_ascii_case(word))
}

/// What a selector can test, as it was before the message died.
fn facts(message: &Message, masker: &Masker) -> Vec<(String, String)> {
    let view = message.view();
    let framework = Framework::of(&view);
    let is_usable = |name: &String| {
        is_identifier(name)
            && !masker.is_sensitive(name)
            && !marks::is_own(name.as_bytes())
            && !framework.is_some_and(|framework| framework.is_stale(name.as_bytes()))
    };
    let fields = [("JMSType", Property::Type), ("JMSMessageID", Property::MessageId)];
    let fields =
        fields.into_iter().filter_map(|(name, field)| Some((name.to_owned(), view.property(field)?.into())));
    let all = json::headers(&view).into_iter().filter(|(name, _)| is_usable(name)).chain(fields);
    all.filter_map(|(name, value)| Some((name, literal(&value)?))).collect()
}

/// `None` if no property that all of `poison` share sets it apart from `dead` letters of other classes and from
/// `live` messages, among which there may be more poison.
pub fn selector_without(
    poison: &[Message],
    dead: &[Message],
    live: &[Message],
    masker: &Masker,
) -> Option<Selector> {
    let mut shared: BTreeMap<(String, String), [usize; 3]> = BTreeMap::new();
    for (side, messages) in [poison, dead, live].into_iter().enumerate() {
        messages
            .iter()
            .flat_map(|message| facts(message, masker))
            .for_each(|fact| shared.entry(fact).or_default()[side] += 1);
    }
    let is_rare = |some: usize, all: &[Message]| 2 * some <= all.len();
    // One message is told by its id alone, since whatever else it has may be true of healthy ones too.
    shared.retain(|(name, _), [own, among_dead, among_live]| {
        *own == poison.len()
            && (name == "JMSMessageID") == (poison.len() == 1)
            && is_rare(*among_live, live)
            && (is_rare(*among_dead, dead) || !live.is_empty())
    });
    let ((name, value), [_, among_dead, among_live]) =
        shared.into_iter().min_by_key(|((name, _), [_, dead, live])| (*live, *dead, name != "JMSType"))?;
    Some(Selector {
        // A comparison with a missing property is unknown, and would skip those messages too.
        skip: format!("{name} IS NULL OR {name} <> {value}"),
        take: format!("{name} = {value}"),
        collateral: [(among_dead + among_live) as u64, (dead.len() + live.len()) as u64],
    })
}
