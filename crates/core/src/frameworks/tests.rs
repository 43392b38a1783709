use lazaret_topology::{Behaviour, Definitions, Topology, Version};
use serde_json::{Value, from_value, json};

use crate::replay::{Outgoing, Skip};
use crate::{Failure, Letter, LetterId, Message, State, Uid, json, marks};

struct Case {
    name: &'static str,
    queue: &'static str,
    properties: Value,
    body: String,
    /// Origin, message type, exception type, exception message, retries.
    read: Value,
    /// The headers and the body of a replay, or the reason for skipping it.
    replayed: Value,
}

fn died_in(queue: &str) -> Value {
    json!([{ "queue": queue, "reason": "rejected", "count": 1, "time": 1_798_000_000, "exchange": "", "routing-keys": [queue] }])
}

fn stamp(name: &str) -> String {
    format!(r"X-Message-Stamp-Symfony\Component\Messenger\Stamp\{name}")
}

fn cases() -> Vec<Case> {
    let case = |name, queue, headers: Value, body: &str, read, replayed| Case {
        name,
        queue,
        properties: json!({ "headers": headers }),
        body: body.into(),
        read,
        replayed,
    };
    let php = [
        r#"O:36:\"Symfony\\Component\\Messenger\\Envelope\":2:{s:9:\"\0X\0exceptionClass\";s:8:\"App\\Oops\";s:9:\"\0X\0exceptionMessage\";s:3:\"bad\";"#,
        r#"s:9:\"\0X\0retryCount\";i:3;O:9:\"SentToFailureTransportStamp\";s:45:\"\0Symfony\\Component\\Messenger\\Envelope\0message\";O:8:\"App\\Mail\":0:{}}"#,
    ];
    let easynetq = json!({
        "RoutingKey": "k", "Exchange": "x", "Queue": "q", "Exception": "System.FormatException: bad\n   at Shop.A.B()", "Message": "{\"a\":1}",
        "DateTime": "2027-01-02T03:04:05Z", "BasicProperties": { "Type": "Shop.Order", "TypePresent": true, "AppId": "no", "AppIdPresent": false, "Expiration": "00:00:30", "Headers": { "h": "dGV4dA==" } },
    });
    let sneakers = json!([{ "error_class": "KeyError", "error_message": "bad", "num_attempts": 6, "properties": { "headers": { "h": 1, "x-death": [] } } }, ["error", "earlier"]]);
    vec![
        case(
            "Spring AMQP",
            "q.dlq",
            json!({ "x-exception-message": "bad", "x-exception-stacktrace": "a.Wrapper: x\nCaused by: a.Oops: bad", "x-original-routingKey": "k", "__TypeId__": "T", "retry-count": 2, "x-delay": 5 }),
            "b",
            json!(["q", "T", "a.Oops", "bad", 2]),
            json!([{ "__TypeId__": "T" }, "b"]),
        ),
        case(
            "MassTransit",
            "other_error",
            json!({ "MT-Reason": "fault", "MT-Fault-InputAddress": "rabbitmq://h/v/q?bind=true", "MT-Fault-MessageType": "T", "MT-Fault-ExceptionType": "Oops", "MT-Fault-Message": "bad", "MT-Fault-RetryCount": 2, "MT-Redelivery-Count": 3, "MT-Fault-Address": "a" }),
            "b",
            json!(["q", "T", "Oops", "bad", 2]),
            json!([{ "MT-Fault-Address": "a" }, "b"]),
        ),
        case(
            "MassTransit",
            "q_skipped",
            json!({ "MT-Reason": "dead-letter" }),
            "b",
            json!(["q", null, null, null, null]),
            json!([{}, "b"]),
        ),
        case(
            "MassTransit",
            "q_error",
            json!({ "MT-Reason": "fault", "MT-Redelivery-Count": 3, "MT-Fault-Timestamp": "01/02/27 14:00:00 Z" }),
            r#"{"message":{"sum":1.50},"headers":{"MT-Redelivery-Count":3,"h":1}}"#,
            json!(["q", null, null, null, null]),
            json!([{}, r#"{"message":{"sum":1.50},"headers":{"h":1}}"#]),
        ),
        case(
            "NServiceBus",
            "error",
            json!({ "NServiceBus.FailedQ": "q", "NServiceBus.EnclosedMessageTypes": "T, A, Version=1", "NServiceBus.ExceptionInfo.ExceptionType": "Oops", "NServiceBus.ExceptionInfo.Message": "bad", "NServiceBus.Retries": "2" }),
            "b",
            json!(["q", "T", "Oops", "bad", 2]),
            json!([{ "NServiceBus.EnclosedMessageTypes": "T, A, Version=1" }, "b"]),
        ),
        case(
            "Rebus",
            "error",
            json!({ "rbs2-msg-type": "T", "rbs2-source-queue": "q", "rbs2-delivery-count": "6", "rbs2-error-details": "2 unhandled exceptions: 1/2/2027: A.FirstException: x\n   at A.B()\n1/2/2027: A.OopsException: bad\n   at A.B()" }),
            "b",
            json!(["q", "T", "A.OopsException", "bad", 6]),
            json!([{ "rbs2-msg-type": "T" }, "b"]),
        ),
        Case {
            properties: json!({ "type": "EasyNetQ.SystemMessages.Error, EasyNetQ" }),
            ..case(
                "EasyNetQ",
                "errors",
                json!({}),
                &easynetq.to_string(),
                json!(["q", "Shop.Order", "System.FormatException", "bad", null]),
                json!([{ "h": "text" }, "{\"a\":1}"]),
            )
        },
        case(
            "Wolverine",
            "dead",
            json!({ "exception-type": "Oops", "exception-message": "bad", "original-destination": "rabbitmq://queue/q", "message-type": "T", "attempts": "3", "failed-at": "x" }),
            "b",
            json!(["q", "T", "Oops", "bad", 3]),
            json!([{ "message-type": "T" }, "b"]),
        ),
        case(
            "Symfony Messenger",
            "failed",
            json!({ "type": "T", stamp("ErrorDetailsStamp"): r#"[{"exceptionClass":"Oops","exceptionMessage":"bad"}]"#, stamp("RedeliveryStamp"): r#"[{"retryCount":3},{"retryCount":0}]"#, stamp("SentToFailureTransportStamp"): r#"[{"originalReceiverName":"async"}]"# }),
            "b",
            json!([null, "T", "Oops", "bad", 3]),
            json!([{ "type": "T", stamp("ErrorDetailsStamp"): r#"[{"exceptionClass":"Oops","exceptionMessage":"bad"}]"# }, "b"]),
        ),
        case(
            "Symfony Messenger",
            "failed",
            json!({}),
            &php.concat(),
            json!([null, r"App\Mail", r"App\Oops", "bad", 3]),
            json!("messenger:failed:retry"),
        ),
        case(
            "Celery",
            "dlq",
            json!({ "task": "T", "id": "1", "retries": 3, "x-death": died_in("q") }),
            "b",
            json!(["q", "T", null, null, 3]),
            json!([{ "task": "T", "id": "1", "retries": 0 }, "b"]),
        ),
        case(
            "Celery",
            "dlq",
            json!({}),
            r#"{"task": "T", "kwargs": {}, "retries": 3}"#,
            json!([null, "T", null, null, 3]),
            json!([{}, r#"{"task":"T","kwargs":{},"retries":0}"#]),
        ),
        case(
            "Dramatiq",
            "q.XQ",
            json!({}),
            r#"{"queue_name":"q","actor_name":"T","args":[1.10],"options":{"retries":20,"eta":1,"traceback":"Traceback (most recent call last):\n  File \"a\"\nOops: bad\n"}}"#,
            json!(["q", "T", "Oops", "bad", 20]),
            json!([{}, r#"{"queue_name":"q","actor_name":"T","args":[1.10],"options":{"retries":0}}"#]),
        ),
        case(
            "Sneakers",
            "q-error",
            json!({ "retry_info": sneakers.to_string() }),
            "b",
            json!(["q", null, "KeyError", "bad", 6]),
            json!([{ "h": 1 }, "b"]),
        ),
        case(
            "Laravel",
            "q.failed",
            json!({ "laravel": { "attempts": 3, "x": 1 }, "x-death": died_in("q") }),
            r#"{"displayName":"T"}"#,
            json!(["q", "T", null, null, 3]),
            json!([{ "laravel": { "x": 1, "attempts": 0 } }, r#"{"displayName":"T"}"#]),
        ),
        case(
            "NestJS",
            "dlq",
            json!({ "x-death": died_in("q") }),
            r#"{"pattern":"T","data":1}"#,
            json!(["q", "T", null, null, null]),
            json!([{}, r#"{"pattern":"T","data":1}"#]),
        ),
        case(
            "Rascal",
            "dlq",
            json!({ "rascal": { "originalQueue": "a.q", "error": { "code": "Oops", "message": "bad" }, "recovery": { "a": { "q": { "republished": 2, "immediateNack": true } } } } }),
            "b",
            json!(["a.q", null, "Oops", "bad", 2]),
            json!([{ "rascal": { "originalQueue": "a.q" } }, "b"]),
        ),
        case(
            "Watermill",
            "poison",
            json!({ "reason_poisoned": "bad", "topic_poisoned": "t", "_watermill_requeuer_retries": "2", "_watermill_message_uuid": "u" }),
            "b",
            json!([null, null, null, "bad", 2]),
            json!([{ "_watermill_message_uuid": "u" }, "b"]),
        ),
        case(
            "Camel",
            "dlq",
            json!({ "CamelExceptionCaught": "a.Oops: bad", "x-death": died_in("q") }),
            "b",
            json!(["q", null, "a.Oops", "bad", null]),
            json!([{ "CamelExceptionCaught": "a.Oops: bad" }, "b"]),
        ),
    ]
}

fn message(case: &Case) -> Message {
    let properties = json::to_properties(case.properties.as_object().unwrap()).unwrap();
    Message { properties: properties.into(), body: case.body.clone().into(), ..Message::default() }
}

fn replay(message: Message) -> Result<Outgoing, Skip> {
    let (id, uid) = (LetterId(1), Uid { nonce: 1, first_id: LetterId(1) });
    let letter = Letter {
        id,
        uid,
        state: State::Captured,
        class: "".into(),
        source: Default::default(),
        origin: None,
        reason: "".into(),
        captured_at: 0,
        died_at: 0,
        revision: 0,
        message,
    };
    Outgoing::replay(&letter, "q", 3, &mut |_| {})
}

#[test]
fn every_framework_is_read_and_given_a_fresh_start() {
    assert!(
        // ActiveMQ's causes are read from real brokers.
        super::ALL[1..].iter().all(|framework| cases().iter().any(|case| case.name == framework.name))
    );
    for case in cases() {
        let message = message(&case);
        let (origin, failure) = Failure::locate(&message.view(), case.queue, None);
        assert_eq!(failure.framework, Some(case.name));
        assert_eq!(
            json!([
                origin,
                failure.message_type,
                failure.exception_type,
                failure.exception_message,
                failure.retries
            ]),
            case.read,
            "{}",
            case.name
        );
        match replay(message.clone()) {
            Ok(outgoing) => {
                assert_eq!(outgoing.message.view().property(lazaret_amqp::Property::Expiration), None);
                let others = outgoing.headers.as_table().filter(|header| !marks::is_own(header.name));
                let headers: Value = others
                    .map(|header| (String::from_utf8_lossy(header.name), json::from_field(header.field)))
                    .collect();
                assert_eq!(
                    json!([headers, String::from_utf8_lossy(&outgoing.message.body)]),
                    case.replayed,
                    "{}",
                    case.name
                );
            }
            Err(reason) => assert!(
                case.replayed.as_str().is_some_and(|words| reason.contains(words)),
                "{}: {reason}",
                case.name
            ),
        }
    }
}

#[test]
fn the_origin_is_not_a_queue_that_only_lent_its_name_or_its_headers() {
    let definitions = Definitions {
        queues: from_value(json!([{ "name": "a" }, { "name": "b" }])).unwrap(),
        exchanges: from_value(json!([{ "name": "x", "type": "direct" }])).unwrap(),
        bindings: from_value(
            json!([{ "source": "x", "routing_key": "k", "destination": "b", "destination_type": "queue" }]),
        )
        .unwrap(),
        ..Definitions::default()
    };
    let topology = Topology::new(definitions, Behaviour::of(Version::parse("4.3.0").unwrap()));
    let delayed = json!([{ "queue": "delay_gone", "reason": "expired" }]);
    for headers in [
        json!({ "x-exception-message": "bad", "x-original-exchange": "x", "x-original-routingKey": "k", "lazaret-origin": "a" }),
        json!({ "retry_info": "{}" }),
        json!({ stamp("SentToFailureTransportStamp"): r#"[{"originalReceiverName":"b"}]"#, "x-death": delayed }),
    ] {
        let properties =
            json::to_properties(json!({ "headers": headers }).as_object().unwrap()).unwrap().into();
        let parked = Message { properties, routing_key: "a".into(), ..Message::default() };
        assert_eq!(
            Failure::locate(&parked.view(), "b-error", Some(&topology)).0.as_deref(),
            Some("b"),
            "{headers}"
        );
    }
}

#[test]
fn damaged_framework_data_never_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    for case in cases() {
        for _ in 0..300 {
            let Message { properties, body, .. } = message(&case);
            let [properties, body] = [properties, body].map(|bytes| {
                let mut bytes = bytes.to_vec();
                let at = random.usize(..bytes.len());
                if random.u8(..4) == 0 {
                    bytes.truncate(at)
                } else {
                    bytes[at] = random.u8(..)
                }
                bytes.into()
            });
            let damaged = Message { properties, body, ..Message::default() };
            let examined = crate::class::Classifier::default().examine(&damaged, case.queue, None);
            assert!(crate::REASONS.contains(&examined.fingerprint.cause.reason.as_str()));
            let _ = replay(damaged);
        }
    }
}
