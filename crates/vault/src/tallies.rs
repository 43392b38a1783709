//! Keeps the `tallies` table equal to the letters.

use foldhash::HashMap;
use lazaret_core::{LetterId, Millis, State};

use crate::sql;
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
        for ((fingerprint, state), Added { letters, ids, deaths }) in self.added {
            vault.execute(
                "INSERT INTO tallies AS old VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (fingerprint, state) DO UPDATE SET
                   letters = old.letters + ?3, first_id = least(old.first_id, ?4), last_id = greatest(old.last_id, ?5),
                   first_death = least(old.first_death, ?6), last_death = greatest(old.last_death, ?7)",
                (fingerprint, code(state), letters, ids[0], ids[1], deaths[0], deaths[1]),
            )?;
        }
        for ((fingerprint, state), letters) in self.removed {
            let change = (fingerprint, code(state), letters);
            if vault
                .execute("DELETE FROM tallies WHERE fingerprint = ? AND state = ? AND letters <= ?", change)?
                == 0
            {
                vault.execute(
                    "UPDATE tallies SET letters = letters - ?3, first_id = (
                       SELECT id FROM letters INDEXED BY letters_by_fingerprint
                       WHERE fingerprint = ?1 AND id >= first_id AND state = ?2 ORDER BY id LIMIT 1)
                     WHERE fingerprint = ?1 AND state = ?2",
                    change,
                )?;
            }
        }
        Ok(())
    }
}
