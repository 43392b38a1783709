//! OpenWire version 12 in its loose encoding: frames without I/O, and a small async client.
//!
//! It is the one protocol that every ActiveMQ Classic broker offers, and the only one that gives a
//! message back exactly.

mod connection;
mod endpoint;
mod handshake;
pub mod java;
mod object;
pub mod primitive;
pub mod schema;
mod temporary;

pub use connection::{Connection, Event};
pub use endpoint::Endpoint;
pub use handshake::Server;
use lazaret_net::{Failure, Node};
pub use object::{Field, Object};

/// Bytes that do not follow the protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("malformed {0}")]
pub struct Malformed(pub &'static str);

/// A Java exception, as the broker reports it.
#[derive(Debug, Clone, Default, PartialEq, Eq, thiserror::Error)]
#[error("{message} ({class})")]
pub struct Thrown {
    pub class: String,
    pub message: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Net(#[from] lazaret_net::Error),
    #[error("the broker refused: {0}")]
    Refused(Thrown),
    #[error("the broker sent a {0}")]
    Malformed(#[from] Malformed),
    #[error("the broker speaks OpenWire {0}, and Lazaret needs version 12 (ActiveMQ 5.15 or later)")]
    Version(i64),
    #[error("a frame of {0} bytes is over the limit of 528 MiB")]
    TooLarge(u32),
    #[error("the {0} is longer than the 65,535 bytes that OpenWire can carry")]
    TooLong(&'static str),
}

impl Failure for Error {
    fn against(&self, node: &Node) -> Option<String> {
        match self {
            Self::Net(cause) => cause.against(node),
            Self::Malformed(_) | Self::TooLarge(_) => {
                Some(format!("{node}: what answers there does not speak OpenWire"))
            }
            _ => None,
        }
    }
}
