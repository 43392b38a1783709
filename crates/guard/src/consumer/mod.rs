//! The policy as a consumer on lapin.

mod exit;
mod management;
mod message;
mod subscription;

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lapin::Connection;
use management::Management;
pub use message::{Failure, Message};
use subscription::{Ended, Subscription};

use crate::policy::Policy;

/// Why a guard has stopped before it was told to.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The connection was lost, or the broker refused the consumer. Nothing is lost; connect and run again.
    #[error(transparent)]
    Broker(#[from] lapin::Error),
    /// The management API's URL or login is wrong.
    #[error("{0}")]
    Management(String),
    #[error("a queue's name is at most 255 bytes long")]
    NameTooLong,
}

type Handler = Arc<dyn Fn(Vec<Message>) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

/// Consumes one queue, and bounds the retries of each message.
///
/// ```
/// use std::time::Duration;
///
/// use lazaret_guard::lapin::{Connection, ConnectionProperties};
/// use lazaret_guard::{Failure, Guard, Message};
///
/// async fn charge(order: Message) -> Result<(), Failure> {
///     let amount = str::from_utf8(order.body()).map_err(Failure::permanent)?;
///     match amount.parse::<u32>().map_err(Failure::permanent)? {
///         503 => Err(Failure::transient("the bank does not answer")),
///         _ => Ok(()),
///     }
/// }
///
/// async fn index(orders: Vec<Message>) -> Result<(), Failure> {
///     // One bad order fails its batch. The guard then tries each alone.
///     orders.iter().try_for_each(|order| str::from_utf8(order.body()).map(drop).map_err(Failure::permanent))
/// }
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let node = lazaret_lab::Node::start(lazaret_lab::Series::V4_3, "")?;
/// # let vhost = std::sync::Arc::new(node.broker.vhost());
/// # let none = || serde_json::json!({});
/// # vhost.queue("dlq", "classic", none());
/// # for queue in ["orders", "search"] {
/// #     vhost.queue(queue, "quorum", serde_json::json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dlq" }));
/// #     vhost.publish([&b"12"[..], b"503", b"\xff"].map(|body| lazaret_lab::message("", queue, body, none())));
/// # }
/// # let (url, management) = (vhost.url(), &node.broker.management);
/// # let shutdown = || {
/// #     let vhost = vhost.clone();
/// #     async { tokio::task::spawn_blocking(move || vhost.await_depth("dlq", 3)).await.unwrap() }
/// # };
/// # lazaret_lab::block_on(async {
/// let connection = Connection::connect(&url, ConnectionProperties::default()).await?;
/// let guard = |queue| {
///     Guard::new(queue)
///         .management(management, "guest", "guest")
///         .limit(2)
///         .backoff(Duration::from_millis(50))
/// };
/// let (orders, search) = (guard("orders").concurrency(4), guard("search"));
/// tokio::try_join!(
///     orders.run(&connection, charge, shutdown()),
///     search.run_batches(&connection, 100, Duration::from_millis(20), index, shutdown()),
/// )?;
/// # Ok::<_, lazaret_guard::Error>(())
/// # })?;
/// # assert_eq!(["orders", "search", "dlq"].map(|queue| vhost.depth(queue)), [0, 0, 3]);
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Guard {
    queue: String,
    policy: Policy,
    management: Option<Management>,
    parking_queue: Option<String>,
    consumer_timeout: Option<Duration>,
    concurrency: usize,
    prefetch: Option<u16>,
    grace: Duration,
    on_near_timeout: Option<Alarm>,
}

#[derive(Clone)]
struct Alarm(Arc<dyn Fn(&Message) + Send + Sync>);

impl fmt::Debug for Alarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Alarm")
    }
}

impl Guard {
    /// The queue must exist.
    pub fn new(queue: impl Into<String>) -> Self {
        Self {
            queue: queue.into(),
            policy: Policy::default(),
            management: None,
            parking_queue: None,
            consumer_timeout: None,
            concurrency: 1,
            prefetch: None,
            grace: Duration::from_secs(25),
            on_near_timeout: None,
        }
    }

