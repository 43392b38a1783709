//! `guard`.

use lazaret_core::Result;

use super::Status;
use super::session::Session;

#[derive(clap::Args)]
pub(super) struct GuardArgs {}

pub(super) async fn guard(_session: &Session, _args: GuardArgs) -> Result<Status> {
    Err(lazaret_core::Error::refused("not built"))
}
