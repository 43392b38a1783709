//! Returns that the client did not ask for one by one: cancels, timeouts, closes and crashes.

use std::mem;
use std::rc::Rc;
use std::time::Duration;

use lazaret_amqp::passing::Farewell;
use lazaret_guard::policy::{Blame, How, Verdict};

use super::holding::EXCUSED;
use super::{Channel, Return, Stage, Unsettled};
use crate::link::Link;
use crate::metrics::Count;
use crate::removal::Ground;
use crate::source::Source;

/// pika and others give back what they have prefetched, message by message, just before they cancel.
const PARTING: Duration = Duration::from_millis(250);
/// Where the timeout is not known, a cancel after a shorter hold is taken for a deleted queue.
const LEAST_UNSTATED_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a channel ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Loss {
    /// An orderly close, or the broker's or the guard's own end.
    Shutdown,
    /// The client has failed. If it was busy on other channels too, this one may have had no part in it.
    Crash {
        is_only_suspect: bool,
    },
    Timeout,
}

fn mentions(farewell: Farewell<'_>, words: &str) -> bool {
    String::from_utf8_lossy(farewell.text).contains(words)
}

impl Loss {
    const CRASH: Self = Self::Crash { is_only_suspect: true };

    pub(crate) fn by_client(farewell: Farewell<'_>) -> Self {
        // The Java client closes with 200 even when a consumer has thrown.
        let is_orderly = matches!(farewell.code, 0 | 200) && !mentions(farewell, "due to exception");
        if is_orderly { Self::Shutdown } else { Self::CRASH }
    }

    /// The broker closes a channel only over something that its client did or failed to do.
    pub(crate) fn by_broker(farewell: Farewell<'_>) -> Self {
        if mentions(farewell, "timed out") { Self::Timeout } else { Self::CRASH }
    }
}

impl Channel {
    /// How many of the client's messages could have made it crash, and whether one of them is on trial.
    pub(crate) fn suspects(&self) -> (usize, bool) {
        let count = self.handed.values().filter(|message| message.ticket.is_some()).count();
        (count, self.trial.is_some_and(|trial| self.handed.contains_key(&trial.client_tag)))
    }

    /// Takes from `aside` those of one source, or of any, that `pick` chooses.
    fn take_aside(
        &mut self,
        source: Option<&Rc<Source>>,
        mut pick: impl FnMut(Stage) -> bool,
    ) -> Vec<(Unsettled, Stage)> {
        let is_wanted = |message: &Unsettled| source.is_none_or(|source| Rc::ptr_eq(source, &message.source));
        self.aside
            .extract_if(.., |_, (message, stage)| is_wanted(message) && pick(*stage))
            .map(|(_, taken)| taken)
            .collect()
    }

    /// Excuses the returns of the last moment but the first, which may be the failure that ends the consumer.
    fn pardon_parting(&mut self, source: Option<&Rc<Source>>, link: &Link) {
        let parting = self.aside.values_mut().filter_map(|(message, stage)| match stage {
            Stage::Delayed { back, since } if link.now - *since < PARTING && back.blame == Blame::Own => {
                source.is_none_or(|source| Rc::ptr_eq(source, &message.source)).then_some(back)
            }
            _ => None,
        });
        parting.skip(1).for_each(|back| *back = EXCUSED);
    }

    /// Call it once the client's cancel has been forwarded.
    pub(crate) fn cancel(&mut self, tag: &[u8], no_wait: bool, link: &mut Link) {
        let Some(source) = self.consumers.end(tag, !no_wait) else { return };
        source.is_cancelled.set(true);
        self.pardon_parting(Some(&source), link);
        let is_free = |stage| {
            matches!(
                stage,
                Stage::Unseen(_) | Stage::Delayed { back: Return { blame: Blame::Excused, .. }, .. }
            )
        };
        // A close may be next, and it counts where a nack does not. So the nacks go at once, and where they must
        // wait for the client's transaction, the close is what is judged.
        let must_wait =
            self.transaction.as_ref().is_some_and(|open| open.is_dirty || open.unanswered.contains(&false));
        let back = if must_wait { Return { how: How::Close, ..EXCUSED } } else { EXCUSED };
        for (message, _) in self.take_aside(Some(&source), is_free) {
            self.give_back(message, back, link);
        }
        self.pay(link);
    }

