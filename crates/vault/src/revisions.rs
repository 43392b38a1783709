//! Edits. The message as it was delivered is never touched.

use std::borrow::Borrow;

use bytes::Bytes;
use foldhash::HashMap;
use lazaret_core::{Letter, LetterId, Millis, State, now};

use crate::tallies::code;
use crate::{Result, Vault, sql};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Revision {
    /// From 1.
    pub number: u32,
    pub made_at: Millis,
    pub properties: Bytes,
    pub body: Bytes,
}

pub(crate) const REVISION: &str = "SELECT letter, number, made_at, properties, body FROM revisions";

/// A row of [`REVISION`].
pub(crate) fn read_revision(row: &sql::Row<'_>) -> Result<(LetterId, Revision)> {
    let bytes = |column| row.get::<Vec<u8>>(column).map(Bytes::from);
    let revision =
        Revision { number: row.get(1)?, made_at: row.get(2)?, properties: bytes(3)?, body: bytes(4)? };
    Ok((LetterId(row.get(0)?), revision))
}

impl Vault {
    /// One of each letter, by its number.
    pub(crate) fn numbered_revisions(
        &self,
        wanted: impl Iterator<Item = (LetterId, u32)>,
    ) -> Result<HashMap<LetterId, Revision>> {
        let sets = wanted.map(|(id, number)| [id.0.into(), number.into()]);
        let found =
            self.rows_for_each(&format!("{REVISION} WHERE letter = ? AND number = ?"), sets, read_revision)?;
        Ok(found.into_iter().collect())
    }

    pub(crate) fn insert_revisions(
        &self,
        revisions: impl Iterator<Item = (LetterId, impl Borrow<Revision>)>,
    ) -> Result<()> {
        let rows = revisions.map(|(id, revision)| {
            let Revision { number, made_at, properties, body } = revision.borrow();
            [
                id.0.into(),
                (*number).into(),
                (*made_at).into(),
                properties.to_vec().into(),
                body.to_vec().into(),
            ]
        });
        self.execute_for_each("INSERT INTO revisions VALUES (?, ?, ?, ?, ?)", rows)
    }

    /// Makes each letter's `message` its next revision, or with `revert` goes back to what was delivered.
    /// A letter that has been sent or edited since it was loaded is left alone. Gives how many changed.
    pub fn revise(&self, letters: &[Letter], revert: bool) -> Result<u64> {
        self.write(|| {
            let query = "SELECT id, (SELECT coalesce(max(number), 0) + 1 FROM revisions WHERE letter = id)
                         FROM letters WHERE id = ? AND revision = ? AND state = ?";
            let sets = letters
                .iter()
                .map(|letter| [letter.id.0, letter.revision.into(), code(State::Captured)].map(Into::into));
            let next: HashMap<i64, u32> =
                self.rows_for_each(query, sets, |row| row.try_into())?.into_iter().collect();
            let changed = || letters.iter().filter_map(|letter| Some((letter, *next.get(&letter.id.0)?)));
            self.execute_for_each(
                "UPDATE letters SET revision = ? WHERE id = ?",
                changed()
                    .map(|(letter, number)| [if revert { 0 } else { number }.into(), letter.id.0.into()]),
            )?;
            self.insert_revisions(changed().filter(|_| !revert).map(
                |(Letter { id, message, .. }, number)| {
                    let (properties, body) = (message.properties.clone(), message.body.clone());
                    (*id, Revision { number, made_at: now(), properties, body })
                },
            ))?;
            Ok(next.len() as u64)
        })
    }
}
