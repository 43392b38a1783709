//! The walk-through: an incident on a real broker, from `queues` to `replay`.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use lazaret_lab::{Answer, Consumer, Node, Series};
use serde_json::Value;

const VHOST: &str = "lazaret-demo";

pub(crate) fn run() -> Result<()> {
    let binary = crate::build("dev")?;
    println!("Starting RabbitMQ 4.3 on loopback.");
    let node = Node::start(Series::V4_3, "")?;
    let lazaret = |vhost: &str, arguments: &[&str]| {
        let mut command = Command::new(&binary);
        command
            .args(arguments)
            .env_remove("LAZARET_CONFIG")
            .env("LAZARET_VAULT", node.folder().join("vault.db"));
        command
            .env("LAZARET_BROKER", format!("{}/{vhost}", node.url()))
            .env("LAZARET_MANAGEMENT", &node.broker.management);
        command
    };
    let step = |why: &str, vhost: &str, arguments: &[&str]| {
        let typed: Vec<_> = arguments
            .iter()
            .map(|word| if word.contains(' ') { format!("'{word}'") } else { (*word).into() })
            .collect();
        println!("\n# {why}\n$ lazaret {}", typed.join(" "));
        crate::succeed(&mut lazaret(vhost, arguments))
    };
    step("Stage an incident: 5,000 dead letters from three queues.", "", &["demo", "--yes"])?;
    step("What is there, and is it safe to look?", VHOST, &["queues"])?;
    step(
        "Protect the dead-letter queue, and take its letters into the vault.",
        VHOST,
        &["capture", "shop.dlq", "--yes"],
    )?;
    step("Why did they fail?", VHOST, &["classes"])?;
    step("One letter of the largest class.", VHOST, &["show", "L1"])?;

    let classes: Value = serde_json::from_slice(&lazaret(VHOST, &["classes", "--json"]).output()?.stdout)?;
    let (class, letters) = classes["classes"][0]["id"]
        .as_str()
        .zip(classes["classes"][0]["count"].as_u64())
        .context("no class was found")?;
    let vhost = node.broker.vhost_named(VHOST);
    let consumer = Consumer::start(&vhost, "orders", |_| Answer::Ack);
    step(
        "The consumer of orders is mended and running. Replay that class.",
        VHOST,
        &["replay", "--class", class, "--settle", "6s", "--yes"],
    )?;
    ensure!(consumer.count() as u64 == letters, "the consumer got {} of {letters}", consumer.count());
    step("Every letter is accounted for.", VHOST, &["vault"])?;
    println!(
        "\nThe demo's broker and vault are now removed. `cargo xtask broker` keeps a broker running to try things on."
    );
    Ok(())
}
