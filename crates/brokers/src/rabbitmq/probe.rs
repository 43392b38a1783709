//! Measures what this very broker counts, on scratch queues.

use std::time::{Duration, Instant};

use lazaret_amqp::{Channel, Connection, Content, Delivery, Request, TableBuilder};
use lazaret_core::{Error, Message, Result, death};
use lazaret_topology::QueueKind;

use super::{FRESH_FOR, Rabbit};
use crate::{Counted, Probed};

const LIMIT: u64 = 2;
/// The broker deletes them by itself after this long unused, should the probe be killed.
const EXPIRES_MS: i64 = 60_000;
const ANSWER_WITHIN: Duration = Duration::from_secs(30);
/// Each scratch queue, and the one that it dead-letters into. An argument, so that no policy sends a probe elsewhere.
const QUEUES: [(&str, &str); 3] = [("work", "dead"), ("dead", "end"), ("end", "")];

#[derive(Clone, Copy)]
enum Return {
    Nack,
    Reject,
    Close,
}

struct Probe<'a> {
    rabbit: &'a Rabbit,
    connection: Connection,
    channel: Channel,
    scratch: &'a str,
}

pub(super) async fn measure(rabbit: &Rabbit, scratch: &str) -> Result<Probed> {
    let topology = &rabbit.snapshot(FRESH_FOR).await?.topology;
    if topology.settings_of_new(&format!("{scratch}.work"), QueueKind::Quorum).delivery_limit == Some(0) {
        return Err(Error::refused(
            "a policy would give the scratch queues a delivery limit of 0; probe in another vhost",
        ));
    }
    let mut connection = rabbit.link.open("probe").await?;
    let channel = connection.open_channel().await.map_err(rabbit.link.explain())?;
    let mut probe = Probe { rabbit, connection, channel, scratch };
    probe.declare().await?;
    let (nack, close) = (probe.counts(Return::Nack).await?, probe.counts(Return::Close).await?);
    let reject = probe.counts(Return::Reject).await?;
    let peek_drops_over_limit = probe.peek_drops(if reject { Return::Reject } else { Return::Close }).await?;
    probe.connection.close().await;
    Ok(Probed { counts: Counted { nack, reject, close }, peek_drops_over_limit })
}

pub(super) async fn clean_up(rabbit: &Rabbit, scratch: &str) -> Result<()> {
    let names = QUEUES.map(|(queue, _)| format!("{scratch}.{queue}"));
    rabbit.call_all(&names.each_ref().map(|name| Request::DeleteQueue { name, if_empty: false })).await
}

impl Probe<'_> {
    fn name(&self, queue: &str) -> String {
        format!("{}.{queue}", self.scratch)
    }

    async fn declare(&mut self) -> Result<()> {
        for (queue, next) in QUEUES {
            let (name, mut arguments) = (self.name(queue), TableBuilder::default());
            arguments
                .text("x-queue-type", "quorum")
                .int("x-delivery-limit", LIMIT as i64)
                .int("x-expires", EXPIRES_MS);
            arguments.text("x-dead-letter-exchange", "").text("x-dead-letter-routing-key", self.name(next));
            let declare =
                Request::DeclareQueue { name: &name, exclusive: false, arguments: arguments.as_table() };
            self.connection.call(self.channel, declare).await.map_err(self.rabbit.link.explain())?;
        }
        Ok(())
    }

    /// Gets the one message from wherever it turns up, and says where that is.
    async fn find(&mut self) -> Result<(&'static str, Delivery)> {
        let deadline = Instant::now() + ANSWER_WITHIN;
        while Instant::now() < deadline {
            for (queue, _) in QUEUES {
                let name = self.name(queue);
                if let Some(delivery) =
                    self.connection.get(self.channel, &name).await.map_err(self.rabbit.link.explain())?
                {
                    return Ok((queue, delivery));
                }
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Err(Error::unavailable(
            "the probe's message did not come back; a policy or an alarm may be in the way, so try another vhost",
        ))
    }

    async fn give_back(&mut self, tag: u64, way: Return) -> Result<()> {
        let given = async {
            match way {
                Return::Nack => {
                    self.connection.send(self.channel, Request::Nack { tag, multiple: false, requeue: true })
                }
                Return::Reject => self.connection.send(self.channel, Request::Reject { tag, requeue: true }),
                Return::Close => {
                    self.connection.close_channel(self.channel).await?;
                    self.connection.open_channel().await.map(|channel| self.channel = channel)
                }
            }
        };
        given.await.map_err(self.rabbit.link.explain())
    }

    /// Returns a new message more often than the limit allows, and gives it as it is then held.
    async fn fail(&mut self, way: Return) -> Result<(&'static str, Delivery)> {
        let content = Content {
            exchange: "".into(),
            routing_key: self.name("work").into(),
            properties: vec![0, 0].into(),
            body: "probe".into(),
        };
        self.connection.publish(self.channel, &content).map_err(self.rabbit.link.explain())?;
        let mut found = self.find().await?;
        for _ in 0..LIMIT * 3 {
            if found.0 != "work" {
                break;
            }
            self.give_back(found.1.tag, way).await?;
            found = self.find().await?;
        }
        Ok(found)
    }

    /// Acknowledges the message, and says whether it has left `start` by the delivery limit.
    fn has_passed_limit(&mut self, start: &str, (queue, delivery): (&str, Delivery)) -> Result<bool> {
        self.connection
            .send(self.channel, Request::Ack { tag: delivery.tag, multiple: false })
            .map_err(self.rabbit.link.explain())?;
        let message = Message::from(delivery.content);
        match death::deaths(&message.view()).find(|death| death.reason != "delivery_limit") {
            Some(death) => Err(Error::unavailable(format!(
                "a policy ended the probe's message as {}; probe in another vhost",
                death.reason
            ))),
            None => Ok(queue != start),
        }
    }

    async fn counts(&mut self, way: Return) -> Result<bool> {
        let found = self.fail(way).await?;
        self.has_passed_limit("work", found)
    }

    /// A look in the management UI is a get and a nack.
    async fn peek_drops(&mut self, fatal: Return) -> Result<bool> {
        let ("dead", delivery) = self.fail(fatal).await? else {
            return Err(Error::unavailable(
                "no kind of return reaches the delivery limit on this broker, so the probe cannot make a dead letter",
            ));
        };
        self.give_back(delivery.tag, Return::Nack).await?;
        let found = self.find().await?;
        self.has_passed_limit("dead", found)
    }
}
