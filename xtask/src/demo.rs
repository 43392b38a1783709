//! An incident on real brokers: walked through from `queues` to `replay`, and then live in the console.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use lazaret_lab::{ActiveMq, Answer, Consumer, Incident, Node, RELEASES, Series};
use serde_json::Value;

const VHOST: &str = "lazaret-demo";

struct Walk<'a> {
    binary: &'a Path,
    broker: String,
    management: &'a str,
    vault: PathBuf,
}

impl Walk<'_> {
    fn lazaret(&self, line: &str) -> Command {
        let mut command = Command::new(self.binary);
        command.args(line.split(' ')).env_remove("LAZARET_CONFIG").env("LAZARET_VAULT", &self.vault);
        command.env("LAZARET_BROKER", &self.broker).env("LAZARET_MANAGEMENT", self.management);
        command
    }

    fn step(&self, why: &str, line: &str) -> Result<()> {
        println!("\n# {why}\n$ lazaret {line}");
        crate::succeed(&mut self.lazaret(line))
    }

    /// Up to the replay. Gives the largest class's id and size.
    fn investigate(&self, queue: &str) -> Result<(String, u64)> {
        self.step("What is there, and is it safe to look?", "queues")?;
        self.step("Take the dead letters into the vault.", &format!("capture {queue} --yes"))?;
        self.step("Why did they fail?", "classes")?;
        let classes: Value = serde_json::from_slice(&self.lazaret("classes --json").output()?.stdout)?;
        let largest = &classes["classes"][0];
        largest["id"].as_str().map(Into::into).zip(largest["count"].as_u64()).context("no class was found")
    }

    fn replay(&self, class: &str, settle: &str) -> Result<()> {
        self.step(
            "The consumer is mended and running. Replay that class.",
            &format!("replay --class {class} --settle {settle} --yes"),
        )?;
        self.step("Every letter is accounted for.", "vault")
    }
}

fn rabbitmq(binary: &Path) -> Result<Node> {
    println!("Starting RabbitMQ 4.3 on loopback.");
    let node = Node::start(Series::V4_3, "")?;
    let mut walk = Walk {
        binary,
        broker: node.url(),
        management: &node.broker.management,
        vault: node.folder().join("vault.db"),
    };
    walk.step("Stage an incident: 5,000 dead letters from three queues.", "demo --yes")?;
    walk.broker = format!("{}/{VHOST}", node.url());
    let (class, letters) = walk.investigate("shop.dlq")?;
    walk.step("One letter of the largest class.", "show L1")?;
    let vhost = node.broker.vhost_named(VHOST);
    let consumer = Consumer::start(&vhost, "orders", |_| Answer::Ack);
    walk.replay(&class, "6s")?;
    ensure!(consumer.count() as u64 == letters, "the consumer got {} of {letters}", consumer.count());
    drop((consumer, vhost));
    Ok(node)
}

fn activemq(binary: &Path) -> Result<ActiveMq> {
    println!("\nStarting ActiveMQ {} on loopback, with a Java consumer that fails.", RELEASES[0]);
    let broker = ActiveMq::start(RELEASES[0], &[], None)?;
    broker.send_and_fail("payments", 300, r#"{"payment_id": #}"#);
    broker.java(&["listen", "orders", "null", "1"]);
    broker.send("orders", 600, r#"{"order_id": #, "customer_id": null}"#);
    broker.await_depth("ActiveMQ.DLQ", 900);
    broker.java(&["stop"]);
    let walk = Walk {
        binary,
        broker: broker.url(),
        management: &broker.jolokia,
        vault: broker.folder().join("vault.db"),
    };
    let (class, letters) = walk.investigate("ActiveMQ.DLQ")?;
    broker.java(&["listen", "orders", "", "1"]);
    walk.replay(&class, "2s")?;
    ensure!(broker.java(&["processed"]).len() as u64 == letters, "the consumer did not get all {letters}");
    Ok(broker)
}

fn console(binary: &Path, node: &Node, legacy: &ActiveMq) -> Result<()> {
    let walk = Walk {
        binary,
        broker: node.url(),
        management: &node.broker.management,
        vault: node.folder().join("console.db"),
    };
    walk.step("The same again, and a loop that is still running. This one is yours.", "demo --yes")?;
    let shop = node.broker.vhost_named(VHOST);
    let (incident, config) = (Incident::stage(&shop, legacy), node.folder().join("lazaret.toml"));
    std::fs::write(&config, &incident.config)?;
    println!("\n# Open the sign-in link. Ctrl-C ends the demo.\n$ lazaret serve");
    let mut serve = walk.lazaret(&format!("serve --listen {}", lazaret_lab::free_port()));
    serve
        .env("LAZARET_CONFIG", config)
        .env_remove("LAZARET_BROKER")
        .env_remove("LAZARET_MANAGEMENT")
        .env_remove("LAZARET_TOKEN");
    // Ctrl-C reaches the server too. Outliving it lets the brokers' folders be removed.
    let _outlive = lazaret_lab::block_on(async {
        tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt())
    })?;
    crate::succeed(&mut serve)
}

pub(crate) fn run() -> Result<()> {
    let binary = crate::build("dev")?;
    let (node, legacy) = (rabbitmq(&binary)?, activemq(&binary)?);
    if std::io::stdin().is_terminal() && std::io::stdout().is_terminal() {
        console(&binary, &node, &legacy)?;
    }
    println!(
        "\nThe demo's brokers and vaults are now removed. `cargo xtask broker` keeps a RabbitMQ running to try things on."
    );
    Ok(())
}
