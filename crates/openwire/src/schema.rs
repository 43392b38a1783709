//! The fields of each object, in the order of the broker's version 12 marshallers.

use std::sync::LazyLock;

pub const WIRE_FORMAT: u8 = 1;
pub const BROKER_INFO: u8 = 2;
pub const CONNECTION_INFO: u8 = 3;
pub const SESSION_INFO: u8 = 4;
pub const CONSUMER_INFO: u8 = 5;
pub const PRODUCER_INFO: u8 = 6;
pub const TRANSACTION_INFO: u8 = 7;
pub const DESTINATION_INFO: u8 = 8;
pub const KEEP_ALIVE: u8 = 10;
pub const SHUTDOWN: u8 = 11;
pub const REMOVE: u8 = 12;
pub const FLUSH: u8 = 15;
pub const CONNECTION_ERROR: u8 = 16;
pub const DISPATCH: u8 = 21;
pub const ACK: u8 = 22;
pub const PLAIN_MESSAGE: u8 = 23;
pub const BYTES_MESSAGE: u8 = 24;
pub const MAP_MESSAGE: u8 = 25;
pub const OBJECT_MESSAGE: u8 = 26;
pub const STREAM_MESSAGE: u8 = 27;
pub const TEXT_MESSAGE: u8 = 28;
pub const BLOB_MESSAGE: u8 = 29;
pub const RESPONSE: u8 = 30;
pub const EXCEPTION_RESPONSE: u8 = 31;
pub const QUEUE: u8 = 100;
pub const TOPIC: u8 = 101;
pub const TEMPORARY_QUEUE: u8 = 102;
pub const TEMPORARY_TOPIC: u8 = 103;
pub const MESSAGE_ID: u8 = 110;
pub const TRANSACTION_ID: u8 = 111;
pub const CONNECTION_ID: u8 = 120;
pub const SESSION_ID: u8 = 121;
pub const CONSUMER_ID: u8 = 122;
pub const PRODUCER_ID: u8 = 123;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Type {
    /// Of this many bytes. A boolean has one.
    Number(usize),
    Text,
    Blob,
    Object,
    List,
    Throwable,
}

use Type::{Blob, List, Number, Object, Text, Throwable};

const BOOL: Type = Number(1);
const INT: Type = Number(4);
const LONG: Type = Number(8);

pub(crate) type Fields = &'static [(&'static str, Type)];

const COMMAND: Fields = &[("command_id", INT), ("response_required", BOOL)];
#[rustfmt::skip]
const MESSAGE: Fields = &[
    ("producer_id", Object), ("destination", Object), ("transaction_id", Object), ("original_destination", Object),
    ("message_id", Object), ("original_transaction_id", Object), ("group_id", Text), ("group_sequence", INT),
    ("correlation_id", Text), ("persistent", BOOL), ("expiration", LONG), ("priority", Number(1)),
    ("reply_to", Object), ("timestamp", LONG), ("type", Text), ("content", Blob), ("properties", Blob),
    ("data_structure", Object), ("target_consumer_id", Object), ("compressed", BOOL), ("redelivery_counter", INT),
    ("broker_path", List), ("arrival", LONG), ("user_id", Text), ("received_by_bridge", BOOL), ("droppable", BOOL),
    ("cluster", List), ("broker_in_time", LONG), ("broker_out_time", LONG), ("first_for_consumer", BOOL),
];

