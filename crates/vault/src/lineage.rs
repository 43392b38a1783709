//! How letters are related: earlier lives, and possible second deliveries.

use lazaret_core::{LetterId, Source, State, Uid};

use crate::open::array;
use crate::tallies::state_at;
use crate::{JobId, Result, Vault};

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

impl Vault {
    pub fn find_uid(&self, uid: Uid) -> Result<Option<LetterId>> {
        let query = "SELECT id FROM letters WHERE id = ?1 AND nonce = ?2 AND imported_as IS NULL
                     UNION ALL SELECT id FROM letters WHERE imported_as = ?1 AND nonce = ?2";
        Ok(self.letter_ids(query, (uid.first_id.0, uid.nonce as i64))?.pop())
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
        let query = "SELECT id FROM unsettled JOIN letters ON id BETWEEN first_letter AND last_letter
                     WHERE source IN (SELECT value FROM json_each(?)) AND NOT EXISTS (SELECT 1 FROM twins WHERE twin = id) ORDER BY id";
        self.letter_ids(query, [array(self.same_sources(source)?)])
    }

    /// The last `most` letters from `source`, up to `last`, that count as settled and that no arrival has matched.
    pub fn last_settled(&self, source: &Source, last: LetterId, most: u32) -> Result<Vec<LetterId>> {
        // The sum keeps the planner from the index, by which it would sort all letters of the source.
        let query = "SELECT id FROM letters WHERE id <= ?1
                       AND fingerprint + 0 IN (SELECT id FROM fingerprints WHERE source IN (SELECT value FROM json_each(?2)))
                       AND NOT EXISTS (SELECT 1 FROM unsettled WHERE id BETWEEN first_letter AND last_letter)
                       AND NOT EXISTS (SELECT 1 FROM twins WHERE twin = id) ORDER BY id DESC LIMIT ?3";
        let mut ids = self.letter_ids(query, (last.0, array(self.same_sources(source)?), most))?;
        ids.reverse();
        Ok(ids)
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
