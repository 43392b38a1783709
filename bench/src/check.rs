//! `check`: how it grows with a file, and a live check beside the download of the same lists.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::measure::{median, timed};
use crate::{Bench, Store};

/// What the live check asks of each queue.
const QUEUE_QUERY: &str = "enable_queue_totals=true&columns=name,vhost,type,arguments,exclusive,consumers,policy,operator_policy,\
    messages,messages_ready,messages_unacknowledged,messages_dlx,message_bytes,message_bytes_ready,delivery_limit,effective_policy_definition,message_stats,members,state";

/// Five bindings to a queue. Half the queues are work, each with a dead-letter queue behind a direct, a topic or the default exchange.
fn definitions(queues: usize, kind: &str) -> Value {
    let (mut declared, mut bindings) = (Vec::new(), Vec::new());
    for number in 0..queues / 2 {
        let [work, dead] = ["", ".dlq"].map(|ending| format!("service{number}{ending}"));
        let mut bind = |source: &str, key: String, queue: &str| {
            bindings.push(json!({ "source": source, "routing_key": key, "destination": queue, "destination_type": "queue", "arguments": {} }));
        };
        (0..9).for_each(|event| {
            bind("events", format!("{work}.event{event}{}", if event % 3 == 0 { ".*" } else { "" }), &work)
        });
        let (exchange, key) =
            [("direct-dlx", Some(&work)), ("topic-dlx", None), ("", Some(&dead))][number % 3];
        match exchange {
            "direct-dlx" => bind(exchange, work.clone(), &dead),
            _ => bind("topic-dlx", format!("{work}.#"), &dead),
        }
        let mut arguments = json!({ "x-queue-type": kind, "x-dead-letter-exchange": exchange });
        key.inspect(|key| arguments["x-dead-letter-routing-key"] = json!(key));
        for (name, arguments) in [(work, arguments), (dead, json!({ "x-queue-type": kind }))] {
            declared
                .push(json!({ "name": name, "durable": true, "auto_delete": false, "arguments": arguments }));
        }
    }
    let exchanges = [("events", "topic"), ("direct-dlx", "direct"), ("topic-dlx", "topic")]
        .map(|(name, kind)| json!({ "name": name, "type": kind, "durable": true, "auto_delete": false, "arguments": {} }));
    let policies = json!([{ "name": "bounded", "pattern": "^service\\d*7", "definition": { "max-length": 10_000 }, "apply-to": "queues", "priority": 0 }]);
    json!({ "queues": declared, "exchanges": exchanges, "bindings": bindings, "policies": policies })
}

impl Bench {
    fn time_check(&self, mut command: Command) -> Result<std::time::Duration> {
        let mut status = None;
        let time = timed(|| status = command.output().ok().and_then(|output| output.status.code()));
        ensure!(status == Some(1), "{command:?} ended with {status:?}");
        Ok(time)
    }

    pub(crate) fn check(&self, queues: usize) -> Result<()> {
        let new = self.new_vault(Store::SQLite);
        let (file, vault) = (new.folder.path().join("definitions.json"), new.place.clone());
        for options in [&["--json"][..], &["--fix"]] {
            let mut times = Vec::new();
            for queues in [queues / 10, queues] {
                std::fs::write(&file, format!("{:#}", definitions(queues, "quorum")))?;
                let run = |_| {
                    self.time_check(self.lazaret(
                        None,
                        &vault,
                        &[&["check", &file.to_string_lossy()], options].concat(),
                    ))
                };
                times.push(median((0..self.runs).map(run).collect::<Result<_>>()?));
            }
            println!(
                "check FILE {}: {:.3} s for {queues} queues, {:.1} times a tenth of them",
                options[0],
                times[1],
                times[1] / times[0]
            );
        }

        let vhost = self.node.broker.vhost();
        vhost.api("POST", "definitions", &[], definitions(queues, "classic"));
        let list = |kind: &str, query: &str| {
            format!("{}/api/{kind}/{}?{query}", self.node.broker.management, vhost.name)
        };
        let pages = (1..=queues.div_ceil(500))
            .map(|page| list("queues", &format!("page={page}&page_size=500&{QUEUE_QUERY}")));
        let urls: Vec<_> = pages
            .chain(
                ["exchanges", "bindings", "policies", "operator-policies", "consumers"]
                    .map(|kind| list(kind, "")),
            )
            .collect();
        let (mut ours, mut downloads) = (Vec::new(), Vec::new());
        for _ in 0..self.runs {
            downloads.push(timed(|| urls.iter().for_each(|url| self.node.broker.download(url))));
            ours.push(self.time_check(self.lazaret(Some(&vhost), &vault, &["check", "--json"]))?);
        }
        let (ours, download) = (median(ours), median(downloads));
        println!(
            "live check: {ours:.2} s for {queues} queues, {:.2} times the download ({download:.2} s)",
            ours / download
        );
        Ok(())
    }
}
