//! Each parser of ours, on valid input that has been damaged. See [`driver`] for longer runs.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests fail as tests do")]

mod amqp;
mod bodies;
mod driver;
mod openwire;
