//! A simulated broker with healthy traffic, into which a test can put a fault.

use std::collections::VecDeque;
use std::f64::consts::TAU;
use std::sync::Arc;

use fastrand::Rng;
use lazaret_core::Millis;
use lazaret_core::watch::{
    Accounting, Consumer, Counters, HOUR, MINUTE, Profile, QueueReading, Reading, SECOND,
};
use lazaret_topology::Role;

pub(crate) const STEP: Millis = 5 * SECOND;
pub(crate) const DAY: Millis = 24 * HOUR;
const START: Millis = 1_800_000_000_000;
const SECONDS: f64 = (STEP / SECOND) as f64;

fn poisson(random: &mut Rng, mean: f64) -> u64 {
    if mean > 12.0 {
        let normal = (random.f64() + random.f64() + random.f64() - 1.5) * 2.0;
        return (mean + normal * mean.sqrt()).round().max(0.0) as u64;
    }
    let (least, mut product, mut count) = ((-mean).exp(), random.f64(), 0);
    while product > least {
        (product, count) = (product * random.f64(), count + 1);
    }
    count
}

fn happens_every(random: &mut Rng, time: Millis) -> bool {
    random.i64(0..time / STEP) == 0
}

#[derive(Clone, Copy, Default)]
struct State {
    depth: u64,
    in_flight: u64,
    enqueued: u64,
    delivered: u64,
    redelivered: u64,
    acked: u64,
    dead: u64,
    expired: u64,
}

#[derive(Default)]
pub(crate) struct Queue {
    pub(crate) profile: Profile,
    /// Messages a second, on average.
    pub(crate) rate: f64,
    /// What its consumers can do in a second.
    pub(crate) capacity: f64,
    /// Of a slow handler, which takes one message at a time: its longest job.
    pub(crate) longest_job: Millis,
    pub(crate) retry_share: f64,
    pub(crate) death_share: f64,
    pub(crate) expiry_share: f64,
    /// A fault: redeliveries a second of one message that never leaves.
    pub(crate) loop_rate: f64,
    /// A fault: the consumers hold what they have.
    pub(crate) is_hung: bool,
    /// No bursts, deploys or daily cycle.
    pub(crate) is_even: bool,
    dead_letters: usize,
    phase: f64,
    pub(crate) prefetch: u64,
    consumers: Arc<[Consumer]>,
    generation: u64,
    burst: (Millis, f64),
    /// Consumers that a rolling deploy has yet to replace.
    to_replace: usize,
    down_until: Millis,
    job_ends: Option<Millis>,
    /// Messages that wait to be delivered a second time.
    returned: u64,
    now: State,
    /// The latest first, for figures that lag.
    past: VecDeque<State>,
    lag: usize,
}

impl Queue {
    fn work(random: &mut Rng, number: usize, dead_letters: usize) -> Self {
        let longest_job = if random.u8(..6) == 0 { random.i64(8 * SECOND..30 * SECOND) } else { 0 };
        let rate = match longest_job {
            0 => 10_f64.powf(random.f64() * 5.3 - 2.3),
            _ => 300.0 / longest_job as f64 * random.f64(),
        };
        let mut sometimes = |most: f64| if random.bool() { most * random.f64() } else { 0.0 };
        let (retry_share, death_share, expiry_share) = (sometimes(0.015), sometimes(0.003), sometimes(0.001));
        let profile = Profile {
            name: format!("work.{number}").into(),
            dead_letters_to: vec![format!("dead.{dead_letters}").into()],
            delivery_limit: Some(20),
            message_ttl: (expiry_share > 0.0).then_some(DAY),
            ..Profile::default()
        };
        let mut queue = Self {
            profile,
            rate,
            capacity: (rate * (3.0 + 5.0 * random.f64())).max(2.0),
            longest_job,
            retry_share,
            death_share,
            expiry_share,
            dead_letters,
            phase: random.f64() * 0.3,
            prefetch: [1, 10, 50, 250, 1000][random.usize(..5)],
            ..Self::default()
        };
        queue.consumers =
            (0..if longest_job > 0 { 1 } else { random.usize(1..9) }).map(|_| queue.new_consumer()).collect();
        queue
    }

