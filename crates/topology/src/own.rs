//! The objects that Lazaret makes on a broker: their names, and the policies that it lays over others.

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Policy, Queue, QueueKind, exact_pattern};

/// Starts the name of every queue, exchange and policy that Lazaret makes.
pub const OWN_PREFIX: &str = "lazaret.";

/// The name of Lazaret's object of one `kind` for `queue`, within the protocol's 255 bytes.
pub fn own_name(kind: &str, queue: &str) -> String {
    // Anything else would need escaping in a URL, where a proxy may undo it.
    let plain: String = queue
        .chars()
        .filter(|character| character.is_ascii_alphanumeric() || "._-".contains(*character))
        .take(200)
        .collect();
    match plain == queue {
        true => format!("{OWN_PREFIX}{kind}.{queue}"),
        false => format!("{OWN_PREFIX}{kind}.{plain}~{:016x}", xxh3_64(queue.as_bytes())),
    }
}

/// Whether `name` is that of one of Lazaret's objects of this `kind`.
pub fn is_own(kind: &str, name: &str) -> bool {
    name.strip_prefix(OWN_PREFIX)
        .and_then(|rest| rest.strip_prefix(kind))
        .is_some_and(|rest| rest.starts_with('.'))
}

/// A policy of ours for one queue. A policy replaces the one below it whole, so a layer holds a copy of that
/// one's keys. Its name says which keys it sets itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    Protect,
    Limit,
    Route,
    Overflow,
    Keep,
}

impl Layer {
    pub fn name(self, queue: &str) -> String {
        let kind = match self {
            Self::Protect => "protect",
            Self::Limit => "fix-limit",
            Self::Route => "fix-route",
            Self::Overflow => "fix-overflow",
            Self::Keep => "fix-keep",
        };
        own_name(kind, queue)
    }

    pub fn of(policy: &Policy, queue: &str) -> Option<Self> {
        let all = [Self::Protect, Self::Limit, Self::Route, Self::Overflow, Self::Keep];
        all.into_iter().find(|layer| policy.name.starts_with(OWN_PREFIX) && policy.name == layer.name(queue))
    }

    /// The keys that `policy`, a layer of this kind, sets or leaves out on purpose.
    pub fn keys(self, policy: &Policy) -> &'static [&'static str] {
        let exchange = policy.definition.get("dead-letter-exchange").and_then(Value::as_str);
        match self {
            Self::Protect if exchange.is_some_and(|exchange| exchange.starts_with(OWN_PREFIX)) => {
                &["dead-letter-exchange", "dead-letter-strategy", "overflow"]
            }
            Self::Protect | Self::Limit => &["delivery-limit"],
            Self::Route => &["dead-letter-exchange", "dead-letter-routing-key"],
            Self::Overflow => &["overflow", "dead-letter-strategy"],
            Self::Keep => &["message-ttl", "expires", "max-length", "max-length-bytes", "overflow"],
        }
    }

    /// The policy that would be in force without this layer.
    pub fn below(self, queue: &Queue) -> Option<&Policy> {
        let own = self.name(&queue.name);
        queue.policies.iter().find(|policy| policy.name != own)
    }

    /// The layer that sets `keys` for `queue`. A null takes a key away.
    pub fn over(self, queue: &Queue, keys: &Value) -> Policy {
        let below = self.below(queue);
        let mut definition = below.map(|policy| policy.definition.clone()).unwrap_or_default();
        definition.extend(keys.as_object().cloned().unwrap_or_default());
        definition.retain(|_, value| !value.is_null());
        if definition.is_empty() {
            // The broker refuses an empty policy, and this key changes nothing on a queue without a length limit.
            definition.insert("overflow".into(), "reject-publish".into());
        }
        Policy {
            name: self.name(&queue.name),
            pattern: exact_pattern(&queue.name),
            apply_to: Some(if queue.kind == QueueKind::Quorum { "quorum_queues" } else { "queues" }.into()),
            // Well above, so that a policy added later does not take the layer away by chance.
            priority: below.map_or(0, |policy| policy.priority).max(0).saturating_add(1000),
            definition,
        }
    }
}
