//! The threads that forward. Each has a runtime of its own, so that a connection never changes threads.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, LocalSet};

use crate::link::Event;
use crate::pump;
use crate::shared::Shared;

const MOST_THREADS: usize = 8;
const REST_AFTER_FAILURE: Duration = Duration::from_millis(500);

enum Order {
    Serve(TcpStream, SocketAddr),
    Drain(Instant),
}

#[derive(Clone)]
pub(crate) struct Workers(Vec<mpsc::UnboundedSender<Order>>);

impl Workers {
    pub(crate) fn start(shared: &Arc<Shared>) -> io::Result<Self> {
        let count = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        let start = |_| {
            let ((sender, orders), shared) = (mpsc::unbounded_channel(), shared.clone());
            let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
            std::thread::Builder::new().name("forwarder".into()).spawn(move || {
                #[cfg(target_os = "linux")]
                wait_for_turns();
                LocalSet::new().block_on(&runtime, work(shared, orders));
            })?;
            Ok(sender)
        };
        (0..count).map(start).collect::<io::Result<_>>().map(Self)
    }

    pub(crate) async fn accept(self, listener: TcpListener, shared: Arc<Shared>) {
        for worker in self.0.iter().cycle() {
            match listener
                .accept()
                .await
                .and_then(|(stream, address)| Ok(Order::Serve(stream.into_std()?, address)))
            {
                Ok(order) => _ = worker.send(order),
                Err(cause) => {
                    shared.tell(format!("Warning: cannot take a connection: {cause}."));
                    tokio::time::sleep(REST_AFTER_FAILURE).await;
                }
            }
        }
    }

    /// Returns once every connection has ended.
    pub(crate) async fn drain(&self, deadline: Instant) {
        self.0.iter().for_each(|worker| _ = worker.send(Order::Drain(deadline)));
        for worker in &self.0 {
            worker.closed().await;
        }
    }
}

/// Under `SCHED_BATCH` the thread does not push the sender off its core for every packet. On a busy machine it
/// then finds more to read at once, which spares it system calls; with a core to spare, nothing changes.
#[cfg(target_os = "linux")]
fn wait_for_turns() {
    use rustix::process::{getpriority_process, setpriority_process};
    use thread_priority::{NormalThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy};

    // The library sets the niceness too, and this priority is its name for 0.
    let (Ok(niceness), Ok(usual)) = (getpriority_process(None), 48_u8.try_into()) else { return };
    let policy = ThreadSchedulePolicy::Normal(NormalThreadSchedulePolicy::Batch);
    let _ = thread_priority::set_thread_priority_and_policy(
        thread_priority::thread_native_id(),
        ThreadPriority::Crossplatform(usual),
        policy,
    );
    let _ = setpriority_process(None, niceness);
}

async fn work(shared: Arc<Shared>, mut orders: mpsc::UnboundedReceiver<Order>) {
    let (mut connections, mut senders) = (JoinSet::new(), HashMap::default());
    let mut is_draining = false;
    while !(is_draining && connections.is_empty()) {
        tokio::select! {
            order = orders.recv(), if !is_draining => match order {
                Some(Order::Serve(stream, address)) => {
                    let Ok(stream) = tokio::net::TcpStream::from_std(stream) else { continue };
                    let events = mpsc::unbounded_channel();
                    let sender = events.0.clone();
                    senders.insert(connections.spawn_local(pump::serve(shared.clone(), stream, address, events)).id(), sender);
                    shared.metrics.connections.fetch_add(1, Relaxed);
                }
                Some(Order::Drain(deadline)) => {
                    is_draining = true;
                    senders.values().for_each(|sender| _ = sender.send(Event::Drain(deadline)));
                }
                None => return,
            },
            Some(ended) = connections.join_next_with_id() => {
                senders.remove(&ended.map_or_else(|panic| panic.id(), |(id, ())| id));
                shared.metrics.connections.fetch_sub(1, Relaxed);
            }
        }
    }
}
