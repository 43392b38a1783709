//! Bytes stay bytes.

use lazaret_amqp::{Content, Field, Properties, Property, Reply, Request, TableBuilder};
use lazaret_core::{death, marks};
use lazaret_lab::{block_on, message};
use serde_json::json;

use crate::support::column;
use crate::{Shop, cli_for, headers, order};

fn every_property_and_wire_type() -> Vec<u8> {
    let mut headers = TableBuilder::default();
    let fields: [(u8, &[u8]); 15] = [
        (b't', &[1]),
        (b'b', &[0x80]),
        (b'B', &[0xff]),
        (b's', &[0x80, 0]),
        (b'u', &[0xff; 2]),
        (b'I', &[0x80, 0, 0, 0]),
        (b'i', &[0xff; 4]),
        (b'l', &[0x80; 8]),
        (b'f', &[0x3f, 0xc0, 0, 0]),
        (b'd', &[0x40; 8]),
        (b'D', &[2, 0, 0, 7, 0xcf]),
        (b'T', &[0, 0, 0, 0, 0x60, 0, 0, 0]),
        (b'S', b"\xff\0"),
        (b'x', b"\0\xfe"),
        (b'V', &[]),
    ];
    let fields = fields.map(|(tag, data)| Field { tag, data });
    for field in fields {
        headers.field([b'k', field.tag], field);
    }
    let deep = (0..500).fold(TableBuilder::default(), |inner, _| {
        TableBuilder::default().table("in", inner.as_table()).clone()
    });
    headers.array("list", fields).table("deep", deep.as_table()).text(b"\xff\xfe", "odd key");
    let texts = [
        Property::ContentType,
        Property::ContentEncoding,
        Property::CorrelationId,
        Property::ReplyTo,
        Property::MessageId,
        Property::Type,
        Property::AppId,
    ];
    let properties = texts
        .into_iter()
        .fold(Properties::default(), |properties, text| properties.with(text, b"not \xff UTF-8"));
    let numbers = properties
        .with(Property::DeliveryMode, &[2])
        .with(Property::Priority, &[0])
        .with(Property::Timestamp, &[0, 0, 0, 0, 0x65, 0, 0, 1]);
    numbers.with(Property::Headers, headers.as_table().0).encode().unwrap()
}

/// All that the publisher set, with the headers in order, as the broker sorts them.
fn own_part(content: &Content) -> impl PartialEq + std::fmt::Debug + '_ {
    let properties = Properties::parse(&content.properties).unwrap();
    let own = properties
        .headers()
        .filter(|header| !death::is_broker_header(header.name) && !marks::is_own(header.name));
    let headers: std::collections::BTreeMap<_, _> = own.map(|header| (header.name, header.field)).collect();
    (
        &content.routing_key,
        properties.with(Property::Headers, &[]),
        headers,
        content.body.len(),
        xxhash_rust::xxh3::xxh3_128(&content.body),
    )
}

