//! The proxy beside a direct connection and HAProxy in TCP mode.

use std::fs;
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use lazaret_amqp::{Channel, Connection, Content, Endpoint, Event, Request};
use lazaret_lab::{Vhost, block_on, free_port, guarded, message, wait_until};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{Bench, median};

/// Bytes, and how many times fewer messages there are of that size.
const SIZES: [(usize, u64); 2] = [(1 << 10, 1), (64 << 10, 10)];
/// Unconfirmed publishes, and the prefetch, over all connections.
const WINDOW: u64 = 1000;
const QUEUE: &str = "work";

/// Ends when dropped.
struct Middle {
    child: Child,
    port: u16,
}

impl Middle {
    fn start(command: &mut Command, port: u16) -> Result<Self> {
        let middle = Self { child: command.stdout(Stdio::null()).spawn()?, port };
        wait_until("it listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Ok(middle)
    }

    /// Of all its threads, as the scheduler counts it.
    fn cpu(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap().flatten();
        let times = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        times.map(|text| Duration::from_nanos(text.split(' ').next().unwrap().parse().unwrap())).sum()
    }

    fn peak_megabytes(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        peak.parse::<f64>().unwrap() * 1024.0 / 1e6
    }
}

impl Drop for Middle {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

type Client = (Connection, Channel);

async fn publish(
    (mut connection, channel): Client,
    content: Content,
    count: u64,
    window: u64,
) -> Result<Client> {
    let (mut sent, mut confirmed) = (0, 0);
    while confirmed < count {
        while sent < count.min(confirmed + window) {
            connection.publish(channel, &content)?;
            sent += 1;
        }
        match connection.event().await? {
            Event::Confirm { tag, accepted: true, .. } => confirmed = confirmed.max(tag),
            other => bail!("a message was not taken: {other:?}"),
        }
    }
    Ok((connection, channel))
}

/// Acknowledges each message by itself, until all consumers together have taken the `left`.
async fn consume(
    (mut connection, channel): Client,
    left: Arc<AtomicU64>,
    done: watch::Sender<bool>,
) -> Result<Client> {
    connection.call(channel, Request::Consume { queue: QUEUE, tag: "bench" }).await?;
    let work = async {
        loop {
            let Event::Delivery(delivery) = connection.event().await? else {
                bail!("the consumer was ended")
            };
            connection.send(channel, Request::Ack { tag: delivery.tag, multiple: false })?;
            if left.fetch_sub(1, Ordering::Relaxed) == 1 {
                done.send_replace(true);
            }
        }
    };
    let mut is_done = done.subscribe();
    tokio::select! {
        failed = work => failed,
        _ = is_done.wait_for(|is_done| *is_done) => Ok(()),
    }?;
    connection.flush();
    Ok((connection, channel))
}

/// Publishes the messages and then consumes them. Gives each phase's time, and the CPU time of the proxy in it.
async fn round(
    vhost: &Vhost,
    middle: Option<&Middle>,
    connections: u64,
    size: usize,
    messages: u64,
) -> Result<[[Duration; 2]; 2]> {
    let mut endpoint = Endpoint { heartbeat: 60, ..vhost.url().parse()? };
    endpoint.nodes[0].port = middle.map_or(endpoint.nodes[0].port, |middle| middle.port);
    let (window, each) = ((WINDOW / connections).max(2), messages.div_ceil(connections));
    let mut clients = Vec::new();
    for _ in 0..connections {
        let mut connection = Connection::open(&endpoint, "bench").await?;
        let channel = connection.open_channel().await?;
        connection.call(channel, Request::SelectConfirms).await?;
        connection.call(channel, Request::Prefetch(window as u16)).await?;
        clients.push((connection, channel));
    }
    let body: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..)).take(size).collect();
    let content =
        message("", QUEUE, body, json!({ "message_id": "3f2a9c1e", "headers": { "tenant": "t7" } }));
    let (left, done) = (Arc::new(AtomicU64::new(each * connections)), watch::Sender::new(false));
    let (cpu, mut figures) = (|| middle.map(Middle::cpu).unwrap_or_default(), [[Duration::ZERO; 2]; 2]);
    for (phase, figure) in figures.iter_mut().enumerate() {
        let (used, started, mut tasks) = (cpu(), Instant::now(), JoinSet::new());
        for client in clients {
            match phase {
                0 => tasks.spawn(publish(client, content.clone(), each, window)),
                _ => tasks.spawn(consume(client, left.clone(), done.clone())),
            };
        }
        clients = tasks.join_all().await.into_iter().collect::<Result<_>>()?;
        *figure = [started.elapsed(), cpu() - used];
    }
    for (mut connection, channel) in clients {
        connection.close_channel(channel).await?;
        connection.close().await;
    }
    Ok(figures)
}

impl Bench {
    fn start_haproxy(&self) -> Result<Middle> {
        let (port, config) = (free_port(), self.node.folder().join("haproxy.cfg"));
        let text = format!(
            "global\n maxconn 2000\ndefaults\n mode tcp\n timeout connect 10s\n timeout client 1h\n timeout server 1h\n\
             listen amqp\n bind 127.0.0.1:{port}\n server rabbit {}\n",
            self.node.broker.endpoint.address()
        );
        fs::write(&config, text)?;
        Middle::start(guarded::haproxy()?.arg("-db").arg("-f").arg(config), port)
    }

    fn start_guard(&self, vhost: &Vhost) -> Result<Middle> {
        let port = free_port();
        let mut guard =
            self.lazaret(Some(vhost), self.node.folder(), &["guard", "--listen", &port.to_string()]);
        Middle::start(&mut guard, port)
    }

    pub(super) fn guard(&self, messages: u64) -> Result<()> {
        let vhost = self.node.broker.vhost();
        vhost.queue(QUEUE, "classic", json!({}));
        let (haproxy, guard) = (self.start_haproxy()?, self.start_guard(&vhost)?);
        let ways = [None, Some(&haproxy), Some(&guard)];
        println!(
            "\nThe guard, on a classic queue: messages a second, and the proxy's CPU microseconds a message"
        );
        for ((size, fewer), connections) in SIZES.into_iter().flat_map(|size| [(size, 1), (size, 500)]) {
            let (count, mut rounds) =
                ((messages / fewer).next_multiple_of(connections), [const { Vec::new() }; 3]);
            // They take turns at going first, so that drift hits all alike.
            for way in (0..self.runs).flat_map(|run| (run..run + 3).map(|turn| turn % 3)) {
                rounds[way].push(block_on(round(&vhost, ways[way], connections, size, count))?);
            }
            for (phase, name) in ["publish", "consume"].into_iter().enumerate() {
                let each = |figure: usize| {
                    rounds.each_ref().map(|rounds| {
                        median(rounds.iter().map(|round| round[phase][figure]).collect()) / count as f64
                    })
                };
                let ([direct, by_haproxy, by_guard], [_, haproxy_cpu, guard_cpu]) = (each(0), each(1));
                println!(
                    "  {} KiB, {connections} connections, {name}: direct {:.0}; HAProxy {:.0}% at {:.2}; guard {:.0}% at {:.2}",
                    size >> 10,
                    1.0 / direct,
                    100.0 * direct / by_haproxy,
                    haproxy_cpu * 1e6,
                    100.0 * direct / by_guard,
                    guard_cpu * 1e6,
                );
            }
        }
        for (size, fewer) in SIZES {
            block_on(round(&vhost, Some(&guard), 1000, size, messages / fewer))?;
        }
        println!("  at most {:.0} MB, with 1,000 busy connections", guard.peak_megabytes());
        Ok(())
    }
}
