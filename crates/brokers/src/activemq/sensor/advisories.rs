//! Counts dead letters by their advisories, for a broker that offers nothing else.

use foldhash::HashMap;
use lazaret_core::Result;
use lazaret_openwire::schema::{ACK, CONSUMER_INFO, TOPIC};
use lazaret_openwire::{Connection, Error as Failure, Event, Object};

use super::super::link::Link;
use super::super::reader::STANDARD_ACK;
use super::DEATHS_TOPIC;

/// Beyond twice this many between two readings the broker drops advisories, rather than fill its memory.
const WINDOW: i64 = 10_000;

pub(super) struct DeathWatch {
    pub(super) connection: Connection,
    consumer: i64,
    counts: HashMap<String, u64>,
}

impl DeathWatch {
    pub(super) async fn open(link: &Link) -> Result<Self> {
        let mut connection = link.open().await?;
        let info = Object::new(CONSUMER_INFO)
            .with("destination", Object::destination(TOPIC, &format!("{DEATHS_TOPIC}>")))
            .with("prefetch", WINDOW)
            .with("pending_limit", WINDOW)
            // Or a watcher that is slow to read would hold up the consumer that failed.
            .with("dispatch_async", true);
        let consumer = connection.consume(info).await.map_err(link.explain())?;
        Ok(Self { connection, consumer, counts: HashMap::default() })
    }

    /// By source, since it was opened.
    pub(super) async fn count(
        &mut self,
        exists: impl Fn(&str) -> bool + Send,
    ) -> Result<HashMap<String, u64>, Failure> {
        self.counts.retain(|queue, _| exists(queue));
        let barrier = self.connection.barrier();
        self.connection.answer(barrier).await?;
        while let Some(event) = self.connection.buffered_event()? {
            let Event::Dispatch { message: Some(advisory), .. } = event else { continue };
            let (Some(topic), Some(id)) = (advisory.object("destination"), advisory.object("message_id"))
            else {
                continue;
            };
            if let Some(source) =
                topic.text("name").as_deref().and_then(|name| name.strip_prefix(DEATHS_TOPIC))
            {
                *self.counts.entry(source.into()).or_default() += 1;
            }
            let ack = Object::new(ACK).with("destination", topic.clone()).with("ack_type", STANDARD_ACK);
            self.connection.acknowledge(
                self.consumer,
                ack.with("first", id.clone()).with("last", id.clone()).with("count", 1),
            );
        }
        self.connection.flush();
        Ok(self.counts.clone())
    }
}
