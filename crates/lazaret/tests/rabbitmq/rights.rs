//! Each command works with the rights that `docs/rights.md` gives it, and with one fewer says what is missing.

use lazaret_lab::trouble::Client;
use lazaret_lab::{Answer, Consumer, message, wait_until};
use serde_json::json;

use crate::support::{Cli, Ran};
use crate::{Shop, order, version};

const NONE: &str = "^$";
const DLQ: &str = "^dlq$";
const LOCK: &str = r"^lazaret\.lock\.";
const DEFAULT_EXCHANGE: &str = r"^amq\.default$";
const NET: &str = r"^lazaret\.net\.";

/// The patterns are to configure, write and read.
fn run_as(shop: &Shop, tags: &str, patterns: [&str; 3], line: &str) -> Ran {
    shop.cli.run(&format!("{line} --yes --broker {}", shop.user(tags, Some(patterns))))
}

fn either(one: &str, other: &str) -> String {
    format!("{one}|{other}")
}

#[test]
fn looking_capturing_and_sending_need_only_their_own_rights() {
    let shop = Shop::new();
    shop.kill((0..5).map(order));
    let run = |patterns: [&str; 3], line: &str| run_as(&shop, "management", patterns, line);

    run([NONE; 3], "queues").exits(0).says("dlq");
    run([NONE; 3], "check --json").says("\"findings\"");
    run_as(&shop, "", [NONE; 3], "queues").exits(4).says("the management tag");
    shop.cli.run(&format!("queues --broker {}", shop.user("management", None))).exits(4).says("permission");

    run([NONE, NONE, DLQ], "peek dlq").exits(0).says("5 of 5");
    run([NONE; 3], "peek dlq").exits(3).says("read").says("dlq");
    run([LOCK, NONE, NONE], "capture dlq").exits(3).says("read").says("dlq");
    shop.await_depth("dlq", 5);
    run([NONE, NONE, DLQ], "capture dlq --limit 1").exits(0).says("configure permission on lazaret.lock.dlq");
    run([LOCK, NONE, DLQ], "capture dlq").exits(0).never_says("permission");
    assert_eq!(shop.cli.count("captured"), 5);

    run([NONE; 3], "replay --id L1 --no-canary").exits(1).says("access to exchange");
    run([NONE, DEFAULT_EXCHANGE, NONE], "replay --id L1 --no-canary").exits(0);
    let own_exchange = r"^lazaret\.replay\.";
    run([own_exchange, &either(own_exchange, "^orders$"), own_exchange], "replay --id L2 --no-canary")
        .exits(0);
    assert_eq!(shop.drain_ids("orders"), ["m0", "m1"]);

    let consumer = Consumer::start(&shop, "orders", |_| Answer::Ack);
    let canary = "replay --id L3 --settle 1s";
    // Earlier versions refuse only once there is something to read.
    if version() >= (4, 3) {
        run([LOCK, DEFAULT_EXCHANGE, "^orders$"], canary).exits(3).says("may not read dlq");
    }
    run([LOCK, DEFAULT_EXCHANGE, "^(dlq|orders)$"], canary).exits(0);
    wait_until("it is processed", || consumer.count() == 1);

    run([NONE; 3], "restore --id L4").exits(1).says("access to exchange");
    run([NONE, DEFAULT_EXCHANGE, NONE], "restore --id L4").exits(0);
    assert_eq!(shop.drain_ids("dlq"), ["m3"]);
}

#[test]
fn a_server_needs_those_of_watching_and_of_its_captures() {
    let shop = Shop::new();
    shop.kill((0..5).map(order));
    let url = shop.user("monitoring", Some([LOCK, NONE, DLQ]));
    let config = format!(
        "[brokers.shop]\nurl = '{url}'\nmanagement = '{}'\ncapture = ['dlq']",
        shop.broker.management
    );
    let cli = Cli::new().with_config(&config);
    let server = cli.start("serve --listen 0 --yes", "Watching");
    wait_until("all are captured", || cli.count("waiting") == 5);
    assert!(!server.notes().contains("permission"));
}

#[test]
fn changing_settings_needs_only_its_own_rights() {
    let shop = Shop::with_exposed_dlq();
    run_as(&shop, "management", [NONE, NONE, DLQ], "protect dlq").exits(3).says("policymaker tag");
    run_as(&shop, "policymaker", [NONE, NONE, DLQ], "protect dlq").exits(0);
    run_as(&shop, "management", [NONE, NONE, DLQ], "unprotect dlq")
        .exits(3)
        .says("may not use /api/policies");
    run_as(&shop, "policymaker", [NONE, NONE, DLQ], "unprotect dlq").exits(0);
    run_as(&shop, "management", [NONE; 3], "check --fix").exits(3).says("policymaker tag");
    let before = shop.names("policies");
    run_as(&shop, "policymaker", [NONE, NONE, "^(dlq|orders)$"], "check --fix");
    assert_ne!(shop.names("policies"), before);

    let probe = r"^lazaret\.probe\.";
    run_as(&shop, "management", [NONE; 3], "probe").exits(3).says("access to queue 'lazaret.probe.");
    run_as(&shop, "management", [probe, probe, probe], "probe").exits(3).says("access to exchange");
    run_as(&shop, "management", [probe, DEFAULT_EXCHANGE, probe], "probe").exits(0);
    run_as(&shop, "policymaker", [".*"; 3], "demo").exits(3).says("administrator");
}

#[test]
fn a_safety_net_and_watching_need_only_their_own_rights() {
    let shop = Shop::with_dlq("quorum", json!({ "x-delivery-limit": 2 }));
    shop.kill([order(0)]);
    run_as(&shop, "policymaker", [LOCK, NONE, DLQ], "capture dlq").exits(3).says("lazaret.net.dlq");
    run_as(&shop, "policymaker", [&either(LOCK, NET), NET, &either(DLQ, NET)], "capture dlq").exits(0);
    assert_eq!(shop.cli.count("captured"), 1);

    shop.cli.watch_once(&format!("--broker {}", shop.user("monitoring", Some([NONE; 3])))).exits(0);
    let unnamed = "lacks the monitoring tag";
    run_as(&shop, "management", [NONE; 3], "diagnose orders --for 1s").says(unnamed);
    run_as(&shop, "monitoring", [NONE; 3], "diagnose orders --for 1s --json")
        .says("\"causes\"")
        .never_says(unnamed);
}

#[test]
fn a_canary_sees_a_wait_queue_that_its_user_has_no_right_on() {
    let shop = Shop::new();
    shop.kill_and_capture((0..100).map(order));
    let to = |queue| json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue });
    // By its name it is a wait queue, and without a TTL the letters stay in it for every reading.
    shop.queue("pause.DQ", "classic", to("retried"));
    shop.queue("retried", "classic", to("pause.DQ"));
    let _consumer = Consumer::start(&shop, "retried", |content| {
        if content.body == "healthy" { Answer::Ack } else { Answer::DeadLetter }
    });
    let _traffic = Client::publisher(&shop, message("", "retried", "healthy", json!({})), 10);
    let line = "replay --all --to retried --accept-risk --json";
    let report = run_as(&shop, "management", [LOCK, DEFAULT_EXCHANGE, "^retried$"], line).exits(1).json();
    assert_eq!([&report["replayed"], &report["presumed_ok"]], [5, 0]);
}
