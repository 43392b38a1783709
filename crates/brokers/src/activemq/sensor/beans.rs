//! All queues through Jolokia, in three requests however many there are.

use foldhash::HashMap;
use lazaret_core::Result;
use lazaret_core::watch::{BrokerReading, Consumer, Store};

use super::super::jolokia::{Figures, Jolokia};
use super::{DEATHS_TOPIC, Gathered, Raw};

const QUEUE: [&str; 10] = [
    "Name",
    "DLQ",
    "QueueSize",
    "InFlightCount",
    "StoreMessageSize",
    "ConsumerCount",
    "EnqueueCount",
    "DequeueCount",
    "DispatchCount",
    "ExpiredCount",
];
const CONSUMER: [&str; 8] = [
    "DestinationName",
    "ClientId",
    "ConnectionId",
    "SessionId",
    "SubscriptionId",
    "PrefetchSize",
    "DispatchedQueueSize",
    "DequeueCounter",
];

fn read_consumer(own: &Figures) -> Option<(&str, Consumer)> {
    let (connection, client) = (own.0["ConnectionId"].as_str()?, own.0["ClientId"].as_str()?);
    let consumer = Consumer {
        id: format!("{connection}:{}:{}", own.0["SessionId"], own.0["SubscriptionId"]),
        connection: format!("{connection} (client {client})"),
        // Here 0 is a consumer that pulls one message at a time.
        prefetch: own.count("PrefetchSize")?.max(1),
        timeout: None,
        progress: own.count("DispatchedQueueSize").zip(own.count("DequeueCounter")),
    };
    (!connection.starts_with("ID:lazaret-")).then_some((own.0["DestinationName"].as_str()?, consumer))
}

impl Jolokia {
    pub(super) async fn has_advisories(&self) -> Result<bool> {
        let own_login = "destinationType=Topic,destinationName=ActiveMQ.Advisory.Connection*";
        Ok(self.matching(own_login, &["Name"]).await?.next().is_some())
    }

    pub(super) async fn gather(&self) -> Result<Gathered> {
        // Deaths first: one that is counted before its dequeue is made up for, but not the other way round.
        let topics = format!("destinationType=Topic,destinationName={DEATHS_TOPIC}*");
        let deaths = self.matching(&topics, &["Name", "EnqueueCount"]).await?.filter_map(|topic| {
            Some((
                topic.0["Name"].as_str()?.strip_prefix(DEATHS_TOPIC)?.to_owned(),
                topic.count("EnqueueCount")?,
            ))
        });
        let deaths = Some(deaths.collect());
        let queue = |own: Figures| {
            let raw = Raw {
                is_flagged_dead: own.0["DLQ"] == true,
                size: own.count("QueueSize"),
                in_flight: own.count("InFlightCount"),
                bytes: own.count("StoreMessageSize"),
                consumer_count: own.count("ConsumerCount"),
                enqueued: own.count("EnqueueCount"),
                dequeued: own.count("DequeueCount"),
                dispatched: own.count("DispatchCount"),
                expired: own.count("ExpiredCount"),
            };
            Some((own.0["Name"].as_str()?.to_owned(), raw))
        };
        let queues = self
            .matching("destinationType=Queue,destinationName=*", &QUEUE)
            .await?
            .filter_map(queue)
            .collect();
        let mut consumers: HashMap<String, Vec<_>> = HashMap::default();
        for own in self.matching("destinationType=Queue,endpoint=Consumer,*", &CONSUMER).await? {
            if let Some((queue, consumer)) = read_consumer(&own) {
                consumers.entry(queue.into()).or_default().push(consumer);
            }
        }
        Ok(Gathered { queues, deaths, consumers: Some(consumers) })
    }

    pub(super) async fn totals(&self) -> Result<BrokerReading> {
        let broker = Figures(self.read(&self.broker, &["StorePercentUsage", "StoreLimit"]).await?);
        let mut store = Store {
            limit: broker.count("StoreLimit"),
            percent_used: broker.count("StorePercentUsage"),
            ..Store::default()
        };
        for adapter in self.matching("service=PersistenceAdapter,*", &["Data", "Size"]).await? {
            if let Some((files, bytes)) = adapter.journal_files().zip(adapter.count("Size")) {
                *store.journal_files.get_or_insert(0) += files;
                *store.bytes.get_or_insert(0) += bytes;
            }
        }
        Ok(BrokerReading { store, scheduled: self.scheduled().await?, ..BrokerReading::default() })
    }
}
