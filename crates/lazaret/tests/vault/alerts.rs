//! Receivers, silences and bad input, which need no broker.

use lazaret_core::watch::{Alert, Finding, Key, Kind};
use lazaret_lab::monitoring::Inbox;
use lazaret_lab::{free_port, wait_for};
use lazaret_vault::{Observations, Vault, Watched};
use serde_json::json;

use crate::gzip;
use crate::support::Cli;

#[test]
fn the_test_command_says_which_receivers_work_and_never_their_urls() {
    let (good, bad) = (Inbox::start(&[]), Inbox::start(&[404]));
    let receiver = |name: &str, kind: &str, url: &str| {
        format!("[receivers.{name}]\ntype = '{kind}'\nurl = '{url}/s3cret'\n")
    };
    let nowhere = format!("http://127.0.0.1:{}", free_port());
    let config = [
        receiver("a", "webhook", &good.url),
        receiver("b", "slack", &bad.url),
        receiver("c", "alertmanager", &nowhere),
    ];
    let cli = Cli::new().with_config(&config.concat());
    cli.run("alerts test --dry-run").exits(0).says("a, b, c");
    cli.run("alerts test")
        .exits(1)
        .says("a: delivered")
        .says("404")
        .says("cannot be reached")
        .never_says("s3cret");
    assert_eq!((good.posts().len(), &good.posts()[0].body["alert"]), (1, &json!("lazaret-test")));
    cli.run("alerts test d").exits(2).says("receivers are a, b, c");
    let broken = Cli::new().with_config(&receiver("a", "slack", "hooks.example"));
    broken.run("alerts test").exits(2).says("receiver a: its url").never_says("s3cret");
}

#[test]
fn a_receiver_that_knows_of_an_alert_is_told_when_its_broker_is_no_longer_watched() {
    let inbox = Inbox::start(&[]);
    let cli = Cli::new().on_file().with_config(&format!(
        "[brokers.other]\nurl = 'amqp://127.0.0.1:{}'\n[receivers.hook]\ntype = 'webhook'\nurl = '{}'\n",
        free_port(),
        inbox.url
    ));
    let vault = Vault::open_or_create(&cli.path("vault.db")).unwrap();
    let finding =
        |kind| Finding { key: Key::broker(kind), since: 0, summary: String::new(), next: String::new() };
    let alerts = Vec::from([Kind::Stalled, Kind::StorePinned].map(|kind| Alert {
        finding: finding(kind),
        fired_at: 1,
        resolved_at: None,
    }));
    let on = Watched { key: "mq/shop".into(), ..Watched::default() };
    vault.record_observations(&on, &Observations { alerts, ..Observations::default() }).unwrap();
    vault.note_delivered("hook", &[(2, false)]).unwrap();
    vault.end_unwatched_alerts(&on.key, lazaret_core::now()).unwrap();
    cli.run("alerts --since 1h").exits(0).says("not known to be over").never_says("resolved");

    let _server = cli.start("serve --listen 0", "Serving");
    let told = wait_for("the receiver is told", || inbox.posts().into_iter().next()).body;
    assert_eq!([&told["alert"], &told["state"]], ["store-pinned", "unwatched"]);
}

#[test]
fn silences_are_listed_recorded_and_ended() {
    let cli = Cli::new();
    cli.ok("mark start");
    cli.run("alerts silence").exits(2).says("--all");
    cli.run("alerts silence loop").exits(2).says("redelivery-loop");
    cli.run("alerts silence stalled --for 9999d").exits(2).says("366d");
    assert_eq!(cli.ok("alerts silence Redelivery_Loop --queue orders --for 2h")["alert"], "redelivery-loop");
    cli.run("alerts").exits(0).says("redelivery-loop on orders");
    cli.ok("alerts unsilence 1");
    assert_eq!(cli.ok("alerts")["silences"], json!([]));
    cli.run("alerts unsilence 1").exits(2);
    cli.run("history").says("silence").says("redelivery-loop on orders until");
}

#[test]
fn bad_input_is_refused_before_a_broker_is_asked() {
    let cli = Cli::new().with("LAZARET_BROKER", format!("amqp://lab:s3cret@127.0.0.1:{}", free_port()));
    cli.write("app.log.gz", gzip(b"JsonParseException"));
    cli.run("diagnose orders --log app.log.gz").exits(2).says("unpack it first");
    cli.run("diagnose orders --log absent.log").exits(2).says("cannot read absent.log");
    cli.run("serve --listen everywhere").exits(2).says("127.0.0.1:9672");
    cli.run("watch").exits(4).never_says("s3cret");
}
