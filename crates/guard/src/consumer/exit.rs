//! What is known of the queue, and how a message leaves it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use lapin::options::{BasicAckOptions, BasicNackOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::protocol::AMQPErrorKind;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Confirmation, Connection, ErrorKind};
use lazaret_topology::Topology;
use tracing::{info, warn};

use super::management::Trouble;
use super::{Error, Guard, Message};
use crate::policy::{
    Blame, Datum, Digest, Fallback, How, Label, Ledger, Parking, Reason, Route, Setback, Terms, Ticket,
    Timeout, Verdict, WayOut,
};

/// One for the process, so that guards on one queue, and a guard that runs again, count together.
static LEDGER: LazyLock<Ledger> = LazyLock::new(Ledger::default);
const HEADER_FRAMING: u64 = 20;
const PERSISTENT: u8 = 2;
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// A message that is not settled yet.
#[derive(Clone)]
pub(super) struct Held {
    pub(super) message: Message,
    /// `None` where the policy does not apply.
    pub(super) case: Option<(Terms, Ticket)>,
    pub(super) arrived: Instant,
}

impl Held {
    pub(super) async fn ack(&self) {
        self.case.inspect(|(_, ticket)| LEDGER.clear(ticket));
        // If the channel has closed, the subscription notices, and the broker delivers the message again.
        let _ = self.message.delivery.ack(BasicAckOptions::default()).await;
    }

    pub(super) async fn nack(&self, requeue: bool) {
        let _ = self.message.delivery.nack(BasicNackOptions { multiple: false, requeue }).await;
    }

    pub(super) fn record(&self, blame: Blame) {
        self.case.inspect(|(terms, ticket)| LEDGER.record(terms, ticket, blame));
    }

    fn may_be_copied(&self) -> bool {
        self.case.is_some_and(|(_, ticket)| ticket.may_be_copied)
    }

    pub(super) fn judge(&self, blame: Blame, how: How) -> Option<Verdict> {
        self.case.map(|(terms, ticket)| terms.judge(&ticket, blame, how))
    }
}

/// Why a message leaves.
pub(super) struct Ground {
    pub(super) reason: Reason,
    pub(super) error: Option<String>,
    pub(super) attempts: u64,
    /// A return would end it too.
    pub(super) is_at_brokers_limit: bool,
}

/// lapin sends a header frame of any size, and the broker closes the connection over one that is too large.
fn fits_a_frame(properties: &BasicProperties, frame_max: u32) -> bool {
    let encoded = lapin::protocol::basic::gen_properties(properties)(Vec::new().into());
    encoded.is_ok_and(|encoded| frame_max == 0 || encoded.position + HEADER_FRAMING <= frame_max.into())
}

fn encode(datum: Datum) -> AMQPValue {
    match datum {
        Datum::Text(text) => AMQPValue::LongString(text.into()),
        Datum::Long(number) => AMQPValue::LongLongInt(number),
        Datum::Timestamp(seconds) => AMQPValue::Timestamp(seconds),
        Datum::Array(items) => {
            AMQPValue::FieldArray(items.into_iter().map(encode).collect::<Vec<_>>().into())
        }
        Datum::Table(entries) => {
            let mut table = FieldTable::default();
            entries.into_iter().for_each(|(name, value)| _ = table.insert(name.into(), encode(value)));
            AMQPValue::FieldTable(table)
        }
    }
}

/// The reply code, if the broker closed only the channel.
fn channel_code(error: &lapin::Error) -> Option<u16> {
    let ErrorKind::ProtocolError(cause) = error.kind() else { return None };
    matches!(cause.kind(), AMQPErrorKind::Soft(_)).then(|| cause.get_id())
}

pub(super) struct Exit<'a> {
    pub(super) guard: &'a Guard,
    pub(super) connection: &'a Connection,
    topology: Mutex<Option<Arc<Topology>>>,
    /// When the last reading began, and whether it succeeded.
    reading: tokio::sync::Mutex<(Instant, bool)>,
    /// Locked for a whole publish: lapin gives the returns of pipelined publishes to the wrong ones.
    publisher: tokio::sync::Mutex<Option<Channel>>,
    /// That it may not publish to the dead-letter exchange.
    is_warned: AtomicBool,
}

