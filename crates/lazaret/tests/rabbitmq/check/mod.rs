//! `check` on a live broker.

mod fixing;
mod harms;

use lazaret_amqp::{Content, Request};
use lazaret_lab::{Answer, Broker, Consumer, Vhost, block_on, wait_for, wait_until};
use serde_json::{Value, json};

use crate::support::{Cli, column};
use crate::{Shop, cli_for, order, own_node, version};

const NONE: [&str; 0] = [];

fn empty_vhost() -> Shop {
    let vhost = Broker::from_environment().vhost();
    Shop { cli: cli_for(&vhost), vhost }
}

fn order_to(queue: &str, number: u64) -> Content {
    Content { exchange: "".into(), routing_key: queue.to_owned().into(), ..order(number) }
}

fn into(queue: &str) -> Value {
    json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue })
}

fn with(mut arguments: Value, key: &str, value: impl Into<Value>) -> Value {
    arguments[key] = value.into();
    arguments
}

fn statistic(vhost: &Vhost, queue: &str, name: &str) -> Value {
    vhost.api("GET", "queues", &[queue], Value::Null)[name].take()
}

#[test]
fn a_sound_vhost_passes_and_its_export_and_its_neighbours_are_judged_alike() {
    // The whole export and the list of vhosts must not change while they are read.
    let node = own_node("");
    let unlimited = if version() < (4, 0) { json!({}) } else { json!({ "x-delivery-limit": -1 }) };
    let shop = Shop::on(node.broker.vhost(), "quorum", unlimited);
    shop.queue("jobs", "classic", into("jobs.wait"));
    shop.queue("jobs.wait", "classic", with(into("jobs"), "x-message-ttl", 60_000));
    let reader = Cli::new()
        .with("LAZARET_BROKER", shop.user("management", Some(["^$"; 3])))
        .with("LAZARET_MANAGEMENT", &shop.broker.management);
    assert_eq!(reader.hazards(""), NONE);
    reader.run("check").says("lacks the monitoring tag");

    shop.policy("operator-policies", "cap", "^dlq$", json!({ "delivery-limit": 5 }));
    let export = shop.broker.api("GET", &["definitions"], Value::Null);
    shop.cli.write("whole.json", format!("{export:#}"));
    assert_eq!([shop.cli.hazards(""), shop.cli.hazards("whole.json")], [["dlq-delivery-limit dlq"]; 2]);
    shop.cli
        .run("check --fix --yes")
        .exits(1)
        .says("Operator policy cap overrides")
        .says("nothing that a policy can mend");
    shop.cli.write("own.json", shop.api("GET", "definitions", &[], Value::Null).to_string());
    assert_eq!(column(&shop.cli.findings("own.json", "unbounded-retries"), "queue"), json!(["jobs"]));

    let other = node.broker.vhost();
    let monitor = Cli::new()
        .with("LAZARET_BROKER", other.user("monitoring", Some(["^$"; 3])))
        .with("LAZARET_MANAGEMENT", &shop.broker.management);
    monitor.run("check").exits(0).says("pass --all-vhosts");
    let partial = monitor.run("check --all-vhosts").exits(1).says(&format!("cannot see vhost {}", shop.name));
    partial.says("cannot see vhost / in the management API; give user").never_says("proxy");
    let user = other.user("monitoring", Some(["^$"; 3]));
    let name = user.parse::<lazaret_amqp::Endpoint>().unwrap().user;
    shop.api("PUT", "permissions", &[&name], json!({ "configure": "^$", "write": "^$", "read": "^$" }));
    let found = monitor.with("LAZARET_BROKER", user).findings("--all-vhosts", "dlq-delivery-limit");
    assert_eq!(column(&found, "vhost"), json!([shop.name]));
}

