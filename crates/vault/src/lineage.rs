//! How letters are related: earlier lives, and possible second deliveries.

use foldhash::HashMap;
use lazaret_core::{LetterId, Source, State, Uid, marks};

use crate::open::{array, id_array};
use crate::revisions::{REVISION, read_revision};
use crate::tallies::state_at;
use crate::{JobId, Result, Revision, Vault, sql};

#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
pub struct Lineage {
    /// The latest first.
    pub earlier_lives: Vec<LetterId>,
    pub later_lives: Vec<LetterId>,
    /// The letter that this one may be a second delivery of.
    pub twin: Option<LetterId>,
    /// The last job that set out to send it.
    pub job: Option<JobId>,
    pub archived_from: Option<State>,
}

/// What an export holds of a letter besides the message as it was delivered.
#[derive(Debug, Default)]
pub struct Past {
    pub archived_from: Option<State>,
    pub twin: Option<Uid>,
    pub revisions: Vec<Revision>,
}

/// No second delivery of the letter has come. One that the guard copied again is none: it has its own time of death.
const UNMATCHED: &str = "NOT EXISTS (SELECT 1 FROM twins JOIN letters AS again ON again.id = twins.letter
                         WHERE twin = letters.id AND again.died_at IN (letters.died_at, again.captured_at))";

pub(crate) fn uid_at(row: &sql::Row<'_>, column: usize) -> Result<Uid> {
    Ok(Uid { first_id: LetterId(row.get(column)?), nonce: row.get::<i64>(column + 1)? as u64 })
}

impl Vault {
    /// Those that the vault holds.
    pub fn find_uids(&self, uids: impl IntoIterator<Item = Uid>) -> Result<HashMap<Uid, LetterId>> {
        let query = "SELECT id, id AS first_id, nonce FROM letters WHERE id = ?1 AND nonce = ?2 AND imported_as IS NULL
                     UNION ALL SELECT id, imported_as, nonce FROM letters WHERE imported_as = ?1 AND nonce = ?2";
        let sets = uids.into_iter().map(|uid| [uid.first_id.0.into(), (uid.nonce as i64).into()]);
        let found = self.rows_for_each(query, sets, |row| Ok((uid_at(row, 1)?, LetterId(row.get(0)?))))?;
        Ok(found.into_iter().collect())
    }

    /// Of those of `ids` that have one.
    pub fn pasts(&self, ids: &[LetterId]) -> Result<HashMap<LetterId, Past>> {
        const AMONG: &str = "IN (SELECT value FROM json_each(?))";
        let (list, mut pasts) = ([id_array(ids)], HashMap::<_, Past>::default());
        let archived =
            format!("SELECT id, archived_from FROM letters WHERE id {AMONG} AND archived_from IS NOT NULL");
        for (id, state) in self.rows(&archived, list.clone(), |row| Ok((row.get(0)?, state_at(row, 1)?)))? {
            pasts.entry(LetterId(id)).or_default().archived_from = Some(state);
        }
        let twins = format!(
            "SELECT letter, coalesce(imported_as, id), nonce FROM twins JOIN letters ON id = twin WHERE letter {AMONG}"
        );
        for (id, twin) in self.rows(&twins, list.clone(), |row| Ok((row.get(0)?, uid_at(row, 1)?)))? {
            pasts.entry(LetterId(id)).or_default().twin = Some(twin);
        }
        let revisions = format!("{REVISION} WHERE letter {AMONG} ORDER BY letter, number");
        for (id, revision) in self.rows(&revisions, list, read_revision)? {
            pasts.entry(id).or_default().revisions.push(revision);
        }
        Ok(pasts)
    }