    /// Lets the guard read the queue's own limit, its role and its dead-letter route, which AMQP does not
    /// tell. The user needs the `management` tag.
    ///
    /// Without it, the guard parks all that it gives up on, and [`Guard::limit`] must not be above the
    /// queue's own limit.
    pub fn management(self, url: &str, user: &str, password: &str) -> Self {
        Self { management: Some(Management::new(url, user, password)), ..self }
    }

    /// The handler sees a message at most `limit + 1` times. If the queue has a limit of its own, the lower
    /// holds. With neither, it is 20.
    pub fn limit(mut self, limit: u64) -> Self {
        self.policy.limit = Some(limit);
        self
    }

    /// The pause after the first failure, 500 ms unless set. It doubles five times.
    pub fn backoff(mut self, first: Duration) -> Self {
        self.policy.backoff = first;
        self
    }

    /// Parks in this queue instead of `lazaret.parked.<queue>`. It is declared if it does not exist.
    pub fn parking_queue(self, name: impl Into<String>) -> Self {
        Self { parking_queue: Some(name.into()), ..self }
    }

    /// Sets `x-consumer-timeout` where the broker takes it: on quorum queues, from RabbitMQ 4.3.
    pub fn consumer_timeout(self, timeout: Duration) -> Self {
        Self { consumer_timeout: Some(timeout), ..self }
    }

    /// Is called, besides the warning, for a message whose handler still runs at 80% of the consumer timeout.
    pub fn on_near_timeout(self, alarm: impl Fn(&Message) + Send + Sync + 'static) -> Self {
        Self { on_near_timeout: Some(Alarm(Arc::new(alarm))), ..self }
    }

    /// Calls of the handler that run at once, 1 unless set.
    pub fn concurrency(self, calls: usize) -> Self {
        Self { concurrency: calls.max(1), ..self }
    }

    /// Messages held at once, those in their pause included. Unless set, 16 more than the handlers can take,
    /// and no more than they can take for a single active consumer.
    pub fn prefetch(self, messages: u16) -> Self {
        Self { prefetch: Some(messages.max(1)), ..self }
    }

    /// How long a shutdown goes on handling what has been fetched, 25 seconds unless set.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Consumes until `shutdown` completes, and then settles all that it holds.
    ///
    /// A panic is a transient failure. So is outlasting the consumer timeout: the broker then takes its
    /// messages back, the running calls are dropped at their next `await`, and the guard subscribes again.
    /// Warnings go to `tracing`.
    pub async fn run<F>(
        &self,
        connection: &Connection,
        handler: impl Fn(Message) -> F + Send + Sync + 'static,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error>
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let each = move |mut batch: Vec<Message>| {
            let call = batch.pop().map(&handler);
            async move {
                match call {
                    Some(call) => call.await,
                    None => Ok(()),
                }
            }
        };
        self.run_batches(connection, 1, Duration::ZERO, each, shutdown).await
    }

    /// As [`Guard::run`], with up to `size` messages a call, of which the first waits at most `linger` for the rest.
    ///
    /// When a batch fails, each of its messages is tried alone, and only those that fail alone are retried
    /// or dead-lettered.
    pub async fn run_batches<F>(
        &self,
        connection: &Connection,
        size: usize,
        linger: Duration,
        handler: impl Fn(Vec<Message>) -> F + Send + Sync + 'static,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error>
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        if self.parking_queue.iter().chain([&self.queue]).any(|name| name.len() > 255) {
            return Err(Error::NameTooLong);
        }
        let handler: Handler = Arc::new(move |batch| handler(batch).boxed());
        let mut shutdown = pin!(shutdown);
        let exit = exit::Exit::open(self, connection).await?;
        while Subscription::open(&exit, &handler, size.max(1), linger).await?.run(shutdown.as_mut()).await
            == Ended::Lost
        {}
        exit.close().await;
        Ok(())
    }
}
