use bytes::{Bytes, BytesMut};
use lazaret_amqp::frame::{self, Frame, Kind};
use lazaret_amqp::passing::{self, Consume, Interjection, Method, Scanner};
use lazaret_amqp::{Field, Properties, Property, Reply, Request, Table, TableBuilder};
use lazaret_core::class::Classifier;
use lazaret_core::{Message, json};
use serde_json::json;

use crate::driver::fuzz;

const WORDS: &[&[u8]] = &[
    b"\xce",
    b"\0\x3c",
    b"\0\x0a",
    b"\0\0\0\0",
    b"V",
    b"t",
    b"b",
    b"s",
    b"I",
    b"l",
    b"f",
    b"d",
    b"D",
    b"T",
    b"S",
    b"x",
    b"A",
    b"F",
    b"\xff",
];

fn properties() -> Vec<Vec<u8>> {
    let mut typed = TableBuilder::default();
    for (tags, width) in [("V", 0), ("tbB", 1), ("su", 2), ("Iif", 4), ("D", 5), ("lLdT", 8), ("Sx", 3)] {
        tags.bytes().for_each(|tag| _ = typed.field([tag], Field { tag, data: &[0x80; 8][..width] }));
    }
    let mut nested = typed.clone();
    nested.table("table", typed.as_table()).array("array", typed.as_table().map(|entry| entry.field));
    let death = json!({ "queue": "orders", "reason": "rejected", "count": 2, "time": 9, "exchange": "e", "routing-keys": ["k"] });
    let named = [
        json!({ "x-death": [death, death], "x-delivery-count": 3, "lazaret-id": "L1-00000000000000ff" }),
        json!({ "x-exception-message": "no 'id' in 7", "x-exception-stacktrace": "a.B: c\n\tat shop.D.e(D.java:1)" }),
        json!({ "retry_info": r#"[{"error_class":"E","num_attempts":2,"failed_at":"2027-01-02T00:00:00Z"}]"# }),
    ];
    let with = |headers| json!({ "content_type": "text/plain", "priority": 1, "timestamp": 1, "app_id": "a", "headers": headers });
    let mut all =
        named.map(|headers| json::to_properties(with(headers).as_object().unwrap()).unwrap()).to_vec();
    all.push(Properties::default().with(Property::Headers, nested.as_table().0).encode().unwrap());
    all
}

fn methods() -> Vec<Vec<u8>> {
    let arguments = Table(b"\x01aV");
    let consume = Consume {
        queue: b"q",
        tag: b"c",
        no_local: false,
        no_ack: true,
        exclusive: false,
        no_wait: true,
        arguments,
    };
    let requests = [
        Request::StartOk { client: arguments, mechanism: "PLAIN", response: b"\0a\0b" },
        Request::Open { vhost: "/" },
        Request::CloseChannel,
        Request::InspectQueue { name: "q" },
        Request::Get { queue: "q" },
        Request::Ack { tag: 1, multiple: true },
        Request::Nack { tag: 2, multiple: false, requeue: true },
        Request::Reject { tag: 3, requeue: true },
        Request::Recover,
    ];
    let from_broker: [&[u8]; 6] = [
        b"\0\x0a\0\x0a\0\x09\0\0\0\x03\x01aV\0\0\0\x05PLAIN\0\0\0\0",
        b"\0\x0a\0\x1e\x07\xff\0\x02\0\0\0\x3c",
        b"\0\x32\0\x0b\x01q\0\0\0\x01\0\0\0\x02",
        b"\0\x3c\0\x32\x01\x38\x02no\x01e\x01k",
        b"\0\x3c\0\x3c\x01c\0\0\0\0\0\0\0\x07\x01\x01e\x01k",
        b"\0\x3c\0\x47\0\0\0\0\0\0\0\x07\0\x01e\x01k\0\0\0\x01",
    ];
    let from_client = requests.into_iter().map(Interjection::Request).chain([Interjection::Consume(consume)]);
    from_client.map(payload_of).chain(from_broker.map(Vec::from)).collect()
}

fn payload_of(method: Interjection<'_>) -> Vec<u8> {
    let mut framed = Vec::new();
    method.write(&mut framed, 1);
    only_payload(&framed).to_vec()
}

fn only_payload(framed: &[u8]) -> Bytes {
    Frame::split_from(&mut framed.into()).unwrap().unwrap().payload
}

fn framed(kind: Kind, channel: u16, payload: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    let copy = |out: &mut Vec<u8>| {
        out.extend_from_slice(payload);
        Ok(())
    };
    frame::write(&mut out, kind, channel, copy).unwrap();
    out
}

/// What a proxy would pass on, and the payloads in that.
fn scan(stream: &[u8], step: usize) -> (Vec<u8>, Vec<u8>) {
    let (mut scanner, mut passed, mut payloads) = (Scanner::default(), Vec::new(), Vec::new());
    for arrived in (0..stream.len()).step_by(step).chain([stream.len()]) {
        while let Ok(Some(piece)) = scanner.peek(&stream[passed.len()..arrived], frame::MAX_FRAME) {
            assert!(!piece.raw.is_empty(), "the proxy would spin");
            scanner.pass(piece);
            passed.extend_from_slice(piece.raw);
            payloads.extend_from_slice(piece.payload);
        }
    }
    (passed, payloads)
}

#[test]
fn fuzz_amqp_frames_and_the_proxys_scanner() {
    let stream = |method: Vec<u8>| {
        let mut stream = [&framed(Kind::Method, 1, &method), frame::HEARTBEAT].concat();
        frame::write_content(&mut stream, 1, 32, b"\x80\0\x01a", &[0xce; 50]).unwrap();
        stream
    };
    fuzz(5000, &methods().into_iter().map(stream).collect::<Vec<_>>(), WORDS, |stream| {
        let (mut buffer, mut again, mut payloads) = (BytesMut::from(stream), Vec::new(), Vec::new());
        while let Ok(Some(frame)) = Frame::split_from(&mut buffer) {
            again.extend(framed(frame.kind, frame.channel, &frame.payload));
            payloads.extend_from_slice(&frame.payload);
            assert!(frame.content_header().map_or(0, |(size, _)| size as u64) <= frame::MAX_BODY);
        }
        assert_eq!([&again[..], &buffer].concat(), stream);
        let scanned = scan(stream, stream.len().max(1));
        assert_eq!(scanned, scan(stream, 1 + stream.len() % 13));
        assert!(
            stream.starts_with(&scanned.0)
                && scanned.0.starts_with(&again)
                && scanned.1.starts_with(&payloads)
        );
        buffer.is_empty() && !again.is_empty()
    });
}

#[test]
fn fuzz_amqp_methods() {
    fuzz(20_000, &methods(), WORDS, |payload| {
        let (reply, method) = (Reply::parse(&Bytes::copy_from_slice(payload)), Method::parse(payload));
        let mut renumbered = Vec::new();
        passing::write_delivery(&mut renumbered, &framed(Kind::Method, 1, payload), 99);
        let rewritten = match method {
            Ok(Method::Deliver { consumer, tag, redelivered, exchange, key }) => {
                let expected = Method::Deliver { consumer, tag: 99, redelivered, exchange, key };
                assert_eq!(Method::parse(&only_payload(&renumbered)), Ok(expected));
                let [exchange, key] = [exchange, key].map(Bytes::copy_from_slice);
                assert_eq!(
                    reply,
                    Ok(Reply::Deliver { tag, redelivered, exchange, key, by_get: consumer.is_none() })
                );
                None
            }
            Ok(Method::Consume(consume)) => Some(Interjection::Consume(consume)),
            Ok(Method::Settle { answer, tag, multiple }) => {
                Some(Interjection::Request(answer.to(tag, multiple)))
            }
            Ok(Method::Close(farewell)) => Some(Interjection::Close(farewell)),
            _ => None,
        };
        if let Some(rewritten) = rewritten {
            assert_eq!(Method::parse(&payload_of(rewritten)), method);
        }
        reply.is_ok() || method.is_ok_and(|method| method != Method::Other)
    });
}

#[test]
fn fuzz_amqp_properties_and_tables() {
    let mut classifier = Classifier::default();
    fuzz(5000, &properties(), WORDS, |bytes| {
        let message = Message { properties: Bytes::copy_from_slice(bytes), ..Message::default() };
        assert!(!classifier.examine(&message, "dlq", None).fingerprint.cause.reason.is_empty());
        let Ok(properties) = Properties::parse(bytes) else { return false };
        // The last two flags stand for no property.
        assert!(bytes[2..].starts_with(&properties.encode().unwrap()[2..]));
        assert_eq!(Properties::parse(&properties.encode().unwrap()), Ok(properties));
        let (headers, mut copy) = (properties.headers(), TableBuilder::default());
        headers.for_each(|header| _ = copy.field(header.name, header.field));
        assert!(headers.0.starts_with(copy.as_table().0));
        assert_eq!(headers.is_whole(), copy.as_table() == headers);
        for shown in [json::headers(&message.view()), json::properties(&message.view())] {
            assert_eq!(json::parse(&serde_json::to_vec(&shown).unwrap()).unwrap().as_object(), Some(&shown));
        }
        headers.is_whole()
    });
}
