//! A batch of orders, some of them poison, is consumed through the guard under faults.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use lazaret_amqp::{Connection, Event, Request};
use lazaret_lab::free_port;
use lazaret_lab::trouble::Client;

use super::checker::{Attempt, Guarded, Letter, Violation};
use super::cli::{Cli, Running};
use super::fault::Operation;
use super::lane::Lane;
use super::order::{Form, Order};
use super::site::Route;
use super::tally::Tally;

const ORDERS: u32 = 200;
const FAULTS: usize = 6;
const LIMIT: usize = 3;
const BACKOFF_MS: usize = 20;
/// The shortest pause of a message that is over its limit, or whose queue the guard does not know.
const LATE_PAUSE_MS: usize = BACKOFF_MS << LIMIT;
/// Only a loss takes so many looks at where the messages are.
const MOST_LOOKS: usize = 300;
const LOOK_EVERY: Duration = Duration::from_millis(200);

fn is_poison(order: Order) -> bool {
    order.0.is_multiple_of(8)
}

#[derive(Default)]
struct Worker {
    attempts: Mutex<Vec<Attempt>>,
    subscriptions: AtomicUsize,
}

impl Worker {
    async fn consume(&self, url: &str, queue: &str) -> Result<(), lazaret_amqp::Error> {
        let mut connection = Connection::open(&url.parse().unwrap(), "worker").await?;
        let channel = connection.open_channel().await?;
        connection.call(channel, Request::Prefetch(10)).await?;
        connection.call(channel, Request::Consume { queue, tag: "worker" }).await?;
        self.subscriptions.fetch_add(1, Ordering::Relaxed);
        loop {
            let delivery = match connection.event().await? {
                Event::Delivery(delivery) => delivery,
                Event::Blocked(_) | Event::Unblocked => continue,
                _ => return Ok(()),
            };
            let (form, tag) =
                (Form::of_amqp(&delivery.content.properties, delivery.content.body), delivery.tag);
            let has_failed = form.order().is_none_or(is_poison);
            self.attempts.lock().unwrap().push(Attempt {
                form,
                is_redelivered: delivery.redelivered,
                has_failed,
            });
            let answer = match has_failed {
                true => Request::Nack { tag, multiple: false, requeue: true },
                false => Request::Ack { tag, multiple: false },
            };
            connection.send(channel, answer)?;
            connection.flush();
        }
    }

    /// It subscribes again whenever it has been cut off.
    fn start(self: Arc<Self>, url: String, queue: String) -> Client {
        Client::start(async move {
            loop {
                let _ = self.consume(&url, &queue).await;
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        })
    }
}

/// The guard's process, which is started again whenever it has ended, as a supervisor would.
struct Supervised {
    words: [String; 7],
    running: Running,
    /// Without the management API the guard dead-letters nothing, and says so.
    was_blind: bool,
    failed_moves: usize,
}

impl Supervised {
    fn start(lane: &Lane<'_>, address: &str) -> Self {
        let (limit, backoff) = (LIMIT.to_string(), format!("{BACKOFF_MS}ms"));
        let words =
            ["guard", "--listen", address, "--limit", &limit, "--backoff", &backoff].map(String::from);
        Self { running: lane.cli.spawn(&words), words, was_blind: false, failed_moves: 0 }
    }

    fn end(&mut self, lane: &mut Lane<'_>) {
        self.running.kill();
        let ran = self.running.wait();
        self.was_blind |= ran.err.contains("cannot read vhost");
        self.failed_moves += ran.err.matches("cannot move").count();
        lane.note(&self.words, &ran);
    }

