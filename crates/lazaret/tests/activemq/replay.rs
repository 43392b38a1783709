//! Sending: `replay`, `restore`, and crashes on the way in and out.

use std::collections::BTreeSet;

use lazaret_lab::{ActiveMq, wait_until};
use serde_json::json;

use crate::capture::set_aside_as_duplicate;
use crate::support::{Cli, column};
use crate::{DLQ, bare_cli, cli_for, sorted};

#[test]
fn java_reads_back_every_type_as_it_was_sent_and_each_can_die_again() {
    let broker = ActiveMq::for_test(&[]);
    let typed = "p0 = true AND p3 = 3 AND p4 = 4 AND p6 = 6.5 AND JMSType = 'kind' AND JMSPriority = 7";
    broker.java(&["send-every-type", "orders"]);
    let expected = broker.java(&["read", "orders", "14", typed]);
    broker.java(&["send-every-type", "orders"]);
    broker.java(&["roll-back", "orders", "14", "0"]);
    broker.await_depth(DLQ, 14);

    let (first, cli) = (bare_cli(&broker), bare_cli(&broker));
    first.ok(&format!("capture {DLQ}"));
    let outline = |cli: &Cli| ["id", "count", "origin"].map(|field| column(&cli.classes(""), field));
    let before = outline(&first);
    assert_eq!(first.ok("restore --all")["restored"], 14);
    assert_eq!(first.ok(&format!("capture {DLQ}"))["captured"], 14);
    assert_eq!(outline(&first), before);
    assert_eq!(first.ok("show L15")["headers"]["lazaret-message-id"], first.ok("show L1")["message_id"]);
    assert_eq!(
        first.ok("show L10")["body"],
        json!({ "city": "Zürich", "grade": "A", "raw": first.ok("show L3")["body"]["raw"] })
    );
    assert_eq!(first.ok("show L5")["body"]["classes"][0], "java.util.ArrayList");
    assert_eq!(
        ["zürich", "first-in-stream", "é😀"]
            .map(|text| first.list(&format!("--state captured --search {text}")).len()),
        [2; 3]
    );

    first.ok(&format!("export --state captured --output {}", cli.path("all.jsonl").display()));
    cli.ok("import all.jsonl");
    cli.run("replay --all --yes").exits(0).says("new JMSMessageID");
    broker.java(&["roll-back", "orders", "14", "0"]);
    broker.await_depth(DLQ, 14);
    cli.ok(&format!("capture {DLQ}"));
    assert_eq!(cli.ok("show L15")["earlier_lives"], json!(["L1"]));
    assert_eq!(cli.ok("replay --all")["replayed"], 14);
    assert_eq!(broker.java(&["read", "orders", "14", typed]), expected);

    assert_eq!(first.ok("edit --state captured --search é😀 --jq '.n = 2'")["edited"], 2);
    first.ok("replay --state captured --search é😀");
    let edited = broker.java(&["read", "orders", "2", typed]);
    assert!(
        edited[0].contains(r#"false, {"note":"é😀","n":2}"#)
            && edited[1].contains(r#"true, {"note":"é😀","n":2}"#),
        "{edited:?}"
    );
}

fn canary_holds(cli_for: fn(&ActiveMq) -> Cli) {
    let broker = ActiveMq::for_test(&[]);
    broker.send_and_fail("orders", 600, "order #");
    let cli = cli_for(&broker);
    cli.ok(&format!("capture {DLQ}"));
    broker.java(&["listen", "orders", "order", "1"]);
    let report = cli.partly("replay --all --settle 2s");
    assert_eq!([&report["replayed"], &report["died_again"], &report["presumed_ok"]], [5, 5, 0]);
    assert_eq!(cli.count("waiting"), 600);

    broker.java(&["stop"]);
    broker.java(&["listen", "orders", "", "1"]);
    let report = cli.ok("replay --all --settle 1s");
    assert_eq!([&report["replayed"], &report["died_again"], &report["presumed_ok"]], [600, 0, 600]);
    assert_eq!(
        sorted(broker.java(&["processed"])),
        sorted((0..600).map(|number| format!("order {number}")).collect())
    );

    broker.java(&["stop"]);
    broker.send_and_fail("orders", 50, "order #");
    cli.ok(&format!("capture {DLQ}"));
    broker.java(&["listen", "orders", "order", "-1"]);
    let report = cli.partly("replay --all --settle 1s");
    assert_eq!(
        (&report["replayed"], &report["presumed_ok"], &report["state"]),
        (&json!(5), &json!(0), &json!("paused")),
        "an endless retry gives no evidence"
    );
}

#[test]
fn the_canary_stops_at_the_bug_and_goes_on_once_it_is_fixed() {
    canary_holds(cli_for);
}

#[test]
fn the_canary_works_through_openwire_alone() {
    canary_holds(bare_cli);
}

#[test]
fn letters_that_wait_behind_a_long_backlog_are_not_presumed_processed() {
    let broker = ActiveMq::for_test(&[]);
    broker.send_and_fail("orders", 50, "order #");
    broker.send("orders", 3000, "stuck #");
    broker.java(&["listen", "orders", "stuck", "-1"]);
    let both = [bare_cli(&broker), cli_for(&broker)];
    for cli in &both {
        assert_eq!(cli.ok(&format!("capture {DLQ} --limit 25"))["captured"], 25);
    }
    for cli in &both {
        let report = cli.partly("replay --all --settle 1s");
        assert_eq!([&report["replayed"], &report["presumed_ok"]], [5, 0]);
    }
}

#[test]
fn a_canary_misses_neither_a_death_into_another_queue_nor_a_letter_stuck_beside_traffic() {
    let broker = ActiveMq::for_test(&[]);
    broker.send_and_fail("orders", 100, "order #");
    let cli = cli_for(&broker);
    cli.ok(&format!("capture {DLQ}"));
    broker.java(&["listen", "own.orders", "order", "0"]);
    let report = cli.partly("replay --all --to own.orders --settle 3s");
    assert_eq!([&report["replayed"], &report["died_again"], &report["presumed_ok"]], [5, 5, 0]);

    broker.java(&["listen", "orders", "order", "-1"]);
    let replay = cli.spawn("replay --origin orders --settle 3s --yes --json");
    wait_until("it is stuck on the canary", || broker.attribute("orders", "InFlightCount") == Some(5));
    broker.java(&["listen", "orders", "", "0"]);
    broker.send("orders", 40, "healthy");
    let report = replay.wait().exits(1).json();
    assert_eq!([&report["replayed"], &report["presumed_ok"]], [5, 0]);
}

#[test]
fn a_quarantined_letter_whose_time_has_passed_still_arrives() {
    let broker = ActiveMq::for_test(&[]);
    broker.java(&["send", "idle", "3", "order #", "15000"]);
    let (cli, latest) = (cli_for(&broker), lazaret_core::now() + 15_000);
    assert_eq!(cli.ok("capture idle --selector 'n >= 0'")["captured"], 3);
    wait_until("their time has passed", || lazaret_core::now() > latest);
    cli.run("replay --all --yes").exits(0).says("time to live");
    assert_eq!((broker.depth("idle"), broker.depth(DLQ)), (3, 0));
}

#[test]
fn topics_and_duplicates_are_sent_only_when_asked_and_a_virtual_topic_to_its_queue_alone() {
    let broker = ActiveMq::for_test(&[]);
    let consumers = [
        ("Consumer.a.VirtualTopic.orders", "virtual"),
        ("Consumer.b.VirtualTopic.orders", ""),
        ("topic://news", "plain"),
        ("topic://news", ""),
    ];
    consumers.iter().for_each(|(source, poison)| drop(broker.java(&["listen", source, poison, "0"])));
    broker.send("topic://VirtualTopic.orders", 1, "virtual");
    broker.send("topic://news", 1, "plain");
    set_aside_as_duplicate(&broker, "orders");
    broker.await_depth(DLQ, 3);
    wait_until("the others have processed theirs", || broker.java(&["processed"]).len() == 2);
    broker.java(&["stop"]);
    let cli = cli_for(&broker);
    cli.ok(&format!("capture {DLQ}"));
    cli.run("replay --all --yes")
        .exits(1)
        .says("1 letter replayed")
        .says("every subscriber would get it")
        .says("--include-duplicates");
    assert_eq!([consumers[0].0, consumers[1].0, "orders"].map(|queue| broker.depth(queue)), [1, 0, 0]);

    assert_eq!(cli.ok("replay --all --all-subscribers --include-duplicates")["replayed"], 2);
    consumers.iter().for_each(|(source, _)| drop(broker.java(&["listen", source, "", "0"])));
    wait_until("all have theirs", || {
        sorted(broker.java(&["processed"])) == ["plain", "plain", "plain", "virtual", "virtual"]
    });
    assert_eq!(broker.depth("orders"), 1);
}

#[test]
fn a_replay_fits_a_small_memory_limit_survives_a_restart_and_creates_no_queue() {
    let mut broker = ActiveMq::for_test(&[]);
    broker.send_and_fail("small.orders", 3000, &"x".repeat(1000));
    let cli = cli_for(&broker);
    cli.ok(&format!("capture {DLQ}"));
    cli.run("replay --all --to small.typo --yes").exits(1).says("does not exist");
    assert_eq!(cli.ok("replay --all")["replayed"], 3000);
    broker.kill();
    broker.boot().unwrap();
    assert_eq!((broker.depth("small.orders"), broker.attribute("small.typo", "QueueSize")), (3000, None));
}

#[test]
fn a_transaction_that_does_not_fit_is_taken_back_and_sent_in_smaller_ones() {
    let broker = ActiveMq::for_test(&[]);
    // So large that one batch alone outgrows the queue's 200 KB, whether or not batches pile up.
    broker.send_and_fail("orders", 300, &"x".repeat(15_000));
    broker.send("tiny.orders", 1, "{}");
    let cli = bare_cli(&broker);
    cli.ok(&format!("capture {DLQ}"));
    cli.run("replay --all --to tiny.orders --yes").exits(0).says("holding its producers back");
    assert_eq!((cli.count("replayed"), broker.depth("tiny.orders")), (300, 301));
}

#[test]
fn killing_captures_and_replays_loses_nothing_and_marks_every_duplicate() {
    const LETTERS: u64 = 6000;
    let broker = ActiveMq::for_test(&[]);
    broker.send_and_fail("orders", LETTERS, "order #");
    let cli = cli_for(&broker);
    let kill_often = |line: &str, most_bytes, is_done: &dyn Fn() -> bool| {
        let command = |port| {
            format!("{line} --broker {}", broker.url().replace(&broker.port.to_string(), &format!("{port}")))
        };
        cli.kill_often(&format!("127.0.0.1:{}", broker.port), command, most_bytes, is_done);
    };
    kill_often(&format!("capture {DLQ} --limit 500"), 900_000, &|| broker.depth(DLQ) == 0);
    cli.ok(&format!("capture {DLQ}"));
    let ids = |state: &str| {
        cli.list(&format!("--state {state}"))
            .iter()
            .map(|letter| letter["message_id"].to_string())
            .collect::<Vec<_>>()
    };
    let sure = ids("captured");
    assert_eq!((sure.len() as u64, sure.iter().collect::<BTreeSet<_>>().len() as u64), (LETTERS, LETTERS));
    cli.ok("settle --all --as archived");

    kill_often("replay --state captured", 200_000, &|| cli.count("waiting") == 0);
    cli.ok("replay --state captured");
    broker.java(&["listen", "orders", "", "0"]);
    broker.await_depth("orders", 0);
    let processed = broker.java(&["processed"]);
    let distinct: BTreeSet<_> = processed.iter().map(String::as_str).collect();
    assert_eq!((distinct.len(), cli.count("replayed") + cli.count("in_doubt")), (processed.len(), LETTERS));
    cli.ok("export --state replayed --output replayed.csv");
    assert!(
        csv::Reader::from_path(cli.path("replayed.csv"))
            .unwrap()
            .records()
            .all(|row| distinct.contains(&row.unwrap()[13]))
    );
}
