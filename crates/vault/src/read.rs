//! Reading messages.

use std::ops::Range;

use bytes::Bytes;
use lazaret_core::{Letter, LetterId, Message, Uid};

use crate::chunk::{self, Record, WHOLE};
use crate::open::id_array;
use crate::sql;
use crate::tallies::state_at;
use crate::{Kind, Result, Vault};

/// Where a letter's record lies.
struct Place {
    fingerprint: i64,
    chunk: i64,
    range: Range<usize>,
}

impl Vault {
    /// Those of `ids` that exist, in order of id and at their present revision. The caller bounds the bytes.
    pub fn load(&self, ids: &[LetterId]) -> Result<Vec<Letter>> {
        self.read(|| {
            let mut letters = self.load_as_delivered(ids)?;
            let edited = letters.iter().filter(|letter| letter.revision > 0);
            let mut revisions = self.numbered_revisions(edited.map(|letter| (letter.id, letter.revision)))?;
            for letter in &mut letters {
                if let Some(revision) = revisions.remove(&letter.id) {
                    (letter.message.properties, letter.message.body) = (revision.properties, revision.body);
                }
            }
            Ok(letters)
        })
    }

    /// As [`Vault::load`], but with the message that the broker delivered, whatever `revision` says.
    pub fn load_as_delivered(&self, ids: &[LetterId]) -> Result<Vec<Letter>> {
        const COLUMNS: &str =
            "SELECT id, fingerprint, state, chunk, start, size, nonce, captured_at, died_at,
                               coalesce(imported_as, id), revision FROM letters";
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let blank = Kind::default();
        let read = |row: &sql::Row<'_>| {
            let (start, size) = (row.get::<u32>(4)? as usize, row.get::<u32>(5)? as usize);
            let letter = Letter {
                id: LetterId(row.get(0)?),
                uid: Uid { nonce: row.get::<i64>(6)? as u64, first_id: LetterId(row.get(9)?) },
                state: state_at(row, 2)?,
                class: blank.class.clone(),
                source: blank.source.clone(),
                origin: None,
                reason: blank.reason.clone(),
                captured_at: row.get(7)?,
                died_at: row.get(8)?,
                revision: row.get(10)?,
                message: Message::default(),
            };
            Ok((letter, Place { fingerprint: row.get(1)?, chunk: row.get(3)?, range: start..start + size }))
        };
        self.read(|| {
            let mut found = match unbroken_run(ids) {
                Some(run) => {
                    self.rows(&format!("{COLUMNS} WHERE id BETWEEN ? AND ? ORDER BY id"), run, read)?
                }
                None => self.rows(
                    &format!("{COLUMNS} WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id"),
                    [id_array(ids)],
                    read,
                )?,
            };
            // Records that are close together take one read; a larger gap would hold memory for nothing.
            let is_near = |(_, a): &(Letter, Place), (_, b): &(Letter, Place)| {
                a.chunk == b.chunk && b.range.start.saturating_sub(a.range.end) <= 2 * b.range.len()
            };
            let part = |neighbours: &[(Letter, Place)]| {
                let (first, last) = (&neighbours.first()?.1, &neighbours.last()?.1);
                Some((first.chunk, first.range.start..last.range.end))
            };
            let parts: Vec<_> = found.chunk_by(is_near).filter_map(part).collect();
            let kinds = self.kinds(found.iter().map(|(_, place)| place.fingerprint))?;
            let mut groups = found.chunk_by_mut(is_near).zip(&parts);
            self.db.read_chunks(&parts, &mut |bytes| {
                let Some((neighbours, (_, read))) = groups.next() else { return Ok(()) };
                let bytes = Bytes::from(std::mem::take(bytes));
                for (letter, place) in neighbours {
                    let kind = kinds.of(place.fingerprint)?;
                    (letter.class, letter.source) = (kind.class.clone(), kind.source.clone());
                    (letter.origin, letter.reason) = (kind.origin.clone(), kind.reason.clone());
                    letter.message = Record::at(&bytes, place.range.start - read.start)?.message(&bytes)?;
                }
                Ok(())
            })?;
            Ok(found.into_iter().map(|(letter, _)| letter).collect())
        })
    }

    /// The letters after `after` and up to `last` that may hold what `find` looks for: those in whose
    /// stored bytes it finds something, and those whose text is not in their stored bytes.
    /// `find` gives the first position of a match from an offset on.
    pub fn sift(
        &self,
        after: LetterId,
        last: LetterId,
        find: &dyn Fn(&[u8], usize) -> Option<usize>,
    ) -> Result<Vec<LetterId>> {
        self.read(|| {
            let query = "SELECT id FROM chunks WHERE id <= ?2 AND id >= coalesce((SELECT max(id) FROM chunks WHERE id <= ?1), 0) ORDER BY id";
            let mut candidates = self.letter_ids("SELECT DISTINCT letter FROM revisions WHERE letter > ? AND letter <= ?", [after.0, last.0])?;
            let chunks = self.rows(query, [after.0 + 1, last.0], |row| Ok((row.get(0)?, WHOLE)))?;
            self.db.read_chunks(&chunks, &mut |bytes| {
                let mut hit = find(bytes, 0);
                for record in chunk::records(bytes) {
                    let record = record?;
                    let is_hit = hit.is_some_and(|at| at < record.range.end);
                    if is_hit {
                        hit = find(bytes, record.range.end);
                    }
                    candidates.extend(Some(record.id).filter(|id| (is_hit || record.is_encoded) && after < *id && *id <= last));
                }
                Ok(())
            })?;
            candidates.sort_unstable();
            candidates.dedup();
            Ok(candidates)
        })
    }
}

/// The first and last of `ids`, if they are every id between, in order. A range is far cheaper than a list.
pub(crate) fn unbroken_run(ids: &[LetterId]) -> Option<[i64; 2]> {
    let run = [ids.first()?.0, ids.last()?.0];
    ids.iter().map(|id| id.0).eq(run[0]..=run[1]).then_some(run)
}
