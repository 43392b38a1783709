//! Stages dead letters in queues of their own.
//!
//! Real failures would go to the broker's shared dead-letter queue and mix with real orders, so these are
//! written as the broker would write them.

use bytes::Bytes;
use lazaret_core::{Error, Result, jms};
use lazaret_openwire::primitive::{Builder, Primitive, STRING};
use lazaret_openwire::schema::{CONSUMER_INFO, QUEUE, TEXT_MESSAGE};
use lazaret_openwire::{Connection, Error as Failure, Object, java};

use super::ActiveMq;
use crate::Demo;

const DLQ: &str = "lazaret-demo.DLQ";
const EXHAUSTED: &str =
    "Delivery[7] exceeds redelivery policy limit:RedeliveryPolicy {maximumRedeliveries = 6}, cause:";
/// The origin, the number of letters, and the cause.
const WAVES: [(&str, u64, [&str; 2]); 3] = [
    ("lazaret-demo.orders", 600, [EXHAUSTED, "java.lang.IllegalArgumentException: order has no customer"]),
    ("lazaret-demo.payments", 300, [EXHAUSTED, "null"]),
    ("lazaret-demo.emails", 100, ["Message Expired. Expiration:", "1798848000000"]),
];

fn total() -> u64 {
    WAVES.iter().map(|(_, letters, _)| letters).sum()
}

pub(super) fn describe() -> String {
    format!(
        "Create {} and {DLQ}, and write {} dead letters into that",
        WAVES.map(|(origin, ..)| origin).join(", "),
        total()
    )
}

impl ActiveMq {
    pub(super) async fn stage_incident(&self) -> Result<Demo> {
        if self.report_queues().await?.iter().any(|queue| queue.name == DLQ) {
            return Err(Error::refused(format!(
                "queue {DLQ} exists already; to stage the incident again, delete it"
            )));
        }
        let mut connection = self.link.open().await?;
        stage(&mut connection).await.map_err(self.link.explain())?;
        connection.close().await;
        Ok(Demo { vhost: None, queue: DLQ.into(), staged: total() })
    }
}

async fn stage(connection: &mut Connection) -> Result<(), Failure> {
    for (origin, letters, cause) in WAVES {
        let origin = Object::destination(QUEUE, origin);
        let creator =
            connection.consume(Object::new(CONSUMER_INFO).with("destination", origin.clone())).await?;
        connection.cancel(creator).await?;
        let mut properties = Builder::default();
        let cause = format!("java.lang.Throwable: {}", cause.concat());
        properties.push(Some(jms::CAUSE.as_bytes()), Primitive { kind: STRING, data: cause.as_bytes() });
        let message = Object::new(TEXT_MESSAGE)
            .with("destination", Object::destination(QUEUE, DLQ))
            .with("original_destination", origin);
        let message = message
            .with("persistent", true)
            .with("priority", 4)
            .with("timestamp", lazaret_core::now())
            .with("properties", Bytes::from(properties.finish()));
        for hundred in 0..letters / 100 {
            let transaction = connection.begin();
            for number in hundred * 100..hundred * 100 + 100 {
                let mut content = Vec::new();
                java::put_counted(&mut content, 4, format!(r#"{{"order_id":{number}}}"#).as_bytes());
                connection.produce(&transaction, message.clone().with("content", Bytes::from(content)));
            }
            let commit = connection.commit(&transaction);
            connection.answer(commit).await?;
        }
    }
    Ok(())
}
