//! What a client of either protocol does with its socket: find a node, wait for frames, and leave.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::timeout;

use crate::{Error, Node, Transport};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For a goodbye, which a broker that is not reading never answers.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// More than keep-alives come to while a client waits.
const MESSAGE_BYTES: u64 = 64 << 10;
/// Bytes a second: 1 Mbit.
const SLOWEST_LINK: u64 = 128 << 10;

/// How much longer an answer may take for following so many bytes.
pub fn time_to_send(bytes: usize) -> Duration {
    Duration::from_secs(bytes as u64 / SLOWEST_LINK)
}

/// Those that gave no answer when last tried. A host that is switched off would cost each connection its timeout.
fn silent_nodes() -> MutexGuard<'static, Vec<Node>> {
    static SILENT: Mutex<Vec<Node>> = Mutex::new(Vec::new());
    SILENT.lock().unwrap_or_else(PoisonError::into_inner)
}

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
    let (mut failures, mut nodes) = (Vec::new(), Vec::from_iter(nodes));
    nodes.sort_by_cached_key(|node| silent_nodes().contains(node));
    for node in nodes {
        let outcome = timeout(CONNECT_TIMEOUT, log_in(node)).await;
        silent_nodes().retain(|other| other != node);
        silent_nodes().extend(outcome.is_err().then(|| node.clone()));
        failures.push(match outcome {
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

/// As [`read_until`], but gives up on a broker that sends next to nothing for `patience`.
/// A large message on a slow link may take longer than that.
pub async fn read_within<C: AsMut<Transport>, T, E: From<Error>>(
    patience: Duration,
    client: &mut C,
    mut take: impl FnMut(&mut C) -> Result<Option<T>, E>,
) -> Result<T, E> {
    loop {
        let before = client.as_mut().bytes_heard;
        match timeout(patience, read_until(client, &mut take)).await {
            Ok(outcome) => return outcome,
            Err(_) if client.as_mut().bytes_heard - before >= MESSAGE_BYTES => {}
            Err(_) => return Err(Error::Silent(patience.as_secs()).into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::time::{Instant, sleep};

    use super::*;

    struct Client(Transport);

    impl AsMut<Transport> for Client {
        fn as_mut(&mut self) -> &mut Transport {
            &mut self.0
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_outlasts_its_patience_while_a_message_arrives_but_not_for_keep_alives() {
        const PATIENCE: Duration = Duration::from_secs(30);
        for (each_second, is_read) in [(10_000, true), (8, false)] {
            let (own, mut peer) = tokio::io::duplex(1 << 16);
            tokio::spawn(async move {
                while peer.write_all(&vec![0; each_second]).await.is_ok() {
                    sleep(Duration::from_secs(1)).await;
                }
            });
            let mut client = Client(Transport::over(Box::new(own), &[], PATIENCE, PATIENCE));
            let take = |client: &mut Client| Ok::<_, Error>((client.0.inbox.len() > 1 << 20).then_some(()));
            assert_eq!(read_within(PATIENCE, &mut client, take).await.is_ok(), is_read);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_node_is_waited_for_only_once() {
        let nodes = ["off", "on"].map(|host| Node { host: host.into(), port: 1 });
        for wait in [CONNECT_TIMEOUT, Duration::ZERO] {
            let started = Instant::now();
            let log_in = |node: &Node| {
                let is_on = node.host == "on";
                async move { if is_on { Ok::<_, Error>(()) } else { std::future::pending().await } }
            };
            first_usable(&nodes, log_in).await.unwrap();
            assert_eq!(started.elapsed(), wait);
        }
    }

    #[tokio::test]
    async fn a_node_that_hangs_up_on_tls_is_passed_over() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let node = Node { host: "127.0.0.1".into(), port: listener.local_addr().unwrap().port() };
        tokio::spawn(async move { drop(listener.accept().await) });
        let dialer = crate::Dialer::new(Some(&crate::TlsFiles::default())).unwrap();
        assert!(dialer.connect(&node).await.err().unwrap().against(&node).is_some());
    }
}
