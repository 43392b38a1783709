//! Each hazard happens on a broker started from the file, and is gone once `check`'s patch is applied.

use lazaret_lab::{ActiveMq, wait_until};

use crate::support::{Cli, column};
use crate::{DLQ, bare_cli, cli_for};

fn file(attributes: &str, content: &str) -> Cli {
    let cli = Cli::new();
    let broker =
        format!(r#"<broker xmlns="http://activemq.apache.org/schema/core" {attributes}>{content}</broker>"#);
    cli.write(
        "activemq.xml",
        format!("<beans xmlns=\"http://www.springframework.org/schema/beans\">\n{broker}\n</beans>\n"),
    );
    cli
}

fn target() -> String {
    format!("activemq.xml --broker-version {}", ActiveMq::release())
}

fn restart(broker: &mut ActiveMq) {
    broker.java(&["stop"]);
    broker.await_journal();
    broker.kill();
    broker.boot().unwrap();
}

/// The broker has done with a failed message once its queue counts it as dequeued.
fn await_gone(broker: &ActiveMq, queue: &str) {
    wait_until(&format!("{queue} is rid of it"), || {
        broker.attribute(queue, "DequeueCount") > Some(0) && broker.depth(queue) == 0
    });
}

fn fail_one(broker: &ActiveMq, queue: &str) {
    broker.send(queue, 1, "poison");
    broker.java(&["roll-back", queue, "1", "0"]);
    await_gone(broker, queue);
}

const STRATEGIES: &str = r#"
  <destinationPolicy><policyMap><policyEntries>
    <policyEntry queue="dropped">
      <deadLetterStrategy><discarding/></deadLetterStrategy>
    </policyEntry>
    <policyEntry queue="chain.>" expireMessagesPeriod="100">
      <deadLetterStrategy><individualDeadLetterStrategy queuePrefix="" queueSuffix=".on" expiration="300"/></deadLetterStrategy>
    </policyEntry>
    <policyEntry queue="ping" expireMessagesPeriod="100">
      <deadLetterStrategy>
        <sharedDeadLetterStrategy expiration="300"><deadLetterQueue><queue physicalName="pong"/></deadLetterQueue></sharedDeadLetterStrategy>
      </deadLetterStrategy>
    </policyEntry>
    <policyEntry queue="pong" expireMessagesPeriod="100">
      <deadLetterStrategy>
        <sharedDeadLetterStrategy expiration="300"><deadLetterQueue><queue physicalName="ping"/></deadLetterQueue></sharedDeadLetterStrategy>
      </deadLetterStrategy>
    </policyEntry>
    <policyEntry queue="Consumer.>">
      <deadLetterStrategy><sharedDeadLetterStrategy/></deadLetterStrategy>
    </policyEntry>
    <policyEntry topic="news">
      <deadLetterStrategy><individualDeadLetterStrategy topicPrefix="DLQ." destinationPerDurableSubscriber="true"/></deadLetterStrategy>
    </policyEntry>
  </policyEntries></policyMap></destinationPolicy>
  <destinationInterceptors><virtualDestinationInterceptor><virtualDestinations>
    <virtualTopic name="VirtualTopic.>"/>
  </virtualDestinations></virtualDestinationInterceptor></destinationInterceptors>
  <plugins><discardingDLQBrokerPlugin dropAll="false" dropOnly="filtered"/></plugins>
"#;

/// Fails one message in each place, and has both subscribers of each topic fail one.
fn fail_everywhere(broker: &ActiveMq) {
    ["dropped", "filtered", "chain.a", "ping"].iter().for_each(|queue| fail_one(broker, queue));
    let subscribers = ["Consumer.a.VirtualTopic.orders", "Consumer.b.VirtualTopic.orders"];
    for source in ["topic://news", "topic://news"].iter().chain(&subscribers) {
        broker.java(&["listen", source, "poison", "0"]);
    }
    ["topic://news", "topic://VirtualTopic.orders"].iter().for_each(|topic| broker.send(topic, 1, "poison"));
    subscribers.iter().for_each(|queue| await_gone(broker, queue));
}

#[test]
fn strategies_that_lose_or_loop_do_so_until_the_patch_is_applied() {
    let cli = file(r#"persistent="false""#, STRATEGIES);
    let expected = [
        "dead-letters-discarded dropped",
        "dead-letters-discarded filtered",
        "expiring-dlqs chain.>",
        "expiring-dlqs ping",
        "expiring-dlqs pong",
        "fan-out-dead-letters Consumer.*.VirtualTopic.>",
        "fan-out-dead-letters topic://news",
        "no-persistence >",
    ];
    assert_eq!(cli.hazards(&target()), expected);
    let mut broker = ActiveMq::from_xml(&cli.path("activemq.xml")).unwrap();
    assert_eq!(cli_for(&broker).hazards(""), ["no-persistence >"]);
    fail_everywhere(&broker);
    wait_until("it has wandered", || broker.attribute("chain.a.on.on.on.on", "EnqueueCount") == Some(1));
    wait_until("it is dropped on its way round", || {
        broker.attribute("pong", "ExpiredCount") > Some(0) && broker.depth("ping") + broker.depth("pong") == 0
    });
    let news =
        |broker: &ActiveMq| [0, 1].map(|number| broker.depth(&format!("DLQ.news.subscriber-{number}_s")));
    wait_until("a subscriber's letter is there", || news(&broker) != [0, 0]);
    broker.java(&["stop"]);
    assert_eq!(
        (news(&broker).iter().sum::<u64>(), broker.depth(DLQ), broker.depth("DLQ.dropped")),
        (1, 1, 0)
    );

    cli.patch(&target());
    assert_eq!(cli.hazards(&target()), [""; 0]);
    restart(&mut broker);
    assert_eq!(broker.depth(DLQ), 0, "the restart has lost it");
    fail_everywhere(&broker);
    wait_until("both subscribers' letters are there", || news(&broker) == [1, 1]);
    restart(&mut broker);
    for kept in [
        "DLQ.dropped",
        DLQ,
        "chain.a.on",
        "pong",
        "DLQ.Consumer.a.VirtualTopic.orders",
        "DLQ.Consumer.b.VirtualTopic.orders",
    ] {
        broker.await_depth(kept, 1);
    }
}

const PLUGIN: &str = r#"
  <plugins>
    <redeliveryPlugin sendToDlqIfMaxRetriesExceeded="false" fallbackToDeadLetter="false">
      <redeliveryPolicyMap><redeliveryPolicyMap><redeliveryPolicyEntries>
        <redeliveryPolicy queue="stacked" maximumRedeliveries="2" initialRedeliveryDelay="10"/>
        <redeliveryPolicy queue="endless" maximumRedeliveries="-1"/>
      </redeliveryPolicyEntries></redeliveryPolicyMap></redeliveryPolicyMap>
    </redeliveryPlugin>
  </plugins>
"#;

#[test]
fn a_redelivery_plugin_that_cannot_start_drops_and_loops_does_none_of_it_once_patched() {
    let cli = file("", PLUGIN);
    let refusal = ActiveMq::from_xml(&cli.path("activemq.xml")).err().unwrap().to_string();
    assert!(refusal.contains("requires schedulerSupport"), "{refusal}");
    let accept = |rule| format!("[[check.accept]]\nrule = '{rule}'\nreason = 'one thing at a time'\n");
    cli.write("later.toml", accept("dead-letters-discarded") + &accept("endless-redelivery"));
    let first = format!("{} --config later.toml", target());
    assert_eq!(
        cli.hazards(&first),
        ["redelivery-plugin-cannot-start >", "redelivery-plugin-cannot-start stacked"]
    );
    cli.patch(&first);

    let mut broker = ActiveMq::from_xml(&cli.path("activemq.xml")).unwrap();
    let attempts = |broker: &ActiveMq, body: &str| {
        broker.java(&["processed"]).iter().filter(|text| *text == body).count()
    };
    let fail_all = |broker: &ActiveMq, round: &str| {
        for (queue, redeliveries) in [("stacked", "3"), ("endless", "0"), ("unlisted", "0")] {
            broker.java(&["fail-always", queue, redeliveries]);
            broker.send(queue, 1, &format!("{queue} {round}"));
        }
    };
    fail_all(&broker, "before");
    wait_until("it loops", || attempts(&broker, "endless before") > 7);
    wait_until("its last round is over", || broker.attribute("stacked", "DequeueCount") == Some(3));
    await_gone(&broker, "unlisted");
    assert_eq!((broker.depth(DLQ), attempts(&broker, "stacked before")), (0, 9));
    let stacked = cli.findings(
        &format!("{} --client tcp://mq?jms.redeliveryPolicy.maximumRedeliveries=3", target()),
        "stacked-redelivery",
    );
    assert!(stacked[0]["message"].as_str().unwrap().contains("gets 9 attempts"), "{stacked:?}");

    assert_eq!(
        cli.hazards(&target()),
        ["dead-letters-discarded >", "dead-letters-discarded stacked", "endless-redelivery endless"]
    );
    cli.patch(&target());
    assert_eq!(cli.hazards(&target()), [""; 0]);
    restart(&mut broker);
    fail_all(&broker, "after");
    wait_until("each has a dead letter", || {
        broker.depth(DLQ) >= 3 && attempts(&broker, "endless after") == 7
    });
}

#[test]
fn a_live_broker_shows_its_clients_retries_and_what_it_cannot_show() {
    let broker = ActiveMq::for_test(&[]);
    let cli = cli_for(&broker);
    broker.send_and_fail("orders", 3, "poison");
    broker.java(&["listen", "orders", "", "0"]);
    cli.run("check")
        .exits(0)
        .says("holds 3 dead letters and has no reader")
        .says("1 journal file")
        .says("only the XML shows")
        .says("the clients' own retries");
    assert_eq!(column(&cli.findings("", "shared-dlq"), "queue")[0], DLQ);
    assert_eq!(column(&cli.findings("", "large-prefetch"), "queue")[0], "orders");
    assert_eq!((broker.attribute(DLQ, "DispatchCount"), cli.path("vault.db").exists()), (Some(0), false));
    bare_cli(&broker).run("check").exits(0).says("only Jolokia shows");
    cli.run("check --fix --yes").exits(2).says("prints a patch");
    cli.run("probe --yes").exits(2).says("needs a RabbitMQ");

    cli.ok(&format!("capture {DLQ}"));
    cli.run("check")
        .exits(0)
        .says("By its dead letters, a client gives up after 0s")
        .says(r#"<redeliveryPolicy queue="orders""#);

    // The client's own endless retries, and the same message under the suggested bound.
    broker.java(&["stop"]);
    let url =
        |most| format!("--client 'failover:(tcp://mq)?jms.redeliveryPolicy.maximumRedeliveries={most}'");
    assert_eq!(
        (cli.hazards(&url(-1)), cli.hazards(&url(6))),
        (vec!["endless-redelivery >".into()], Vec::new())
    );
    broker.java(&["fail-always", "orders", "-1"]);
    broker.send("orders", 1, "poison");
    wait_until("it loops", || broker.java(&["processed"]).len() > 50);
    assert_eq!(broker.depth(DLQ), 0);
    broker.java(&["stop"]);
    broker.java(&["fail-always", "orders", "6"]);
    broker.await_depth(DLQ, 1);
}
