//! Stages an incident with real failures, in a vhost of its own.

use std::time::{Duration, Instant};

use bytes::Bytes;
use lazaret_amqp::{
    Channel, Connection, Content, Endpoint, Error as Failure, Event, Malformed, Properties, Property,
    Request, Table, TableBuilder,
};
use lazaret_core::{Error, Result};
use reqwest::Method;
use serde_json::{Value, json};

use super::Rabbit;
use super::link::Link;
use crate::Demo;

const VHOST: &str = "lazaret-demo";
const DLQ: &str = "shop.dlq";
const ORIGINS: [&str; 3] = ["orders", "payments", "emails"];
const PATIENCE: Duration = Duration::from_secs(30);
const DELIVERY_LIMIT: u32 = 20;

enum Death {
    Rejected,
    OverLimit,
    Expired,
}

struct Wave {
    origin: &'static str,
    letters: u16,
    death: Death,
    body: fn(u32) -> String,
}

fn order(number: u32, change: impl FnOnce(&mut Value)) -> String {
    let mut order = json!({
        "order_id": format!("ord-{number}"),
        "customer_id": format!("cus-{}", number * 7919 % 1000),
        "amount": number % 9000 + 499,
        "items": (0..=number % 3).map(|item| json!({ "sku": format!("sku-{}", (number + item) % 40), "quantity": item + 1 })).collect::<Value>(),
    });
    if number.is_multiple_of(4) {
        order["coupon"] = "WINTER".into();
    }
    change(&mut order);
    order.to_string()
}

const WAVES: [Wave; 5] = [
    Wave {
        origin: "orders",
        letters: 2600,
        death: Death::Rejected,
        body: |number| {
            order(number, |order| {
                drop(order.as_object_mut().and_then(|order| order.shift_remove("customer_id")))
            })
        },
    },
    Wave {
        origin: "orders",
        letters: 416,
        death: Death::Rejected,
        body: |number| order(number, |order| order["amount"] = "19.99".into()),
    },
    Wave {
        origin: "payments",
        letters: 984,
        death: Death::Rejected,
        body: |number| format!("payment_id={number}&card_number=4111111111111111"),
    },
    Wave {
        origin: "payments",
        letters: 300,
        death: Death::OverLimit,
        body: |number| json!({ "payment_id": number, "card_number": "4111111111111111" }).to_string(),
    },
    Wave {
        origin: "emails",
        letters: 700,
        death: Death::Expired,
        body: |number| json!({ "to": format!("customer{number}@example.com") }).to_string(),
    },
];

fn total() -> u64 {
    WAVES.iter().map(|wave| u64::from(wave.letters)).sum()
}

pub(super) fn describe() -> String {
    format!(
        "Create vhost {VHOST} with queues {} and {DLQ}, and make {} messages die there",
        ORIGINS.join(", "),
        total()
    )
}

impl Rabbit {
    pub(super) async fn stage_incident(&self) -> Result<Demo> {
        let (management, endpoint) = (&self.management, &self.link.endpoint);
        if management.request(Method::GET, &["vhosts", VHOST], &[], None).await?.is_some() {
            let cure = format!("rabbitmqctl delete_vhost {VHOST}");
            return Err(Error::refused(format!(
                "vhost {VHOST} exists already; to stage the incident again, delete it"
            ))
            .with_cure(vec![cure]));
        }
        management.request(Method::PUT, &["vhosts", VHOST], &[], Some(&json!({}))).await?;
        let everything = json!({ "configure": ".*", "write": ".*", "read": ".*" });
        management
            .request(Method::PUT, &["permissions", VHOST, &endpoint.user], &[], Some(&everything))
            .await?;
        let link = Link::connect(Endpoint { vhost: VHOST.into(), ..endpoint.clone() }).await?;
        let mut connection = link.open("demo").await?;
        stage(&mut connection).await.map_err(link.explain())?;
        let deadline = Instant::now() + PATIENCE;
        let mut staged = 0;
        while staged < total() && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(50)).await;
            staged = link.inspect(DLQ).await?.counts().unwrap_or_default().0;
        }
        tokio::join!(connection.close(), link.close());
        Ok(Demo { vhost: Some(VHOST.into()), queue: DLQ.into(), staged })
    }
}

async fn stage(connection: &mut Connection) -> Result<(), Failure> {
    let channel = connection.open_channel().await?;
    for (name, kind) in [("shop", "topic"), ("shop.dlx", "fanout")] {
        connection
            .call(
                channel,
                Request::DeclareExchange {
                    name,
                    kind,
                    durable: true,
                    auto_delete: false,
                    arguments: Table::default(),
                },
            )
            .await?;
    }
    for queue in [DLQ].into_iter().chain(ORIGINS) {
        let mut arguments = TableBuilder::default();
        arguments.text("x-queue-type", "quorum");
        if queue != DLQ {
            arguments
                .text("x-dead-letter-exchange", "shop.dlx")
                .int("x-delivery-limit", DELIVERY_LIMIT.into());
        }
        connection
            .call(
                channel,
                Request::DeclareQueue { name: queue, exclusive: false, arguments: arguments.as_table() },
            )
            .await?;
        let exchange = if queue == DLQ { "shop.dlx" } else { "shop" };
        connection
            .call(channel, Request::Bind { queue, exchange, key: format!("{queue}.#").as_bytes() })
            .await?;
    }
    let mut number = 10_000;
    for wave in &WAVES {
        for _ in 0..wave.letters {
            number += 1;
            connection.publish(channel, &message(wave, number)?)?;
        }
        match wave.death {
            Death::Expired => {}
            Death::Rejected => fail(connection, channel, wave, 1).await?,
            Death::OverLimit => fail(connection, channel, wave, DELIVERY_LIMIT + 1).await?,
        }
    }
    connection.call(channel, Request::InspectQueue { name: DLQ }).await.map(drop)
}

fn message(wave: &Wave, number: u32) -> Result<Content, Failure> {
    let id = format!("msg-{number}");
    let mut properties = Properties::default()
        .with(Property::ContentType, b"application/json")
        .with(Property::DeliveryMode, &[2])
        .with(Property::MessageId, id.as_bytes());
    if matches!(wave.death, Death::Expired) {
        properties = properties.with(Property::Expiration, b"0");
    }
    let routing_key = format!("{}.created", wave.origin).into();
    Ok(Content {
        exchange: Bytes::from_static(b"shop"),
        routing_key,
        properties: properties.encode()?.into(),
        body: (wave.body)(number).into(),
    })
}

/// Plays the consumer that fails each message `attempts` times.
async fn fail(
    connection: &mut Connection,
    channel: Channel,
    wave: &Wave,
    attempts: u32,
) -> Result<(), Failure> {
    connection.call(channel, Request::Prefetch(wave.letters)).await?;
    connection.call(channel, Request::Consume { queue: wave.origin, tag: "demo" }).await?;
    for _ in 0..u32::from(wave.letters) * attempts {
        let event = tokio::time::timeout(PATIENCE, connection.event()).await;
        let Event::Delivery(delivery) = event.map_err(|_| Failure::silent(PATIENCE))?? else {
            return Err(Malformed("surprise in place of a delivery").into());
        };
        connection.send(channel, Request::Reject { tag: delivery.tag, requeue: attempts > 1 })?;
    }
    connection.cancel(channel, "demo").await
}
