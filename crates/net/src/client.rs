//! What a client of either protocol does with its socket: find a node, wait for frames, and leave.

use std::time::Duration;

use tokio::time::timeout;

use crate::{Error, Node, Transport};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For a goodbye, which a broker that is not reading never answers.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// A protocol's error.
pub trait Failure: From<Error> {
    /// Why `node` is of no use, if another node may do better.
    fn against(&self, node: &Node) -> Option<String>;
}

impl Failure for Error {
    fn against(&self, node: &Node) -> Option<String> {
        match self {
            Self::Unreachable(cause) => Some(cause.clone()),
            Self::Lost(cause) => Some(format!("{node}: it hung up before the login ({cause})")),
            Self::Tls(_) | Self::Silent(_) => None,
        }
    }
}

/// Logs in at the first of `nodes` that is of use, or says what was wrong with each.
pub async fn first_usable<'a, T, E: Failure, F: Future<Output = Result<T, E>>>(
    nodes: &'a [Node],
    log_in: impl Fn(&'a Node) -> F,
) -> Result<T, E> {
    let mut failures = Vec::new();
    for node in nodes {
        failures.push(match timeout(CONNECT_TIMEOUT, log_in(node)).await {
            Ok(Ok(client)) => return Ok(client),
            Ok(Err(failure)) => failure.against(node).ok_or(failure)?,
            Err(_) => format!("{node}: no answer in {} seconds", CONNECT_TIMEOUT.as_secs()),
        });
    }
    Err(Error::Unreachable(failures.join("; ")).into())
}

/// Reads until `take` finds what it wants in the client's inbox. Dropping the future loses nothing.
pub async fn read_until<C: AsMut<Transport>, T, E: From<Error>>(
    client: &mut C,
    mut take: impl FnMut(&mut C) -> Result<Option<T>, E>,
) -> Result<T, E> {
    loop {
        match take(client)? {
            Some(wanted) => return Ok(wanted),
            None => client.as_mut().fill().await?,
        }
    }
}

/// As [`read_until`], but gives up on a broker that sends only other things for `patience`.
pub async fn read_within<C: AsMut<Transport>, T, E: From<Error>>(
    patience: Duration,
    client: &mut C,
    take: impl FnMut(&mut C) -> Result<Option<T>, E>,
) -> Result<T, E> {
    timeout(patience, read_until(client, take)).await.map_err(|_| Error::Silent(patience.as_secs()))?
}
