//! Takes a message out of its queue without losing it, or decides to leave it alone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lazaret_amqp::{Content, Error, Field, Properties, Property, TableBuilder};
use lazaret_brokers::guarding::{Receipt, Shelter, routed_by};
use lazaret_core::text;
use lazaret_guard::policy::{Datum, Fallback, Label, Parking, Reason, Route, Setback, Ticket, WayOut};
use lazaret_topology::Topology;

use crate::metrics::{Count, Series};
use crate::shared::{Shared, lock};
use crate::source::Rules;
use crate::vhost::Vhost;

const RETRY_AFTER: Duration = Duration::from_secs(5);
/// Once the client has gone, the copy here may be the only one. It gets this many more tries.
const TRIES_ALONE: u32 = 12;

pub(crate) fn way_out(topology: &Topology, queue: &str, content: &Content) -> Option<WayOut> {
    let headers = routed_by(Properties::parse(&content.properties).unwrap_or_default().headers());
    Some(WayOut::find(topology, topology.queue(queue)?, &content.routing_key, &headers))
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Ground {
    Exhausted,
    /// Giving it back would end it by the broker's own limit.
    BrokersLimit,
    /// With the rule's name.
    Quarantined(Option<String>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// A copy is confirmed, so the original can be acknowledged.
    Moved,
    /// Reject it: the queue's route is at least once, or sound and barred to the guard.
    DeadLetter,
    /// Give it back, and the broker dead-letters it.
    LeftToBroker,
    LeftAlone,
}

struct Mishap {
    setback: Setback,
    why: String,
}

fn write(table: &mut TableBuilder, name: &str, datum: &Datum) {
    let mut inner = TableBuilder::default();
    match datum {
        Datum::Text(text) => table.text(name, text),
        Datum::Long(number) => table.int(name, *number),
        Datum::Timestamp(seconds) => table.field(name, Field { tag: b'T', data: &seconds.to_be_bytes() }),
        Datum::Array(items) => {
            items.iter().for_each(|item| write(&mut inner, "", item));
            table.array(name, inner.as_table().map(|item| item.field))
        }
        Datum::Table(entries) => {
            entries.iter().for_each(|(name, value)| write(&mut inner, name, value));
            table.table(name, inner.as_table())
        }
    };
}

pub(crate) struct Removal {
    pub(crate) shared: Arc<Shared>,
    pub(crate) vhost: Arc<Vhost>,
    pub(crate) series: Arc<Series>,
    pub(crate) queue: String,
    pub(crate) content: Content,
    pub(crate) ticket: Ticket,
    pub(crate) attempts: u64,
    pub(crate) ground: Ground,
    /// The oldest topology that may decide.
    pub(crate) since: Instant,
}

impl Removal {
    pub(crate) async fn carry_out(mut self, is_awaited: impl Fn() -> bool) -> Outcome {
        let mut tries_left = TRIES_ALONE;
        loop {
            let Mishap { why, .. } = match self.attempt().await {
                Ok(outcome) => return outcome,
                Err(mishap) => mishap,
            };
            // Giving it back now would make the broker drop it.
            let insists = self.ground == Ground::BrokersLimit && tries_left > 0;
            let next = if insists { "it stays unacknowledged" } else { "it is left alone" };
            self.shared.tell(format!("Warning: cannot move {}, so {next}: {why}.", self.subject()));
            if !insists {
                return Outcome::LeftAlone;
            }
            tries_left -= u32::from(!is_awaited());
            tokio::time::sleep(RETRY_AFTER).await;
            (self.since, self.ticket.may_be_copied) = (Instant::now(), true);
        }
    }

    fn properties(&self) -> Properties<'_> {
        Properties::parse(&self.content.properties).unwrap_or_default()
    }

    fn subject(&self) -> String {
        let id =
            self.properties().get(Property::MessageId).map(|id| format!("message {}", text::from_bytes(id)));
        format!("{} from {} in vhost {}", id.as_deref().unwrap_or("a message"), self.queue, self.vhost.name)
    }

    async fn attempt(&self) -> Result<Outcome, Mishap> {
        if matches!(self.ground, Ground::Quarantined(_)) {
            let topology = self.vhost.survey.borrow().topology.clone();
            return self.park(topology.as_deref(), Count::Quarantined).await;
        }
        let known = self.vhost.survey.borrow().clone();
        // While the API is away, nobody waits for it.
        let survey = if known.failure.is_some() { known } else { self.vhost.survey_since(self.since).await };
        let topology = survey.topology.as_deref();
        let terms = Rules::of(&self.shared, &self.vhost.name, topology, &self.queue, None).terms;
        let is_due = terms.is_some_and(|terms| match self.ground {
            Ground::BrokersLimit => terms.is_last_chance(&self.ticket),
            _ => self.attempts > terms.limit,
        });
        let way =
            topology.filter(|_| is_due).and_then(|topology| way_out(topology, &self.queue, &self.content));
        let dead_lettered = |outcome| {
            self.series.count(Count::DeadLettered);
            self.shared.tell(format!(
                "Dead-lettered {} after {}.",
                self.subject(),
                text::counted(self.attempts, "attempt")
            ));
            Ok(outcome)
        };
        let Some(way) = way else { return Ok(Outcome::LeftAlone) };
        match &way {
            _ if way.is_sound() && self.ground == Ground::BrokersLimit => Ok(Outcome::LeftToBroker),
            _ if way.is_sound() && survey.failure.is_some() => Ok(Outcome::LeftAlone),
            WayOut::Broker(_) => dead_lettered(Outcome::DeadLetter),
            WayOut::Confirmed { route, .. } => {
                let Err(mishap) = self.publish(route, None).await else {
                    return dead_lettered(Outcome::Moved);
                };
                match way.after(mishap.setback) {
                    Fallback::Broker => {
                        if lock(&self.vhost.barred).insert(route.exchange.clone()) {
                            let warning = route.barred(&self.shared.endpoint.user, &mishap.why);
                            self.shared.tell(format!("Warning: in vhost {}, {warning}.", self.vhost.name));
                        }
                        dead_lettered(Outcome::DeadLetter)
                    }
                    Fallback::Park => self.park(topology, Count::Parked).await,
                    Fallback::Wait => Err(mishap),
                }
            }
            WayOut::Park => self.park(topology, Count::Parked).await,
        }
    }

    async fn park(&self, topology: Option<&Topology>, count: Count) -> Result<Outcome, Mishap> {
        let Parking { name, kind, delivery_limit } = Parking::of(&self.queue, topology);
        let mut arguments = TableBuilder::default();
        arguments.text("x-queue-type", kind);
        delivery_limit.inspect(|limit| _ = arguments.int("x-delivery-limit", *limit));
        let route = Route { exchange: String::new(), key: name.clone().into() };
        self.publish(&route, Some(&Shelter { name: &name, arguments })).await?;
        self.series.count(count);
        self.shared.tell(format!("Moved {} to {name}.", self.subject()));
        Ok(Outcome::Moved)
    }

    /// Without a `shelter`, the copy is a dead letter.
    async fn publish(&self, route: &Route, shelter: Option<&Shelter<'_>>) -> Result<(), Mishap> {
        let mishap = |setback, why: &str| Mishap { setback, why: why.into() };
        let properties = self.labelled(shelter.is_none());
        let content = Content {
            exchange: route.exchange.clone().into(),
            routing_key: route.key.clone().into(),
            properties: properties
                .ok_or_else(|| mishap(Setback::Barred, "its properties cannot be read"))?
                .into(),
            body: self.content.body.clone(),
        };
        match self.vhost.porter.lock().await.carry(&content, shelter).await {
            Ok(Receipt::Confirmed) => Ok(()),
            Ok(Receipt::Returned) => Err(mishap(Setback::Unroutable, "it reached no queue")),
            Ok(Receipt::Nacked) => Err(mishap(Setback::Nacked, "the queue refused it; is it full?")),
            Err(error @ Error::TooLarge { .. }) => Err(mishap(Setback::Barred, &error.to_string())),
            Err(error) => Err(mishap(Setback::of_channel(error.channel_code()), &error.to_string())),
        }
    }

    fn labelled(&self, is_dead_letter: bool) -> Option<Vec<u8>> {
        let old = Properties::parse(&self.content.properties).ok().filter(|old| old.headers().is_whole())?;
        let login = &self.shared.endpoint;
        let user_id = old.get(Property::UserId).filter(|id| login.external || *id != login.user.as_bytes());
        let (reason, error) = match &self.ground {
            Ground::Quarantined(rule) => (Reason::Quarantined, rule.as_deref()),
            Ground::Exhausted | Ground::BrokersLimit => (Reason::Exhausted, None),
        };
        let label = Label {
            queue: &self.queue,
            reason,
            error,
            attempts: self.attempts,
            may_repeat: self.ticket.may_be_copied,
            exchange: &self.content.exchange,
            routing_key: &self.content.routing_key,
            user_id,
            expiration: old.get(Property::Expiration),
        };
        let mut headers = TableBuilder::default();
        for (name, field) in
            old.headers().filter_map(|header| Some((Label::keeps_as(header.name)?, header.field)))
        {
            headers.field(name, field);
        }
        label.headers(is_dead_letter).iter().for_each(|(name, value)| write(&mut headers, name, value));
        let new = old.with(Property::Headers, headers.as_table().0).without(Property::Expiration);
        if user_id.is_some() { new.without(Property::UserId) } else { new }.encode().ok()
    }
}
