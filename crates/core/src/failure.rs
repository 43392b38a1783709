//! Where and why a message failed, from what the broker and the consumer's framework wrote on it.

use std::borrow::Cow;

use lazaret_amqp::Property;
use lazaret_topology::{NoHeaders, OWN_PREFIX, Role, Topology};

use crate::death::{self, Death, deaths};
use crate::frameworks::{Framework, Report};
use crate::{Millis, View, marks, trace};

/// RabbitMQ's reasons, then ActiveMQ's, then those of frameworks that park messages themselves.
pub const REASONS: [&str; 12] = [
    "rejected",
    "expired",
    "maxlen",
    "delivery_limit",
    "exhausted",
    "exception",
    "crash_loop",
    "duplicate",
    "quarantined",
    "parked",
    "skipped",
    "unknown",
];

#[derive(Debug, Default)]
pub struct Failure<'a> {
    pub framework: Option<&'static str>,
    pub reason: &'static str,
    pub died_at: Option<Millis>,
    /// As they were when the message first reached its origin.
    pub exchange: Option<Cow<'a, [u8]>>,
    pub routing_key: Option<Cow<'a, [u8]>>,
    pub message_type: Option<Cow<'a, str>>,
    pub exception_type: Option<Cow<'a, str>>,
    pub exception_message: Option<Cow<'a, str>>,
    pub stack_trace: Option<Cow<'a, str>>,
    pub retries: Option<u64>,
    /// No dead-letter exchange was involved, so a second death would take it to the same queue as the first.
    pub parked: bool,
}

fn into_bytes(text: Cow<'_, str>) -> Cow<'_, [u8]> {
    match text {
        Cow::Borrowed(text) => text.as_bytes().into(),
        Cow::Owned(text) => text.into_bytes().into(),
    }
}

impl<'a> Failure<'a> {
    /// `origin` is what [`Failure::locate`] gave at capture, when the topology was at hand.
    pub fn read(view: &View<'a>, origin: Option<&str>) -> Self {
        Self::under(Framework::of(view), view, origin)
    }

    /// As [`Failure::read`], for a caller that has recognised the framework.
    pub(crate) fn under(framework: Option<&Framework>, view: &View<'a>, origin: Option<&str>) -> Self {
        Self::from_report(view, framework, Report::of(view, framework), origin)
    }

    /// The origin and the failure of a message in `queue`.
    pub fn locate(view: &View<'a>, queue: &str, topology: Option<&Topology>) -> (Option<Cow<'a, str>>, Self) {
        let framework = Framework::of(view);
        let report = Report::of(view, framework);
        let origin = find_origin(view, &report, queue, topology);
        let failure = Self::from_report(view, framework, report, origin.as_deref());
        (origin, failure)
    }

    fn from_report(
        view: &View<'a>,
        framework: Option<&Framework>,
        report: Report<'a>,
        origin: Option<&str>,
    ) -> Self {
        let mut in_origin = deaths(view).filter(|death| Some(death.queue) == origin);
        let latest = in_origin.next();
        let first = in_origin.last().or(latest);
        let thrown = report.stack_trace.as_deref().and_then(trace::exception);
        let (thrown_type, thrown_message) =
            thrown.map(|(kind, text)| (kind.to_owned(), text.to_owned())).unzip();
        Self {
            framework: framework.map(|framework| framework.name),
            reason: report.parked_as.or(latest.map(|death| death.reason)).unwrap_or("unknown"),
            died_at: report.failed_at.or(latest.and_then(|death| death.time)),
            exchange: report
                .exchange
                .map(into_bytes)
                .or(first.and_then(|death| death.exchange).map(Into::into)),
            routing_key: report
                .routing_key
                .map(into_bytes)
                .or(first.and_then(|death| death.routing_key).map(death::original_bytes)),
            message_type: report.message_type.or_else(|| view.property(Property::Type)),
            exception_type: report.exception_type.or(thrown_type.map(Into::into)),
            exception_message: report
                .exception_message
                .or(thrown_message.filter(|text| !text.is_empty()).map(Into::into)),
            stack_trace: report.stack_trace,
            retries: report.retries,
            parked: report.parked_as.is_some_and(|reason| reason != "quarantined"),
        }
    }
}

/// The work queue in which a message that is now in `queue` failed; never a wait queue.
fn find_origin<'a>(
    view: &View<'a>,
    report: &Report<'a>,
    queue: &str,
    topology: Option<&Topology>,
) -> Option<Cow<'a, str>> {
    let role = |name: &str| topology?.queue(name).map(|queue| queue.role);
    let exists = |name: &&str| topology.is_none() || role(name).is_some();
    let named_after = || {
        let work = report.parking_suffixes.iter().find_map(|suffix| queue.strip_suffix(suffix));
        work.filter(exists).map(|work| work.to_owned().into())
    };
    // A topic or a transport often shares its name with the queue, but only the topology can say so.
    let alias = || report.origin_alias.clone().filter(|name| role(name) == Some(Role::Work));
    let routed = || {
        let (exchange, key) =
            (report.exchange.as_deref().unwrap_or_default(), report.routing_key.as_deref()?);
        let reached = topology?.route(exchange, &[key.as_bytes()], &NoHeaders);
        let mut work: Vec<_> =
            reached.queues.into_iter().filter(|name| role(name) == Some(Role::Work)).collect();
        if work.len() > 1 {
            work.retain(|name| queue.starts_with(name));
        }
        (work.len() == 1 && !reached.depends_on_headers).then(|| work[0].to_owned().into())
    };
    // An application may copy the mark onto what it publishes, which then comes through an exchange of its own.
    let is_forwarded =
        report.exchange.as_deref().is_some_and(|name| !name.is_empty() && !name.starts_with(OWN_PREFIX));
    let marked = || view.text(marks::ORIGIN);
    (report.origin.clone())
        .or_else(|| failed_in(view, queue, report.parked_as.is_some(), role).map(|death| death.queue.into()))
        .or_else(|| marked().filter(|_| !is_forwarded))
        // Without the exchange, a key that is some queue's name proves less than the parking queue's own name.
        .or_else(|| named_after().filter(|_| report.exchange.is_none()))
        .or_else(routed)
        .or_else(named_after)
        .or_else(marked)
        .or_else(alias)
}

fn failed_in<'a>(
    view: &View<'a>,
    queue: &str,
    is_parked: bool,
    role: impl Fn(&str) -> Option<Role>,
) -> Option<Death<'a>> {
    let mut expired_in = None;
    for death in deaths(view).filter(|death| death.queue != queue) {
        match role(death.queue) {
            Some(Role::Work) => return Some(death),
            // Of a queue that is gone or unseen: only expiry moves a message out of a wait queue.
            None if death.reason != "expired" => return Some(death),
            // What the application parked did not fail by expiring.
            None if is_parked => {}
            None => expired_in = Some(death),
            // A queue that others dead-letter into can still have consumers that fail.
            Some(Role::DeadLetter) => expired_in = Some(death),
            Some(Role::Wait | Role::Stream) => {}
        }
    }
    expired_in
}
