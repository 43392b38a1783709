use prost_reflect::prost::Message as _;
use prost_reflect::prost_types::{
    DescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet,
};
use serde_json::{Value, json};

use super::*;
use crate::Message;
use crate::class::Classifier;

fn message(content_type: &str, encoding: &str, body: &[u8]) -> Message {
    let properties = json!({ "content_type": content_type, "content_encoding": encoding });
    let properties = crate::json::to_properties(properties.as_object().unwrap()).unwrap().into();
    Message { properties, body: body.to_vec().into(), ..Message::default() }
}

fn decode(content_type: &str, encoding: &str, body: &[u8]) -> (&'static str, Value) {
    let decoded = Decoder::default().decode(&message(content_type, encoding, body).view());
    (decoded.format, decoded.value)
}

#[test]
fn each_format_is_shown_for_people() {
    let java = b"\xac\xed\0\x05sr\0\x0ashop.Order12345678\x02\0\0xp";
    let cases: [(&str, &[u8], &str, Value); 10] = [
        ("", b"\xef\xbb\xbf{\"a\":1}", "JSON", json!({ "a": 1 })),
        ("application/json; charset=UTF-16LE", b"[\0]\0", "JSON", json!([])),
        ("application/json", b"{\"a\":", "text", json!("{\"a\":")),
        ("text/plain; charset=\"iso-8859-1\"", b"gr\xf6\xdfe", "text", json!("größe")),
        ("", b"<a b='c'/>", "XML", json!("<a b='c'/>")),
        ("application/x-msgpack", b"\x81\xa1a\x92\x01\xc3", "MessagePack", json!({ "a": [1, true] })),
        ("", b"\xa1\x61a\x20", "CBOR", json!({ "a": -1 })),
        (
            "application/x-protobuf",
            b"\x08\x01\x08\x02\x12\x02hi\x1a\x02\x08\x07",
            "Protobuf",
            json!({ "1": [1, 2], "2": "hi", "3": { "1": 7 } }),
        ),
        ("", java, "Java serialization", json!({ "classes": ["shop.Order"] })),
        ("", b"\xff\xff\xfe", "binary", Value::Null),
    ];
    for (content_type, body, format, value) in cases {
        assert_eq!(decode(content_type, "", body), (format, value));
    }
}

#[test]
fn each_compression_is_undone() {
    for (compression, declared) in [
        (Compression::Gzip, ""),
        (Compression::Zlib, ""),
        (Compression::Deflate, "deflate"),
        (Compression::Zstd, ""),
    ] {
        assert_eq!(
            decode("", declared, &compression.compress(b"[1]").unwrap()),
            ("JSON", json!([1])),
            "{compression:?}"
        );
    }
}

#[test]
fn protobuf_fields_have_names_with_a_descriptor_set() {
    let field = FieldDescriptorProto {
        name: Some("order_id".into()),
        number: Some(1),
        r#type: Some(3),
        ..Default::default()
    };
    let order = DescriptorProto { name: Some("Order".into()), field: vec![field], ..Default::default() };
    let file = FileDescriptorProto {
        name: Some("a.proto".into()),
        package: Some("shop".into()),
        message_type: vec![order],
        ..Default::default()
    };
    let set = FileDescriptorSet { file: vec![file] }.encode_to_vec();
    for (default_type, content_type) in
        [(Some("shop.Order"), ""), (None, "application/protobuf; proto=shop.Order")]
    {
        let decoder = Decoder { descriptors: Some(Descriptors::new(&set, default_type).unwrap()) };
        assert_eq!(
            decoder.decode(&message(content_type, "", b"\x08\x2a").view()).value,
            json!({ "order_id": 42 })
        );
    }
    assert!(Descriptors::new(&set, Some("Order")).is_err() && Descriptors::new(b"syntax = 1", None).is_err());
}

#[test]
fn deep_truncated_and_inflating_bodies_stay_opaque() {
    let bomb = Compression::Zstd.compress(&vec![b' '; MAX_DECODED + 1]).unwrap();
    let cases: [(&str, Vec<u8>, &str); 8] = [
        ("application/json", b"[".repeat(1 << 20), "JSON nested too deep to decode"),
        ("application/xml", b"<a>".repeat(1 << 18), "not XML though declared so"),
        ("application/msgpack", vec![0x91; 1 << 19], "not MessagePack though declared so"),
        ("application/msgpack", b"\xdd\xff\xff\xff\xff".to_vec(), "not MessagePack though declared so"),
        ("application/cbor", vec![0x81; 1 << 19], "not CBOR though declared so"),
        ("application/cbor", b"\x9b\x7f\xff\xff\xff\xff\xff\xff\xff".to_vec(), "not CBOR though declared so"),
        ("", bomb[..20].to_vec(), "compressed, but it does not inflate"),
        ("", bomb, "too large to decode"),
    ];
    for (content_type, body, kind) in cases {
        assert!(["text", "XML", "binary"].contains(&decode(content_type, "", &body).0), "{kind}");
        let examined = Classifier::default().examine(&message(content_type, "", &body), "dlq", None);
        assert_eq!(examined.fingerprint.cause.body.as_deref(), Some(kind));
    }
}

#[test]
fn a_declared_zlib_body_may_have_a_smaller_window() {
    let mut packed = Compression::Zlib.compress(b"[1]").unwrap();
    packed[..2].copy_from_slice(b"\x18\x95");
    assert_eq!(decode("", "deflate", &packed), ("JSON", json!([1])));
}

#[test]
fn each_format_is_decoded_to_127_levels_and_no_deeper() {
    let formats: [(&str, &str, [&[u8]; 3]); 3] = [
        ("application/json", "JSON", [b"[", b"\"a\"", b"]"]),
        ("application/msgpack", "MessagePack", [b"\x91", b"\xa1a", b""]),
        ("application/cbor", "CBOR", [b"\x81", b"\x61a", b""]),
    ];
    for (content_type, format, [open, leaf, close]) in formats {
        let is_decoded = |levels| {
            let body = [&open.repeat(levels), leaf, &close.repeat(levels)].concat();
            decode(content_type, "", &body).0 == format
        };
        assert_eq!([127, 128].map(is_decoded), [true, false], "{format}");
    }
}

#[test]
fn binary_formats_are_decoded_to_a_million_values_and_no_more() {
    // A list and its count, which is one of the values, and then nulls.
    for (content_type, list, null) in
        [("application/msgpack", 0xdd, 0xc0), ("application/cbor", 0x9a, 0xf6), ("jms/stream", 12, 0)]
    {
        let is_decoded = |nulls: u32| {
            let body = [&[list][..], &nulls.to_be_bytes(), &vec![null; nulls as usize]].concat();
            decode(content_type, "", &body).1.is_array()
        };
        assert_eq!([999_999, 1_000_000].map(is_decoded), [true, false], "{content_type}");
    }
}

#[test]
fn json_of_more_than_a_million_values_is_shown_as_text() {
    // The list is one value, and each object in it four.
    let format = |last: &str| {
        let body = format!("[{}{last}]", r#"{"a,\"" : "[\\", "b":[-1.5]},"#.repeat(249_999));
        decode("application/json", "", body.as_bytes()).0
    };
    assert_eq!(["[], {}, null", "[], {}, null, 0"].map(format), ["JSON", "text"]);
}
