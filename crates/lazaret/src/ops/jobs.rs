//! What the kinds of job have in common.

use lazaret_core::{Error, Result};
use serde::Deserialize;
use serde_json::json;

use super::check::fix;
use super::replay::Kind;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Capture,
    Sending(Kind),
    Fix,
}

impl Work {
    /// By the name of a job's kind.
    pub fn of(kind: &str) -> Self {
        match Kind::deserialize(json!(kind)) {
            Ok(kind) => Self::Sending(kind),
            Err(_) if kind == fix::KIND => Self::Fix,
            Err(_) => Self::Capture,
        }
    }

    /// Refuses a kind that cannot go on from where it stopped.
    pub fn check_resumable(self) -> Result<()> {
        match self {
            Self::Fix => Err(Error::refused("run `lazaret check --fix` again, which does what is left")),
            Self::Sending(Kind::Copy) => Err(Error::refused(
                "a copy leaves no trace on its letters, so it cannot be resumed; start it again",
            )),
            Self::Capture | Self::Sending(_) => Ok(()),
        }
    }
}
