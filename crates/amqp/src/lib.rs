//! AMQP 0-9-1 as RabbitMQ speaks it: frames without I/O, and a small async client.
//!
//! Names and properties stay raw bytes, because the broker delivers short strings that are not UTF-8
//! and a reader that fails on one spends the delivery budget of all that it prefetched.

mod connection;
mod endpoint;
mod error;
pub mod frame;
mod handshake;
pub mod method;
pub mod passing;
mod properties;
mod table;
mod wire;

pub use connection::{Channel, Connection, Content, Delivery, Event};
pub use endpoint::Endpoint;
pub use error::{Closed, Error, Malformed};
pub use handshake::Server;
pub use method::{Reply, Request};
pub use properties::{Properties, Property};
pub use table::{Array, Entry, Field, Table, TableBuilder, Value};
