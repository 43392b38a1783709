use bytes::Bytes;
use lazaret_amqp::{Properties, Property};
use lazaret_core::body::{Compression, Decoded, Decoder, MAX_DECODED, Unpacked};
use lazaret_core::class::Classifier;
use lazaret_core::{Message, json};
use serde_json::Value;

use crate::driver::fuzz;
use crate::openwire::typed_values;

const JSON: &[u8] = br#"{"version":"1.2","id":-0.5e+3,"items":[{"sku":"a\u00e9\ud83d\ude00\n","n":1},[],null,true],"u-17":{}}"#;

fn message(content_type: &str, encoding: &str, body: &[u8]) -> Message {
    let properties = Properties::default()
        .with(Property::ContentType, content_type.as_bytes())
        .with(Property::ContentEncoding, encoding.as_bytes());
    let (properties, body) = (properties.encode().unwrap().into(), Bytes::copy_from_slice(body));
    Message { properties, body, ..Message::default() }
}

/// What `show` makes of it, and the kind of body that its class names.
fn read(content_type: &str, body: &[u8]) -> (Decoded, String) {
    let message = message(content_type, "", body);
    let kind = Classifier::default().examine(&message, "dlq", None).fingerprint.cause.body.clone();
    let decoded = Decoder::default().decode(&message.view());
    // What jq gets must be JSON, and of a size in proportion.
    let text = decoded.value.to_string();
    assert!(text.len() <= 20 * body.len() + 20 || decoded.compression.is_some());
    assert_eq!(json::parse(text.as_bytes()).unwrap(), decoded.value);
    (decoded, kind.unwrap())
}

#[test]
fn fuzz_json_and_its_shape() {
    let words: &[&[u8]] = &[
        b"[", b"]", b"{\"a\":", b"}", b",", b"\"", b"\\", b"\\ud800", b"1e999", b"-", b"NaN", b" ", b"null,",
    ];
    fuzz(5000, &[JSON.into(), b"[[[[[[[[[[{\"a\":[1]}]]]]]]]]]]".into()], words, |body| {
        let ((decoded, kind), ours) = (read("application/json", body), json::parse(body));
        assert_eq!(decoded.format == "JSON", kind == "JSON", "{kind}");
        // Like Python, we stop at numbers of thousands of digits.
        if !ours.as_ref().is_err_and(|fault| fault.cause == "number out of range") {
            assert_eq!(ours.ok(), serde_json::from_slice::<Value>(body).ok());
        }
        decoded.format == "JSON"
    });
}

#[test]
fn fuzz_xml_shape() {
    let example = br#"<?xml version="1.0"?><!DOCTYPE a [<!ENTITY e "x">]><n:a b='c'><d/>&e;<![CDATA[<]]><!-- f --></n:a>"#;
    fuzz(3000, &[example.into()], &[b"<a>", b"</a>", b"<b c='d'/>", b" e=\"\"", b":", b"\xc3\xa9"], |body| {
        read("application/xml", body).1 == "XML"
    });
}

#[test]
fn fuzz_java_class_names() {
    let example =
        b"\xac\xed\0\x05sr\0\x0ashop.Order12345678\x02\0\x01L\0\x01at\0\x03La;xr\0\x04[Lb;12345678\x03\0\0xp";
    fuzz(
        5000,
        &[example.into()],
        &[b"r\0\x01a12345678\x02", b"r\x02\0", b"\xc3\xa9", b"\x1b", b"<"],
        |body| {
            let (decoded, _) = read("application/x-java-serialized-object", body);
            let Some(names) =
                decoded.value["classes"].as_array().filter(|_| decoded.format == "Java serialization")
            else {
                return false;
            };
            for name in names.iter().map(|name| name.as_str().unwrap()) {
                let descriptor = [b"r", &(name.len() as u16).to_be_bytes()[..], name.as_bytes()].concat();
                assert!(body.windows(descriptor.len()).any(|window| window == descriptor));
                assert!(
                    !name.contains(|character: char| character.is_control() || "<>\"' ".contains(character))
                );
            }
            assert!(names.len() <= 64);
            !names.is_empty()
        },
    );
}

/// The first byte chooses the format.
#[test]
fn fuzz_binary_bodies() {
    let formats = [
        (
            "application/protobuf",
            "Protobuf",
            b"\x08\x01\x12\x02hi\x1a\x06\x08\x07\x12\x02\x08\x01\x25abcd\x29abcdefgh".to_vec(),
        ),
        (
            "application/msgpack",
            "MessagePack",
            b"\x82\xa1a\x93\x01\xc3\xca\x3f\0\0\0\x91\x02\xdc\0\x02\xc4\x01x\xd4\x01x".to_vec(),
        ),
        (
            "application/cbor",
            "CBOR",
            b"\xa2\x61a\x9f\x20\xf9\x3c\0\xc2\x41\x01\xff\x81\x01\x7f\x61b\xff".to_vec(),
        ),
        ("jms/map", "JMS map", typed_values(true)),
        ("jms/stream", "JMS stream", typed_values(false)[4..].to_vec()),
    ];
    let examples: Vec<_> =
        (0_u8..).zip(&formats).map(|(first, (.., body))| [&[first], &body[..]].concat()).collect();
    fuzz(
        5000,
        &examples,
        &[b"\x91", b"\x81", b"\xdd", b"\x9b", b"\x0a\x02", b"\x0c\0\0\0\x01", b"\xc6"],
        |input| {
            let Some((first, body)) = input.split_first() else { return false };
            let (content_type, format, _) = formats[usize::from(*first) % formats.len()];
            read("", body);
            read(content_type, body).0.format == format
        },
    );
}

/// The first byte chooses the content type.
#[test]
fn fuzz_compression() {
    let (types, text) = (["", "jms/bytes", "jms/text"], b"\0\0\0\x08\xed\xa0\xbd\xed\xb8\x80\xc0\x80");
    let packed =
        |start: &[u8], how: Compression, plain: &[u8]| [start, &how.compress(plain).unwrap()].concat();
    let all = [Compression::Gzip, Compression::Zlib, Compression::Deflate, Compression::Zstd];
    let mut examples = all.map(|how| packed(&[0], how, &JSON.repeat(3))).to_vec();
    examples
        .extend([packed(&[1, 0, 0, 0, 9], Compression::Zlib, JSON), packed(&[2], Compression::Zlib, text)]);
    fuzz(2000, &examples, &[b"\x1f\x8b", b"\x78\x9c", b"\x28\xb5\x2f\xfd"], |input| {
        let Some((first, body)) = input.split_first() else { return false };
        let with_body = |body: &[u8]| message(types[usize::from(*first) % types.len()], "deflate", body);
        let original = with_body(body);
        assert!(Unpacked::new(&original.view(), 200).map_or(0, |unpacked| unpacked.bytes.len()) <= 200);
        let Ok(unpacked) = Unpacked::new(&original.view(), MAX_DECODED) else { return false };
        let again = with_body(&unpacked.pack(&unpacked.bytes).unwrap());
        assert_eq!(Unpacked::new(&again.view(), MAX_DECODED).unwrap().bytes, unpacked.bytes);
        true
    });
}
