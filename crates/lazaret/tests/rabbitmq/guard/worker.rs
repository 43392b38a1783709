//! One handler, run under the proxy or under the library.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use lazaret_amqp::{Connection, Error, Event, Request};
use lazaret_guard::lapin::{self, ConnectionProperties};
use lazaret_guard::{Failure, Guard, Message};
use lazaret_lab::{Vhost, block_on, wait_until};
use tokio::sync::oneshot;

use super::healthy;
use super::proxy::Proxy;
use crate::message_id;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Act {
    Succeed,
    Fail,
    /// It never returns, and holds up the messages behind it.
    Hang,
}

/// Gets a message's id, whether this is its first attempt, and how often that id has been seen before.
pub(super) type Script = fn(&str, bool, usize) -> Act;

pub(super) fn fail_poison(id: &str, _: bool, _: usize) -> Act {
    if id == "poison" { Act::Fail } else { Act::Succeed }
}

/// What a handler has been given, in order.
#[derive(Clone, Default)]
pub(super) struct Seen(Arc<Mutex<Vec<String>>>);

impl Seen {
    pub(super) fn times(&self, id: &str) -> usize {
        self.0.lock().unwrap().iter().filter(|seen| *seen == id).count()
    }

    /// Gives how often it had been seen before.
    pub(super) fn add(&self, id: &str) -> usize {
        let before = self.times(id);
        self.0.lock().unwrap().push(id.into());
        before
    }

    #[track_caller]
    pub(super) fn await_times(&self, id: &str, times: usize) {
        wait_until(&format!("{id} has been seen {times} times"), || self.times(id) >= times);
    }

    #[track_caller]
    pub(super) fn await_healthy(&self, count: u64) {
        healthy(count).iter().for_each(|id| self.await_times(id, 1));
    }
}

type Shutdown = std::pin::Pin<Box<dyn Future<Output = ()>>>;

/// Shuts down in good order when dropped.
pub(super) struct Worker {
    pub(super) seen: Seen,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

pub(super) fn id_of(message: &Message) -> String {
    message.properties().message_id().as_ref().unwrap().to_string()
}

impl Worker {
    fn spawn(work: impl AsyncFnOnce(Seen, oneshot::Receiver<()>) + Send + 'static) -> Self {
        let (seen, (stop, stopped)) = (Seen::default(), oneshot::channel());
        let own = seen.clone();
        Self { seen, running: Some((stop, std::thread::spawn(|| block_on(work(own, stopped))))) }
    }

    /// `run` gets a lapin connection and the shutdown signal.
    pub(super) fn on_lapin(
        vhost: &Vhost,
        run: impl AsyncFnOnce(&lapin::Connection, Seen, Shutdown) -> Result<(), lazaret_guard::Error>
        + Send
        + 'static,
    ) -> Self {
        let url = vhost.url();
        Self::spawn(async move |seen, stopped| {
            let connection = lapin::Connection::connect(&url, ConnectionProperties::default()).await.unwrap();
            run(&connection, seen, Box::pin(async { _ = stopped.await })).await.unwrap();
            connection.close(200, "".into()).await.unwrap();
        })
    }

    pub(super) fn in_library(vhost: &Vhost, guard: Guard, script: Script) -> Self {
        Self::on_lapin(vhost, async move |connection, seen, shutdown| {
            let handler = move |message: Message| {
                let id = id_of(&message);
                let act = script(&id, message.attempt() == 1, seen.add(&id));
                async move {
                    match act {
                        Act::Succeed => Ok(()),
                        Act::Fail => {
                            Err(Failure::transient(format!("cannot charge order {}", fastrand::u32(1000..))))
                        }
                        Act::Hang => pending().await,
                    }
                }
            };
            guard.run(connection, handler, shutdown).await
        })
    }

    /// A bare consumer, which connects again whenever the broker takes its messages back.
    pub(super) fn through(url: &str, queue: &str, script: Script) -> Self {
        let (endpoint, queue) = (url.parse().unwrap(), queue.to_owned());
        Self::spawn(async move |seen, mut stopped| {
            loop {
                let mut connection = Connection::open(&endpoint, "worker").await.unwrap();
                let is_stopped = tokio::select! {
                    ended = consume(&mut connection, &queue, script, &seen) => ended.map(|()| false).unwrap(),
                    _ = &mut stopped => true,
                };
                connection.close().await;
                if is_stopped {
                    return;
                }
            }
        })
    }
}

async fn consume(connection: &mut Connection, queue: &str, script: Script, seen: &Seen) -> Result<(), Error> {
    let channel = connection.open_channel().await?;
    connection.call(channel, Request::Prefetch(60)).await?;
    connection.call(channel, Request::Consume { queue, tag: "worker" }).await?;
    let mut is_hung = false;
    while let Event::Delivery(delivery) = connection.event().await? {
        let (id, tag) = (message_id(&delivery.content), delivery.tag);
        match if is_hung { Act::Hang } else { script(&id, !delivery.redelivered, seen.add(&id)) } {
            Act::Succeed => connection.send(channel, Request::Ack { tag, multiple: false })?,
            Act::Fail => connection.send(channel, Request::Nack { tag, multiple: false, requeue: true })?,
            Act::Hang => is_hung = true,
        }
    }
    Ok(())
}

impl Drop for Worker {
    fn drop(&mut self) {
        let (stop, thread) = self.running.take().unwrap();
        drop(stop);
        assert!(std::thread::panicking() || thread.join().is_ok(), "the worker has failed");
    }
}

pub(super) fn library(vhost: &Vhost, queue: &str) -> Guard {
    let login = &vhost.broker.endpoint;
    blind_library(queue).management(&vhost.broker.management, &login.user, &login.password.0)
}

pub(super) fn blind_library(queue: &str) -> Guard {
    Guard::new(queue).backoff(Duration::from_millis(2)).prefetch(60).grace(Duration::ZERO)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Proxy,
    Library,
}

/// The guard on a vhost whose queues are declared.
pub(super) struct Guarded<'a> {
    vhost: &'a Vhost,
    limit: Option<u64>,
    proxy: Option<Proxy>,
}

impl Way {
    /// Without a `limit`, each queue's own holds.
    pub(super) fn guard(self, vhost: &Vhost, limit: Option<u64>) -> Guarded<'_> {
        let config =
            limit.map(|limit| format!("[[guard.queues]]\npattern = ''\nlimit = {limit}")).unwrap_or_default();
        Guarded {
            vhost,
            limit,
            proxy: (self == Self::Proxy).then(|| Proxy::start(vhost, "--backoff 2ms", &config)),
        }
    }
}

impl Guarded<'_> {
    pub(super) fn work(&self, queue: &str, script: Script) -> Worker {
        match &self.proxy {
            Some(proxy) => Worker::through(&proxy.url, queue, script),
            None => Worker::in_library(
                self.vhost,
                self.limit.into_iter().fold(library(self.vhost, queue), Guard::limit),
                script,
            ),
        }
    }
}
