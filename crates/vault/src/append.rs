//! Taking letters in.

use std::ops::Range;

use foldhash::HashSet;
use lazaret_core::class::Examined;
use lazaret_core::{LetterId, Message, Millis, Source, State, Uid, now};
use xxhash_rust::xxh3::xxh3_64;

use crate::chunk::{self, CHUNK_SIZE, HEADER_SIZE};
use crate::sql::Value;
use crate::tallies::{Tallies, code};
use crate::{Lease, Request, Result, Revision, Vault};

#[derive(Debug)]
pub struct NewLetter {
    pub message: Message,
    pub examined: Examined,
    /// The letter that this one may be a second delivery or copy of.
    pub twin: Option<LetterId>,
    pub imported: Option<Box<Imported>>,
}

/// What a letter brings along from another vault.
#[derive(Debug)]
pub struct Imported {
    pub uid: Uid,
    pub state: State,
    pub archived_from: Option<State>,
    pub captured_at: Millis,
    pub twin: Option<Uid>,
    pub revision: u32,
    pub revisions: Vec<Revision>,
}

pub(crate) fn message_key(message_id: &str) -> i64 {
    i64::from(xxh3_64(message_id.as_bytes()) as i32)
}

impl Vault {
    /// Stores a captured batch and remembers it as unsettled. `settled` spans this job's
    /// batches whose acks the broker has surely applied. Gives the batch's first id; the rest follow on.
    pub fn append(
        &self,
        lease: &Lease,
        source: &Source,
        letters: &[NewLetter],
        settled: Option<[LetterId; 2]>,
        report: &serde_json::Value,
    ) -> Result<(LetterId, Option<Request>)> {
        self.write(|| {
            let request = self.check_in(lease, report)?;
            let source = self.source_id(source)?;
            let first = self.insert(source, letters)?;
            if let Some([from, to]) = settled {
                self.execute(
                    "DELETE FROM unsettled WHERE job = ? AND first_letter BETWEEN ? AND ?",
                    (lease.job, from.0, to.0),
                )?;
            }
            if let Some(span) = letters.len().checked_sub(1) {
                self.execute(
                    "INSERT INTO unsettled VALUES (?, ?, ?, ?)",
                    (first.0, first.0 + span as i64, source, lease.job),
                )?;
            }
            Ok((first, request))
        })
    }

    /// Runs `work` in one transaction, and tells it the id that the next letter will get.
    pub fn with_next_id<T>(&self, work: impl FnOnce(LetterId) -> Result<T>) -> Result<T> {
        self.write(|| work(LetterId(self.counter("letters")? + 1)))
    }

    /// Stores the letters that the vault does not hold yet, and gives their number.
    pub fn import(&self, source: &Source, mut new: Vec<NewLetter>) -> Result<u64> {
        self.write(|| {
            let uid = |letter: &NewLetter| letter.imported.as_ref().map(|imported| imported.uid);
            let mut held: HashSet<_> = self.find_uids(new.iter().filter_map(uid))?.into_keys().collect();
            new.retain(|letter| uid(letter).is_none_or(|uid| held.insert(uid)));
            self.insert(self.source_id(source)?, &new)?;
            Ok(new.len() as u64)
        })
    }

    pub(crate) fn source_id(&self, Source { broker, address, vhost, queue }: &Source) -> Result<i64> {
        let key = [broker, address, vhost, queue];
        let known = self
            .rows(
                "SELECT id FROM sources WHERE broker = ? AND address = ? AND vhost = ? AND queue = ?",
                key,
                |row| row.get(0),
            )?
            .pop();
        known.map_or_else(
            || {
                self.value(
                    "INSERT INTO sources (broker, address, vhost, queue) VALUES (?, ?, ?, ?) RETURNING id",
                    key,
                )
            },
            Ok,
        )
    }

