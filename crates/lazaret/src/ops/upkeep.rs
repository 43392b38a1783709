//! Decisions about letters that involve no broker: archiving, settling doubts and pruning.

use lazaret_core::{LetterId, Result, State};

use crate::context::Context;
use crate::selection::Selection;

const BATCH: usize = 4096;

/// A selection as it was at one moment.
#[derive(Debug, Default)]
pub struct Frozen {
    pub ids: Vec<LetterId>,
    pub bytes: u64,
    /// Of each of `ids`.
    states: Vec<State>,
    pub warning: Option<String>,
}

impl Frozen {
    pub fn count_in(&self, states: &[State]) -> u64 {
        self.states.iter().filter(|state| states.contains(state)).count() as u64
    }
}

/// The oldest matches, up to `most_bytes` and the letter that crosses it.
pub fn freeze(context: &Context, selection: &Selection, most_bytes: u64) -> Result<Frozen> {
    let vault = context.vault();
    let (mut cursor, mut frozen) = (selection.open(&vault, &context.config)?, Frozen::default());
    cursor.for_each_row(&vault, |row| {
        if frozen.bytes < most_bytes {
            frozen.ids.push(row.id);
            frozen.bytes += vault.size_of(&row);
            frozen.states.push(row.state);
        }
    })?;
    frozen.warning = cursor.warning();
    Ok(frozen)
}

#[derive(Debug, Clone)]
pub enum Decision {
    Archive,
    Unarchive,
    /// Letters in one of the states go to the other one.
    Settle(Vec<State>, State),
    /// Letters in one of these states are deleted.
    Prune(Vec<State>),
}

/// In batches, so that a capture beside it is never kept waiting. Gives how many letters it changed.
pub fn decide(context: &Context, frozen: &Frozen, decision: &Decision) -> Result<u64> {
    let vault = context.vault();
    let changed = frozen.ids.chunks(BATCH).map(|ids| match decision {
        Decision::Archive => vault.decide(ids, &State::ALL, State::Archived),
        Decision::Unarchive => vault.unarchive(ids),
        Decision::Settle(from, to) => vault.decide(ids, from, *to),
        Decision::Prune(states) => vault.prune(ids, states),
    });
    let changed = changed.sum::<lazaret_vault::Result<u64>>()?;
    if let Decision::Prune(_) = decision {
        vault.form_classes()?;
        vault.shrink()?;
    }
    Ok(changed)
}
