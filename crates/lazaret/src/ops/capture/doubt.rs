//! Second deliveries. A broker never confirms an ack, so after an unclean end it may deliver again what
//! the vault already holds. Two real orders can be identical, so such an arrival is marked, never dropped.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use lazaret_brokers::Arrival;
use lazaret_core::{Letter, LetterId, Result, Source, death};
use lazaret_vault::Vault;

use crate::context::Context;
use crate::selection::{ids, take_page};

/// How long a dead reader's messages may take to be back in the queue.
const RETURN_TIME: Duration = Duration::from_millis(400);
/// A classic queue keeps up to 2,048 acks in memory for as long as it is busy, and a crash forgets them.
/// A cluster can keep back a whole window of 8,000 while statistics that are out of date show the queue as empty.
const MOST_FORGOTTEN_ACKS: u32 = 8192;

type ByContent = HashMap<u128, VecDeque<LetterId>>;

/// Oldest first, as they were delivered, and a page at a time.
pub(super) fn visit_letters(
    vault: &Vault,
    chosen: &[LetterId],
    mut visit: impl FnMut(Letter),
) -> lazaret_vault::Result<()> {
    let mut rows = vault.rows_of(chosen)?.into();
    while let page @ [_, ..] = &take_page(&mut rows)[..] {
        vault.load_as_delivered(&ids(page))?.into_iter().for_each(&mut visit);
    }
    Ok(())
}

async fn by_content(
    context: &Context,
    source: &Source,
    choose: impl FnOnce(&Vault, &Source) -> lazaret_vault::Result<Vec<LetterId>> + Send + 'static,
) -> Result<ByContent> {
    let source = source.clone();
    let found = context.with_vault(move |vault| {
        let mut found = ByContent::default();
        visit_letters(vault, &choose(vault, &source)?, |letter| {
            let digest = death::twin_digest(&letter.message.view(), &source.queue);
            found.entry(digest).or_default().push_back(letter.id);
        })?;
        Ok(found)
    });
    found.await
}

/// The letters of earlier runs that may come again, by content. Each can be the twin of one arrival.
#[derive(Default)]
pub(super) struct Twins {
    unmatched: ByContent,
    /// Settled, unless the broker has crashed since. Nobody waits for these, and they are read only when needed.
    acknowledged: Option<ByContent>,
    last_earlier: LetterId,
    loaded_at: Option<Instant>,
}

impl Twins {
    pub(super) async fn load(context: &Context, source: &Source) -> Result<Self> {
        Ok(Self {
            unmatched: by_content(context, source, Vault::unsettled).await?,
            acknowledged: None,
            last_earlier: LetterId(context.with_vault(Vault::letters_taken).await? as i64),
            loaded_at: Some(Instant::now()),
        })
    }

    /// For a queue that can bring back, at any later time, what counted as settled. It marks that as redelivered.
    pub(super) async fn doubt_last_acks(&mut self, context: &Context, source: &Source) -> Result<()> {
        if self.acknowledged.is_none() {
            let last = self.last_earlier;
            let choose =
                move |vault: &Vault, source: &Source| vault.last_settled(source, last, MOST_FORGOTTEN_ACKS);
            self.acknowledged = Some(by_content(context, source, choose).await?);
        }
        Ok(())
    }

    pub(super) fn claim(&mut self, arrival: &Arrival, queue: &str) -> Option<LetterId> {
        let known = [&mut self.unmatched].into_iter().chain(&mut self.acknowledged);
        let mut known = known.filter(|letters| arrival.redelivered && !letters.is_empty()).peekable();
        let digest = known.peek().map(|_| death::twin_digest(&arrival.message.view(), queue))?;
        // The latest first: the earliest of a batch are the likeliest to have been acknowledged after all.
        known.find_map(|letters| letters.get_mut(&digest)?.pop_back())
    }

    /// Gives whether there were any.
    pub(super) fn forget(&mut self) -> bool {
        !std::mem::take(&mut self.unmatched).is_empty()
    }

    pub(super) fn are_left(&self) -> bool {
        self.unmatched.values().any(|twins| !twins.is_empty())
    }

    pub(super) fn may_still_come(&self) -> bool {
        self.loaded_at.is_some_and(|at| at.elapsed() < RETURN_TIME) && self.are_left()
    }
}

struct Batch {
    first: LetterId,
    /// The number of messages in its round, up to its end.
    through: u64,
    applied_at: Option<Instant>,
}

/// This run's batches that are still recorded as unsettled, oldest first.
#[derive(Default)]
pub(super) struct Tail(VecDeque<Batch>);

impl Tail {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn push(&mut self, first: LetterId, through: u64) {
        self.0.push_back(Batch { first, through, applied_at: None });
    }

    /// The broker has applied the acks for the first `messages` of the present round.
    pub(super) fn note_applied(&mut self, messages: u64) {
        let waiting = self.0.iter_mut().rev().take_while(|batch| batch.applied_at.is_none());
        waiting
            .filter(|batch| batch.through <= messages)
            .for_each(|batch| batch.applied_at = Some(Instant::now()));
    }

    /// Takes out the batches whose acks were applied at least `lag` ago, and gives their span.
    pub(super) fn take_settled(&mut self, lag: Duration) -> Option<[LetterId; 2]> {
        let settled =
            self.0.iter().take_while(|batch| batch.applied_at.is_some_and(|at| at.elapsed() >= lag)).count();
        let mut firsts = self.0.drain(..settled).map(|batch| batch.first);
        let from = firsts.next()?;
        Some([from, firsts.next_back().unwrap_or(from)])
    }
}
