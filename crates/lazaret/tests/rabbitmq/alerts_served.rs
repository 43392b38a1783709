//! `serve`, with a real Prometheus and a real Alertmanager.

use std::path::Path;

use lazaret_lab::monitoring::{Inbox, Server, get, promtool};
use lazaret_lab::{Answer, Consumer, free_port, message, wait_for, wait_until};
use serde_json::{Value, json};

use crate::alerts::{endless_queue, nack_poison};
use crate::support::watching::assert_has;
use crate::support::{Cli, column};
use crate::{Shop, order, version};

const HOSTILE: &str = "a\"b\\c <!channel> {x=\"y\"}";

fn states_of(inbox: &Inbox, alert: &str, queue: &str) -> Value {
    let bodies = inbox.posts().into_iter().map(|post| post.body);
    column(
        &bodies.filter(|body| body["alert"] == alert && body["queue"] == queue).collect::<Vec<_>>(),
        "state",
    )
}

#[test]
fn alerts_reach_every_receiver_and_prometheus_and_dead_letters_reach_the_vault() {
    if version() < (4, 3) {
        return;
    }
    let (shop, alertmanager) = (Shop::with_exposed_dlq(), Server::alertmanager());
    let (webhook, slack, nowhere) = (Inbox::start(&[503, 500]), Inbox::start(&[429]), free_port());
    let config = format!(
        "[console]\nopen_metrics = true\n[brokers.shop]\nurl = '{}'\nmanagement = '{}'\ncapture = ['dlq']\n\
         [brokers.gone]\nurl = 'amqp://lab:s3cret-pw@127.0.0.1:{nowhere}'\n\
         [receivers.hook]\ntype = 'webhook'\nurl = '{}/s3cret-pw'\ntoken = 's3cret-pw'\n\
         [receivers.chat]\ntype = 'slack'\nurl = '{}'\n\
         [receivers.pager]\ntype = 'alertmanager'\nurl = '{}'\n",
        shop.url(),
        shop.broker.management,
        webhook.url,
        slack.url,
        alertmanager.url
    );
    let cli = Cli::new().with_config(&config);
    cli.run("serve --listen 0").exits(3).says("Capture dlq on shop");
    endless_queue(&shop, HOSTILE);
    shop.publish([message("", HOSTILE, "poison", json!({}))]);
    let looping = nack_poison(&shop, HOSTILE);
    let mut server = cli.start("serve --listen 0 --yes", "Watching");
    let monitoring = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../monitoring");
    assert!(promtool(&monitoring, &["check", "rules", "prometheus-rules.yml"]).contains("SUCCESS"));
    let prometheus = Server::prometheus(
        server.url().trim_start_matches("http://"),
        &monitoring.join("prometheus-rules.yml"),
    );

    server.awaits("firing", "redelivery-loop", HOSTILE);
    let firing = "ALERTS{alertname='LazaretAlert', alert='redelivery-loop', alertstate='firing'}";
    wait_until("Prometheus's rule fires", || {
        prometheus.query(firing)["data"]["result"][0]["metric"]["queue"] == HOSTILE
    });
    let is_paged = || {
        let alerts = alertmanager.json("/api/v2/alerts");
        alerts.as_array().unwrap().iter().any(|alert| {
            alert["labels"]["queue"] == HOSTILE && alert["labels"]["alertname"] == "redelivery-loop"
        })
    };
    wait_until("Alertmanager has it", is_paged);
    let said = wait_for("Slack has it", || {
        slack.posts().into_iter().find(|post| post.body.to_string().contains("channel"))
    });
    assert_has(&said.body["text"], "&lt;!channel&gt;");
    assert_eq!(said.body["mrkdwn"], false);

    let page = get(&format!("{}/metrics", server.url())).unwrap().1;
    let shipped = ["grafana-dashboard.json", "prometheus-rules.yml"]
        .map(|file| std::fs::read_to_string(monitoring.join(file)).unwrap());
    let words = shipped
        .iter()
        .flat_map(|text| text.split(|character: char| !character.is_alphanumeric() && character != '_'));
    for metric in words.filter(|word| word.starts_with("lazaret_")) {
        assert!(
            page.contains(&format!("# TYPE {} ", metric.trim_end_matches("_total"))),
            "{metric} is not offered"
        );
    }
    let dashboard: Value = serde_json::from_str(&shipped[0]).unwrap();
    for target in
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let expression = ["$broker", "$vhost", "$queue"]
            .iter()
            .fold(target["expr"].as_str().unwrap().to_owned(), |text, name| text.replace(name, ".*"));
        assert_eq!(prometheus.query(&expression)["status"], "success", "{expression}");
    }
    drop(prometheus);

    cli.ok("alerts silence new-failure-class --queue orders --for 1h --reason known");
    shop.publish((0..3).map(order));
    shop.reject("orders", 3);
    let new_class = server.awaits("firing", "new-failure-class", "orders");
    assert_eq!((&new_class["silenced"], &new_class["class"]), (&json!(true), &cli.classes("")[0]["id"]));
    wait_until("all are captured", || cli.count("waiting") == 3);

    drop(looping);
    let _mended = Consumer::start(&shop, HOSTILE, |_| Answer::Ack);
    wait_until("the webhook has its end", || {
        states_of(&webhook, "redelivery-loop", HOSTILE) == json!(["firing", "resolved"])
    });
    wait_until("Alertmanager has its end", || !is_paged());
    assert!(webhook.posts()[0].head.contains("authorization: bearer s3cret-pw"));
    assert_eq!(states_of(&webhook, "new-failure-class", "orders"), json!([]));
    cli.ok("alerts unsilence 1");
    wait_until("the silenced one follows", || {
        states_of(&webhook, "new-failure-class", "orders") == json!(["firing"])
    });

    assert_eq!(server.awaits("firing", "broker-unreachable", "")["broker"], "gone");
    assert_eq!(get(&format!("{}/healthz", server.url())), Some((200, r#"{"healthy":true}"#.into())));
    server.stop();
    assert!(server.notes().contains("Receiver hook has not got") && !server.notes().contains("s3cret-pw"));
    cli.run("alerts --since 1h --json").exits(1).never_says("s3cret-pw");
}
