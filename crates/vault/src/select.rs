//! Finding letters without reading their messages.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;
use lazaret_core::{LetterId, Millis, State, Uid};
use serde_json::json;

use crate::append::message_key;
use crate::lineage::uid_at;
use crate::open::{array, id_array};
use crate::sql::{self, ToSql};
use crate::tallies::{code, state_at};
use crate::{Kind, Result, Vault};

/// Each list admits any of its entries, and everything if it is empty.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub classes: Vec<String>,
    /// `unknown` admits letters without one.
    pub origins: Vec<String>,
    pub queues: Vec<String>,
    pub reasons: Vec<String>,
    pub states: Vec<State>,
    pub since: Option<Millis>,
    /// Exclusive.
    pub until: Option<Millis>,
    /// Letters after this one in order of capture.
    pub after: Option<LetterId>,
    /// Letters up to this one.
    pub through: Option<LetterId>,
}

#[derive(Debug, Clone)]
pub struct Row<K = Arc<Kind>> {
    pub id: LetterId,
    pub state: State,
    pub died_at: Millis,
    /// Bytes in the vault.
    pub size: u32,
    pub revision: u32,
    pub kind: K,
    pub(crate) uid: Uid,
    pub(crate) captured_at: Millis,
    pub(crate) chunk: i64,
    start: u32,
}

impl Row {
    /// Where its record lies in its chunk.
    pub(crate) fn range(&self) -> Range<usize> {
        self.start as usize..self.start as usize + self.size as usize
    }
}

pub(crate) struct Tally {
    pub(crate) fingerprint: i64,
    pub(crate) class: String,
    pub(crate) state: State,
    pub(crate) letters: i64,
    pub(crate) ids: [i64; 2],
    pub(crate) deaths: [Millis; 2],
}

/// A walk through the letters that match a filter, in order of id. Letters that arrive later are not in it.
#[derive(Debug, Clone)]
pub struct Scan {
    fingerprints: HashSet<i64>,
    /// One bit for each state.
    states: i64,
    deaths: [Millis; 2],
    /// An upper bound on the matches.
    pub at_most: u64,
    /// No letter up to this one matches.
    after_start: LetterId,
    /// The last id passed.
    pub after: LetterId,
    pub last: LetterId,
    /// How many letters had been pruned when it began. Pruning moves the records of those that stay.
    pub(crate) pruned: i64,
}

impl Scan {
    /// Whether few of the letters ahead match, so that going to each beats passing over them all.
    pub fn is_sparse(&self) -> bool {
        (self.at_most as i64 + self.fingerprints.len() as i64) * 32 < self.last.0 - self.after.0
    }

    pub fn admits(&self, row: &Row) -> bool {
        self.after_start < row.id
            && row.id <= self.last
            && self.fingerprints.contains(&row.kind.fingerprint)
            && self.states >> code(row.state) & 1 == 1
            && (self.deaths[0]..self.deaths[1]).contains(&row.died_at)
    }
}

/// A row of [`ROW`], with its fingerprint as its kind.
fn read_row(row: &sql::Row<'_>) -> Result<Row<i64>> {
    Ok(Row {
        id: LetterId(row.get(0)?),
        kind: row.get(1)?,
        state: state_at(row, 2)?,
        died_at: row.get(3)?,
        size: row.get(4)?,
        revision: row.get(5)?,
        uid: uid_at(row, 6)?,
        captured_at: row.get(8)?,
        chunk: row.get(9)?,
        start: row.get(10)?,
    })
}

/// The first and last of `ids`, if they are every id between, in order. A range is far cheaper than a list.
pub(crate) fn unbroken_run(ids: &[LetterId]) -> Option<[i64; 2]> {
    let run = [ids.first()?.0, ids.last()?.0];
    ids.iter().map(|id| id.0).eq(run[0]..=run[1]).then_some(run)
}

const FEWEST_READ: usize = 256;
const ROW: &str = "SELECT id, fingerprint, state, died_at, size, revision,
                          coalesce(imported_as, id), nonce, captured_at, chunk, start FROM letters";
const WANTED: &str =
    "((1 << CAST(state AS INTEGER)) & ?1) <> 0 AND died_at >= ?2 AND died_at < ?3 AND id > ?4 AND id <= ?5";

impl Vault {
    pub(crate) fn tallies(&self, filter: &Filter) -> Result<Vec<Tally>> {
        let mut query = "SELECT fingerprint, class, state, letters, first_id, last_id, first_death, last_death
            FROM tallies JOIN fingerprints ON fingerprints.id = fingerprint JOIN sources ON sources.id = source
            WHERE class IS NOT NULL AND ((1 << CAST(state AS INTEGER)) & ?) <> 0 AND last_death >= ? AND first_death < ?"
            .to_owned();
        let [since, until] = filter.deaths();
        let mut parameters = vec![sql::Value::from(filter.state_bits()), since.into(), until.into()];
        let lists = [
            ("class", &filter.classes),
            ("coalesce(origin, 'unknown')", &filter.origins),
            ("queue", &filter.queues),
            ("reason", &filter.reasons),
        ];
        for (column, list) in lists.into_iter().filter(|(_, list)| !list.is_empty()) {
            query += &format!(" AND {column} IN (SELECT value FROM json_each(?))");
            parameters.push(json!(list).to_string().into());
        }
        let parameters: Vec<&dyn ToSql> = parameters.iter().map(|value| value as _).collect();
        let mut tallies = self.rows(&query, &parameters[..], |row| {
            Ok(Tally {
                fingerprint: row.get(0)?,
                class: row.get(1)?,
                state: state_at(row, 2)?,
                letters: row.get(3)?,
                ids: [row.get(4)?, row.get(5)?],
                deaths: [row.get(6)?, row.get(7)?],
            })
        })?;
        tallies.sort_unstable_by_key(|tally| (tally.ids[0], tally.fingerprint));
        Ok(tallies)
    }

