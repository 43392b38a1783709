//! Which policy applies to a queue or an exchange.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt::Write;

use fancy_regex::Regex;
use foldhash::HashMap;

use crate::{Behaviour, Policy, QueueKind};

/// A pattern that matches `name` and nothing else.
pub fn exact_pattern(name: &str) -> String {
    let mut pattern = String::from("^");
    for character in name.chars() {
        if character.is_ascii_control() || character == '\'' {
            let _ = write!(pattern, "\\x{:02x}", character as u32);
        } else {
            pattern.extend(r"\^$.|?*+()[]{}".contains(character).then_some('\\'));
            pattern.push(character);
        }
    }
    pattern + "$"
}

/// The one name that `pattern` matches, if it is of the form that [`exact_pattern`] usually writes.
fn exact_name(pattern: &str) -> Option<String> {
    let name = pattern.strip_prefix('^')?.strip_suffix('$')?.replace('\\', "");
    (exact_pattern(&name) == pattern).then_some(name)
}

const FOR_QUORUM_ONLY: &[&str] = &[
    "delivery-limit",
    "dead-letter-strategy",
    "max-in-memory-length",
    "max-in-memory-bytes",
    "target-group-size",
];
const FOR_CLASSIC_ONLY: &[&str] = &[
    "max-priority",
    "queue-mode",
    "ha-mode",
    "ha-params",
    "ha-sync-mode",
    "ha-promote-on-shutdown",
    "ha-promote-on-failure",
    "queue-master-locator",
];
const FOR_STREAMS_ONLY: &[&str] = &["max-age", "stream-max-segment-size-bytes", "initial-cluster-size"];
const NOT_FOR_STREAMS: &[&str] =
    &["expires", "message-ttl", "dead-letter-exchange", "dead-letter-routing-key", "max-length", "overflow"];

/// The broker matches by bytes, so that `.` takes half of an `ö`. Here each byte becomes a character.
fn bytewise(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { text.bytes().map(char::from).collect() }
}

fn compile(pattern: &str) -> Option<Regex> {
    Regex::new(&bytewise(pattern)).ok()
}

pub fn is_readable_pattern(pattern: &str) -> bool {
    exact_name(pattern).is_some() || compile(pattern).is_some()
}

/// `None` stands for an exchange.
fn is_meant_for(policy: &Policy, kind: Option<QueueKind>) -> bool {
    let scopes = match kind {
        None => ["exchanges"; 2],
        Some(QueueKind::Classic) => ["queues", "classic_queues"],
        Some(QueueKind::Quorum) => ["queues", "quorum_queues"],
        Some(QueueKind::Stream) => ["queues", "streams"],
        Some(QueueKind::Unknown) => ["queues"; 2],
    };
    policy.apply_to.as_deref().is_none_or(|to| to == "all" || scopes.contains(&to))
}

impl Policy {
    /// The broker passes over a whole policy if the queue's type lacks even one of its keys.
    pub fn key_unknown_to(&self, kind: QueueKind, behaviour: &Behaviour) -> Option<&'static str> {
        let unsupported: &[&[&str]] = match kind {
            QueueKind::Classic if behaviour.classic_leader_locator => &[FOR_QUORUM_ONLY, FOR_STREAMS_ONLY],
            QueueKind::Classic => &[FOR_QUORUM_ONLY, FOR_STREAMS_ONLY, &["queue-leader-locator"]],
            QueueKind::Quorum => &[FOR_CLASSIC_ONLY, FOR_STREAMS_ONLY],
            QueueKind::Stream => &[FOR_CLASSIC_ONLY, FOR_QUORUM_ONLY, NOT_FOR_STREAMS],
            QueueKind::Unknown => &[],
        };
        unsupported.iter().copied().flatten().copied().find(|key| self.definition.contains_key(*key))
    }
}

pub(crate) struct PolicyIndex<'a> {
    /// Frameworks make one policy per queue, so those are looked up, not matched.
    by_name: HashMap<String, Vec<&'a Policy>>,
    by_pattern: Vec<(&'a Policy, OnceCell<Option<Regex>>)>,
}

impl<'a> PolicyIndex<'a> {
    pub(crate) fn new(policies: &'a [Policy]) -> Self {
        let mut index = Self { by_name: HashMap::default(), by_pattern: Vec::new() };
        for policy in policies {
            match exact_name(&policy.pattern) {
                Some(name) => index.by_name.entry(name).or_default().push(policy),
                None => index.by_pattern.push((policy, OnceCell::new())),
            }
        }
        index
    }

    /// The policies that match, the highest first. `reported`, the broker's word, breaks ties and
    /// stands in for a pattern that only PCRE can read.
    pub(crate) fn matching(
        &self,
        name: &str,
        kind: Option<QueueKind>,
        reported: Option<&str>,
    ) -> Vec<&'a Policy> {
        let is_reported = |policy: &Policy| reported == Some(policy.name.as_str());
        let bytes = bytewise(name);
        let patterned = self.by_pattern.iter().filter(|(policy, regex)| {
            let regex = regex.get_or_init(|| compile(&policy.pattern));
            regex
                .as_ref()
                .and_then(|regex| regex.is_match(&*bytes).ok())
                .unwrap_or_else(|| is_reported(policy))
        });
        let named = self.by_name.get(name).into_iter().flatten().copied();
        let mut found: Vec<_> = named
            .chain(patterned.map(|(policy, _)| *policy))
            .filter(|policy| is_meant_for(policy, kind))
            .collect();
        found.sort_by_key(|policy| std::cmp::Reverse((policy.priority, is_reported(policy))));
        found
    }
}
