//! A batch of orders, some of them poison, is consumed through the guard under faults.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use lazaret_amqp::{Connection, Event, Request};
use lazaret_lab::trouble::Client;
use lazaret_lab::{free_port, wait_until};

use super::checker::{Attempt, Guarded, Violation};
use super::fault::{Fault, Operation};
use super::lane::Lane;
use super::order::{Form, Order};

const ORDERS: u32 = 200;
const FAULTS: usize = 6;
const LIMIT: usize = 3;
/// Only a loss waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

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

pub(super) fn run(lane: &mut Lane<'_>) -> Result<()> {
    let (run, is_quorum, address) = (lane.run, lane.random.bool(), format!("127.0.0.1:{}", free_port()));
    let (orders, mut queues) = lane.begin_round(ORDERS, is_quorum);
    // A broker that crashes can lose what it dead-letters at most once, so only quorum queues get a route.
    if !is_quorum || lane.random.bool() {
        (queues.has_route, queues.dead) = (false, format!("lazaret.parked.{}", queues.work));
    }
    let (site, restarts_before) = (run.site(), run.restarts());
    site.declare(&queues);
    site.stage(&queues.work, None, &orders);
    let staged = orders.iter().map(|order| (*order, site.form(*order, None, false))).collect();
    let mut guarded = Guarded { staged, ..Guarded::default() };
    let url = lane.cli.broker.replace(&lane.wire.address, &address);
    drop(site);

    let words =
        ["guard", "--listen", &address, "--limit", &LIMIT.to_string(), "--backoff", "20ms"].map(String::from);
    let (worker, mut kills, mut cuts) = (Arc::<Worker>::default(), 0, 0);
    let (mut guard, mut client) = (lane.cli.spawn(&words), None);
    for turn in 1..=FAULTS {
        let threat = lane.threaten(Operation::Guard, turn == FAULTS && !queues.has_route);
        let fault = threat.fault();
        lane.wire.arm(lane.random.usize(1..80));
        client.get_or_insert_with(|| worker.clone().start(url.clone(), queues.work.clone()));
        let armed_at = Instant::now();
        let has_tripped = lane.wire.await_trip(|| armed_at.elapsed() > Duration::from_secs(3));
        lane.count(fault, Operation::Guard, has_tripped);
        if !has_tripped {
            break;
        }
        lane.strike(threat, &mut guard, |lane, site| {
            guarded.deleted = lane.wire.unacknowledged(&orders);
            site.delete(&queues.work);
        });
        cuts += usize::from(matches!(fault, Fault::Cut | Fault::Stall));
        if fault == Fault::Kill {
            kills += 1;
            lane.note(&words, &std::mem::replace(&mut guard, lane.cli.spawn(&words)).wait());
        }
    }

    let started = Instant::now();
    wait_until("every order is accounted for", || {
        guarded.removed.extend(run.site().read(&queues.dead));
        guarded.attempts = worker.attempts.lock().unwrap().clone();
        std::thread::sleep(Duration::from_millis(200));
        started.elapsed() > PATIENCE
            || !guarded.check().iter().any(|found| matches!(found, Violation::Lost(_)))
    });
    drop(client);
    guard.kill();
    lane.note(&words, &guard.wait());
    guarded.attempts = worker.attempts.lock().unwrap().clone();
    // A classic queue's counts go with the guard, and its acks with the broker.
    let fresh_starts = if is_quorum { 0 } else { kills + run.restarts() - restarts_before };
    // An attempt whose answer is lost counts for nothing, and one more follows if parking fails.
    let breaks = worker.subscriptions.load(Ordering::Relaxed).saturating_sub(1) + cuts;
    guarded.most_failures = (LIMIT + 1) * (1 + fresh_starts) + breaks;
    let site = run.site();
    [&queues.work, &queues.dead].into_iter().for_each(|queue| site.delete(queue));
    drop(site);
    lane.expect(&guarded.check(), &[])?;

    let failures = |order: Order| {
        guarded
            .attempts
            .iter()
            .filter(|attempt| attempt.has_failed && attempt.form.order() == Some(order))
            .count()
    };
    let poison = || orders.iter().copied().filter(|order| is_poison(*order));
    let removed: BTreeSet<_> = guarded.removed.iter().map(Form::order).collect();
    let mut tally = run.tally();
    tally.add("guarded messages staged", orders.len());
    tally.add("guarded messages that were poison", poison().count());
    tally.add(
        "guarded messages that failed more than limit + 1 times",
        poison().filter(|order| failures(*order) > LIMIT + 1).count(),
    );
    let figure = match is_quorum {
        true => "guarded: most failures of one message on a quorum queue",
        false => "guarded: most failures of one message on a classic queue",
    };
    tally.raise(figure, poison().map(failures).max().unwrap_or(0));
    tally.add("guarded messages dead-lettered or parked again", guarded.removed.len() - removed.len());
    Ok(())
}
