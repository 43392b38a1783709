use bytes::Bytes;
use lazaret_core::body::Decoder;
use lazaret_core::class::Classifier;
use lazaret_core::{jms, json};
use lazaret_openwire::primitive::{self, Builder, Primitive};
use lazaret_openwire::{Field, Object, Thrown, schema};

use crate::driver::fuzz;

const WORDS: &[&[u8]] = &[
    b"\x01\x64\x01\0\x01q",
    b"\x01\x6e",
    b"\x01\x1c",
    b"\x09",
    b"\x0b",
    b"\x0c",
    b"\x0d",
    b"\x0c\0\0\0\x01",
    b"\0",
    b"\xc0\x80",
    b"\xed\xa0\xbd",
    b"\xed\xb8\x80",
    b"\xf0\x9f\x98\x80",
    b"\xff\xff\xff\xff",
];

/// Of every type, as a map or as a list.
pub(crate) fn typed_values(is_map: bool) -> Vec<u8> {
    let plain = |is_map: bool| {
        let mut all = Builder::default();
        for (kind, width) in [0, 1, 1, 2, 2, 4, 8, 8, 4, 8, 3].into_iter().enumerate() {
            let value = Primitive { kind: kind as u8, data: &b"\xed\xa0\xbd\xed\xb8\x80\xc0\x80"[..width] };
            all.push(is_map.then_some(&[b'a' + kind as u8; 4][..]), value);
        }
        all
    };
    let mut all = plain(is_map);
    all.push(is_map.then_some(&b"map"[..]), Primitive { kind: primitive::MAP, data: &plain(true).finish() });
    all.push(
        is_map.then_some(&b"list"[..]),
        Primitive { kind: primitive::LIST, data: &plain(false).finish() },
    );
    all.finish()
}

fn with_cause() -> Vec<u8> {
    let data = b"java.lang.Throwable: Delivery[3] exceeds redelivery policy limit:RedeliveryPolicy {maximumRedeliveries = 2}, cause:a.B: c";
    let mut properties = Builder::default();
    properties.push(Some(jms::CAUSE.as_bytes()), Primitive { kind: primitive::STRING, data });
    properties.finish()
}

fn message(kind: u8, properties: &[u8]) -> Object {
    let producer = Object::new(schema::PRODUCER_ID).with("connection", "ID:a").with("value", 1);
    Object::new(kind)
        .with("message_id", Object::new(schema::MESSAGE_ID).with("producer_id", producer))
        .with("original_destination", Object::destination(schema::QUEUE, "orders"))
        .with("correlation_id", "é😀")
        .with("cluster", Field::List(vec![Field::Null, Object::new(schema::CONNECTION_ID).into()]))
        .with("content", Bytes::from_static(b"\0\0\0\x02{}"))
        .with("properties", Bytes::copy_from_slice(properties))
}

fn encoded(object: Object) -> Vec<u8> {
    let mut bytes = Vec::new();
    object.encode(&mut bytes);
    bytes
}

/// In a fixed order, as a JMS message keeps none.
fn properties_of(message: &Object) -> Option<primitive::Entries<'_>> {
    let mut entries = primitive::map(message.bytes("properties").map_or(&[], |bytes| bytes)).ok()?;
    entries.sort_unstable_by_key(|(name, _)| *name);
    Some(entries)
}

/// Whether it can be sent again, which must then be as it came.
fn comes_back(wire: &Object, classifier: &mut Classifier) -> bool {
    let letter = jms::from_wire(wire.clone(), None);
    assert!(!classifier.examine(&letter, "dlq", None).fingerprint.cause.reason.is_empty());
    assert!(json::properties(&letter.view()).contains_key("content_type"));
    assert!(!Decoder::default().decode(&letter.view()).format.is_empty());
    let back = jms::to_wire(&letter, letter.view().headers()).ok();
    let (sent, expected) = (back.as_ref().and_then(properties_of), properties_of(wire));
    // No client writes a name twice.
    if expected.as_ref().is_none_or(|all| all.is_sorted_by(|a, b| a.0 < b.0)) {
        assert_eq!(sent, expected);
    }
    let rest = |object: &Object| encoded(object.clone().with("properties", Field::Null));
    back.inspect(|back| assert_eq!(rest(back), rest(wire))).is_some()
}

#[test]
fn fuzz_openwire_objects() {
    let thrown = Thrown { class: "a.B".into(), message: "c".into() };
    let advisory =
        message(schema::PLAIN_MESSAGE, &[]).with("data_structure", Object::new(schema::CONSUMER_INFO));
    let examples = [
        message(schema::TEXT_MESSAGE, &with_cause()),
        message(schema::BLOB_MESSAGE, &[]).with("blob_url", "u"),
        message(schema::BYTES_MESSAGE, &typed_values(true)).with("compressed", true),
        Object::new(schema::DISPATCH).with("message", advisory),
        Object::new(schema::EXCEPTION_RESPONSE).with("exception", Field::Throwable(thrown.into())),
        Object::new(schema::BROKER_INFO).with("name", "b"),
    ];
    let mut classifier = Classifier::default();
    fuzz(3000, &examples.map(encoded), WORDS, |bytes| {
        let time = Object::number_in(bytes, "broker_in_time");
        let Ok(object) = Object::decode(&Bytes::copy_from_slice(bytes)) else { return false };
        assert_eq!(Field::from(time), *object.get("broker_in_time"));
        assert_eq!(Object::decode(&encoded(object.clone()).into()).as_ref(), Ok(&object));
        if schema::is_message(object.kind) {
            comes_back(&object, &mut classifier);
        }
        true
    });
}

#[test]
fn fuzz_jms_properties() {
    let mut classifier = Classifier::default();
    fuzz(2000, &[typed_values(true), with_cause()], WORDS, |properties| {
        comes_back(&message(schema::TEXT_MESSAGE, properties), &mut classifier)
    });
}
