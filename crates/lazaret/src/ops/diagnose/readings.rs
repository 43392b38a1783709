//! Two readings of a queue, with the consumers that came and went between them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use lazaret_core::diagnosis::Evidence;
use lazaret_core::watch::{Lately, QueueReading, Reading, Recalled, Watcher};
use lazaret_core::{Error, Result};
use lazaret_topology::Role;

use crate::context::Observer;
use crate::ops::watch::{Connected, rest_after};
use crate::time::spoken;

/// Longer than the management API takes to list a new consumer.
const LIVE_WAIT: Duration = Duration::from_secs(7);
/// Two of its steps, and some.
const STEPPED_WAIT: Duration = Duration::from_secs(12);
const LONGEST_WAIT: Duration = Duration::from_secs(300);

pub(super) fn find<'r>(reading: &'r Reading, queue: &str) -> Option<&'r QueueReading> {
    reading.queues.iter().find(|own| *own.profile.name == *queue)
}

/// A dead-letter queue stands for the queue whose letters it holds, where that is known.
fn subject<'r>(reading: &'r Reading, asked: &str, origin: Option<&str>) -> Result<&'r QueueReading> {
    let own = find(reading, asked)
        .ok_or_else(|| Error::input(format!("there is no queue {asked}; `lazaret queues` lists them")))?;
    let feeds_it = |queue: &&QueueReading| {
        queue.profile.role == Role::Work && queue.profile.dead_letters_to.contains(&own.profile.name)
    };
    match (own.profile.role, &reading.queues.iter().filter(feeds_it).collect::<Vec<_>>()[..]) {
        (Role::Stream, _) => {
            Err(Error::input(format!("{asked} is a stream, which neither redelivers nor dead-letters")))
        }
        (Role::DeadLetter, [only]) if origin.is_none() => Ok(only),
        (Role::DeadLetter, _) => Ok(origin.and_then(|origin| find(reading, origin)).unwrap_or(own)),
        _ => Ok(own),
    }
}

/// Gives the evidence that the broker alone provides, and the last reading.
pub(super) async fn take(
    connected: &mut Connected,
    asked: &str,
    origin: Option<String>,
    wait: Option<Duration>,
    observer: &dyn Observer,
) -> Result<(Evidence, Reading)> {
    if wait > Some(LONGEST_WAIT) {
        return Err(Error::input(
            "--for can be 5m at most; `lazaret watch` keeps a longer history, which a diagnosis reads",
        ));
    }
    let mut reading = connected.read().await?;
    let profile = subject(&reading, asked, origin.as_deref())?.profile.clone();
    let (first_at, started) = (reading.at, Instant::now());
    let wait = wait.unwrap_or(if reading.is_live { LIVE_WAIT } else { STEPPED_WAIT });
    observer.note(&format!("Reading {} now and in {}.", profile.name, spoken(wait)));
    let (mut watcher, mut seen, mut cost) = (Watcher::default(), BTreeMap::new(), Duration::ZERO);
    for is_first in std::iter::once(true).chain(std::iter::repeat(false)) {
        watcher.observe(&reading, &Recalled::default());
        seen.values_mut().for_each(|(_, is_there)| *is_there = false);
        let consumers =
            find(&reading, &profile.name).and_then(|own| own.consumers.clone()).unwrap_or_default();
        seen.extend(consumers.iter().map(|consumer| (consumer.id.clone(), (consumer.clone(), true))));
        if !is_first && started.elapsed() >= wait {
            break;
        }
        tokio::time::sleep(rest_after(cost).min(wait.saturating_sub(started.elapsed()))).await;
        let asked_at = Instant::now();
        reading = connected.read().await?;
        cost = asked_at.elapsed();
    }
    let lately = |queue: &str| watcher.lately(queue, reading.at - first_at);
    let Lately { period: live, first_deliveries, was_fetched } =
        lately(&profile.name).ok_or_else(|| Error::unavailable(format!("queue {} is gone", profile.name)))?;
    let dead_queues = if profile.role == Role::DeadLetter {
        std::slice::from_ref(&profile.name)
    } else {
        &profile.dead_letters_to
    };
    let dead = || dead_queues.iter().filter_map(|queue| lately(queue)).map(|lately| lately.period);
    // What a shared dead-letter queue holds may all be other queues' letters.
    let has_lost_none =
        find(&reading, &profile.name).is_some_and(|own| own.counters.dead_lettered == Some(0));
    let is_shared = |queue: &QueueReading| {
        queue.profile.name != profile.name
            && queue.profile.dead_letters_to.iter().any(|dead| dead_queues.contains(dead))
    };
    let is_shared = profile.role == Role::Work && reading.queues.iter().any(is_shared);
    let evidence = Evidence {
        accounting: reading.accounting,
        live,
        first_deliveries,
        was_fetched,
        consumers: seen.into_values().collect(),
        dead_depth: dead().filter(|_| !(is_shared && has_lost_none)).map(|period| period.depth).sum(),
        dead_arrivals: dead().map(|period| period.enqueued).sum::<Option<_>>().filter(|_| !is_shared),
        scheduled: reading.broker.scheduled,
        profile: profile.clone(),
        ..Evidence::default()
    };
    Ok((evidence, reading))
}