    fn new_consumer(&mut self) -> Consumer {
        self.generation += 1;
        let id = format!("c{}", self.generation);
        Consumer { connection: id.clone(), id, prefetch: self.prefetch, ..Consumer::default() }
    }

    fn deploy(&mut self, random: &mut Rng, at: Millis) {
        if self.to_replace == 0 && happens_every(random, 10 * HOUR) {
            self.to_replace = self.consumers.len();
            self.down_until = if random.bool() { at + random.i64(10 * SECOND..90 * SECOND) } else { 0 };
        }
        while self.to_replace > 0 && (at < self.down_until || random.u8(..3) == 0) {
            // One that is shutting down stops working, and fills its prefetch.
            let held = self.prefetch.min(self.now.depth + (self.rate * 2.0) as u64);
            self.returned += held;
            self.to_replace -= 1;
            let mut consumers = self.consumers.to_vec();
            consumers[self.to_replace] = self.new_consumer();
            (self.consumers, self.job_ends) = (consumers.into(), None);
        }
    }

    fn handled(&mut self, random: &mut Rng, at: Millis) -> u64 {
        if at < self.down_until || self.is_hung {
            return 0;
        } else if self.longest_job == 0 {
            return self.now.depth.min(poisson(random, self.capacity * SECONDS));
        }
        let is_done = self.job_ends.take_if(|ends| *ends <= at).is_some();
        if self.job_ends.is_none() && self.now.depth > u64::from(is_done) {
            self.job_ends = Some(at + random.i64(self.longest_job / 4..=self.longest_job) - STEP / 2);
        }
        u64::from(is_done)
    }

    /// Gives the number of dead letters.
    fn advance(&mut self, random: &mut Rng, at: Millis) -> u64 {
        let mut rate = self.rate;
        if !self.is_even {
            self.deploy(random, at);
            if happens_every(random, 6 * HOUR) {
                self.burst = (at + random.i64(10 * SECOND..3 * MINUTE), 2.0 + 18.0 * random.f64());
            }
            rate *= 1.0 + 0.9 * (TAU * ((at % DAY) as f64 / DAY as f64 + self.phase)).sin();
            rate *= if at < self.burst.0 { self.burst.1 } else { 1.0 };
        }
        let arrived = poisson(random, rate * SECONDS);
        (self.now.enqueued, self.now.depth) = (self.now.enqueued + arrived, self.now.depth + arrived);
        let handled = self.handled(random, at);
        let mut share_of = |all: u64, share: f64| {
            if share > 0.0 && all > 0 { poisson(random, all as f64 * share).min(all) } else { 0 }
        };
        let (retried, dead) = (share_of(handled, self.retry_share), share_of(handled, self.death_share));
        let expired = share_of(handled - dead, self.expiry_share);
        let again = self.returned.min(handled - expired);
        let retries = retried + share_of(retried, 0.5) + (self.loop_rate * SECONDS) as u64;
        let now = &mut self.now;
        now.depth -= handled;
        self.returned =
            if at < self.down_until { self.returned } else { (self.returned - again).min(now.depth) };
        let held =
            if at < self.down_until { 0 } else { now.depth.min(self.prefetch * self.consumers.len() as u64) };
        now.delivered =
            (now.delivered + handled - expired + retries + again + held).saturating_sub(now.in_flight);
        now.in_flight = held;
        now.redelivered += retries + again;
        (now.acked, now.dead, now.expired) =
            (now.acked + handled - dead - expired, now.dead + dead, now.expired + expired);
        dead + expired
    }