/// `None` for a type that Lazaret does not know.
pub(crate) fn fields(kind: u8) -> Option<Fields> {
    type Joined = Vec<(&'static str, Type)>;
    static ALL: LazyLock<[Option<Joined>; 256]> =
        LazyLock::new(|| std::array::from_fn(|kind| parts(kind as u8).map(|parts| parts.concat())));
    ALL[usize::from(kind)].as_deref()
}

/// What the object inherits, and its own.
#[rustfmt::skip]
fn parts(kind: u8) -> Option<[Fields; 3]> {
    let own: Fields = match kind {
        WIRE_FORMAT => &[("magic", LONG), ("version", INT), ("properties", Blob)],
        BROKER_INFO => &[
            ("broker_id", Object), ("url", Text), ("peers", List), ("name", Text), ("slave", BOOL), ("master", BOOL),
            ("fault_tolerant", BOOL), ("duplex", BOOL), ("network", BOOL), ("connection", LONG), ("upload_url", Text),
            ("network_properties", Text),
        ],
        CONNECTION_INFO => &[
            ("connection_id", Object), ("client_id", Text), ("password", Text), ("user", Text), ("broker_path", List),
            ("master_connector", BOOL), ("manageable", BOOL), ("client_master", BOOL), ("fault_tolerant", BOOL),
            ("reconnect", BOOL), ("client_ip", Text),
        ],
        SESSION_INFO => &[("session_id", Object)],
        CONSUMER_INFO => &[
            ("consumer_id", Object), ("browser", BOOL), ("destination", Object), ("prefetch", INT), ("pending_limit", INT),
            ("dispatch_async", BOOL), ("selector", Text), ("client_id", Text), ("subscription", Text), ("no_local", BOOL),
            ("exclusive", BOOL), ("retroactive", BOOL), ("priority", Number(1)), ("broker_path", List),
            ("predicate", Object), ("network", BOOL), ("optimized_ack", BOOL), ("no_range_acks", BOOL),
            ("network_path", List),
        ],
        PRODUCER_INFO => &[
            ("producer_id", Object), ("destination", Object), ("broker_path", List), ("dispatch_async", BOOL), ("window", INT),
        ],
        TRANSACTION_INFO => &[("connection_id", Object), ("transaction_id", Object), ("step", Number(1))],
        DESTINATION_INFO => &[
            ("connection_id", Object), ("destination", Object), ("operation", Number(1)), ("timeout", LONG), ("broker_path", List),
        ],
        KEEP_ALIVE | SHUTDOWN | FLUSH | PLAIN_MESSAGE..=TEXT_MESSAGE => &[],
        REMOVE => &[("object_id", Object), ("last_delivered", LONG)],
        CONNECTION_ERROR => &[("exception", Throwable), ("connection_id", Object)],
        DISPATCH => &[("consumer_id", Object), ("destination", Object), ("message", Object), ("redelivery_counter", INT)],
        ACK => &[
            ("destination", Object), ("transaction_id", Object), ("consumer_id", Object), ("ack_type", Number(1)),
            ("first", Object), ("last", Object), ("count", INT), ("poison_cause", Throwable),
        ],
        BLOB_MESSAGE => &[("blob_url", Text), ("mime_type", Text), ("deleted_by_broker", BOOL)],
        RESPONSE => &[("answers", INT)],
        EXCEPTION_RESPONSE => &[("answers", INT), ("exception", Throwable)],
        // The filter of a consumer that another broker runs over a network bridge.
        91 => &[("broker_id", Object), ("message_ttl", INT), ("consumer_ttl", INT)],
        QUEUE..=TEMPORARY_TOPIC => &[("name", Text)],
        MESSAGE_ID => &[("text_view", Text), ("producer_id", Object), ("sequence", LONG), ("broker_sequence", LONG)],
        TRANSACTION_ID => &[("value", LONG), ("connection_id", Object)],
        // An XA transaction's id.
        112 => &[("format", INT), ("global", Blob), ("branch", Blob)],
        // The second is a broker's id.
        CONNECTION_ID | 124 => &[("value", Text)],
        SESSION_ID => &[("connection", Text), ("value", LONG)],
        CONSUMER_ID => &[("connection", Text), ("session", LONG), ("value", LONG)],
        PRODUCER_ID => &[("connection", Text), ("value", LONG), ("session", LONG)],
        _ => carried(kind)?,
    };
    let command = if matches!(kind, BROKER_INFO..=34 | 65 | 90 | 92) { COMMAND } else { &[] };
    Some([command, if is_message(kind) { MESSAGE } else { &[] }, own])
}

/// Lazaret has no use for these, but a message can carry any object, as an advisory does, and could not be read past it.
#[rustfmt::skip]
fn carried(kind: u8) -> Option<Fields> {
    Some(match kind {
        // RemoveSubscriptionInfo
        9 => &[("connection_id", Object), ("subscription", Text), ("client_id", Text)],
        // ControlCommand, JournalTrace
        14 | 53 => &[("text", Text)],
        // ConsumerControl
        17 => &[
            ("destination", Object), ("close", BOOL), ("consumer_id", Object), ("prefetch", INT), ("flush", BOOL),
            ("start", BOOL), ("stop", BOOL),
        ],
        // ConnectionControl
        18 => &[
            ("close", BOOL), ("exit", BOOL), ("fault_tolerant", BOOL), ("resume", BOOL), ("suspend", BOOL),
            ("brokers", Text), ("reconnect_to", Text), ("rebalance", BOOL), ("token", Blob),
        ],
        // ProducerAck
        19 => &[("producer_id", Object), ("size", INT)],
        // MessagePull
        20 => &[
            ("consumer_id", Object), ("destination", Object), ("timeout", LONG), ("correlation_id", Text), ("message_id", Object),
        ],
        // DataResponse, DataArrayResponse, IntegerResponse
        32 => &[("answers", INT), ("data", Object)],
        33 => &[("answers", INT), ("data", List)],
        34 => &[("answers", INT), ("result", INT)],
        // DiscoveryEvent
        40 => &[("service", Text), ("broker", Text)],
        // JournalTopicAck, JournalQueueAck, JournalTransaction
        50 => &[
            ("destination", Object), ("message_id", Object), ("sequence", LONG), ("subscription", Text), ("client_id", Text),
            ("transaction_id", Object),
        ],
        52 => &[("destination", Object), ("ack", Object)],
        54 => &[("transaction_id", Object), ("step", Number(1)), ("was_prepared", BOOL)],
        // SubscriptionInfo
        55 => &[
            ("client_id", Text), ("destination", Object), ("selector", Text), ("subscription", Text), ("subscribed_to", Object),
            ("no_local", BOOL),
        ],
        // PartialCommand, LastPartialCommand, ReplayCommand
        60 | 61 => &[("command_id", INT), ("data", Blob)],
        65 => &[("first", INT), ("last", INT)],
        // MessageDispatchNotification
        90 => &[("consumer_id", Object), ("destination", Object), ("sequence", LONG), ("message_id", Object)],
        // BrokerSubscriptionInfo
        92 => &[("broker_id", Object), ("name", Text), ("subscriptions", List)],
        _ => return None,
    })
}

pub fn is_message(kind: u8) -> bool {
    (PLAIN_MESSAGE..=BLOB_MESSAGE).contains(&kind)
}
