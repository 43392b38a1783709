//! What the guard needs of a vhost: its topology, and a confirmed publish.

use std::sync::Arc;

use lazaret_amqp::{
    Channel, Closed, Connection, Content, Endpoint, Error as Failure, Event, Request, Table, TableBuilder,
};
use lazaret_core::Result;
use lazaret_topology::{Behaviour, Headers, Topology, Version};

use super::Rabbit;
use super::link::Link;
use super::router::MessageHeaders;

/// A message's headers, for the routing model.
pub fn routed_by(headers: Table<'_>) -> impl Headers {
    MessageHeaders(headers)
}

/// Logs in, and gives the broker's version.
pub async fn greet(endpoint: &Endpoint) -> Result<String> {
    let link = Link::connect(endpoint.clone()).await?;
    link.close().await;
    Ok(link.server.version)
}

/// Reads one vhost's topology, again and again. It keeps no AMQP connection open.
pub struct Surveyor {
    endpoint: Endpoint,
    management: Option<String>,
    known: Option<Rabbit>,
}

impl Surveyor {
    pub fn new(endpoint: Endpoint, management: Option<String>) -> Self {
        Self { endpoint, management, known: None }
    }

    pub async fn survey(&mut self) -> Result<Arc<Topology>> {
        let has_worked = self.known.is_some();
        match self.read().await {
            // One failed request, as on a connection that the API has just closed, is not yet an outage.
            Err(_) if has_worked => self.read().await,
            outcome => outcome,
        }
    }

    async fn read(&mut self) -> Result<Arc<Topology>> {
        let rabbit = match self.known.take() {
            Some(known) => known,
            None => Rabbit::connect(self.endpoint.clone(), self.management.as_deref()).await?,
        };
        rabbit.link.close().await;
        // The guard outlives upgrades of the broker.
        let columns = [("columns", "rabbitmq_version")];
        let overview = rabbit.management.get(&["overview"], &columns).await?;
        let version = overview.and_then(|overview| Version::parse(overview["rabbitmq_version"].as_str()?));
        let topology = rabbit.management.topology(Behaviour::of(version.unwrap_or(rabbit.version))).await?;
        self.known = Some(rabbit);
        Ok(topology.into())
    }
}

/// A queue to declare if it does not exist.
pub struct Shelter<'a> {
    pub name: &'a str,
    pub arguments: TableBuilder,
}

/// The broker's answer to a publish.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Receipt {
    Confirmed,
    Returned,
    Nacked,
}

/// Publishes one message at a time, on a connection of its own.
pub struct Porter {
    endpoint: Endpoint,
    open: Option<(Connection, Channel)>,
}

async fn confirming(connection: &mut Connection) -> Result<Channel, Failure> {
    let channel = connection.open_channel().await?;
    connection.call(channel, Request::SelectConfirms).await.map(|_| channel)
}

impl Porter {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, open: None }
    }

    async fn ready(&mut self) -> Result<(Connection, Channel), Failure> {
        // A question shows whether an idle connection still lives, and unlike a publish it can be repeated.
        if let Some((mut connection, channel)) = self.open.take()
            && connection.call(channel, Request::SelectConfirms).await.is_ok()
        {
            return Ok((connection, channel));
        }
        let mut connection = Connection::open(&self.endpoint, "lazaret guard").await?;
        confirming(&mut connection).await.map(|channel| (connection, channel))
    }

    /// Returns once the broker has answered. It waits out a resource alarm, since a publish that is given up
    /// can still arrive.
    pub async fn carry(
        &mut self,
        content: &Content,
        shelter: Option<&Shelter<'_>>,
    ) -> Result<Receipt, Failure> {
        let (mut connection, mut channel) = self.ready().await?;
        if let Some(Shelter { name, arguments }) = shelter {
            match connection.call(channel, Request::InspectQueue { name }).await {
                Err(failure) if failure.channel_code() == Some(Closed::NOT_FOUND) => {
                    channel = confirming(&mut connection).await?;
                    let declare =
                        Request::DeclareQueue { name, exclusive: false, arguments: arguments.as_table() };
                    connection.call(channel, declare).await?
                }
                answer => answer?,
            };
        }
        connection.publish(channel, content)?;
        let mut receipt = Receipt::Confirmed;
        loop {
            match connection.event().await? {
                Event::Returned(_) => receipt = Receipt::Returned,
                Event::Confirm { accepted, .. } => {
                    self.open = Some((connection, channel));
                    return Ok(if accepted { receipt } else { Receipt::Nacked });
                }
                Event::ChannelClosed(_, closed) => return Err(Failure::ChannelClosed(closed)),
                _ => {}
            }
        }
    }

    pub async fn close(&mut self) {
        if let Some((mut connection, _)) = self.open.take() {
            connection.close().await;
        }
    }
}
