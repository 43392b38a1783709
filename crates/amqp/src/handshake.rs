//! Finding a node that answers, and logging in.

use std::time::Duration;

use lazaret_net::{Node, Transport, first_usable};

use crate::connection::CONTROL;
use crate::{Closed, Connection, Endpoint, Error, Malformed, Reply, Request, Table, TableBuilder, frame};

/// Stands in for "never" when heartbeats are off.
const A_YEAR: Duration = Duration::from_secs(365 * 86_400);
const SMALLEST_FRAME_MAX: u32 = 4096;
const LARGEST_FRAME_MAX: u32 = 16 << 20;

/// What the broker said of itself.
#[derive(Debug, Clone, Default)]
pub struct Server {
    pub version: String,
    pub cluster_name: String,
}

impl Connection {
    /// Connects to the first node of `endpoint` that can be reached. `name` shows in the broker's UI.
    pub async fn open(endpoint: &Endpoint, name: &str) -> Result<Self, Error> {
        first_usable(&endpoint.nodes, |node| Self::log_in(endpoint, node, name)).await
    }

    async fn log_in(endpoint: &Endpoint, node: &Node, name: &str) -> Result<Self, Error> {
        let heartbeat =
            if endpoint.heartbeat == 0 { A_YEAR } else { Duration::from_secs(endpoint.heartbeat.into()) };
        let tls = endpoint.secure.then_some(&endpoint.tls);
        let mut connection =
            Self::start(Transport::connect(node, tls, frame::HEARTBEAT, heartbeat / 2, heartbeat * 3).await?);
        let Reply::Start { server, mechanisms } = connection.reply(CONTROL).await? else {
            return Err(Malformed("greeting").into());
        };
        let property = |name| {
            let bytes = Table(&server).get(name).and_then(|field| field.bytes());
            String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned()
        };
        connection.server = Server { version: property("version"), cluster_name: property("cluster_name") };

        let (mechanism, response) = if endpoint.external {
            ("EXTERNAL", String::new())
        } else {
            ("PLAIN", format!("\0{}\0{}", endpoint.user, endpoint.password.0))
        };
        let offered = String::from_utf8_lossy(&mechanisms);
        if !offered.split(' ').any(|offer| offer == mechanism) {
            return Err(Error::Mechanism { wanted: mechanism, offered: offered.into() });
        }
        let client = client_properties(name);
        let start = Request::StartOk { client: client.as_table(), mechanism, response: response.as_bytes() };
        let (channel_max, frame_max) = match connection.call(CONTROL, start).await {
            Ok(Reply::Tune { channel_max, frame_max }) => (channel_max, frame_max),
            Ok(_) => return Err(Malformed("answer to the login").into()),
            Err(Error::ConnectionClosed(closed)) if closed.code == Closed::ACCESS_REFUSED => {
                return Err(Error::Login);
            }
            Err(error) => return Err(error),
        };
        let frame_max = match frame_max {
            0 => LARGEST_FRAME_MAX,
            offered => offered.clamp(SMALLEST_FRAME_MAX, LARGEST_FRAME_MAX),
        };
        connection.frame_max = frame_max as usize;
        connection
            .send(CONTROL, Request::TuneOk { channel_max, frame_max, heartbeat: endpoint.heartbeat })?;
        connection.call(CONTROL, Request::Open { vhost: &endpoint.vhost }).await?;
        Ok(connection)
    }
}

fn client_properties(name: &str) -> TableBuilder {
    let mut capabilities = TableBuilder::default();
    for capability in [
        "authentication_failure_close",
        "basic.nack",
        "connection.blocked",
        "consumer_cancel_notify",
        "publisher_confirms",
    ] {
        capabilities.bool(capability, true);
    }
    let mut client = TableBuilder::default();
    client
        .text("product", "Lazaret")
        .text("version", env!("CARGO_PKG_VERSION"))
        .text("platform", "Rust")
        .text("connection_name", name)
        .table("capabilities", capabilities.as_table());
    client
}