    pub fn lineage(&self, id: LetterId) -> Result<Lineage> {
        let earlier = "WITH RECURSIVE chain(id) AS (
                         SELECT earlier FROM lives WHERE letter = ? UNION SELECT earlier FROM lives JOIN chain ON letter = id)
                       SELECT id FROM chain ORDER BY id DESC";
        let own = self.rows(
            "SELECT job, archived_from, archived_from IS NOT NULL FROM letters WHERE id = ?",
            [id.0],
            |row| Ok((row.get(0)?, row.get::<bool>(2)?.then(|| state_at(row, 1)).transpose()?)),
        );
        let (job, archived_from) = own?.pop().unwrap_or_default();
        Ok(Lineage {
            earlier_lives: self.letter_ids(earlier, [id.0])?,
            later_lives: self.letter_ids("SELECT letter FROM lives WHERE earlier = ?", [id.0])?,
            twin: self.letter_ids("SELECT twin FROM twins WHERE letter = ?", [id.0])?.pop(),
            job,
            archived_from,
        })
    }

    /// Letters that `job` replayed and that have died again, each with its new life, in order of arrival.
    pub fn second_deaths(&self, job: JobId, after: LetterId) -> Result<Vec<(LetterId, LetterId)>> {
        let query = "SELECT earlier, letter FROM lives WHERE job = ? AND letter > ? AND restored = 0
                     AND letter NOT IN (SELECT letter FROM twins) ORDER BY letter";
        self.rows(query, (job, after.0), |row| Ok((LetterId(row.get(0)?), LetterId(row.get(1)?))))
    }

    /// Every recorded source that is this queue on this broker.
    fn same_sources(&self, source: &Source) -> Result<Vec<i64>> {
        let query =
            "SELECT id FROM sources WHERE queue = ?1 AND vhost = ?2 AND (broker = ?3 OR address = ?4)";
        self.rows(query, [&source.queue, &source.vhost, &source.broker, &source.address], |row| row.get(0))
    }

    /// The letters from `source` that the broker may deliver again, and that no arrival has matched yet.
    pub fn unsettled(&self, source: &Source) -> Result<Vec<LetterId>> {
        let query = format!(
            "SELECT id FROM unsettled JOIN letters ON id BETWEEN first_letter AND last_letter
                     WHERE source IN (SELECT value FROM json_each(?)) AND {UNMATCHED} ORDER BY id"
        );
        self.letter_ids(&query, [array(self.same_sources(source)?)])
    }

    /// The last `most` letters from `source`, up to `last`, that count as settled and that no arrival has matched.
    pub fn last_settled(&self, source: &Source, last: LetterId, most: u32) -> Result<Vec<LetterId>> {
        // The sum keeps the planner from the index, by which it would sort all letters of the source.
        let query = format!("SELECT id FROM letters WHERE id <= ?1
                       AND fingerprint + 0 IN (SELECT id FROM fingerprints WHERE source IN (SELECT value FROM json_each(?2)))
                       AND NOT EXISTS (SELECT 1 FROM unsettled WHERE id BETWEEN first_letter AND last_letter)
                       AND {UNMATCHED} ORDER BY id DESC LIMIT ?3");
        let mut ids = self.letter_ids(&query, (last.0, array(self.same_sources(source)?), most))?;
        ids.reverse();
        Ok(ids)
    }

    /// The last `most` letters from `source` that may be the guard's copies, by their reason.
    pub fn last_guarded(&self, source: &Source, most: u32) -> Result<Vec<LetterId>> {
        let query = format!(
            "SELECT id FROM letters WHERE fingerprint IN (SELECT id FROM fingerprints
               WHERE source IN (SELECT value FROM json_each(?)) AND reason IN ('{}')) ORDER BY id DESC LIMIT ?",
            marks::GUARD_REASONS.join("', '")
        );
        self.letter_ids(&query, (array(self.same_sources(source)?), most))
    }

    /// For when the queue has been emptied, so that nothing can be delivered again.
    pub fn forget_unsettled(&self, source: &Source) -> Result<()> {
        self.execute(
            "DELETE FROM unsettled WHERE source IN (SELECT value FROM json_each(?))",
            [array(self.same_sources(source)?)],
        )
        .map(drop)
    }

    /// The most messages that a peek of `source` has held, this one included.
    pub fn note_peek(&self, source: &Source, messages: u32) -> Result<u32> {
        self.write(|| {
            let statement = "UPDATE sources SET deepest_peek = greatest(deepest_peek, ?2) WHERE id = ?1 RETURNING deepest_peek";
            Ok(self.rows(statement, (self.source_id(source)?, messages), |row| row.get(0))?.pop().unwrap_or(messages))
        })
    }
}
