//! What a replay sends, in what steps, and what it may conclude.

mod evidence;
mod outgoing;
mod ramp;

pub use evidence::{Activity, Verdict, Watch};
pub use outgoing::{Outgoing, Skip};
pub use ramp::{CANARY, Ramp, Waiting};
