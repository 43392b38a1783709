use std::io;
use std::path::PathBuf;

use rusqlite::ErrorCode;

use crate::JobId;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no vault at {0}; check --vault, or start one with `lazaret capture QUEUE`")]
    Missing(PathBuf),
    #[error("{0} is not a Lazaret vault and was left as it is; give --vault another path")]
    NotAVault(PathBuf),
    #[error("the vault {path} has format {found}, and this Lazaret reads up to {known}; upgrade Lazaret")]
    TooNew { path: PathBuf, found: usize, known: usize },
    #[error("cannot use {path}: {cause}; check the path and who may write to it")]
    File { path: PathBuf, cause: io::Error },
    #[error(
        "the vault cannot be written, most likely because its disk is full ({0}); free some space and try again"
    )]
    Unwritable(rusqlite::Error),
    #[error("the vault is damaged ({0}); run `lazaret vault verify` and turn to a backup")]
    Damaged(String),
    #[error("the vault failed: {0}")]
    Database(rusqlite::Error),
    #[error("there is no job {0}; `lazaret jobs` lists them")]
    NoSuchJob(JobId),
    #[error("job {0} is running in another process; see `lazaret jobs show {0}`")]
    JobTaken(JobId),
}

impl From<rusqlite::Error> for Error {
    fn from(cause: rusqlite::Error) -> Self {
        match cause.sqlite_error_code() {
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => Self::Unwritable(cause),
            Some(ErrorCode::DatabaseCorrupt) => Self::Damaged(cause.to_string()),
            _ => Self::Database(cause),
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
            Error::Missing(_) | Error::NotAVault(_) | Error::NoSuchJob(_) => Self::input(error.to_string()),
            Error::JobTaken(_) => Self::refused(error.to_string()),
            _ => Self::unavailable(error.to_string()),
        }
    }
}
