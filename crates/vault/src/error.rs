use std::io;
use std::path::PathBuf;

use rusqlite::ErrorCode;
use tokio_postgres::error::SqlState;

use crate::JobId;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no vault at {0}; check --vault, or start one with `lazaret capture QUEUE`")]
    Missing(String),
    #[error("{0} is not a Lazaret vault and was left as it is; give --vault another path")]
    NotAVault(String),
    #[error("the vault {place} has format {found}, and this Lazaret reads up to {known}; upgrade Lazaret")]
    TooNew { place: String, found: usize, known: usize },
    #[error("cannot use {path}: {cause}; check the path and who may write to it")]
    File { path: PathBuf, cause: io::Error },
    #[error(
        "the vault cannot be written, most likely because its disk is full ({0}); free some space and try again"
    )]
    Unwritable(String),
    #[error("the vault is damaged ({0}); run `lazaret vault verify` and turn to a backup")]
    Damaged(String),
    #[error("the vault failed: {0}")]
    Database(String),
    #[error("the vault's URL cannot be used: {0}; write it as postgres://user:password@host:5432/database")]
    BadUrl(String),
    #[error(
        "cannot reach the vault at {place}: {cause}; check --vault, its sslmode and sslrootcert, and that PostgreSQL is up"
    )]
    Unreachable { place: String, cause: String },
    #[error("the connection to the vault was lost ({0}); check that PostgreSQL is up, and try again")]
    Lost(String),
    #[error("{0} has been used already, and a copy replaces nothing; name an unused vault")]
    NotEmpty(String),
    #[error("job {0} has lost its lease, as this process was silent for too long or the vault was restarted")]
    LeaseLost(JobId),
    #[error("there is no job {0}; `lazaret jobs` lists them")]
    NoSuchJob(JobId),
    #[error("job {0} is running in another process; see `lazaret jobs show {0}`")]
    JobTaken(JobId),
    #[error("somebody has resumed, paused or cancelled job {0} meanwhile; see `lazaret jobs show {0}`")]
    JobChanged(JobId),
}

impl From<rusqlite::Error> for Error {
    fn from(cause: rusqlite::Error) -> Self {
        match cause.sqlite_error_code() {
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => Self::Unwritable(cause.to_string()),
            Some(ErrorCode::DatabaseCorrupt) => Self::Damaged(cause.to_string()),
            _ => Self::Database(cause.to_string()),
        }
    }
}

/// The driver's own words are only a heading.
pub(crate) fn cause_of(error: &tokio_postgres::Error) -> String {
    let below = || {
        std::error::Error::source(error)
            .map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
    };
    error.as_db_error().map_or_else(below, |reported| reported.message().into())
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let is_final = error.as_db_error().is_some_and(|reported| reported.severity() != "ERROR");
        match error.code() {
            Some(&SqlState::DISK_FULL | &SqlState::IO_ERROR) => Self::Unwritable(cause_of(&error)),
            // A quota, or a limit on the size of files.
            Some(&SqlState::INTERNAL_ERROR) if cause_of(&error).starts_with("could not extend file") => {
                Self::Unwritable(cause_of(&error))
            }
            Some(&SqlState::DATA_CORRUPTED | &SqlState::INDEX_CORRUPTED) => Self::Damaged(cause_of(&error)),
            _ if error.is_closed() || is_final => Self::Lost(cause_of(&error)),
            _ => Self::Database(cause_of(&error)),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(cause: serde_json::Error) -> Self {
        Self::Damaged(cause.to_string())
    }
}

impl From<Error> for lazaret_core::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Missing(_) | Error::NotAVault(_) | Error::NoSuchJob(_) | Error::BadUrl(_) => {
                Self::input(error.to_string())
            }
            Error::JobTaken(_) | Error::JobChanged(_) | Error::NotEmpty(_) => {
                Self::refused(error.to_string())
            }
            _ => Self::unavailable(error.to_string()),
        }
    }
}
