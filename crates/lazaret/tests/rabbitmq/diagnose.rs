//! `diagnose`, with each cause staged by a real consumer.

use std::io::Write;
use std::net::TcpStream;

use lazaret_lab::trouble::Client;
use lazaret_lab::{Answer, Broker, Consumer, Vhost, message, wait_until};
use serde_json::json;

use crate::frameworks::{spring, typed};
use crate::support::watching::assert_has;
use crate::{Shop, cli_for, order, version};

#[test]
fn loops_by_crash_and_by_timeout_are_told_apart() {
    let vhost = Broker::from_environment().vhost();
    let cli = cli_for(&vhost);
    vhost.queue("crashing", "classic", json!({}));
    vhost.publish([message("", "crashing", "{}", json!({}))]);
    let crashing = Client::crashing(&vhost, "crashing");
    // Earlier versions look for overdue messages only once a minute.
    let overdue = (version() >= (4, 3)).then(|| {
        vhost.queue("overdue", "quorum", json!({ "x-consumer-timeout": 1500, "x-delivery-limit": -1 }));
        vhost.publish([message("", "overdue", "{}", json!({}))]);
        Client::overdue(&vhost, "overdue")
    });
    cli.await_diagnosis("crashing", "consumer-crash-loop");
    drop(crashing);
    if overdue.is_some() {
        assert_has(&cli.await_diagnosis("overdue", "consumer-timeout-loop"), "the consumer timeout is 1");
    }
}

/// Logs in over AMQP 1.0 and attaches a receiver, without reading any answer.
fn attach_link(vhost: &Vhost, queue: &str) -> TcpStream {
    let endpoint: lazaret_amqp::Endpoint = vhost.url().parse().unwrap();
    let sized = |code: u8, text: &str| [&[code, text.len() as u8], text.as_bytes()].concat();
    let described = |code: u8, fields: &[&[u8]]| {
        let bytes = fields.concat();
        [&[0, 0x53, code, 0xc0, bytes.len() as u8 + 1, fields.len() as u8], &bytes[..]].concat()
    };
    let frame = |kind: u8, body: Vec<u8>| {
        [&(body.len() as u32 + 8).to_be_bytes()[..], &[2, kind, 0, 0], &body].concat()
    };
    let (null, yes, zero, ten) = (&[0x40], &[0x41], &[0x43], &[0x52, 10]);
    let [name, host] = ["lab".into(), format!("vhost:{}", vhost.name)].map(|text| sized(0xa1, &text));
    let login = sized(0xa0, &format!("\0{}\0{}", endpoint.user, endpoint.password.0));
    let source = described(0x28, &[&sized(0xa1, &format!("/queues/{queue}"))]);
    let [sasl_init, open, begin, attach] = [
        frame(1, described(0x41, &[&sized(0xa3, "PLAIN"), &login])),
        frame(0, described(0x10, &[&name, &host])),
        frame(0, described(0x11, &[null, zero, ten, ten])),
        frame(0, described(0x12, &[&name, zero, yes, null, null, &source])),
    ];
    let mut socket = TcpStream::connect(endpoint.nodes[0].to_string()).unwrap();
    socket
        .write_all(
            &[&b"AMQP\x03\x01\0\0"[..], &sasl_init, b"AMQP\0\x01\0\0", &open, &begin, &attach].concat(),
        )
        .unwrap();
    socket
}

#[test]
fn the_traffic_of_an_amqp_1_0_consumer_is_unknown_and_not_zero() {
    // Before, a plugin spoke that protocol, through channels that count.
    if version() < (4, 0) {
        return;
    }
    let vhost = Broker::from_environment().vhost();
    vhost.queue("linked", "classic", json!({}));
    let (cli, mut link) = (cli_for(&vhost), attach_link(&vhost, "linked"));
    let readings = lazaret_lab::wait_for("the link is listed", || {
        let heartbeat = [0, 0, 0, 8, 2, 0, 0, 0];
        link.write_all(&heartbeat).unwrap();
        let ran = cli.run("diagnose linked --for 1s --json");
        ran.out.contains("consumed over AMQP 1.0").then(|| ran.json()["readings"].take())
    });
    assert_eq!((&readings["completed"], &readings["departures"]), (&json!(null), &json!(0)));
}

#[test]
fn spring_failures_are_diagnosed_by_their_letters_and_log() {
    if version() < (4, 3) {
        return;
    }
    let shop = Shop::new();
    let listener = spring(&shop, Some("dlx"));
    shop.publish((0..6).map(|id| typed(format!("<order id='{id}'/>"))));
    shop.await_depth("dlq", 6);
    shop.cli.run("diagnose orders --for 0s --since 1h").says("orders on RabbitMQ");
    wait_until("it asks for a capture", || {
        shop.cli
            .run("diagnose orders --for 0s")
            .out
            .contains("does not decide. Capture its dead letters with `lazaret capture dlq`")
    });
    shop.cli.ok("capture dlq");
    assert_eq!(shop.cli.diagnosed("dlq", "schema-mismatch")["queue"], "orders");
    shop.cli.ok("archive --all");

    shop.publish((0..6).map(|id| typed(json!({ "id": id, "amount": "<img src=x> [a](b)" }))));
    shop.await_depth("dlq", 6);
    drop(listener);
    shop.cli.ok("capture dlq");
    shop.cli.diagnosed("orders", "message-shape-bug");
    let log = "12:00 WARN failed\r\norg.springframework.amqp.support.converter.MessageConversionException: no\r\n\
        \tat a.B.c(B.java:1)\r\nCaused by: com.fasterxml.jackson.core.JsonParseException: no\r\n12:01 INFO fine\r\n";
    shop.cli.write(
        "app.log",
        format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    let summary = shop.cli.run("diagnose orders --for 0s --log app.log --markdown").exits(1);
    summary
        .says("# Incident on orders")
        .says("## 1. message-shape-bug")
        .says("1 deserialization error in 5 lines")
        .says(r"\<…\>");
}

#[test]
fn expiry_and_a_small_budget_are_diagnosed_and_a_healthy_queue_is_not() {
    let shop = Shop::new();
    shop.queue("idle", "classic", json!({}));
    wait_until("an idle queue is found healthy", || {
        let ran = shop.cli.run("diagnose idle --for 6s");
        ran.status == 0 && ran.out.contains("No sign of failures")
    });
    shop.queue("stale", "classic", json!({ "x-message-ttl": 0, "x-dead-letter-exchange": "dlx" }));
    shop.publish((0..5).map(|_| message("", "stale", "{}", json!({}))));
    shop.await_depth("dlq", 5);
    // Each order fails for 21 attempts, which take milliseconds, and would then succeed.
    let mut attempts = std::collections::HashMap::new();
    let consumer = Consumer::start(&shop, "orders", move |content| {
        let made = attempts.entry(content.body.clone()).or_insert(0);
        *made += 1;
        if *made > 21 { Answer::Ack } else { Answer::Abandon }
    });
    shop.publish((0..3).map(order));
    shop.await_depth("dlq", 8);
    shop.cli.ok("capture dlq");
    shop.cli.diagnosed("stale", "expiry");
    wait_until("the letters alone do not decide", || {
        shop.cli.partly("diagnose orders --for 0s")["decided"] == false
    });
    shop.cli.run("replay --origin orders --no-canary --yes");
    wait_until("they have succeeded", || consumer.count() == 3);
    let diagnosis = shop.cli.await_diagnosis("orders --for 0s", "retry-budget-too-small");
    assert_has(&diagnosis["causes"][0]["evidence"], "3 of 3 that were replayed unchanged have not come back");
}
