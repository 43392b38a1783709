//! What only advisories tell: which consumers have left and, where the broker offers nothing else, its dead letters.

use foldhash::{HashMap, HashSet};
use lazaret_core::Result;
use lazaret_openwire::schema::{ACK, CONSUMER_INFO, REMOVE, TOPIC};
use lazaret_openwire::{Connection, Error as Failure, Event, Object};

use super::super::link::Link;
use super::super::reader::STANDARD_ACK;
use super::DEATHS_TOPIC;

/// With a queue's name appended, it tells of each consumer or browser that comes or goes.
const CONSUMERS_TOPIC: &str = "ActiveMQ.Advisory.Consumer.Queue.";
/// Beyond twice this many between two readings the broker drops advisories, rather than fill its memory.
const WINDOW: i64 = 10_000;

/// One kind of advisory, for every queue.
pub(super) struct Subscription {
    pub(super) connection: Connection,
    consumer: i64,
    prefix: &'static str,
}

impl Subscription {
    async fn open(link: &Link, prefix: &'static str) -> Result<Self> {
        let mut connection = link.open().await?;
        let info = Object::new(CONSUMER_INFO)
            .with("destination", Object::destination(TOPIC, &format!("{prefix}>")))
            .with("prefetch", WINDOW)
            .with("pending_limit", WINDOW)
            // Or a watcher that is slow to read would hold up the consumer that failed.
            .with("dispatch_async", true);
        let consumer = connection.consume(info).await.map_err(link.explain())?;
        Ok(Self { connection, consumer, prefix })
    }

    /// Hands over those that have come since the last call, each with the name of its queue.
    async fn drain(&mut self, mut take: impl FnMut(&str, &Object) + Send) -> Result<(), Failure> {
        let barrier = self.connection.barrier();
        self.connection.answer(barrier).await?;
        while let Some(event) = self.connection.buffered_event()? {
            let Event::Dispatch { message: Some(advisory), .. } = event else { continue };
            let (Some(topic), Some(id)) = (advisory.object("destination"), advisory.object("message_id"))
            else {
                continue;
            };
            if let Some(queue) = topic.text("name").as_deref().and_then(|name| name.strip_prefix(self.prefix))
            {
                take(queue, &advisory);
            }
            let ack = Object::new(ACK).with("destination", topic.clone()).with("ack_type", STANDARD_ACK);
            self.connection.acknowledge(
                self.consumer,
                ack.with("first", id.clone()).with("last", id.clone()).with("count", 1),
            );
        }
        self.connection.flush();
        Ok(())
    }
}

pub(super) struct DeathWatch {
    pub(super) subscription: Subscription,
    counts: HashMap<String, u64>,
}

impl DeathWatch {
    pub(super) async fn open(link: &Link) -> Result<Self> {
        Ok(Self { subscription: Subscription::open(link, DEATHS_TOPIC).await?, counts: HashMap::default() })
    }

    /// By source, since it was opened.
    pub(super) async fn count(
        &mut self,
        exists: impl Fn(&str) -> bool + Send,
    ) -> Result<HashMap<String, u64>, Failure> {
        self.counts.retain(|queue, _| exists(queue));
        self.subscription.drain(|source, _| *self.counts.entry(source.into()).or_default() += 1).await?;
        Ok(self.counts.clone())
    }
}

/// The queues that a consumer has left.
#[derive(Default)]
struct Left {
    named: HashSet<String>,
    /// One consumed from a wildcard or a list.
    any: bool,
}

/// Sees every consumer leave, also one that came and went between two readings.
pub(super) struct DepartureWatch {
    pub(super) subscription: Subscription,
    /// The ids of browsers and of captures, whose leaving is no failure.
    visitors: HashSet<String>,
    /// By the last reading and the one before, since the counters are read a moment before the advisories.
    left: [Left; 2],
}

impl DepartureWatch {
    pub(super) async fn open(link: &Link) -> Result<Self> {
        let subscription = Subscription::open(link, CONSUMERS_TOPIC).await?;
        Ok(Self { subscription, visitors: HashSet::default(), left: Default::default() })
    }

    pub(super) async fn catch_up(&mut self) -> Result<(), Failure> {
        let (visitors, mut left) = (&mut self.visitors, Left::default());
        let take = |queue: &str, advisory: &Object| {
            let Some(told) = advisory.object("data_structure") else { return };
            let id = |field| told.object(field).map(Object::label).unwrap_or_default();
            // Of the consumers that Lazaret's client makes, only a capture's has a priority.
            let is_capture = || id("consumer_id").starts_with("ID:lazaret-") && told.number("priority") > 0;
            if told.kind == CONSUMER_INFO && (told.number("browser") != 0 || is_capture()) {
                visitors.insert(id("consumer_id"));
            } else if told.kind == REMOVE && !visitors.remove(&id("object_id")) {
                // In a topic's name the broker spells a list's commas so.
                left.any |= queue.contains(['*', '>']) || queue.contains("&sbquo;");
                left.named.insert(queue.into());
            }
        };
        self.subscription.drain(take).await?;
        self.left = [left, std::mem::take(&mut self.left[0])];
        Ok(())
    }

    pub(super) fn has_seen_one_leave(&self, queue: &str) -> bool {
        self.left.iter().any(|left| left.any || left.named.contains(queue))
    }
}
