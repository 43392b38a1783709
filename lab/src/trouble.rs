//! RabbitMQ clients that go on, well or badly, until they are dropped.

use std::time::{Duration, Instant};

use lazaret_amqp::{Channel, Connection, Content, Event, Request};
use tokio::sync::oneshot;

use crate::{Vhost, block_on};

pub struct Client {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<std::thread::JoinHandle<()>>,
}

impl Drop for Client {
    fn drop(&mut self) {
        self.stop.take();
        self.thread.take().map(std::thread::JoinHandle::join);
    }
}

async fn connect(url: &str) -> (Connection, Channel) {
    let mut connection = Connection::open(&url.parse().unwrap(), "lab").await.unwrap();
    let channel = connection.open_channel().await.unwrap();
    (connection, channel)
}

async fn subscribe(connection: &mut Connection, channel: Channel, queue: &str) {
    let tag = format!("lab-{}", fastrand::u64(..));
    connection.call(channel, Request::Prefetch(5)).await.unwrap();
    connection.call(channel, Request::Consume { queue, tag: &tag }).await.unwrap();
}

impl Client {
    pub fn start(work: impl Future<Output = ()> + Send + 'static) -> Self {
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::spawn(|| {
            block_on(async {
                tokio::select! {
                    () = work => {}
                    _ = stopped => {}
                }
            });
        });
        Self { stop: Some(stop), thread: Some(thread) }
    }

    pub fn publisher(vhost: &Vhost, message: Content, per_second: u32) -> Self {
        let url = vhost.url();
        Self::start(async move {
            let ((mut connection, channel), started, mut sent) = (connect(&url).await, Instant::now(), 0);
            loop {
                while f64::from(sent) < started.elapsed().as_secs_f64() * f64::from(per_second) {
                    connection.publish(channel, &message).unwrap();
                    sent += 1;
                }
                connection.flush();
                let _ = tokio::time::timeout(Duration::from_millis(5), connection.event()).await;
            }
        })
    }

    /// One for each queue, on one connection. They acknowledge everything.
    pub fn consumers(vhost: &Vhost, queues: Vec<String>) -> Self {
        let (mut connection, channel) = vhost.connect();
        queues.iter().for_each(|queue| block_on(subscribe(&mut connection, channel, queue)));
        Self::start(async move {
            while let Ok(Event::Delivery(delivery)) = connection.event().await {
                connection.send(channel, Request::Ack { tag: delivery.tag, multiple: false }).unwrap();
            }
        })
    }

    /// Takes a message, dies a moment later without a goodbye, and is restarted.
    pub fn crashing(vhost: &Vhost, queue: &str) -> Self {
        let (url, queue) = (vhost.url(), queue.to_owned());
        Self::start(async move {
            loop {
                let (mut connection, channel) = connect(&url).await;
                subscribe(&mut connection, channel, &queue).await;
                let _ = connection.event().await;
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        })
    }

    /// Never finishes in time, and subscribes again whenever the broker has thrown it out.
    pub fn overdue(vhost: &Vhost, queue: &str) -> Self {
        let (url, queue) = (vhost.url(), queue.to_owned());
        Self::start(async move {
            let (mut connection, mut channel) = connect(&url).await;
            loop {
                subscribe(&mut connection, channel, &queue).await;
                loop {
                    match connection.event().await.unwrap() {
                        Event::ConsumerCancelled => break connection.close_channel(channel).await.unwrap(),
                        Event::ChannelClosed(..) => break,
                        _ => {}
                    }
                }
                channel = connection.open_channel().await.unwrap();
            }
        })
    }
}
