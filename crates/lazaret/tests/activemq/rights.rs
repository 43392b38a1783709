//! Each command works with the rights that `docs/rights.md` gives it, and with one fewer says what is missing.

use lazaret_lab::ActiveMq;

use crate::{DLQ, bare_cli};

/// A user's name lists its rights.
const ADVISORIES: &str = "read-advisories.admin-advisories";

#[test]
fn each_command_needs_only_its_own_rights() {
    let with = |more: &str| format!("{ADVISORIES}{more}");
    let [looker, reader, sender, restorer, verifier, stager] = [
        "",
        ".read-dlq",
        ".write-orders",
        ".write-dlq",
        ".write-orders.read-orders.read-dlq",
        ".read-demo.write-demo.admin-demo",
    ]
    .map(with);
    let [blind, uncreative] = ["admin-advisories", "read-advisories"].map(String::from);
    let unverifier = with(".write-orders.read-orders");
    let users = [&looker, &reader, &sender, &restorer, &verifier, &unverifier, &stager, &blind, &uncreative];
    let broker = ActiveMq::for_test(&[&format!("-Dusers={}", users.map(String::as_str).join(","))]);
    // Jolokia has logins of its own, so all goes through OpenWire.
    let (cli, authority) = (bare_cli(&broker), broker.folder().join("ca.pem"));
    let port = broker.tls_port;
    let login = |user: &str| {
        format!("--broker 'ssl://{user}:s3cret-pw@localhost:{port}?cacertfile={}'", authority.display())
    };
    let run = |user: &str, line: &str| cli.run(&format!("{line} --yes {}", login(user)));
    run(&uncreative, "queues").exits(3).says("not authorized to create: topic://ActiveMQ.Advisory");
    broker.send_and_fail("orders", 3, r#"{"order_id": #}"#);

    run(&blind, "queues").exits(3).says("not authorized to read from: topic://ActiveMQ.Advisory");
    run(&looker, "queues").exits(0).says(DLQ);
    cli.watch_once(&login(&looker)).exits(0);
    run(&looker, "check --json").says("\"findings\"");
    run(&unverifier, "diagnose orders --for 1s --json").says("\"causes\"");

    for line in ["peek", "capture"].map(|command| format!("{command} {DLQ}")) {
        run(&looker, &line).exits(3).says("not authorized to read from: queue://ActiveMQ.DLQ");
        run(&reader, &line).exits(0);
    }
    assert_eq!(cli.count("captured"), 3);

    run(&looker, "replay --id L1 --no-canary").exits(1).says("not authorized to write to: queue://orders");
    run(&sender, "replay --id L1 --no-canary").exits(0);
    broker.await_depth("orders", 1);
    broker.java(&["listen", "orders", "", "1"]);
    run(&unverifier, "replay --id L2").exits(3).says("not authorized to read from: queue://ActiveMQ.DLQ");
    run(&verifier, "replay --id L2 --settle 1s").exits(0);

    run(&looker, "restore --id L3").exits(1).says("not authorized to write to: queue://ActiveMQ.DLQ");
    run(&restorer, "restore --id L3").exits(0);
    broker.await_depth(DLQ, 1);

    run(&looker, "demo").exits(3).says("not authorized to read from: queue://lazaret-demo");
    run(&stager, "demo").exits(0);
}
