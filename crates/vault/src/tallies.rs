//! Keeps the `tallies` table equal to the letters.

use foldhash::HashMap;
use lazaret_core::{LetterId, Millis, State};

use crate::sql::{self, Value};
use crate::{Error, Result, Vault};

/// How a state is stored. The numbers are part of the format.
pub(crate) fn code(state: State) -> i64 {
    match state {
        State::Captured => 0,
        State::InDoubt => 1,
        State::Replayed => 2,
        State::Restored => 3,
        State::Archived => 4,
    }
}

pub(crate) fn state_at(row: &sql::Row<'_>, column: usize) -> Result<State> {
    let stored: i64 = row.get(column)?;
    State::ALL
        .into_iter()
        .find(|state| code(*state) == stored)
        .ok_or_else(|| Error::Damaged(format!("a letter has state {stored}")))
}

struct Added {
    letters: i64,
    ids: [i64; 2],
    deaths: [Millis; 2],
}

/// Changes by fingerprint and state, gathered so that a batch costs one write for each.
#[derive(Default)]
pub(crate) struct Tallies {
    added: HashMap<(i64, State), Added>,
    removed: HashMap<(i64, State), i64>,
    /// A span of ids in which no letter has a state that letters were removed from, so it need not be searched.
    pub(crate) vacated: Option<[i64; 2]>,
}

impl Tallies {
    pub(crate) fn add(&mut self, fingerprint: i64, state: State, LetterId(id): LetterId, died_at: Millis) {
        let added = self.added.entry((fingerprint, state)).or_insert(Added {
            letters: 0,
            ids: [id; 2],
            deaths: [died_at; 2],
        });
        added.letters += 1;
        added.ids = [added.ids[0].min(id), added.ids[1].max(id)];
        added.deaths = [added.deaths[0].min(died_at), added.deaths[1].max(died_at)];
    }

    pub(crate) fn remove(&mut self, fingerprint: i64, state: State) {
        *self.removed.entry((fingerprint, state)).or_default() += 1;
    }

    /// Call it after the letters have changed.
    pub(crate) fn save(self, vault: &Vault) -> Result<()> {
        let added = self.added.into_iter().map(|((fingerprint, state), Added { letters, ids, deaths })| {
            [fingerprint, code(state), letters, ids[0], ids[1], deaths[0], deaths[1]]
        });
        vault.execute_for_each(
            "INSERT INTO tallies AS old VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (fingerprint, state) DO UPDATE SET
               letters = old.letters + excluded.letters,
               first_id = least(old.first_id, excluded.first_id), last_id = greatest(old.last_id, excluded.last_id),
               first_death = least(old.first_death, excluded.first_death), last_death = greatest(old.last_death, excluded.last_death)",
            in_order(added),
        )?;
        let removed = || {
            self.removed.iter().map(|((fingerprint, state), letters)| [*fingerprint, code(*state), *letters])
        };
        vault.execute_for_each(
            "DELETE FROM tallies WHERE fingerprint = ? AND state = ? AND letters <= ?",
            in_order(removed()),
        )?;
        let [from, to] = self.vacated.unwrap_or_default();
        vault.execute_for_each(
            "UPDATE tallies SET letters = letters - ?3, first_id = (
               SELECT id FROM letters INDEXED BY letters_by_fingerprint
               WHERE fingerprint = ?1 AND id >= CASE WHEN first_id BETWEEN ?4 AND ?5 THEN ?5 ELSE first_id END AND state = ?2
               ORDER BY id LIMIT 1)
             WHERE fingerprint = ?1 AND state = ?2",
            in_order(removed().map(|[fingerprint, state, letters]| [fingerprint, state, letters, from, to])),
        )
    }
}

/// Neighbouring rows then follow one another, and share their pages.
fn in_order<const WIDTH: usize>(
    rows: impl Iterator<Item = [i64; WIDTH]>,
) -> impl Iterator<Item = [Value; WIDTH]> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_unstable();
    rows.into_iter().map(|row| row.map(Into::into))
}
