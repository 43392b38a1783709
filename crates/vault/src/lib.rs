//! The store of letters, jobs and history: a SQLite file or a PostgreSQL database, which several processes can use at once.
//!
//! Each method is a whole operation, and is on disk when it returns.

mod access;
mod alerts;
mod append;
mod chunk;
mod classes;
mod copy;
mod error;
mod fingerprints;
mod history;
mod jobs;
mod lineage;
mod open;
mod read;
mod revisions;
mod select;
mod signals;
mod sql;
mod states;
mod tallies;
mod upkeep;

pub use access::{Credential, KeyState};
pub use alerts::{Owed, StoredAlert, Watched};
pub use append::{Imported, NewLetter};
pub use classes::{ClassCount, Sampler, StoredClass};
pub use error::Error;
pub use fingerprints::Kind;
pub use history::Entry;
pub use jobs::{Claim, Job, JobId, JobState, Lease, Request};
pub use lineage::{Lineage, Past};
pub use open::Vault;
pub use revisions::Revision;
pub use select::{Filter, Row, Scan};
pub use signals::{Observations, Sighting};
pub use states::{Progress, Turn};
pub use upkeep::Reconciliation;

pub type Result<T> = std::result::Result<T, Error>;
