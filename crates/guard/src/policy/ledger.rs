//! What this process remembers of messages that went back to their queues.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lazaret_topology::Counts;
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

use super::terms::{Counter, Terms};

/// About 15 MB when full. The oldest record makes way.
pub(super) const CAPACITY: usize = 100_000;

/// The same for each delivery of a message, and for identical messages.
#[derive(Debug, Clone, Copy, Default)]
pub struct Digest {
    parts: u64,
    /// A sum, since the broker may reorder headers.
    headers: u64,
}

impl Digest {
    pub fn add(&mut self, part: &[u8]) {
        self.parts = hash(part, self.parts.wrapping_add(1));
    }

    pub fn add_header(&mut self, name: &[u8], value: &[u8]) {
        if !super::is_count_header(name) {
            self.headers = self.headers.wrapping_add(hash(value, hash(name, 0)));
        }
    }

    pub fn finish(self) -> u64 {
        hash(&self.headers.to_le_bytes(), self.parts)
    }
}

/// Whose fault it is that a message goes back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blame {
    /// It failed alone.
    Own,
    /// It failed alone, and went back at once: by a crash or a timeout.
    Fatal,
    /// It went back with others, and any of them may be the cause.
    Shared,
    /// As [`Blame::Shared`], and it was the first in line.
    Likely,
    /// A shutdown, or the handler never had it.
    Excused,
}

/// How a message must be treated for the next failure to be told from a neighbour's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    #[default]
    Clear,
    /// The handler gets it alone.
    Suspect,
    /// The handler gets it alone, and after the other suspects.
    Prime,
}

/// One return of one message. Identical messages have a record each.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Record {
    digest: u64,
    /// The broker's count after the return, or 0 where the broker keeps none.
    returns: u64,
    failures: u64,
    standing: Standing,
    /// The count that it brought from another queue.
    carried: u64,
    may_be_copied: bool,
    reprieves: u8,
}

/// One delivery's past.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Ticket {
    /// Earlier attempts that are held against it.
    pub failures: u64,
    pub standing: Standing,
    /// A copy may have been published already: the ledger has not seen all of its returns, or a removal has failed.
    pub may_be_copied: bool,
    digest: u64,
    /// The broker's count in this queue, where it keeps one that can be believed.
    returns: Option<u64>,
    carried: u64,
    /// What the broker holds against its own limit, at most.
    pub(super) spent: u64,
    /// Last attempts that it failed as [`Blame::Likely`].
    pub(super) reprieves: u8,
    /// Still in the table: after a timeout, the next delivery can overtake the news of the return.
    basis: Option<Record>,
}

impl Ticket {
    /// On a redelivery, this shows a quorum queue.
    pub fn is_counted_by_broker(&self) -> bool {
        self.returns.is_some()
    }

    /// For a delivery that is not marked as redelivered.
    pub fn first(digest: u64) -> Self {
        Self { digest, returns: Some(0), ..Self::default() }
    }

    /// For another attempt that needs no new delivery.
    pub fn retried(self, terms: &Terms, blame: Blame) -> Self {
        Self { failures: terms.failures_after(&self, blame), standing: Standing::Suspect, ..self }
    }
}

#[derive(Debug, Default)]
struct Table {
    /// How many messages each record stands for, and its key in `by_age`.
    records: BTreeMap<Record, (u64, u64)>,
    by_age: BTreeMap<u64, Record>,
    clock: u64,
}

impl Table {
    fn insert(&mut self, record: Record) {
        self.clock += 1;
        let (copies, age) = self.records.entry(record).or_default();
        self.by_age.remove(age);
        (*copies, *age) = (*copies + 1, self.clock);
        self.by_age.insert(self.clock, record);
        if self.records.len() > CAPACITY
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.records.remove(&oldest);
        }
    }

    fn remove(&mut self, record: &Record) {
        match self.records.get_mut(record) {
            Some((copies @ 2.., _)) => *copies -= 1,
            Some((_, age)) => {
                self.by_age.remove(age);
                self.records.remove(record);
            }
            None => {}
        }
    }

    fn between(&self, digest: u64, least: u64, most: u64) -> impl DoubleEndedIterator<Item = Record> {
        let bound = |returns| Record { digest, returns, ..Record::default() };
        self.records.range(bound(least)..bound(most.saturating_add(1))).map(|(record, _)| *record)
    }

    /// Of identical messages, the one with the fewest failures is assumed, so that none is condemned early.
    fn take_mildest(&mut self, digest: u64) -> Ticket {
        let firsts = [0, 1].map(|returns| self.between(digest, returns, returns).next());
        let found = firsts.into_iter().flatten().min_by_key(|record| record.failures);
        let unknown = Record { may_be_copied: true, ..Record::default() };
        let Record { failures, standing, may_be_copied, reprieves, .. } =
            found.inspect(|record| self.remove(record)).unwrap_or(unknown);
        Ticket { digest, failures, standing, may_be_copied, reprieves, ..Ticket::default() }
    }
}