    fn report(&mut self, random: &mut Rng, accounting: Accounting, at: Millis, into: &mut QueueReading) {
        let delivered = self.past.front().map_or(0, |last| last.delivered).max(self.now.delivered);
        self.past.push_front(State { delivered, ..self.now });
        self.past.truncate(4);
        // A figure that is late catches up at once, and then falls behind again.
        self.lag = if accounting == Accounting::Acks && random.bool() {
            (self.lag + 1).min(self.past.len() - 1)
        } else {
            0
        };
        let (gauges, own) = (self.past[self.lag], self.past[0]);
        let (looping, is_down) = (u64::from(self.loop_rate > 0.0), at < self.down_until);
        (into.depth, into.in_flight) = (Some(gauges.depth + looping), Some(gauges.in_flight + looping));
        into.consumer_count = Some(if is_down { 0 } else { self.consumers.len() as u64 });
        into.consumers = Some(if is_down { Arc::default() } else { self.consumers.clone() });
        let by_acks = accounting == Accounting::Acks;
        into.counters = Counters {
            enqueued: Some(if by_acks && self.profile.role == Role::DeadLetter { 0 } else { own.enqueued }),
            delivered: Some(own.delivered),
            fetched: None,
            redelivered: Some(own.redelivered),
            finished: Some(own.acked + if by_acks { 0 } else { own.dead + own.expired }),
            expired: (!by_acks).then_some(own.expired),
            dead_lettered: (!by_acks).then_some(own.dead + own.expired),
        };
    }
}

pub(crate) struct World {
    random: Rng,
    /// The dead-letter queues come first.
    pub(crate) queues: Vec<Queue>,
    dead_queues: usize,
    pub(crate) reading: Reading,
}

impl World {
    /// A tenth of the queues hold dead letters.
    pub(crate) fn new(seed: u64, queues: usize, accounting: Accounting) -> Self {
        let (mut random, dead_queues) = (Rng::with_seed(seed), queues.div_ceil(10));
        let dead = |number| Queue {
            profile: Profile {
                name: format!("dead.{number}").into(),
                role: Role::DeadLetter,
                ..Profile::default()
            },
            ..Queue::default()
        };
        let mut all: Vec<_> = (0..dead_queues).map(dead).collect();
        all.extend(
            (dead_queues..queues).map(|number| Queue::work(&mut random, number, number % dead_queues)),
        );
        let unread =
            |queue: &Queue| QueueReading { profile: queue.profile.clone().into(), ..QueueReading::default() };
        let reading =
            Reading { at: START, accounting, queues: all.iter().map(unread).collect(), ..Reading::default() };
        Self { random, queues: all, dead_queues, reading }
    }

    /// `work.1`, with even traffic and no failures, and `dead.0`.
    pub(crate) fn with_one_queue(rate: f64, accounting: Accounting) -> Self {
        let mut world = Self::new(0, 2, accounting);
        let old = std::mem::take(&mut world.queues[1]);
        world.queues[1] = Queue {
            profile: old.profile,
            rate,
            capacity: 10.0 * rate + 5.0,
            prefetch: 250,
            is_even: true,
            ..Queue::default()
        };
        world.work().consumers = [world.work().new_consumer()].into();
        world
    }

    pub(crate) fn work(&mut self) -> &mut Queue {
        self.queues.last_mut().unwrap()
    }

    pub(crate) fn advance(&mut self) -> &Reading {
        let Self { random, queues, reading, dead_queues } = self;
        reading.at += STEP;
        let (dead, work) = queues.split_at_mut(*dead_queues);
        for queue in work {
            let (letters, own) = (queue.advance(random, reading.at), &mut dead[queue.dead_letters].now);
            let most = reading.queues[queue.dead_letters].profile.max_length.unwrap_or(u64::MAX);
            (own.depth, own.enqueued) = (most.min(own.depth + letters), own.enqueued + letters);
        }
        for (number, queue) in dead.iter_mut().enumerate() {
            // Half are captured continuously, and the others now and then.
            if number % 2 == 1 || happens_every(random, DAY) {
                let own = &mut queue.now;
                (own.acked, own.delivered, own.depth) = (own.acked + own.depth, own.delivered + own.depth, 0);
            }
        }
        for (queue, into) in queues.iter_mut().zip(&mut reading.queues) {
            queue.report(random, reading.accounting, reading.at, into);
        }
        reading
    }

    /// Counters start from zero, and all that was stored comes as redelivered.
    pub(crate) fn restart(&mut self) {
        for queue in &mut self.queues {
            queue.now = State { depth: queue.now.depth, ..State::default() };
            (queue.returned, queue.job_ends) = (queue.now.depth, None);
            queue.past.clear();
        }
    }
}
