//! What a queue runs with, once its arguments, policy and operator policy are merged.

use serde_json::Value;

use crate::{Arguments, Behaviour, QueueKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overflow {
    DropHead,
    RejectPublish,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    /// `None` is no limit.
    pub delivery_limit: Option<u64>,
    pub dead_letter_exchange: Option<String>,
    pub dead_letter_key: Option<String>,
    pub asks_at_least_once: bool,
    pub at_least_once: bool,
    /// Milliseconds.
    pub message_ttl: Option<u64>,
    /// Milliseconds.
    pub expires: Option<u64>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    /// A publish that it refuses is dead-lettered as well.
    pub dead_letters_refused: bool,
    /// Milliseconds. `None` leaves it to the broker's own setting, where the queue's type has timeouts at all.
    pub consumer_timeout: Option<u64>,
    /// The shortest delay of a retry, in milliseconds, if returns that do not count are delayed too.
    pub uncounted_retry_delay: Option<u64>,
    /// Whether any return is delayed.
    pub delays_retries: bool,
}

impl Settings {
    /// In messages or in bytes.
    pub fn has_length_limit(&self) -> bool {
        self.max_length.or(self.max_bytes).is_some()
    }

    /// Whether the queue can be full, and then refuses a publish.
    pub fn may_refuse(&self) -> bool {
        self.has_length_limit() && self.overflow == Overflow::RejectPublish
    }
}

pub(crate) struct Layers<'a> {
    pub(crate) arguments: &'a Arguments,
    pub(crate) policy: Option<&'a Arguments>,
    pub(crate) operator: Option<&'a Arguments>,
}

impl<'a> Layers<'a> {
    fn argument(&self, key: &str) -> Option<&'a Value> {
        self.arguments.iter().find_map(|(name, value)| (name.strip_prefix("x-")? == key).then_some(value))
    }

    /// The operator policy's value first, as it wins where values are not numbers.
    fn policies(&self, key: &'a str) -> impl Iterator<Item = &'a Value> + use<'a> {
        [self.operator, self.policy].into_iter().filter_map(move |definition| definition?.get(key))
    }

    fn numbers(&self, key: &'a str) -> impl Iterator<Item = i64> + use<'a> {
        self.policies(key).chain(self.argument(key)).filter_map(Value::as_i64)
    }

    fn lowest(&self, key: &'a str) -> Option<u64> {
        self.numbers(key).min().and_then(|number| number.try_into().ok())
    }

    fn argument_first(&self, key: &'a str) -> Option<&'a str> {
        self.argument(key).or_else(|| self.policies(key).next())?.as_str()
    }

    fn delivery_limit(&self, behaviour: &Behaviour) -> Option<u64> {
        let set = || self.numbers("delivery-limit");
        match set().min() {
            None => behaviour.default_limit,
            Some(_) if behaviour.negative_is_unlimited => {
                set().filter_map(|limit| limit.try_into().ok()).min()
            }
            Some(lowest) => Some(lowest.try_into().unwrap_or(0)),
        }
    }

    pub(crate) fn resolve(&self, kind: QueueKind, behaviour: &Behaviour) -> Settings {
        let quorum = kind == QueueKind::Quorum;
        let policy_overflow = self.policies("overflow").next().and_then(Value::as_str).filter(|_| quorum);
        let strategy = policy_overflow.or_else(|| self.argument_first("overflow"));
        // Quorum queues lack this strategy and fall back to dropping.
        let dead_letters_refused = !quorum && strategy == Some("reject-publish-dlx");
        let refuses = dead_letters_refused || strategy == Some("reject-publish");
        let overflow = if refuses { Overflow::RejectPublish } else { Overflow::DropHead };
        let asks_at_least_once =
            quorum && self.argument_first("dead-letter-strategy") == Some("at-least-once");
        let policy_expires = self.policies("expires").filter_map(Value::as_u64).min();
        let retry_delay =
            self.lowest("delayed-retry-min").filter(|delay| *delay > 0 && quorum && behaviour.delayed_retry);
        let delayed = self
            .policies("delayed-retry-type")
            .chain(self.argument("delayed-retry-type"))
            .next()
            .and_then(Value::as_str)
            .filter(|_| retry_delay.is_some());
        Settings {
            consumer_timeout: self.lowest("consumer-timeout").filter(|_| behaviour.times_out(kind)),
            uncounted_retry_delay: retry_delay.filter(|_| matches!(delayed, Some("all" | "returned"))),
            delays_retries: matches!(delayed, Some("all" | "returned" | "failed")),
            delivery_limit: self.delivery_limit(behaviour).filter(|_| quorum),
            dead_letter_exchange: self.argument_first("dead-letter-exchange").map(Into::into),
            dead_letter_key: self.argument_first("dead-letter-routing-key").map(Into::into),
            dead_letters_refused,
            asks_at_least_once,
            at_least_once: asks_at_least_once && overflow == Overflow::RejectPublish,
            message_ttl: self.lowest("message-ttl"),
            expires: policy_expires
                .filter(|_| quorum && behaviour.policy_expires_wins)
                .or(self.lowest("expires")),
            max_length: self.lowest("max-length"),
            max_bytes: self.lowest("max-length-bytes"),
            overflow,
        }
    }
}