/// It holds a message only between a return and the end of the next delivery, and is bounded.
#[derive(Debug, Default)]
pub struct Ledger(Mutex<Table>);

impl Ledger {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Each ticket must end in [`Ledger::record`] or [`Ledger::clear`].
    pub fn admit(&self, terms: &Terms, digest: u64, counts: Counts) -> Ticket {
        let either = counts.acquired.or(counts.delivery);
        if !counts.redelivered {
            // Counts on a first delivery came from the publisher, and a classic queue shows them for ever.
            let is_misleading = terms.counter == Counter::Unknown && (either.is_some() || counts.has_died);
            return Ticket { returns: (!is_misleading).then_some(0), ..Ticket::first(digest) };
        }
        let (shown, may_be_carried, spent) = match terms.counter {
            Counter::Table => (None, false, 0),
            Counter::Unknown => {
                // A broker that gives `x-acquired-count` counts no nack.
                let spent = counts.delivery.filter(|_| counts.acquired.is_none());
                (either.filter(|_| !counts.has_died), false, spent.unwrap_or(0))
            }
            Counter::Broker(behaviour) => {
                let shown = if behaviour.nack_counts { counts.delivery } else { either };
                let may_be_carried =
                    behaviour.carried_count_shows && counts.has_died && shown == counts.delivery;
                (shown, may_be_carried, counts.spent(&behaviour))
            }
        };
        let mut table = self.table();
        let Some(count) = shown else { return table.take_mildest(digest) };
        let ticket = Ticket { spent, returns: Some(count), may_be_copied: true, ..Ticket::first(digest) };
        let latest = table.between(digest, 0, count).next_back();
        // An identical message on its first delivery here shows the same carried count.
        match latest.filter(|record| record.carried != count || record.returns == count) {
            Some(Record { returns: 0, .. }) if terms.counter == Counter::Unknown => {
                table.take_mildest(digest)
            }
            // Returns that this process did not see were failures elsewhere, for all that it can tell.
            Some(record @ Record { returns, failures, standing, carried, .. }) => Ticket {
                failures: failures.saturating_add(count - returns),
                standing,
                carried,
                may_be_copied: record.may_be_copied || count > returns,
                reprieves: record.reprieves,
                basis: Some(record),
                ..ticket
            },
            None if may_be_carried => Ticket { returns: Some(0), carried: count, ..ticket },
            None => Ticket { failures: count, ..ticket },
        }
    }

    /// Call it before the broker hears of the return.
    pub fn record(&self, terms: &Terms, ticket: &Ticket, blame: Blame) {
        let standing = match blame {
            Blame::Own => ticket.standing.min(Standing::Suspect),
            Blame::Shared => Standing::Suspect,
            Blame::Fatal | Blame::Likely => Standing::Prime,
            Blame::Excused => ticket.standing,
        };
        let returns = ticket.returns.filter(|_| terms.counter != Counter::Table);
        let is_reprieve = blame == Blame::Likely && ticket.failures >= terms.limit;
        let mut table = self.table();
        ticket.basis.inspect(|basis| table.remove(basis));
        table.insert(Record {
            digest: ticket.digest,
            returns: returns.map_or(0, |returns| returns.saturating_add(1)),
            failures: terms.failures_after(ticket, blame),
            standing,
            carried: ticket.carried,
            may_be_copied: ticket.may_be_copied,
            reprieves: ticket.reprieves.saturating_add(u8::from(is_reprieve)),
        });
    }

    /// The message has left its queue.
    pub fn clear(&self, ticket: &Ticket) {
        ticket.basis.inspect(|basis| self.table().remove(basis));
    }

    #[cfg(test)]
    pub(super) fn size(&self) -> (usize, usize) {
        let table = self.table();
        (table.records.len(), table.by_age.len())
    }
}