impl<'a> Exit<'a> {
    pub(super) async fn open(guard: &'a Guard, connection: &'a Connection) -> Result<Self, Error> {
        let reading = (Instant::now(), false).into();
        let mut exit = Self {
            guard,
            connection,
            topology: Mutex::default(),
            reading,
            publisher: None.into(),
            is_warned: false.into(),
        };
        match exit.read().await {
            Err(Trouble::Refused(why)) => return Err(Error::Management(why)),
            Err(Trouble::Away(why)) => {
                warn!(queue = ?guard.queue, "{why}; until it does, the guard parks what it gives up on")
            }
            Ok(is_read) => exit.reading.get_mut().1 = is_read,
        }
        Ok(exit)
    }

    async fn read(&self) -> Result<bool, Trouble> {
        let Some(management) = &self.guard.management else { return Ok(false) };
        let topology = management.topology(self.connection.status().vhost().as_str()).await?;
        *self.topology.lock().unwrap_or_else(PoisonError::into_inner) = Some(topology.into());
        Ok(true)
    }

    /// Whether the topology is now no older than `since`.
    pub(super) async fn refresh(&self, since: Instant) -> bool {
        let mut reading = self.reading.lock().await;
        if reading.0 < since {
            let (began, outcome) = (Instant::now(), self.read().await);
            if let Err(Trouble::Away(why) | Trouble::Refused(why)) = &outcome {
                warn!(queue = ?self.guard.queue, "{why}");
            }
            *reading = (began, outcome.unwrap_or(false));
        }
        reading.1
    }

    /// `None` unless it has the queue.
    pub(super) fn topology(&self) -> Option<Arc<Topology>> {
        let topology = self.topology.lock().unwrap_or_else(PoisonError::into_inner).clone();
        topology.filter(|topology| topology.queue(&self.guard.queue).is_some())
    }

    pub(super) fn timeout(&self) -> Option<Timeout> {
        let topology = self.topology()?;
        Some(Timeout::of(&topology, topology.queue(&self.guard.queue)?, self.guard.consumer_timeout))
    }

    pub(super) fn admit(&self, message: Message) -> Held {
        let Guard { queue, policy, .. } = self.guard;
        let terms = match self.topology() {
            Some(topology) => topology.queue(queue).and_then(|queue| Terms::of(policy, &topology, queue)),
            None => Terms::blind(policy, queue).filter(|_| !message.is_dead_letter_in(queue)),
        };
        let case = terms.map(|terms| {
            let mut digest = Digest::default();
            digest.add(self.connection.status().vhost().as_str().as_bytes());
            digest.add(queue.as_bytes());
            (terms, LEDGER.admit(&terms, message.digest(digest), message.counts()))
        });
        Held { message, case, arrived: Instant::now() }
    }

    /// Whether it may have ended earlier processes, and the broker would drop it if it ended this one.
    pub(super) fn crash_would_drop(&self, held: &Held) -> bool {
        let Some((terms, ticket)) = held.case.filter(|(_, ticket)| ticket.may_be_copied) else {
            return false;
        };
        match self.topology() {
            Some(_) => {
                terms.ends_with_channel(&ticket)
                    && !self.way_out(&held.message).is_some_and(|way| way.is_sound())
            }
            // One return says too little, as a shutdown or a neighbour's crash gives that to all that were fetched.
            None => ticket.is_counted_by_broker() && ticket.failures > 1 && terms.is_last_chance(&ticket),
        }
    }

    fn way_out(&self, message: &Message) -> Option<WayOut> {
        let (topology, key) = (self.topology()?, message.routing_key().as_bytes());
        Some(WayOut::find(&topology, topology.queue(&self.guard.queue)?, key, message))
    }