    fn keep_running(&mut self, lane: &mut Lane<'_>) {
        if self.running.has_ended() {
            self.end(lane);
            self.running = lane.cli.spawn(&self.words);
        }
    }
}

fn add_up(tally: &mut Tally, guarded: &Guarded, is_quorum: bool, was_blind: bool) {
    let mut failures = BTreeMap::<_, usize>::new();
    for attempt in guarded.attempts.iter().filter(|attempt| attempt.has_failed) {
        *failures.entry(attempt.form.order()).or_default() += 1;
    }
    let removed: BTreeSet<_> = guarded.removed.iter().map(|letter| letter.delivered.order()).collect();
    let marked = guarded.removed.iter().filter(|letter| letter.is_second_delivery()).count();
    let over_limit = failures.values().filter(|count| **count > LIMIT + 1).count();
    tally.add("guarded messages staged", guarded.staged.len());
    tally.add("guarded messages that failed", failures.len());
    tally.add("guarded messages that failed more than limit + 1 times", over_limit);
    tally.add("guarded messages taken out again, and marked", marked);
    tally.add(
        "guarded messages that an at-least-once route repeated",
        guarded.removed.len() - removed.len() - marked,
    );
    let figure = match (was_blind, is_quorum) {
        (true, _) => "most failures of one guarded message while the API was away",
        (_, true) => "most failures of one guarded message on a quorum queue",
        (_, false) => "most failures of one guarded message on a classic queue",
    };
    tally.raise(figure, failures.into_values().max().unwrap_or(0));
}

/// Gives all that has been captured from `queue` so far. A capture that fails is made up for by the next.
fn capture(lane: &mut Lane<'_>, cli: &Cli, queue: &str) -> Vec<Letter> {
    let (words, site) = (["capture", queue].map(String::from), lane.run.site());
    let ran = cli.spawn(&words).wait();
    drop(site);
    lane.note(&words, &ran);
    cli.letters(queue)
}

pub(super) fn run(lane: &mut Lane<'_>) -> Result<()> {
    let (run, is_quorum, address) = (lane.run, lane.random.bool(), format!("127.0.0.1:{}", free_port()));
    let (orders, mut queues) = lane.begin_round(ORDERS, is_quorum);
    match lane.random.u8(..4) {
        0 => (queues.route, queues.dead) = (Route::Absent, format!("lazaret.parked.{}", queues.work)),
        1 => {}
        _ => (queues.route, queues.is_dead_quorum) = (Route::AtMostOnce, false),
    }
    let is_at_least_once = queues.route == Route::AtLeastOnce;
    let site = run.site();
    site.declare(&queues);
    site.stage(&queues.work, None, &orders);
    let staged = orders.iter().map(|order| (*order, site.form(*order, None, false))).collect();
    let mut guarded = Guarded { staged, broker_may_repeat: is_at_least_once, ..Guarded::default() };
    drop(site);

    let (worker, url) = (Arc::<Worker>::default(), lane.cli.broker.replace(&lane.wire.address, &address));
    let (mut guard, mut client) = (Supervised::start(lane, &address), None);
    let began = Instant::now();
    for turn in 1..=FAULTS {
        let threat = lane.threaten(Operation::Guard, turn == FAULTS && !is_at_least_once);
        let fault = threat.fault();
        lane.wire.arm(lane.random.usize(1..80));
        guard.keep_running(lane);
        client.get_or_insert_with(|| worker.clone().start(url.clone(), queues.work.clone()));
        // The first turn includes the guard's start.
        let (armed_at, patience) = (Instant::now(), Duration::from_secs(if turn == 1 { 15 } else { 3 }));
        let has_tripped = lane.wire.await_trip(|| armed_at.elapsed() > patience);
        lane.count(fault, Operation::Guard, has_tripped);
        if !has_tripped {
            break;
        }
        lane.strike(threat, &mut guard.running, |lane, site| {
            guarded.deleted = lane.wire.unacknowledged(&orders);
            site.delete(&queues.work);
        });
    }

    let folder = lazaret_lab::data_folder()?;
    let capturer = lane.cli.on_file(&folder.path().join("vault.db"));
    capturer.ask(&["mark", "faults"]);
    for _ in 0..MOST_LOOKS {
        guard.keep_running(lane);
        std::thread::sleep(LOOK_EVERY);
        let before = std::mem::replace(&mut guarded.attempts, worker.attempts.lock().unwrap().clone());
        if before.len() < guarded.attempts.len() {
            continue;
        }
        guarded.removed = capture(lane, &capturer, &queues.dead);
        if !guarded.check().iter().any(|found| matches!(found, Violation::Lost(_))) {
            break;
        }
    }
    drop(client);
    guard.end(lane);
    // An attempt whose answer is lost counts for nothing. On a classic queue the whole count can be lost:
    // with the guard, or with the ack that was to end the message.
    let breaks = worker.subscriptions.load(Ordering::Relaxed).saturating_sub(1);
    let allowed = LIMIT + 1 + breaks * if is_quorum { 1 } else { LIMIT + 1 } + guard.failed_moves;
    // While the API is away, only the pauses hold a message back.
    let paced = if guard.was_blind { began.elapsed().as_millis() as usize / LATE_PAUSE_MS } else { 0 };
    guarded.most_failures = allowed + paced;
    [&queues.work, &queues.dead].into_iter().for_each(|queue| run.site().delete(queue));
    lane.expect(&guarded.check(), &[])?;
    add_up(&mut run.tally(), &guarded, is_quorum, guard.was_blind);
    let on_default_route = if queues.route == Route::AtMostOnce { orders.len() } else { 0 };
    run.tally().add("guarded messages staged with an at-most-once route", on_default_route);
    Ok(())
}