#[test]
fn every_wire_type_and_size_survives_capture_export_restore_and_replay() {
    let shop = Shop::new();
    let large: Vec<u8> = (0..16 << 20).map(|at: u32| (at.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    let sent = [
        Content {
            routing_key: b"order.\xff"[..].into(),
            properties: every_property_and_wire_type().into(),
            ..order(0)
        },
        Content { body: "".into(), properties: b"\0\0"[..].into(), ..order(1) },
        Content { body: large.into(), ..order(2) },
    ];
    shop.kill_and_capture(sent.clone());
    assert_eq!(shop.cli.ok("restore --all")["restored"], 3);
    assert_eq!(shop.cli.ok("capture dlq")["captured"], 3);
    (4..=6).for_each(|id| drop(shop.cli.run(&format!("show L{id}")).exits(0)));

    let other = cli_for(&shop);
    shop.cli.ok(&format!("export --state captured --output {}", other.path("letters.jsonl").display()));
    other.ok("import letters.jsonl");
    assert_eq!(other.ok("replay --all")["replayed"], 3);
    let mut received = shop.drain("orders");
    // Some versions deliver by priority.
    received.sort_by_key(|delivery| sent.iter().position(|content| content.body == delivery.content.body));
    assert_eq!(
        received.iter().map(|delivery| own_part(&delivery.content)).collect::<Vec<_>>(),
        sent.iter().map(own_part).collect::<Vec<_>>()
    );
}

#[test]
fn an_oversized_header_is_captured_then_skipped_and_the_run_goes_on() {
    let shop = Shop::new();
    let with_trace = |bytes: usize| {
        message("shop", "order.created", "{}", json!({ "headers": { "trace": "x".repeat(bytes) } }))
    };
    let room = shop.connect().0.max_properties() - with_trace(0).properties.len();
    shop.kill_and_capture([with_trace(100_000), with_trace(room), order(2)]);
    let report = shop.cli.partly("replay --all");
    assert_eq!((&report["replayed"], &report["skipped"], shop.depth("orders")), (&json!(2), &json!(1), 2));
    assert!(report["skip_reasons"].to_string().contains("headers are larger"));
    shop.cli.ok("edit --id L2 --remove-header trace");
    assert_eq!(shop.cli.ok("replay --id L2")["replayed"], 1);
}

#[test]
fn an_x_death_that_makes_no_sense_reads_as_unknown_and_is_not_published_again() {
    let shop = Shop::new();
    let with_death = |death| message("", "dlq", "{}", json!({ "headers": { "x-death": death } }));
    shop.publish([with_death(json!("text")), with_death(json!([1, { "queue": 7 }])), with_death(json!([]))]);
    shop.cli.ok("capture dlq");
    let classes = shop.cli.classes("");
    assert_eq!(
        ["origin", "reason", "count"].map(|field| column(&classes, field)),
        [json!([null]), json!(["unknown"]), json!([3])]
    );
    shop.cli.run("replay --all --yes").exits(1).says("--to");
    assert_eq!(shop.cli.ok("replay --id L1 --to orders")["replayed"], 1);
    assert_eq!(shop.cli.ok("restore --all")["restored"], 2);
    let sent = [shop.drain("orders"), shop.drain("dlq")].concat();
    assert_eq!(sent.iter().filter(|delivery| headers(&delivery.content).get("x-death").is_none()).count(), 3);
}

#[test]
fn headers_read_as_their_publisher_meant_them_and_bytes_come_through_the_management_api() {
    let shop = Shop::new();
    let (mut table, trace) = (TableBuilder::default(), Field { tag: b'x', data: &[0xff; 100] });
    table
        .field("refund", Field { tag: b'D', data: &[2, 0xff, 0xff, 0xf8, 0x31] })
        .field("rate", Field { tag: b'f', data: &0.1_f32.to_be_bytes() })
        .field("trace", trace);
    let properties = Properties::default().with(Property::Headers, table.as_table().0).encode().unwrap();
    shop.kill([Content { properties: properties.into(), ..order(0) }]);
    let get = json!({ "count": 1, "ackmode": "ack_requeue_true", "encoding": "auto" });
    shop.cli.write("get.json", shop.api("POST", "queues", &["dlq", "get"], get).to_string());
    shop.await_depth("dlq", 1);
    shop.cli.ok("capture dlq");
    let shown = &shop.cli.ok("show L1")["headers"];
    assert_eq!([&shown["refund"], &shown["rate"]].map(ToString::to_string), ["-19.99", "0.1"]);

    shop.cli.ok("import get.json --from dlq");
    shop.cli.ok("replay --id L2");
    let replayed = &shop.drain("orders")[0].content.properties;
    assert_eq!(Properties::parse(replayed).unwrap().headers().get("trace"), Some(trace));
}

#[test]
fn answers_stay_in_step_after_both_sides_have_closed_a_channel_at_once() {
    let shop = Shop::new();
    let (mut connection, channel) = shop.connect();
    block_on(async {
        connection.send(channel, Request::InspectQueue { name: "missing" }).unwrap();
        assert_eq!(connection.close_channel(channel).await.unwrap_err().channel_code(), Some(404));
        let channel = connection.open_channel().await.unwrap();
        let answer = connection.call(channel, Request::InspectQueue { name: "dlq" }).await.unwrap();
        assert_eq!(answer, Reply::Queue { ready: 0, consumers: 0 });
    });
}
