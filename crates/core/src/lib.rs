//! Letters, why they failed, how they group, and what a replay sends. No I/O.

pub mod body;
pub mod check;
pub mod class;
pub mod death;
pub mod diagnosis;
mod error;
mod failure;
pub mod frameworks;
pub mod jms;
pub mod json;
mod letter;
pub mod marks;
mod mask;
mod message;
pub mod redelivery;
pub mod replay;
pub mod text;
mod trace;
pub mod watch;

pub use error::{Error, ErrorKind, Result};
pub use failure::{Failure, REASONS};
pub use letter::{Letter, LetterId, Millis, Source, State, Uid, now};
pub use mask::Masker;
pub use message::{Message, View};