    pub fn scan(&self, filter: &Filter) -> Result<Scan> {
        self.form_classes()?;
        let tallies = self.tallies(filter)?;
        let last = tallies.iter().map(|tally| tally.ids[1]).max().unwrap_or(0);
        let first = LetterId(tallies.iter().map(|tally| tally.ids[0] - 1).min().unwrap_or(0));
        Ok(Scan {
            fingerprints: tallies.iter().map(|tally| tally.fingerprint).collect(),
            states: filter.state_bits(),
            deaths: filter.deaths(),
            at_most: tallies.iter().map(|tally| tally.letters as u64).sum(),
            after: first.max(filter.after.unwrap_or(first)),
            after_start: filter.after.unwrap_or_default(),
            last: LetterId(last.min(self.counter("classified_through")?))
                .min(filter.through.unwrap_or(LetterId(i64::MAX))),
            pruned: self.counter("pruned")?,
        })
    }

    /// Up to `most` further matches. Empty only at the end.
    pub fn next_rows(&self, scan: &mut Scan, most: usize) -> Result<Vec<Row>> {
        let mut found = Vec::new();
        while found.len() < most && scan.after < scan.last {
            let (is_sparse, wanted) = (scan.is_sparse(), most - found.len());
            let query = match is_sparse {
                // `id + 0` keeps the planner from walking all letters in their order.
                true => format!(
                    "{ROW} INDEXED BY letters_by_fingerprint WHERE {WANTED} AND fingerprint IN (SELECT value FROM json_each(?7)) ORDER BY id + 0 LIMIT ?6"
                ),
                false => format!("{ROW} NOT INDEXED WHERE {WANTED} ORDER BY id LIMIT ?6"),
            };
            let (list, limit) = (
                is_sparse.then(|| array(scan.fingerprints.iter().copied())),
                if is_sparse { wanted } else { wanted.max(FEWEST_READ) },
            );
            let parameters =
                (scan.states, scan.deaths[0], scan.deaths[1], scan.after.0, scan.last.0, limit as i64, list);
            let read = self.rows(&query, parameters, read_row)?;
            let passed = read.last().filter(|_| read.len() == limit).map_or(scan.last, |last| last.id);
            found.extend(read.into_iter().filter(|row| scan.fingerprints.contains(&row.kind)).take(wanted));
            scan.after = found.last().filter(|_| found.len() == most).map_or(passed, |last| last.id);
        }
        self.with_kinds(found)
    }

    /// Those of `ids` that exist, in order.
    pub fn rows_of(&self, ids: &[LetterId]) -> Result<Vec<Row>> {
        self.with_kinds(match unbroken_run(ids) {
            _ if ids.is_empty() => Vec::new(),
            Some(run) => self.rows(&format!("{ROW} WHERE id BETWEEN ? AND ? ORDER BY id"), run, read_row)?,
            None => self.rows(
                &format!("{ROW} WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id"),
                [id_array(ids)],
                read_row,
            )?,
        })
    }

    fn with_kinds(&self, rows: Vec<Row<i64>>) -> Result<Vec<Row>> {
        let kinds = self.kinds(rows.iter().map(|row| row.kind))?;
        let row = |Row { id, state, died_at, size, revision, kind, uid, captured_at, chunk, start }| {
            Ok(Row {
                id,
                state,
                died_at,
                size,
                revision,
                kind: kinds.of(kind)?.clone(),
                uid,
                captured_at,
                chunk,
                start,
            })
        };
        rows.into_iter().map(row).collect()
    }

    /// Letters whose message id has the same hash, so check each.
    pub fn find_message_id(&self, message_id: &str) -> Result<Vec<LetterId>> {
        let query = "SELECT id FROM letters INDEXED BY letters_by_message WHERE (id >> 14) IN (SELECT value FROM json_each(?)) AND message_key = ?";
        self.letter_ids(query, (array(0..=self.counter("letters")? >> 14), message_key(message_id)))
    }
}

impl Filter {
    fn state_bits(&self) -> i64 {
        if self.states.is_empty() {
            -1
        } else {
            self.states.iter().fold(0, |bits, state| bits | 1 << code(*state))
        }
    }

    fn deaths(&self) -> [Millis; 2] {
        [self.since.unwrap_or(Millis::MIN), self.until.unwrap_or(Millis::MAX)]
    }
}
