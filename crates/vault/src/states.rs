//! Moving letters from state to state.

use lazaret_core::{Letter, LetterId, State};

use crate::open::{array, id_array};
use crate::select::unbroken_run;
use crate::sql::ToSql;
use crate::tallies::{Tallies, code, state_at};
use crate::{Lease, Request, Result, Vault};

/// What a sending job has learned, and what it means to send next.
#[derive(Debug, Clone, Default)]
pub struct Progress {
    /// The broker confirmed and routed these.
    pub confirmed: Vec<LetterId>,
    /// These surely did not arrive.
    pub not_sent: Vec<LetterId>,
    pub intended: Vec<LetterId>,
    pub report: serde_json::Value,
}

#[derive(Debug)]
pub struct Turn {
    /// Those of the intended letters that this job now holds. They stay `in_doubt` until it says otherwise.
    pub letters: Vec<Letter>,
    pub request: Option<Request>,
}

impl Vault {
    /// Records outcomes and claims the next letters, in one commit. `sent` is the state of a confirmed letter.
    pub fn advance(&self, lease: &Lease, sent: State, progress: &Progress) -> Result<Turn> {
        self.write(|| {
            let request = self.check_in(lease, &progress.report)?;
            for (ids, to) in [(&progress.confirmed, sent), (&progress.not_sent, State::Captured)] {
                self.shift(
                    ids,
                    ("state = ?3 AND job = ?4", "state = ?5"),
                    &[&code(State::InDoubt), &lease.job, &code(to)],
                    |_| to,
                )?;
            }
            let intended = if request.is_none() { &progress.intended[..] } else { &[] };
            let parameters: [&dyn ToSql; 3] = [&code(State::Captured), &lease.job, &code(State::InDoubt)];
            let claimed =
                self.shift(intended, ("state = ?3", "job = ?4, state = ?5"), &parameters, |_| {
                    State::InDoubt
                })?;
            Ok(Turn { letters: self.load(&claimed)?, request })
        })
    }

    /// Moves letters by somebody's decision, except those that a running job has in flight.
    /// Archiving remembers the state that it found. Gives how many moved.
    pub fn decide(&self, ids: &[LetterId], from: &[State], to: State) -> Result<u64> {
        self.write(|| {
            let from =
                array(from.iter().copied().filter(|state| *state != to).map(code));
            let change = (
                "state IN (SELECT value FROM json_each(?3)) AND NOT (state = ?4 AND coalesce(job, 0) IN (SELECT value FROM json_each(?5)))",
                "archived_from = CASE WHEN ?7 THEN state END, state = ?6",
            );
            let parameters: [&dyn ToSql; 5] = [
                &from,
                &code(State::InDoubt),
                &array(self.running_jobs()?),
                &code(to),
                &(to == State::Archived),
            ];
            Ok(self.shift(ids, change, &parameters, |_| to)?.len() as u64)
        })
    }

    /// Returns archived letters to the state that they had. Gives how many moved.
    pub fn unarchive(&self, ids: &[LetterId]) -> Result<u64> {
        let change = ("state = ?3", "state = coalesce(archived_from, 0), archived_from = NULL");
        self.write(|| Ok(self.shift(ids, change, &[&code(State::Archived)], |before| before)?.len() as u64))
    }

    /// Applies `assignments` to those of `ids` that meet `condition`; both number their parameters from 3.
    /// `to` gives the state that results, from the one that a letter was archived from. `condition` must not admit it.
    fn shift(
        &self,
        ids: &[LetterId],
        (condition, assignments): (&str, &str),
        parameters: &[&dyn ToSql],
        to: impl Fn(State) -> State,
    ) -> Result<Vec<LetterId>> {
        let run = unbroken_run(ids);
        let list = if run.is_none() { id_array(ids) } else { String::new() };
        let (among, bounds): (_, [&dyn ToSql; 2]) = match &run {
            _ if ids.is_empty() => return Ok(Vec::new()),
            Some([first, last]) => ("id BETWEEN ?1 AND ?2", [first, last]),
            None => ("id IN (SELECT value FROM json_each(?1)) AND ?2", [&list, &true]),
        };
        let all = [&bounds, parameters].concat();
        let query = format!(
            "SELECT id, fingerprint, state, died_at, coalesce(archived_from, 0) FROM letters WHERE {among} AND {condition} ORDER BY id"
        );
        let mut tallies = Tallies::default();
        let moved = self.rows(&query, &all[..], |row| {
            let (id, fingerprint) = (LetterId(row.get(0)?), row.get(1)?);
            tallies.remove(fingerprint, state_at(row, 2)?);
            tallies.add(fingerprint, to(state_at(row, 4)?), id, row.get(3)?);
            Ok(id)
        })?;
        // A failure ends the whole transaction. `OR FAIL` spares SQLite a copy of each page to undo this statement alone.
        self.execute(
            &format!("UPDATE OR FAIL letters SET {assignments} WHERE {among} AND {condition}"),
            &all[..],
        )?;
        tallies.vacated = unbroken_run(&moved);
        tallies.save(self)?;
        Ok(moved)
    }
}
