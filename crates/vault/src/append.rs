//! Taking letters in.

use std::sync::Arc;

use foldhash::HashMap;
use lazaret_core::class::{Examined, Fingerprint};
use lazaret_core::{LetterId, Message, Millis, Source, State, Uid, now};
use rusqlite::blob::ZeroBlob;
use rusqlite::{MAIN_DB, params};
use xxhash_rust::xxh3::xxh3_64;

use crate::chunk::{self, CHUNK_SIZE, HEADER_SIZE};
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
        self.write(|_| {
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
                    "INSERT INTO unsettled VALUES (?1, ?1 + ?2, ?3, ?4)",
                    (first.0, span as i64, source, lease.job),
                )?;
            }
            Ok((first, request))
        })
    }

    /// Stores the letters that the vault does not hold yet, and gives their number.
    pub fn import(&self, source: &Source, letters: Vec<NewLetter>) -> Result<u64> {
        self.write(|_| {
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
        let statement = "INSERT INTO sources (broker, address, vhost, queue) VALUES (?, ?, ?, ?)
                         ON CONFLICT DO UPDATE SET id = id RETURNING id";
        Ok(self.db.prepare_cached(statement)?.query_row([broker, address, vhost, queue], |row| row.get(0))?)
    }

    pub(crate) fn fingerprint_id(&self, source: i64, fingerprint: &Fingerprint) -> Result<i64> {
        let digest = fingerprint.digest.to_le_bytes();
        let query = "SELECT id FROM fingerprints WHERE source = ? AND digest = ?";
        if let Some(known) = self.rows(query, (source, digest), |row| row.get(0))?.pop() {
            return Ok(known);
        }
        let cause = &fingerprint.cause;
        self.execute(
            "INSERT INTO fingerprints (source, digest, origin, reason) VALUES (?, ?, ?, ?)",
            (source, digest, &cause.origin, &cause.reason),
        )?;
        let id = self.db.last_insert_rowid();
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
        let mut insert = self.db.prepare_cached(
            "INSERT INTO letters (id, fingerprint, state, chunk, start, size, nonce, captured_at, died_at, message_key, imported_as)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        )?;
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
            insert.execute(params![
                id.0,
                fingerprint,
                code(state),
                chunk,
                filled as i64,
                size as i64,
                imported.map_or(nonce, |imported| imported.uid.nonce) as i64,
                captured_at,
                died_at,
                letter.message.view().message_id().map(|id| message_key(&id)),
                imported.map(|imported| imported.uid.first_id.0),
            ])?;
            tallies.add(fingerprint, state, id, died_at);
            self.link(id, letter)?;
            filled += size;
            let next_size = letters.get(index + 1).map_or(CHUNK_SIZE, |next| next.message.size());
            if filled + next_size > CHUNK_SIZE {
                self.write_chunk(chunk, &letters[chunk_from..=index], filled)?;
                (chunk_from, filled) = (index + 1, 0);
            }
        }
        tallies.save(self)?;
        self.raise_counter("letters", letters.len())?;
        self.raise_counter("changes", letters.len())?;
        Ok(LetterId(first))
    }

    /// Writes into the row's pages directly, so that a large body is never copied whole.
    fn write_chunk(&self, chunk: i64, letters: &[NewLetter], size: usize) -> Result<()> {
        let too_large = |_| rusqlite::Error::IntegralValueOutOfRange(1, size as i64);
        self.execute(
            "INSERT INTO chunks VALUES (?, ?)",
            (chunk, ZeroBlob(size.try_into().map_err(too_large)?)),
        )?;
        let mut blob = self.db.blob_open(MAIN_DB, c"chunks", c"records", chunk, false)?;
        let mut at = 0;
        for (id, letter) in (chunk..).zip(letters) {
            let header = chunk::header(LetterId(id), &letter.message, letter.examined.is_encoded);
            for part in [&header[..]].into_iter().chain(chunk::parts(&letter.message).map(|part| &part[..])) {
                blob.write_at(part, at)?;
                at += part.len();
            }
        }
        Ok(blob.close()?)
    }

    /// Records what ties a new letter to others, and what it brings from another vault.
    fn link(&self, id: LetterId, letter: &NewLetter) -> Result<()> {
        let mut twin = letter.twin;
        if let Some(imported) = &letter.imported {
            twin = imported.twin.map(|uid| self.find_uid(uid)).transpose()?.flatten();
            imported.revisions.iter().try_for_each(|revision| self.insert_revision(id, revision))?;
            if imported.revision > 0 || imported.archived_from.is_some() {
                let change = (id.0, imported.revision, imported.archived_from.map(code));
                self.execute("UPDATE letters SET revision = ?2, archived_from = ?3 WHERE id = ?1", change)?;
            }
        }
        if let Some(twin) = twin {
            self.execute("INSERT INTO twins VALUES (?, ?)", (id.0, twin.0))?;
        }
        if let Some(life) = letter.examined.earlier_life
            && let Some(earlier) = self.find_uid(life.uid)?
        {
            let statement = "INSERT INTO lives SELECT ?1, id, ?3, job FROM letters WHERE id = ?2";
            self.execute(statement, (id.0, earlier.0, life.restored))?;
        }
        Ok(())
    }
}