    /// The broker cancels a consumer when its queue is gone, and from 4.3 when it holds a message too long.
    pub(crate) fn on_cancel(&mut self, tag: &[u8], link: &mut Link) {
        let Some(source) = self.consumers.end(tag, false) else { return };
        let timeout = source.rules(&link.shared).timeout;
        let held = self
            .handed
            .iter()
            .filter(|(_, message)| Rc::ptr_eq(&message.source, &source) && !message.has_lapsed);
        let held: Vec<_> = held.map(|(tag, message)| (*tag, link.now - message.arrived)).collect();
        let longest = held.iter().map(|(_, time)| *time).max().unwrap_or_default();
        let is_timeout =
            timeout.is_per_consumer && (timeout.stated.is_some() || longest >= LEAST_UNSTATED_TIMEOUT);
        for (index, (tag, time)) in held.iter().enumerate().filter(|_| is_timeout) {
            let blame = self.blame(*tag, index, held.len());
            let Some(message) = self.handed.get_mut(tag) else { continue };
            // The younger ones follow soon, and their next delivery could overtake the news.
            message.record(if blame == Blame::Own { Blame::Fatal } else { blame }, link);
            message.parcel = None;
            message.lapse_if(*time >= longest - longest / 10, link);
        }
        for (message, stage) in
            self.take_aside(Some(&source), |stage| !matches!(stage, Stage::Leaving { .. }))
        {
            self.requeue(message, if let Stage::Delayed { back, .. } = stage { back } else { EXCUSED }, link);
        }
        // If a removal comes to nothing, this consumer can no longer be given the message.
        for (_, stage) in self.aside.values_mut().filter(|(message, _)| Rc::ptr_eq(&message.source, &source))
        {
            if let Stage::Leaving { back, .. } = stage {
                back.get_or_insert(EXCUSED);
            }
        }
    }

    /// Records that the close of its channel sends a message back, and saves it if the broker would then drop it.
    pub(super) fn lose(&mut self, message: &mut Unsettled, blame: Blame, link: &mut Link) {
        let back = Return { blame, how: How::Close };
        if message.judge(back, link) == Verdict::BrokersLimit && message.parcel.is_some() {
            let leaving = Unsettled {
                source: message.source.clone(),
                ticket: message.ticket.take(),
                parcel: message.parcel.take(),
                ..*message
            };
            self.remove(leaving, Ground::BrokersLimit, Some(back), link);
        }
        message.record(blame, link);
    }

    /// The channel is about to close. It stays busy until its removals are settled.
    pub(crate) fn abandon(&mut self, loss: Loss, link: &mut Link) {
        if mem::replace(&mut self.is_closing, true) {
            return;
        }
        if loss == Loss::Shutdown {
            self.pardon_parting(None, link);
        }
        let mut handed = mem::take(&mut self.handed);
        let uncommitted = self.transaction.iter_mut().flat_map(|open| open.settled.drain(..));
        handed.extend(uncommitted.map(|(tag, message, _)| (tag, message)));
        let (count, mut index) = (handed.values().filter(|message| message.ticket.is_some()).count(), 0);
        for (tag, message) in &mut handed {
            let blame = match (loss, self.blame(*tag, index, count)) {
                _ if message.source.is_cancelled.get() && loss != Loss::Timeout => Blame::Excused,
                (Loss::Shutdown, _) => Blame::Excused,
                (Loss::Crash { is_only_suspect: false }, Blame::Own) => Blame::Likely,
                (_, Blame::Own) => Blame::Fatal,
                (_, blame) => blame,
            };
            index += usize::from(message.ticket.is_some());
            message.lapse_if(loss == Loss::Timeout, link);
            self.lose(message, blame, link);
        }
        // Acks can still cross the broker's close, and are counted as late.
        self.handed = handed;
        for (mut message, stage) in self.take_aside(None, |stage| !matches!(stage, Stage::Leaving { .. })) {
            let blame = match stage {
                // The rest of its pause is made up for when it arrives again.
                Stage::Delayed { back: Return { blame: Blame::Own, .. }, .. } => Blame::Fatal,
                Stage::Delayed { back, .. } => back.blame,
                _ => Blame::Excused,
            };
            self.lose(&mut message, blame, link);
        }
        // A requeue now would only bring the message here again, to be counted twice.
        self.owed.retain(|_, answer| !answer.requeues());
    }

    /// The broker takes no more methods on it.
    pub(crate) fn forget_debts(&mut self) {
        self.aside.clear();
        self.owed.clear();
        self.for_broker.clear();
        self.for_client.clear();
    }
}

impl Unsettled {
    fn lapse_if(&mut self, has_lapsed: bool, link: &Link) {
        if has_lapsed && !mem::replace(&mut self.has_lapsed, true) {
            self.source.series.count(Count::Timeouts);
            self.source.series.held(link.now - self.arrived);
        }
    }
}