    /// Returns once the message is safe elsewhere. Until then it stays unacknowledged.
    pub(super) async fn take_out(&self, mut held: Held, ground: Ground) {
        while let Err(why) = self.try_take_out(&held, &ground).await {
            held.case.iter_mut().for_each(|(_, ticket)| ticket.may_be_copied = true);
            warn!(queue = ?self.guard.queue, "cannot move a message, so it stays unacknowledged: {why}");
            if !self.connection.status().connected() {
                return held.record(Blame::Own);
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
        held.case.inspect(|(_, ticket)| LEDGER.clear(ticket));
    }

    async fn try_take_out(&self, held: &Held, ground: &Ground) -> Result<(), String> {
        let (queue, message) = (&self.guard.queue, &held.message);
        let is_fresh = self.refresh(self.timeout().unwrap_or_default().oldest_usable(Instant::now())).await;
        let way = self.way_out(message);
        let is_brokers_way_safe = is_fresh && way.as_ref().is_some_and(WayOut::is_sound);
        // At least once, the broker's dead-lettering is as safe, but cannot write an error or a doubt on the message.
        let needs_copy =
            !matches!(way, Some(WayOut::Broker(_))) || ground.error.is_some() || held.may_be_copied();
        if is_brokers_way_safe && (ground.is_at_brokers_limit || !needs_copy) {
            held.nack(ground.is_at_brokers_limit).await;
            return Ok(());
        }
        if let Some(way @ (WayOut::Broker(route) | WayOut::Confirmed { route, .. })) = &way {
            let Err((setback, why)) = self.publish(route, None, held, ground).await else {
                held.ack().await;
                return Ok(());
            };
            match way.after(setback) {
                Fallback::Wait => return Err(why),
                Fallback::Broker if is_brokers_way_safe => {
                    if setback == Setback::Barred && !self.is_warned.swap(true, Ordering::Relaxed) {
                        warn!(?queue, "{}", route.barred(&self.connection.status().username(), &why));
                    }
                    held.nack(false).await;
                    return Ok(());
                }
                Fallback::Broker | Fallback::Park => warn!(?queue, "cannot dead-letter a message: {why}"),
            }
        }
        let mut parking = Parking::of(queue, self.topology().as_deref());
        parking.name = self.guard.parking_queue.clone().unwrap_or(parking.name);
        let route = Route { exchange: String::new(), key: parking.name.clone().into() };
        self.publish(&route, Some(&parking), held, ground).await.map_err(|(_, why)| why)?;
        info!(?queue, parked_in = ?parking.name, "parked a message");
        held.ack().await;
        Ok(())
    }

    fn labelled(&self, held: &Held, ground: &Ground, is_dead_letter: bool) -> BasicProperties {
        let message = &held.message;
        let (old, user) = (message.properties(), self.connection.status().username());
        let own_id = old.user_id().clone().filter(|id| id.as_str() == user);
        let label = Label {
            queue: &self.guard.queue,
            reason: ground.reason,
            error: ground.error.as_deref(),
            attempts: ground.attempts,
            may_repeat: held.may_be_copied(),
            exchange: message.exchange().as_bytes(),
            routing_key: message.routing_key().as_bytes(),
            user_id: old.user_id().as_ref().filter(|_| own_id.is_none()).map(|id| id.as_str().as_bytes()),
            expiration: old.expiration().as_ref().map(|expiration| expiration.as_str().as_bytes()),
        };
        let mut headers = FieldTable::default();
        let kept = message.headers().filter_map(|(name, value)| {
            let name = Label::keeps_as(name.as_str().as_bytes())?;
            Some((ShortString::truncated(String::from_utf8_lossy(name)), value.clone()))
        });
        let added =
            label.headers(is_dead_letter).into_iter().map(|(name, value)| (name.into(), encode(value)));
        for (name, value) in kept.chain(added) {
            headers.insert(name, value);
        }
        // lapin cannot take a property off, so the others are copied.
        let mut new = BasicProperties::default().with_headers(headers);
        let names: [(_, fn(_, _) -> _); 9] = [
            (old.content_type(), BasicProperties::with_content_type),
            (old.content_encoding(), BasicProperties::with_content_encoding),
            (old.correlation_id(), BasicProperties::with_correlation_id),
            (old.reply_to(), BasicProperties::with_reply_to),
            (old.message_id(), BasicProperties::with_message_id),
            (old.kind(), BasicProperties::with_type),
            (&own_id, BasicProperties::with_user_id),
            (old.app_id(), BasicProperties::with_app_id),
            (old.cluster_id(), BasicProperties::with_cluster_id),
        ];
        new = names.into_iter().fold(new, |new, (value, with)| value.clone().into_iter().fold(new, with));
        // A quorum queue keeps every message on disk, and the classic queue that a blind guard parks in does not.
        let mode = if self.topology().is_none() { Some(PERSISTENT) } else { *old.delivery_mode() };
        new = mode.into_iter().fold(new, BasicProperties::with_delivery_mode);
        new = old.priority().iter().copied().fold(new, BasicProperties::with_priority);
        old.timestamp().iter().copied().fold(new, BasicProperties::with_timestamp)
    }

    async fn publish(
        &self,
        route: &Route,
        parking: Option<&Parking>,
        held: &Held,
        ground: &Ground,
    ) -> Result<(), (Setback, String)> {
        let properties = self.labelled(held, ground, parking.is_none());
        if !fits_a_frame(&properties, self.connection.configuration().frame_max()) {
            return Err((Setback::Barred, "its headers are larger than the broker takes".into()));
        }
        let mut publisher = self.publisher.lock().await;
        // Taken out while in use, so that a publish that is dropped halfway leaves no return behind.
        let open = publisher.take().filter(|channel| channel.status().connected());
        let attempt = async {
            let mut channel = self.confirming(open).await?;
            if let Some(parking) = parking {
                channel = self.ensure(parking, channel).await?;
            }
            let (exchange, key) = (
                ShortString::truncated(&route.exchange),
                ShortString::truncated(String::from_utf8_lossy(&route.key)),
            );
            let options = BasicPublishOptions { mandatory: true, immediate: false };
            let answer =
                channel.basic_publish(exchange, key, options, held.message.body(), properties).await?.await?;
            *publisher = Some(channel);
            Ok::<_, lapin::Error>(answer)
        };
        match attempt.await {
            Ok(Confirmation::Ack(None)) => Ok(()),
            Ok(Confirmation::Ack(Some(_))) => Err((Setback::Unroutable, "it reached no queue".into())),
            Ok(_) => Err((Setback::Nacked, "the queue refused it; is it full?".into())),
            Err(cause) => Err((Setback::of_channel(channel_code(&cause)), cause.to_string())),
        }
    }

    async fn confirming(&self, open: Option<Channel>) -> lapin::Result<Channel> {
        if let Some(channel) = open {
            return Ok(channel);
        }
        let channel = self.connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        Ok(channel)
    }

    /// A queue that exists is taken as it is. Asking for one that does not costs the channel.
    async fn ensure(&self, parking: &Parking, channel: Channel) -> lapin::Result<Channel> {
        let name = || ShortString::truncated(&parking.name);
        let mut options = QueueDeclareOptions { passive: true, durable: true, ..Default::default() };
        if channel.queue_declare(name(), options, FieldTable::default()).await.is_ok() {
            return Ok(channel);
        }
        let (channel, mut arguments) = (self.confirming(None).await?, FieldTable::default());
        arguments.insert("x-queue-type".into(), AMQPValue::LongString(parking.kind.into()));
        parking
            .delivery_limit
            .inspect(|limit| _ = arguments.insert("x-delivery-limit".into(), AMQPValue::LongLongInt(*limit)));
        options.passive = false;
        channel.queue_declare(name(), options, arguments).await?;
        Ok(channel)
    }

    pub(super) async fn close(self) {
        if let Some(channel) = self.publisher.into_inner() {
            let _ = channel.close(200, "".into()).await;
        }
    }
}
