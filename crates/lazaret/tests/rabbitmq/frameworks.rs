//! Real Spring AMQP, Celery and Dramatiq consumers.

use std::process::Command;

use lazaret_amqp::Content;
use lazaret_lab::{Process, clients, message, wait_until};
use serde_json::json;

use crate::Shop;
use crate::support::column;

fn start(shop: &Shop, command: &mut Command) -> Process {
    command.env("BROKER", shop.url()).env("ATTEMPTS", shop.cli.path("attempts"));
    Process::spawn(command, &shop.cli.path("consumer.log")).unwrap()
}

pub(crate) fn spring(shop: &Shop, error_exchange: Option<&str>) -> Process {
    let url = shop.url().replace("%2D", "-");
    let listener = start(
        shop,
        clients::java("spring", clients::SPRING)
            .unwrap()
            .args(["OrderService", &url, "orders"])
            .args(error_exchange),
    );
    wait_until("Spring is listening", || shop.inspect("orders").1 == 1);
    listener
}

pub(crate) fn typed(body: impl ToString) -> Content {
    message(
        "shop",
        "order.created",
        body.to_string(),
        json!({ "headers": { "__TypeId__": "java.util.HashMap", "__KeyTypeId__": "java.lang.String", "__ContentTypeId__": "java.lang.Object" } }),
    )
}

fn attempts(shop: &Shop) -> Vec<String> {
    std::fs::read_to_string(shop.cli.path("attempts")).unwrap_or_default().lines().map(Into::into).collect()
}

#[test]
fn spring_failures_are_grouped_by_exception_and_find_their_way_back() {
    let shop = Shop::new();
    let listener = spring(&shop, Some("dlx"));
    shop.publish((0..9).map(|id| typed(json!({ "id": id, "sold_out": (["tea", "jam", "oats"][id % 3]) }))));
    shop.publish((0..6).map(|id| typed(json!({ "id": id, "amount": format!("{id},50 EUR") }))));
    shop.publish((0..3).map(|id| typed(json!({ "id": id }))));
    shop.await_depth("dlq", 18);
    shop.cli.ok("capture dlq");
    let classes = shop.cli.classes("");
    assert_eq!(
        (column(&classes, "count"), column(&classes, "origin")),
        (json!([9, 6, 3]), json!(["orders", "orders", "orders"]))
    );
    let thrown = ["IllegalStateException", "NumberFormatException", "NullPointerException"]
        .map(|name| format!("java.lang.{name}"));
    assert_eq!(column(&classes, "exception_type"), json!(thrown));
    assert!(
        classes[0]["summary"]
            .as_str()
            .unwrap()
            .contains("no stock for order <…> of <…>, at OrderService.checkStock"),
        "{}",
        classes[0]
    );
    assert!(classes[2]["summary"].as_str().unwrap().contains("at OrderService.charge"));

    // Acks that the statistics show late would pass for those of the replayed letters.
    wait_until("the acks so far are counted", || {
        shop.api("GET", "queues", &["orders"], json!(null))["message_stats"]["ack"] == 18
    });
    let class = classes[0]["id"].as_str().unwrap();
    let report = shop.cli.partly(&format!("replay --class {class} --settle 2s"));
    assert_eq!(
        [&report["replayed"], &report["died_again"], &report["presumed_ok"]],
        [5, 5, 0],
        "parking acks the message, and still is a death"
    );
    assert_eq!(shop.cli.classes(&format!("--class {class}"))[0]["count"], 9);
    drop(listener);
}

#[test]
fn spring_dead_letters_a_replayed_fatal_failure_that_it_would_discard_with_x_death() {
    let shop = Shop::new();
    let _listener = spring(&shop, None);
    shop.publish([typed("not json"), typed("nor this")]);
    shop.await_depth("dlq", 2);
    shop.cli.ok("capture dlq --limit 1");
    let with_x_death = shop.drain("dlq").remove(0).content;
    shop.publish([Content { exchange: "shop".into(), ..with_x_death }]);
    shop.cli.ok("replay --all --no-canary");
    shop.await_depth("dlq", 1);
    assert_eq!(
        shop.drain("dlq").iter().map(|delivery| &delivery.content.body).collect::<Vec<_>>(),
        ["not json"]
    );
}

#[test]
fn celery_tasks_are_grouped_by_name_and_a_replayed_one_retries_itself_again() {
    let shop = Shop::new();
    shop.api("DELETE", "exchanges", &["shop"], json!(null));
    let worker = [
        "-m",
        "celery",
        "-A",
        "celery_shop",
        "worker",
        "--pool=solo",
        "--without-mingle",
        "--without-gossip",
        "--without-heartbeat",
    ];
    let _worker = start(&shop, clients::python().unwrap().args(worker));
    wait_until("the worker has its queue", || {
        shop.names("queues").contains(&"tasks".into()) && shop.inspect("tasks").1 == 1
    });
    let _sender = start(&shop, clients::python().unwrap().args(["-m", "celery_shop"]));
    shop.await_depth("dlq", 9);
    shop.cli.ok("capture dlq");
    let classes = shop.cli.classes("");
    assert_eq!(
        (column(&classes, "count"), column(&classes, "message_type")),
        (json!([6, 3]), json!(["shop.charge", "shop.ship"]))
    );

    for sibling in [false, true] {
        if sibling {
            shop.queue("audit", "classic", json!({}));
            shop.bind("shop", "shop.task", "audit");
        }
        let before = attempts(&shop).len();
        shop.cli.ok("replay --limit 1 --no-canary");
        shop.await_depth("dlq", 1);
        let retries: Vec<_> =
            attempts(&shop)[before..].iter().map(|line| line.chars().last().unwrap()).collect();
        assert_eq!(retries, ['0', '1', '2']);
        shop.drain("dlq");
    }
    assert_eq!(shop.depth("audit"), 0);
}

#[test]
fn dramatiq_failures_are_grouped_by_traceback_and_get_their_retries_back() {
    let shop = Shop::new();
    let _worker = start(&shop, clients::python().unwrap().args(["-m", "dramatiq_shop"]));
    wait_until("all have failed", || {
        shop.names("queues").contains(&"mail.XQ".into()) && shop.depth("mail.XQ") == 11
    });
    shop.cli.run("capture mail.DQ --yes").exits(3).says("wait queue");
    shop.cli.run("capture mail.XQ --yes").exits(0).says("expire after");
    let classes = shop.cli.classes("");
    assert_eq!(
        ["count", "origin", "exception_type"].map(|field| column(&classes, field)),
        [json!([7, 4]), json!(["mail", "mail"]), json!(["KeyError", "ValueError"])]
    );

    let before = attempts(&shop).len();
    shop.cli.ok("replay --limit 1 --no-canary");
    shop.await_depth("mail.XQ", 1);
    assert_eq!(attempts(&shop).len() - before, 2, "one attempt and one retry");
}
