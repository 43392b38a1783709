//! `watch`. The broker is shared, so alerts about it as a whole say nothing here.

use lazaret_lab::trouble::Client;
use lazaret_lab::{Answer, Broker, Consumer, Vhost, message, wait_until};
use serde_json::json;

use crate::support::watching::assert_has;
use crate::{Shop, cli_for, order, version};

/// A loop of its own on each version: only 4.3 leaves a nack uncounted where there is a limit.
pub(crate) fn endless_queue(vhost: &Vhost, name: &str) {
    let kind = if version() >= (4, 3) { "quorum" } else { "classic" };
    vhost.queue(name, kind, json!({ "x-dead-letter-exchange": "dlx" }));
}

/// Nacks `poison` for ever, slowly enough to leave the other tests some of the machine.
pub(crate) fn nack_poison(vhost: &Vhost, queue: &str) -> Consumer {
    Consumer::start(vhost, queue, |content| match &*content.body {
        b"poison" => {
            std::thread::sleep(std::time::Duration::from_millis(10));
            Answer::Requeue
        }
        _ => Answer::Ack,
    })
}

#[test]
fn a_nack_loop_fires_once_before_any_dead_letter_and_is_diagnosed() {
    let shop = Shop::new();
    endless_queue(&shop, "loop");
    let consumer = nack_poison(&shop, "loop");
    let _healthy = Client::publisher(&shop, message("", "loop", "fine", json!({})), 50);
    // An alert says what was known when it fired.
    wait_until("the consumer is listed", || {
        shop.api("GET", "consumers", &[], json!(null))[0]["channel_details"]["user"].is_string()
    });
    let by_api_alone = cli_for(&shop);
    let (mut first, by_api) = (shop.cli.watch(""), by_api_alone.watch("--prometheus off"));
    assert!(!first.notes().contains("Prometheus") && by_api.notes().contains("Prometheus"));
    shop.cli.ok("mark deployed 1.4.2");
    shop.publish([message("", "loop", "poison", json!({}))]);
    for watching in [&first, &by_api] {
        let alert = watching.awaits("firing", "redelivery-loop", "loop");
        assert_eq!((&alert["vhost"], &alert["next"]), (&json!(shop.name), &json!("lazaret diagnose loop")));
        assert_has(&alert["summary"], "connection 127.0.0.1:");
    }
    assert_eq!(shop.depth("dlq"), 0);
    drop(by_api);
    first.stop();

    shop.cli.write("renamed.toml", format!("[brokers.renamed]\nurl = '{}'\n", shop.url()));
    let second = shop.cli.watch("--config renamed.toml --broker renamed");
    let diagnosis = shop.cli.await_diagnosis("loop", "uncounted-nack-loop");
    assert_has(&diagnosis["onset"]["deploys"], "mark: deployed 1.4.2");
    assert_has(&diagnosis["causes"][0]["next"], "lazaret guard");
    shop.cli.run("alerts").exits(1).says("redelivery-loop on loop");
    drop(consumer);
    let _mended = Consumer::start(&shop, "loop", |_| Answer::Ack);
    let end = second.awaits("resolved", "redelivery-loop", "loop");
    assert_eq!(end["broker"], "renamed");
    assert_eq!(end["id"], first.lines("redelivery-loop", "loop")[0]["id"]);
    assert_eq!(second.lines("redelivery-loop", "loop")[0], end);
}

#[test]
fn deaths_expiries_and_low_budgets_fire() {
    // The figures behind these are the same on every version.
    if version() < (4, 3) {
        return;
    }
    let shop = Shop::with_exposed_dlq();
    shop.queue("lossy", "quorum", json!({ "x-delivery-limit": 3 }));
    shop.queue("stale", "classic", json!({ "x-message-ttl": 100 }));
    shop.queue("hung", "classic", json!({}));
    shop.queue("worn", "quorum", json!({ "x-delivery-limit": 3, "x-dead-letter-exchange": "dlx" }));
    shop.publish(["hung", "worn"].map(|queue| message("", queue, "{}", json!({}))));
    shop.abandon("worn", 2);
    wait_until("its depth is reported", || {
        shop.api("GET", "queues", &["worn"], json!(null))["messages"] == 1
    });
    let _consumers = [("orders", Answer::DeadLetter), ("lossy", Answer::Abandon), ("hung", Answer::Hold)]
        .map(|(queue, answer)| Consumer::start(&shop, queue, move |_| answer));
    let by_api_alone = cli_for(&shop);
    let (watching, by_api) = (shop.cli.watch(""), by_api_alone.watch("--prometheus off"));
    let _publishers =
        [order(1), message("", "lossy", "{}", json!({})), message("", "stale", "{}", json!({}))]
            .map(|message| Client::publisher(&shop, message, 3));
    shop.cli.ok("peek worn --force");

    assert_has(&watching.awaits("firing", "budget-low", "worn"), "1 of 3 returns left");
    assert_eq!(watching.awaits("firing", "budget-low", "dlq")["next"], "lazaret protect dlq");
    for watching in [&watching, &by_api] {
        assert_has(&watching.awaits("firing", "messages-destroyed", "lossy"), "delivery limit of 3");
        watching.awaits("firing", "dead-letter-growth", "dlq");
        watching.awaits("firing", "expiry-surge", "stale");
        watching.awaits("firing", "stalled", "hung");
    }
}

#[test]
fn a_terminal_gets_a_table_and_a_pipe_ends_with_its_reader() {
    let vhost = Broker::from_environment().vhost();
    vhost.queue("odd\u{1b}[2J", "classic", json!({}));
    let cli = cli_for(&vhost).with("LAZARET_BROKER", vhost.user("management", Some(["^$"; 3])));
    cli.write("screen", "");
    let on_terminal = "import pty, sys; pty.spawn(sys.argv[1:])";
    let mut python = std::process::Command::new("python3");
    python
        .args(["-c", on_terminal, env!("CARGO_BIN_EXE_lazaret"), "watch"])
        .env("LAZARET_VAULT", cli.path("vault.db"));
    python.env("LAZARET_BROKER", vhost.url()).env("LAZARET_MANAGEMENT", &vhost.broker.management);
    let _watch = lazaret_lab::Process::spawn(&python, &cli.path("screen")).unwrap();
    let screen = || String::from_utf8_lossy(&std::fs::read(cli.path("screen")).unwrap()).into_owned();
    wait_until("the table is drawn", || screen().contains("REDELIV/S") && screen().contains(r"odd\u{1b}[2J"));

    cli.run("watch | true").exits(0).says("lacks the monitoring tag");
    cli.run("diagnose missing").exits(2).says("there is no queue missing");
    cli.run(&format!("diagnose missing --prometheus {}", vhost.broker.management))
        .exits(2)
        .says("check --prometheus");
}