#[test]
fn a_nack_loop_is_reported_only_where_nacks_do_not_count() {
    let shop = Shop::new();
    let slow_nack = |_: &Content| {
        std::thread::park_timeout(std::time::Duration::from_millis(5));
        Answer::Requeue
    };
    let consumer = Consumer::start(&shop, "orders", slow_nack);
    wait_until("its consumer shows", || !shop.cli.findings("", "large-prefetch").is_empty());
    assert_eq!(shop.cli.hazards(""), NONE);
    shop.publish([order(1)]);
    if version() < (4, 3) {
        shop.await_depth("dlq", 1);
        assert_eq!(shop.cli.findings("", "uncounted-returns"), [Value::Null; 0]);
        assert_eq!(
            column(&shop.cli.findings("--upgrade-to 4.3", "uncounted-returns"), "severity"),
            json!(["advice"])
        );
        return;
    }
    let found = wait_for("the counters show it", || {
        shop.cli.findings("", "uncounted-returns").pop().filter(|finding| finding["severity"] == "loop")
    });
    assert!(found["message"].as_str().unwrap().contains("Its consumers, the likeliest first"), "{found}");
    assert_eq!(shop.depth("dlq"), 0);
    drop(consumer);
    let _rejecting = Consumer::start(&shop, "orders", |_| Answer::Abandon);
    shop.await_depth("dlq", 1);
    wait_until("it has calmed down", || shop.cli.hazards("").is_empty());
}

#[test]
fn the_spring_example_in_the_docs_ends_a_loop() {
    if version() < (4, 3) {
        return;
    }
    let shop = Shop::new();
    let page = shop.cli.run("explain uncounted-returns").exits(0).out;
    shop.cli.write("BoundedListener.java", page.split("```").nth(1).unwrap().strip_prefix("java").unwrap());
    let mut java = lazaret_lab::clients::java("spring", lazaret_lab::clients::SPRING).unwrap();
    java.arg(shop.cli.path("BoundedListener.java")).arg(shop.url());
    let _listener = lazaret_lab::Process::spawn(&java, &shop.cli.path("log")).unwrap();
    shop.publish([order(1)]);
    shop.await_depth("dlq", 1);
    assert_eq!(shop.cli.read("log").lines().filter(|line| *line == "handling").count(), 6);
    wait_until("it is named", || shop.cli.run("check").out.contains("Spring AMQP, which nacks by default"));
}

#[test]
fn settings_without_effect_are_told_by_version() {
    let shop = empty_vhost();
    shop.policy("policies", "timeouts", "^slow$", json!({ "consumer-timeout": 60_000 }));
    shop.policy(
        "policies",
        "both",
        "^mixed$",
        json!({ "delivery-limit": 5, "dead-letter-exchange": "amq.fanout" }),
    );
    ["slow", "mixed"].iter().for_each(|queue| shop.queue(queue, "classic", json!({})));
    wait_until("it has reported", || statistic(&shop, "mixed", "effective_policy_definition").is_object());
    assert_eq!(statistic(&shop, "mixed", "effective_policy_definition"), json!({}));
    assert_eq!(column(&shop.cli.findings("", "shadowed-policy"), "queue"), json!(["mixed"]));
    assert_eq!(shop.cli.findings("", "ineffective-consumer-timeout").len(), usize::from(version() >= (4, 3)));

    let (mut connection, channel) = shop.connect();
    let mut timeout = lazaret_amqp::TableBuilder::default();
    timeout.text("x-queue-type", "classic").int("x-consumer-timeout", 60_000);
    let declared = block_on(connection.call(
        channel,
        Request::DeclareQueue { name: "timed", exclusive: false, arguments: timeout.as_table() },
    ));
    shop.cli.write(
        "timed.json",
        json!({ "queues": [{ "name": "timed", "arguments": { "x-consumer-timeout": 60_000 } }] }).to_string(),
    );
    let found = shop.cli.findings(
        &format!("timed.json --broker-version {}.{}", version().0, version().1),
        "ineffective-consumer-timeout",
    );
    assert_eq!(declared.is_ok(), found.is_empty());
}
