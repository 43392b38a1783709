//! Questions that OpenWire alone can answer: which queues and consumers there are, and what a queue holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lazaret_core::watch::Consumer;
use lazaret_core::{Error, Result};
use lazaret_openwire::schema::{CONSUMER_INFO, QUEUE, TOPIC};
use lazaret_openwire::{Connection, Endpoint, Error as Failure, Event, Object, Server};
use tokio::sync::Mutex;

const SURVEY_FRESH_FOR: Duration = Duration::from_secs(1);
/// The broker keeps a page of this many messages in memory, and beyond it only what fits.
pub(super) const PAGE: u64 = 200;
/// What the broker counts for a message besides its content.
pub(super) const MESSAGE_OVERHEAD: usize = 1024;
pub(super) const SURELY_FITS: u64 = 512 << 10;
const BROWSE_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Survey {
    pub(super) queues: BTreeSet<String>,
    /// By queue, in words. Browsers and Lazaret's own are left out.
    pub(super) consumers: BTreeMap<String, Vec<String>>,
    /// The same, for watching.
    pub(super) attached: foldhash::HashMap<String, Vec<Consumer>>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Browse<'a> {
    pub(super) queue: &'a str,
    pub(super) selector: Option<&'a str>,
    pub(super) most: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Seen {
    pub(super) messages: u64,
    bytes: u64,
    has_ended: bool,
}

impl Seen {
    /// A browse that runs out of the broker's memory ends as if the queue did, so only a short one is sure.
    pub(super) fn is_whole(self) -> bool {
        self.has_ended && self.messages < PAGE && self.bytes < SURELY_FITS
    }
}

/// What the broker counts against its memory for a message.
fn memory_of(message: &Object) -> u64 {
    let parts = ["content", "properties"].iter().filter_map(|part| message.bytes(part));
    parts.map(|bytes| bytes.len() as u64).sum::<u64>() + MESSAGE_OVERHEAD as u64
}

pub(super) struct Link {
    pub(super) endpoint: Endpoint,
    pub(super) server: Server,
    /// Taken out while in use, so that a call that is dropped halfway leaves no answers behind.
    control: Mutex<Option<Connection>>,
    survey: Mutex<Option<(Instant, Arc<Survey>)>>,
}

/// An advisory topic starts by telling a new consumer all that exists, before the broker's answer.
async fn advisories(connection: &mut Connection, topic: &str) -> Result<Vec<Object>, Failure> {
    let destination = Object::destination(TOPIC, &format!("ActiveMQ.Advisory.{topic}"));
    let own = connection
        .consume(
            Object::new(CONSUMER_INFO).with("destination", destination).with("prefetch", i64::from(i32::MAX)),
        )
        .await?;
    let mut told = Vec::new();
    while let Some(event) = connection.buffered_event()? {
        if let Event::Dispatch { consumer, message: Some(message) } = event {
            told.extend(message.object("data_structure").filter(|_| consumer == own).cloned());
        }
    }
    connection.cancel(own).await.map(|()| told)
}

/// `None` if the broker sends no advisories, when no queues would look the same as none.
async fn survey_on(connection: &mut Connection) -> Result<Option<Survey>, Failure> {
    let queue_of = |info: &Object| {
        info.object("destination").filter(|destination| destination.kind == QUEUE)?.text("name")
    };
    let mut survey = Survey {
        queues: advisories(connection, "Queue").await?.iter().filter_map(queue_of).collect(),
        ..Survey::default()
    };
    if survey.queues.is_empty() && advisories(connection, "Connection").await?.is_empty() {
        return Ok(None);
    }
    for info in
        advisories(connection, "Consumer.Queue.>").await?.iter().filter(|info| info.number("browser") == 0)
    {
        let id = info.object("consumer_id").map(Object::label).unwrap_or_default();
        if let Some(queue) = queue_of(info).filter(|_| !id.starts_with("ID:lazaret-")) {
            let client =
                info.text("client_id").map(|client| format!("client {client}, ")).unwrap_or_default();
            let prefetch = info.number("prefetch").max(1) as u64;
            let connection = id.rsplitn(3, ':').last().unwrap_or_default().into();
            let attached = Consumer { id: id.clone(), connection, prefetch, ..Consumer::default() };
            survey.attached.entry(queue.clone()).or_default().push(attached);
            survey
                .consumers
                .entry(queue)
                .or_default()
                .push(format!("{id} ({client}prefetch {})", info.number("prefetch")));
        }
    }
    Ok(Some(survey))
}

impl Link {
    pub(super) async fn connect(endpoint: Endpoint) -> Result<Self> {
        let connection =
            Connection::open(&endpoint, None).await.map_err(|failure| explain(&endpoint, failure))?;
        Ok(Self {
            server: connection.server().clone(),
            endpoint,
            control: Mutex::new(Some(connection)),
            survey: Mutex::default(),
        })
    }

    pub(super) async fn open(&self) -> Result<Connection> {
        Connection::open(&self.endpoint, None).await.map_err(self.explain())
    }

    pub(super) fn explain(&self) -> impl Fn(Failure) -> Error {
        |failure| explain(&self.endpoint, failure)
    }

    /// `None` where the broker has advisories turned off.
    pub(super) async fn survey(&self) -> Result<Option<Arc<Survey>>> {
        let mut latest = self.survey.lock().await;
        if let Some((_, survey)) = latest.clone().filter(|(taken, _)| taken.elapsed() < SURVEY_FRESH_FOR) {
            return Ok(Some(survey));
        }
        let mut control = self.control.lock().await;
        let mut surveyed = None;
        if let Some(mut connection) = control.take() {
            surveyed = survey_on(&mut connection).await.ok().map(|survey| (connection, survey));
        }
        let (connection, survey) = match surveyed {
            Some(surveyed) => surveyed,
            None => {
                let mut connection = self.open().await?;
                let survey = survey_on(&mut connection).await.map_err(self.explain())?;
                (connection, survey)
            }
        };
        *control = Some(connection);
        *latest = survey.map(|survey| (Instant::now(), survey.into()));
        Ok(latest.clone().map(|(_, survey)| survey))
    }

    /// Shows messages, in flight or not, until `visit` returns false. A browser takes nothing and counts nothing.
    pub(super) async fn browse(
        &self,
        browse: Browse<'_>,
        visit: &mut (dyn FnMut(Object) -> Result<bool> + Send),
    ) -> Result<Seen> {
        let mut connection = self.open().await?;
        let info = Object::new(CONSUMER_INFO)
            .with("browser", true)
            .with("destination", Object::destination(QUEUE, browse.queue));
        // Dispatched apart from the answer, or all of it would pile up here while the answer is awaited.
        let info = info
            .with("selector", browse.selector)
            .with("prefetch", browse.most.min(i32::MAX as u64) as i64)
            .with("dispatch_async", true);
        let own = connection.consume(info).await.map_err(self.explain())?;
        let (mut seen, mut visiting) = (Seen::default(), Ok(true));
        while seen.messages < browse.most && !seen.has_ended && matches!(visiting, Ok(true)) {
            match connection.event_within(BROWSE_PATIENCE).await.map_err(self.explain())? {
                Event::Dispatch { consumer, message: Some(message) } if consumer == own => {
                    seen.messages += 1;
                    seen.bytes += memory_of(&message);
                    visiting = visit(message);
                }
                Event::Dispatch { consumer, message: None } => seen.has_ended = consumer == own,
                Event::Failure(thrown) => return Err(self.explain()(Failure::Refused(thrown))),
                _ => {}
            }
        }
        if connection.cancel(own).await.is_ok() {
            connection.close().await;
        }
        visiting.map(|_| seen)
    }

    /// A browse that ends once the broker has had to load `most_bytes`.
    pub(super) async fn count(&self, browse: Browse<'_>, most_bytes: u64) -> Result<Seen> {
        let mut bytes = 0;
        let mut has_room = |message: Object| {
            bytes += memory_of(&message);
            Ok(bytes < most_bytes)
        };
        self.browse(browse, &mut has_room).await
    }

    pub(super) async fn close(&self) {
        if let Some(mut connection) = self.control.lock().await.take() {
            connection.close().await;
        }
    }
}

fn explain(endpoint: &Endpoint, failure: Failure) -> Error {
    let address = endpoint.address();
    match &failure {
        Failure::Net(cause) => crate::explain_net(cause, &address),
        Failure::Refused(thrown) if thrown.class.contains("InvalidSelector") => Error::input(format!(
            "the broker cannot read the selector {}; write it as in SQL, such as tenant = 'acme'",
            thrown.message
        )),
        Failure::Refused(thrown)
            if thrown.class.contains("Security") && thrown.message.contains("not authorized") =>
        {
            Error::refused(format!("{}; ask an administrator for that right", thrown.message))
        }
        Failure::Refused(thrown) if thrown.class.contains("Security") => Error::unavailable(format!(
            "{address} refused the login of user {:?}; check the user name and password in --broker",
            endpoint.user
        )),
        Failure::TooLong(_) => Error::input(format!("{failure}; shorten it")),
        _ => Error::unavailable(format!("{failure} ({address})")),
    }
}
