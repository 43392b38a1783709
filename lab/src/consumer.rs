//! A consumer that runs beside a test.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use lazaret_amqp::{Content, Event, Request};

use crate::{Vhost, block_on};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Ack,
    DeadLetter,
    /// `basic.reject` with requeue, which counts toward a delivery limit on every version.
    Abandon,
    /// `basic.nack` with requeue.
    Requeue,
    Hold,
}

/// Ends when dropped.
pub struct Consumer {
    processed: Arc<Mutex<Vec<Content>>>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Consumer {
    pub fn start(
        vhost: &Vhost,
        queue: &str,
        mut handler: impl FnMut(&Content) -> Answer + Send + 'static,
    ) -> Self {
        let (mut connection, channel) = vhost.connect();
        block_on(connection.call(channel, Request::Prefetch(500))).unwrap();
        block_on(connection.call(channel, Request::Consume { queue, tag: "lab" })).unwrap();
        let (processed, stop) = (Arc::<Mutex<Vec<Content>>>::default(), Arc::<AtomicBool>::default());
        let (own_processed, own_stop) = (processed.clone(), stop.clone());
        let work = async move {
            while !own_stop.load(Ordering::Relaxed) {
                let delivery = match tokio::time::timeout(Duration::from_millis(20), connection.event()).await
                {
                    Ok(Ok(Event::Delivery(delivery))) => delivery,
                    Ok(Err(_)) => return,
                    _ => continue,
                };
                let tag = delivery.tag;
                let request = match handler(&delivery.content) {
                    Answer::Ack => {
                        own_processed.lock().unwrap().push(delivery.content);
                        Request::Ack { tag, multiple: false }
                    }
                    Answer::DeadLetter => Request::Reject { tag, requeue: false },
                    Answer::Abandon => Request::Reject { tag, requeue: true },
                    Answer::Requeue => Request::Nack { tag, multiple: false, requeue: true },
                    Answer::Hold => continue,
                };
                connection.send(channel, request).unwrap();
            }
            connection.close().await;
        };
        Self { processed, stop, thread: Some(std::thread::spawn(|| block_on(work))) }
    }

    /// What it has acknowledged, in order.
    pub fn processed(&self) -> Vec<Content> {
        self.processed.lock().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.processed.lock().unwrap().len()
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}
