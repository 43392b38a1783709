//! The statistics plugin, which answers messages sent to `ActiveMQ.Statistics.*`.
//!
//! Questions go to temporary topics, so that a broker without the plugin is left with nothing.

use bytes::Bytes;
use foldhash::HashMap;
use lazaret_core::watch::{BrokerReading, Store};
use lazaret_core::{Millis, Result};
use lazaret_openwire::primitive::{self, Builder, Primitive};
use lazaret_openwire::schema::{CONSUMER_INFO, PLAIN_MESSAGE, TEMPORARY_TOPIC};
use lazaret_openwire::{Connection, Error as Failure, Event, Object, java};

use super::super::link::Link;
use super::{DEATHS_TOPIC, Gathered, Raw};

const WITH_HEAD: &[u8] = b"ActiveMQ.Statistics.Destination.Include.First.Message.Timestamp";

pub(super) struct Statistics {
    pub(super) connection: Connection,
    replies: Object,
    /// It exists, so the first question does not fail where there is no plugin.
    about_broker: Object,
}

#[derive(Default)]
struct Answer {
    destination: String,
    numbers: HashMap<Vec<u8>, u64>,
}

impl Answer {
    fn read(message: &Object) -> Option<Self> {
        let mut answer = Self::default();
        for (name, value) in primitive::map(message.bytes("content")?).ok()? {
            match value.kind {
                primitive::STRING if name == b"destinationName" => {
                    answer.destination = java::text(value.data)
                }
                primitive::INT | primitive::LONG if value.data.first() < Some(&0x80) => {
                    let number = value.data.iter().fold(0, |number, byte| number << 8 | u64::from(*byte));
                    answer.numbers.insert(name.into(), number);
                }
                _ => {}
            }
        }
        Some(answer)
    }

    fn count(&self, name: &str) -> Option<u64> {
        self.numbers.get(name.as_bytes()).copied()
    }
}

fn about(destination: &str) -> Object {
    let name = format!("ActiveMQ.Statistics.Destination.{destination}");
    Object::new(PLAIN_MESSAGE).with("destination", Object::destination(TEMPORARY_TOPIC, &name))
}

impl Statistics {
    /// `None` if the broker has no plugin, or does not let this user ask it.
    pub(super) async fn open(link: &Link) -> Result<Option<Self>> {
        let mut connection = link.open().await?;
        let topics = async {
            Ok::<_, Failure>([
                connection.temporary_topic("").await?,
                connection.temporary_topic("ActiveMQ.Statistics.Broker.").await?,
            ])
        };
        if let Ok([replies, about_broker]) = topics.await {
            let mut plugin = Self { connection, replies, about_broker };
            if plugin.totals().await.is_ok_and(|totals| totals.store.limit.is_some()) {
                return Ok(Some(plugin));
            }
            connection = plugin.connection;
        }
        connection.close().await;
        Ok(None)
    }

    /// The plugin answers while it takes the question, so all answers precede that of the commit.
    async fn ask(
        &mut self,
        questions: Vec<Object>,
        mut take: impl FnMut(Answer) + Send,
    ) -> Result<(), Failure> {
        let connection = &mut self.connection;
        let listener = Object::new(CONSUMER_INFO)
            .with("destination", self.replies.clone())
            .with("prefetch", i64::from(i32::MAX));
        let (own, transaction) = (connection.consume(listener).await?, connection.begin());
        questions.into_iter().for_each(|question| {
            connection.produce(&transaction, question.with("reply_to", self.replies.clone()))
        });
        let commit = connection.commit(&transaction);
        connection.answer(commit).await?;
        while let Some(event) = connection.buffered_event()? {
            match event {
                Event::Dispatch { consumer, message: Some(message) } if consumer == own => {
                    Answer::read(&message).into_iter().for_each(&mut take)
                }
                Event::Failure(thrown) => return Err(Failure::Refused(thrown)),
                _ => {}
            }
        }
        connection.cancel(own).await
    }

    pub(super) async fn gather(&mut self) -> Result<Gathered, Failure> {
        let (mut gathered, mut deaths) = (Gathered::default(), HashMap::default());
        let deaths_topic = format!("topic://{DEATHS_TOPIC}");
        let take = |answer: Answer| {
            if let Some(source) = answer.destination.strip_prefix(&deaths_topic) {
                deaths.extend(answer.count("enqueueCount").map(|count| (source.to_owned(), count)));
            } else if let Some(queue) = answer.destination.strip_prefix("queue://") {
                let raw = Raw {
                    size: answer.count("size"),
                    in_flight: Some(answer.count("inflightCount").unwrap_or(0)),
                    consumer_count: answer.count("consumerCount"),
                    enqueued: answer.count("enqueueCount"),
                    dequeued: answer.count("dequeueCount"),
                    dispatched: answer.count("dispatchCount"),
                    expired: answer.count("expiredCount"),
                    ..Raw::default()
                };
                gathered.queues.insert(queue.into(), raw);
            }
        };
        self.ask(vec![about(&format!("{deaths_topic}>")), about("queue://>")], take).await?;
        Ok(Gathered { deaths: Some(deaths), ..gathered })
    }

    pub(super) async fn totals(&mut self) -> Result<BrokerReading, Failure> {
        let mut store = Store::default();
        let take = |answer: Answer| {
            (store.bytes, store.limit) = (answer.count("storeUsage"), answer.count("storeLimit"));
            store.percent_used = answer.count("storePercentUsage");
        };
        self.ask(vec![Object::new(PLAIN_MESSAGE).with("destination", self.about_broker.clone())], take)
            .await?;
        Ok(BrokerReading { store, ..BrokerReading::default() })
    }

    /// When each queue's first message reached the broker.
    pub(super) async fn heads(&mut self, queues: &[&str]) -> Result<HashMap<String, Millis>, Failure> {
        let mut flag = Builder::default();
        flag.push(Some(WITH_HEAD), Primitive { kind: primitive::BOOLEAN, data: &[1] });
        let flag = Bytes::from(flag.finish());
        // A wildcard in a name would reach dead-letter queues too.
        let plain = queues.iter().filter(|queue| !queue.contains(['*', '>', ',']));
        let questions =
            plain.map(|queue| about(&format!("queue://{queue}")).with("properties", flag.clone()));
        let mut heads = HashMap::default();
        let take = |answer: Answer| {
            let head = answer.destination.strip_prefix("queue://").zip(answer.count("firstMessageTimestamp"));
            heads.extend(head.map(|(queue, time)| (queue.to_owned(), time as Millis)));
        };
        self.ask(questions.collect(), take).await?;
        Ok(heads)
    }
}
