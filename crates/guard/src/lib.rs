//! A delivery limit for RabbitMQ consumers that holds on every version.
//!
//! Since RabbitMQ 4.3, `basic.nack` and consumer timeouts do not count toward a quorum queue's delivery
//! limit, and classic queues never had one. Under this crate's `Guard`, with limit N, a handler sees a
//! message at most N+1 times, with a growing pause between them. Then the message is dead-lettered, or
//! parked where that would lose it.
//!
//! | Feature | Gives |
//! |---|---|
//! | `lapin` (default) | `Guard`, a consumer on lapin and tokio. Without it there is only [`policy`] |
//! | `rustls` | `amqps://`, and `https://` to a management API with a publicly trusted certificate |

#[cfg(feature = "lapin")]
mod consumer;
pub mod policy;

#[cfg(feature = "lapin")]
pub use consumer::{Error, Failure, Guard, Message};
#[cfg(feature = "lapin")]
pub use lapin;
