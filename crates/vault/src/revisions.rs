//! Edits. The message as it was delivered is never touched.

use bytes::Bytes;
use lazaret_core::{Letter, LetterId, Millis, State, now};

use crate::tallies::code;
use crate::{Result, Vault};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Revision {
    /// From 1.
    pub number: u32,
    pub made_at: Millis,
    pub properties: Bytes,
    pub body: Bytes,
}

impl Vault {
    pub fn revisions(&self, id: LetterId) -> Result<Vec<Revision>> {
        self.revisions_where(id, None)
    }

    pub(crate) fn revisions_where(&self, id: LetterId, number: Option<u32>) -> Result<Vec<Revision>> {
        let query = "SELECT number, made_at, properties, body FROM revisions
                     WHERE letter = ?1 AND number = coalesce(?2, number) ORDER BY number";
        self.rows(query, (id.0, number), |row| {
            let bytes = |column| row.get::<Vec<u8>>(column).map(Bytes::from);
            Ok(Revision { number: row.get(0)?, made_at: row.get(1)?, properties: bytes(2)?, body: bytes(3)? })
        })
    }

    pub(crate) fn insert_revision(&self, id: LetterId, revision: &Revision) -> Result<()> {
        let Revision { number, made_at, properties, body } = revision;
        self.execute(
            "INSERT INTO revisions VALUES (?, ?, ?, ?, ?)",
            (id.0, number, made_at, &properties[..], &body[..]),
        )
        .map(drop)
    }

    /// Makes each letter's `message` its next revision, or with `revert` goes back to what was delivered.
    /// A letter that has been sent or edited since it was loaded is left alone. Gives how many changed.
    pub fn revise(&self, letters: &[Letter], revert: bool) -> Result<u64> {
        self.write(|| {
            let mut changed = 0;
            for letter in letters {
                let statement = "UPDATE letters SET
                                   revision = CASE WHEN ?4 THEN 0 ELSE (SELECT coalesce(max(number), 0) + 1 FROM revisions WHERE letter = ?1) END
                                 WHERE id = ?1 AND revision = ?2 AND state = ?3 RETURNING revision";
                let parameters = (letter.id.0, letter.revision, code(State::Captured), revert);
                let Some(number) = self.rows(statement, parameters, |row| row.get(0))?.pop() else { continue };
                if !revert {
                    let (properties, body) = (letter.message.properties.clone(), letter.message.body.clone());
                    self.insert_revision(letter.id, &Revision { number, made_at: now(), properties, body })?;
                }
                changed += 1;
            }
            Ok(changed)
        })
    }
}
