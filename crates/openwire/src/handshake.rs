//! Finding a node that answers, agreeing on the wire format, and logging in.

use std::time::Duration;

use bytes::Bytes;
use lazaret_net::{Error as Net, Node, Transport, first_usable, read_until};

use crate::connection::{PATIENCE, SESSION};
use crate::java::{self, Input};
use crate::primitive::{self, Builder, Primitive};
use crate::schema::{CONNECTION_INFO, KEEP_ALIVE, SESSION_ID, SESSION_INFO, WIRE_FORMAT};
use crate::{Connection, Endpoint, Error, Field, Malformed, Object};

const VERSION: i64 = 12;
const MAGIC: i64 = i64::from_be_bytes(*b"ActiveMQ");
/// It asks for an answer, so that a broker which sends no keep-alives of its own is still heard from.
const PING: &[u8] = &[0, 0, 0, 6, KEEP_ALIVE, 0, 0, 0, 0, 1];
const PING_INTERVAL: Duration = Duration::from_secs(2);
/// The broker drops a silent client within two of these, and only then can another take its place.
const SILENCE_MILLIS: i64 = 12_000;
const LOGIN_TRIES: u32 = 3;

/// What the broker said of itself.
#[derive(Debug, Clone, Default)]
pub struct Server {
    pub version: String,
    pub name: String,
    pub id: String,
    pub max_frame: u64,
}

impl Connection {
    /// Connects to the first node that can be reached. The broker admits each `client_id` once.
    pub async fn open(endpoint: &Endpoint, client_id: Option<&str>) -> Result<Self, Error> {
        first_usable(&endpoint.nodes, |node| async move {
            // A broker that refuses a login very early can hang up before it has said why.
            for _ in 1..LOGIN_TRIES {
                match Self::log_in(endpoint, node, client_id).await {
                    Err(Error::Net(Net::Lost(_))) => {}
                    outcome => return outcome,
                }
            }
            Self::log_in(endpoint, node, client_id).await
        })
        .await
    }

    async fn log_in(endpoint: &Endpoint, node: &Node, client_id: Option<&str>) -> Result<Self, Error> {
        let tls = endpoint.secure.then_some(&endpoint.tls);
        let mut connection = Self::start(Transport::connect(node, tls, PING, PING_INTERVAL, PATIENCE).await?);
        connection.negotiate().await?;
        let login = |text: &str| (!endpoint.user.is_empty()).then(|| Field::from(text));
        let hello = Object::new(CONNECTION_INFO)
            .with("connection_id", connection.connection_id())
            .with("client_id", client_id.map_or_else(|| connection.id.clone().into(), Field::from))
            .with("user", login(&endpoint.user))
            .with("password", login(&endpoint.password.0));
        connection.call(hello).await?;
        let session =
            Object::new(SESSION_ID).with("connection", connection.id.clone()).with("value", SESSION);
        connection.call(Object::new(SESSION_INFO).with("session_id", session)).await?;
        // The broker introduces itself from another thread, and so sometimes after its answers.
        let introduction = |connection: &mut Self| {
            while connection.parse()?.is_some() {}
            Ok::<_, Error>((!connection.server.id.is_empty()).then_some(()))
        };
        read_until(&mut connection, introduction).await?;
        Ok(connection)
    }

    /// Each option is on only if both sides want it, so leaving them out gets the plain, loose encoding.
    async fn negotiate(&mut self) -> Result<(), Error> {
        let mut options = Builder::default();
        options.push(
            Some(b"MaxInactivityDuration"),
            Primitive { kind: primitive::LONG, data: &SILENCE_MILLIS.to_be_bytes() },
        );
        options.push(
            Some(b"MaxInactivityDurationInitalDelay"),
            Primitive { kind: primitive::LONG, data: &10_000_i64.to_be_bytes() },
        );
        options.push(Some(b"TcpNoDelayEnabled"), Primitive { kind: primitive::BOOLEAN, data: &[1] });
        self.write(
            &Object::new(WIRE_FORMAT)
                .with("magic", MAGIC)
                .with("version", VERSION)
                .with("properties", Bytes::from(options.finish())),
        );
        self.server = Server::greeting(&Object::decode(&read_until(self, Self::next_frame).await?)?)?;
        Ok(())
    }
}

impl Server {
    fn greeting(format: &Object) -> Result<Self, Error> {
        match (format.number("magic"), format.number("version")) {
            (MAGIC, VERSION..) => {}
            (MAGIC, older) => return Err(Error::Version(older)),
            _ => return Err(Malformed("greeting").into()),
        }
        let (mut version, mut max_frame, mut is_enforced) = (String::new(), None, true);
        for (name, value) in primitive::map(format.bytes("properties").map_or(&[], |bytes| bytes))? {
            match (name, value.kind) {
                (b"ProviderVersion", primitive::STRING) => version = java::text(value.data),
                (b"MaxFrameSize", primitive::LONG) => max_frame = Some(Input(value.data).unsigned(8)?),
                // A broker that has the check turned off still states a size.
                (b"MaxFrameSizeEnabled", primitive::BOOLEAN) => is_enforced = value.data != [0],
                _ => {}
            }
        }
        Ok(Self {
            version,
            max_frame: max_frame.filter(|_| is_enforced).unwrap_or(u64::MAX),
            ..Self::default()
        })
    }
}
