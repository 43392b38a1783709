//! Taking letters in.

use std::sync::Arc;

use foldhash::HashMap;
use lazaret_core::class::{Examined, Fingerprint};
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
    /// The letter of an unsettled batch that this one may be a second delivery of.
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

    /// Stores the letters that the vault does not hold yet, and gives their number.
    pub fn import(&self, source: &Source, letters: Vec<NewLetter>) -> Result<u64> {
        self.write(|| {
            let (mut new, mut seen) = (Vec::new(), foldhash::HashSet::default());
            for letter in letters {
                let uid = letter.imported.as_ref().map(|imported| imported.uid);
                if uid.map_or(Ok(true), |uid| {
                    self.find_uid(uid).map(|found| found.is_none() && seen.insert(uid))
                })? {
                    new.push(letter);
                }
            }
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

    pub(crate) fn fingerprint_id(&self, source: i64, fingerprint: &Fingerprint) -> Result<i64> {
        let digest = fingerprint.digest.to_le_bytes();
        let query = "SELECT id FROM fingerprints WHERE source = ? AND digest = ?";
        if let Some(known) = self.rows(query, (source, digest), |row| row.get(0))?.pop() {
            return Ok(known);
        }
        let cause = &fingerprint.cause;
        let id = self.value(
            "INSERT INTO fingerprints (source, digest, origin, reason) VALUES (?, ?, ?, ?) RETURNING id",
            (source, digest, &cause.origin, &cause.reason),
        )?;
        self.execute(
            "INSERT INTO fingerprint_texts VALUES (?, ?)",
            (id, serde_json::to_string(fingerprint)?),
        )?;
        Ok(id)
    }

    fn insert(&self, source: i64, letters: &[NewLetter]) -> Result<LetterId> {
        let first = self.counter("letters")? + 1;
        let (nonce, captured_at) = (fastrand::u64(..), now());
        let mut fingerprints: HashMap<*const Fingerprint, i64> = HashMap::default();
        let mut tallies = Tallies::default();
        let mut rows: Vec<[Value; 14]> = Vec::with_capacity(letters.len());
        let (mut chunk_from, mut filled) = (0, 0);
        for (index, letter) in letters.iter().enumerate() {
            let (id, chunk) = (LetterId(first + index as i64), first + chunk_from as i64);
            let fingerprint = match fingerprints.entry(Arc::as_ptr(&letter.examined.fingerprint)) {
                std::collections::hash_map::Entry::Occupied(known) => *known.get(),
                std::collections::hash_map::Entry::Vacant(new) => {
                    *new.insert(self.fingerprint_id(source, &letter.examined.fingerprint)?)
                }
            };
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
                self.write_chunk(chunk, &letters[chunk_from..=index])?;
                (chunk_from, filled) = (index + 1, 0);
            }
        }
        if !rows.is_empty() {
            self.db.insert_rows("letters", 14, rows.as_flattened())?;
        }
        (first..).zip(letters).try_for_each(|(id, letter)| self.link(LetterId(id), letter))?;
        tallies.save(self)?;
        self.raise_counter("letters", letters.len())?;
        self.raise_counter("changes", letters.len())?;
        Ok(LetterId(first))
    }

    fn write_chunk(&self, chunk: i64, letters: &[NewLetter]) -> Result<()> {
        let header = |(id, letter): (i64, &NewLetter)| {
            chunk::header(LetterId(id), &letter.message, letter.examined.is_encoded)
        };
        let headers: Vec<_> = (chunk..).zip(letters).map(header).collect();
        let parts = headers.iter().zip(letters).flat_map(|(header, letter)| {
            [&header[..]].into_iter().chain(chunk::parts(&letter.message).map(|part| &part[..]))
        });
        self.db.write_chunk(chunk, &parts.collect::<Vec<_>>())
    }

    /// Records what ties a new letter to others, and what it brings from another vault.
    fn link(&self, id: LetterId, letter: &NewLetter) -> Result<()> {
        let mut twin = letter.twin;
        if let Some(imported) = &letter.imported {
            twin = imported.twin.map(|uid| self.find_uid(uid)).transpose()?.flatten();
            imported.revisions.iter().try_for_each(|revision| self.insert_revision(id, revision))?;
        }
        if let Some(twin) = twin {
            self.execute("INSERT INTO twins VALUES (?, ?)", (id.0, twin.0))?;
        }
        if let Some(life) = letter.examined.earlier_life
            && let Some(earlier) = self.find_uid(life.uid)?
        {
            let statement = "INSERT INTO lives SELECT CAST(?1 AS BIGINT), id, CAST(?3 AS BIGINT), job FROM letters WHERE id = ?2";
            self.execute(statement, (id.0, earlier.0, life.restored))?;
        }
        Ok(())
    }
}
