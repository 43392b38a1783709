//! `diagnose`, with each cause staged by the Java client.

use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};

use lazaret_lab::{ActiveMq, free_port, wait_until};
use serde_json::json;

use crate::support::watching::assert_has;
use crate::{DLQ, cli_for};

#[test]
fn each_cause_is_ranked_first() {
    let broker = ActiveMq::for_test(&["-Dredelivery=true"]);
    let (cli, payments) = (cli_for(&broker), free_port());
    let port = payments.to_string();
    let stage = |queue, body, redeliveries, port| {
        broker.java(&["send-as", queue, "4", body, "it's"]);
        broker.java(&["charge", queue, redeliveries, port, ""]);
    };
    stage("shape", "12,50 EUR", "1", "0");
    stage("schema", "object", "1", "0");
    stage("payments", "5", "1", &port);
    stage("stacked", "12,50 EUR", "2", "0");
    broker.java(&["send", "stale", "4", "5", "1"]);
    broker.java(&["charge", "stale", "0", &port, ""]);
    broker.await_depth(DLQ, 20);
    cli.ok(&format!("capture {DLQ}"));

    cli.diagnosed("stale", "expiry");
    cli.diagnosed("payments", "downstream-failure");
    let schema = cli.diagnosed("schema", "schema-mismatch");
    assert_has(&schema["suspicious_classes"], "javax.management.BadAttributeValueExpException");
    cli.run("diagnose schema --for 0s").says("Possible attack").never_says("lazaret replay");
    let attempts = broker.java(&["processed"]).iter().filter(|queue| *queue == "stacked").count() / 4;
    let stacked = cli.diagnosed("stacked", "stacked-redelivery");
    assert_has(&stacked["causes"][0]["evidence"], &format!("each letter ran {attempts} times, not 3"));

    let _payments = TcpListener::bind(("127.0.0.1", payments)).unwrap();
    cli.run("replay --origin payments --no-canary --yes");
    broker.await_depth("payments", 0);
    let budget = cli.diagnosed("payments", "retry-budget-too-small");
    assert_has(&budget["causes"][0]["evidence"], "the client gives up after 2 attempts");

    broker.java(&["stop"]);
    broker.java(&["send-as", "shape", "5", "7", "acme"]);
    broker.java(&["send-as", "shape", "1", "bad", "it's"]);
    broker.send("shape", 1, "7");
    let selector = &cli.diagnosed("shape", "message-shape-bug")["selector"];
    assert_eq!((&selector["take"], &selector["collateral"]), (&json!("tenant = 'it''s'"), &json!([1, 7])));
    broker.java(&["charge", "shape", "0", "0", selector["skip"].as_str().unwrap()]);
    broker.await_depth("shape", 1);
    assert_eq!(broker.depth(DLQ), 0);

    broker.send("crashing", 1, "5");
    let (watching, is_over) = (cli.watch(""), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("it has been seen", || {
                broker.take_one("crashing", |connection, _, _| drop(connection));
                is_over.load(Ordering::Relaxed)
            });
        });
        cli.await_diagnosis("crashing --for 3s", "consumer-crash-loop");
        watching.awaits("firing", "redelivery-loop", "crashing");
        is_over.store(true, Ordering::Relaxed);
    });
}