    fn insert(&self, source: i64, letters: &[NewLetter]) -> Result<LetterId> {
        let first = self.counter("letters")? + 1;
        let (nonce, captured_at) = (fastrand::u64(..), now());
        let fingerprints =
            self.fingerprint_ids(letters.iter().map(|letter| (source, &*letter.examined.fingerprint)))?;
        let mut tallies = Tallies::default();
        let mut rows: Vec<[Value; 14]> = Vec::with_capacity(letters.len());
        let (mut chunks, mut chunk_from, mut filled) = (Vec::new(), 0, 0);
        for (index, (letter, fingerprint)) in letters.iter().zip(fingerprints).enumerate() {
            let (id, chunk) = (LetterId(first + index as i64), first + chunk_from as i64);
            let imported = letter.imported.as_deref();
            let arrival = if letter.twin.is_some() { State::InDoubt } else { State::Captured };
            let state = imported.map_or(arrival, |imported| imported.state);
            let captured_at = imported.map_or(captured_at, |imported| imported.captured_at);
            let died_at = letter.examined.died_at.unwrap_or(captured_at);
            let size = HEADER_SIZE + letter.message.size();
            rows.push([
                id.0.into(),
                fingerprint.into(),
                code(state).into(),
                chunk.into(),
                (filled as i64).into(),
                (size as i64).into(),
                (imported.map_or(nonce, |imported| imported.uid.nonce) as i64).into(),
                captured_at.into(),
                died_at.into(),
                letter.message.view().message_id().map(|id| message_key(&id)).into(),
                imported.map(|imported| imported.uid.first_id.0).into(),
                imported.map_or(0, |imported| imported.revision).into(),
                Value::Null,
                imported.and_then(|imported| imported.archived_from).map(code).into(),
            ]);
            tallies.add(fingerprint, state, id, died_at);
            filled += size;
            let next_size = letters.get(index + 1).map_or(CHUNK_SIZE, |next| next.message.size());
            if filled + next_size > CHUNK_SIZE {
                chunks.push(chunk_from..index + 1);
                (chunk_from, filled) = (index + 1, 0);
            }
        }
        self.write_chunks(first, letters, chunks)?;
        self.execute_for_each("INSERT INTO letters VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)?;
        self.link(first, letters)?;
        tallies.save(self)?;
        self.raise_counter("letters", letters.len())?;
        self.raise_counter("changes", letters.len())?;
        Ok(LetterId(first))
    }

    /// Each of `chunks` is a span of `letters`, of which the first has the id `first`.
    fn write_chunks(&self, first: i64, letters: &[NewLetter], chunks: Vec<Range<usize>>) -> Result<()> {
        let header = |(id, letter): (i64, &NewLetter)| {
            chunk::header(LetterId(id), &letter.message, letter.examined.is_encoded)
        };
        let headers: Vec<_> = (first..).zip(letters).map(header).collect();
        let record = |index: usize| {
            [&headers[index][..]]
                .into_iter()
                .chain(chunk::parts(&letters[index].message).map(|part| &part[..]))
        };
        let chunk = |span: Range<usize>| (first + span.start as i64, span.flat_map(record).collect());
        let chunks: Vec<_> = chunks.into_iter().map(chunk).collect();
        if chunks.is_empty() { Ok(()) } else { self.db.write_chunks(&chunks) }
    }

    /// Records what ties new letters to others, and what they bring from another vault.
    fn link(&self, first: i64, letters: &[NewLetter]) -> Result<()> {
        let imported =
            || (first..).zip(letters).filter_map(|(id, letter)| Some((id, letter.imported.as_ref()?)));
        let lives =
            || (first..).zip(letters).filter_map(|(id, letter)| Some((id, letter.examined.earlier_life?)));
        let named =
            imported().filter_map(|(_, imported)| imported.twin).chain(lives().map(|(_, life)| life.uid));
        let known = self.find_uids(named)?;
        let twins = (first..).zip(letters).filter_map(|(id, letter)| {
            let twin = letter.twin.or_else(|| known.get(&letter.imported.as_ref()?.twin?).copied())?;
            Some([id.into(), twin.0.into()])
        });
        self.execute_for_each("INSERT INTO twins VALUES (?, ?)", twins)?;
        self.execute_for_each(
            "INSERT INTO lives VALUES (?1, ?2, ?3, (SELECT job FROM letters WHERE id = ?2))",
            lives().filter_map(|(id, life)| {
                Some([id, known.get(&life.uid)?.0, life.restored.into()].map(Into::into))
            }),
        )?;
        self.insert_revisions(imported().flat_map(|(id, imported)| {
            imported.revisions.iter().map(move |revision| (LetterId(id), revision))
        }))
    }
}
