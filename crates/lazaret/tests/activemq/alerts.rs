//! `watch`, by each of the three ways of seeing the broker.

use lazaret_lab::{ActiveMq, RELEASE_VARIABLE, RELEASES, wait_until};
use serde_json::json;

use crate::support::watching::assert_has;
use crate::{DLQ, bare_cli, cli_for};

#[test]
fn an_endless_rollback_stalls_and_dead_letters_pin_the_store() {
    // One release has the statistics plugin, so that the way by advisories alone is tested on the other.
    let has_plugin = std::env::var(RELEASE_VARIABLE).map_or(true, |release| release == RELEASES[0]);
    let broker = ActiveMq::for_test(&["-Djournal=1048576", &format!("-Dstatistics={has_plugin}")]);
    let (cli, bare) = (cli_for(&broker), bare_cli(&broker));
    broker.java(&["send-as", "orders", "20", "5", "acme"]);
    broker.java(&["roll-back-endlessly", "orders"]);
    broker.send("stale", 0, "");
    let (watching, without_jolokia) =
        (cli.watch(&format!("--data-dir {}", broker.folder().display())), bare.watch(""));
    assert_eq!(without_jolokia.notes().contains("only dead letters can be seen"), !has_plugin);
    // A dead letter in each journal file, among messages that are all consumed.
    broker.java(&["listen", "bulk", "poison", "0"]);
    for _ in 0..7 {
        broker.send("bulk", 2, "poison");
        broker.send("bulk", 10, &"x".repeat(100_000));
    }
    broker.await_depth(DLQ, 14);
    broker.java(&["send", "stale", "10", "late", "10000"]);

    for watching in [&watching, &without_jolokia] {
        assert_has(&watching.awaits("firing", "dead-letter-growth", DLQ), "bulk (");
    }
    assert_eq!((broker.depth("orders"), broker.attribute("orders", "DispatchCount")), (20, Some(20)));
    // The broker counts what it shows to a browser as dispatched, and a quarantine browses.
    wait_until("the queue has been browsed often", || {
        let ran = cli.run("capture orders --selector \"tenant = 'acme'\" --yes").exits(1);
        // A browse passes over the poison while a transaction that will roll back has acknowledged it.
        let counted_all = ran.says("messages in flight").err.contains("20 messages in flight");
        counted_all && broker.attribute("orders", "DispatchCount") > Some(300)
    });
    let stalled = watching.awaits("firing", "stalled", "orders");
    assert_has(&stalled, "20 messages in flight");
    assert_has(&stalled, "retrying inside the client, or hung; connection ID:");
    if has_plugin {
        without_jolokia.awaits("firing", "stalled", "orders");
    }
    watching.awaits("firing", "expiry-surge", "stale");
    assert_has(&watching.awaits("firing", "store-pinned", DLQ), "the store is full in about");
    for watching in [&watching, &without_jolokia] {
        assert_eq!(watching.states("redelivery-loop", "orders"), json!([]));
    }
    assert_eq!(cli.ok("queues")["queues"].as_array().unwrap().len(), 4);

    let diagnosis = cli.partly("diagnose orders --for 1s");
    assert_has(&diagnosis["verdict"], "does not decide: messages are held");
    assert_has(&diagnosis["store"], "journal files");
    assert_has(&diagnosis["selector"]["skip"], "JMSMessageID <> 'ID:");
    broker.java(&["stop"]);
    broker.java(&["charge", "orders", "0", "0", diagnosis["selector"]["skip"].as_str().unwrap()]);
    wait_until("all but the poison are through", || broker.depth("orders") == 1);
}
