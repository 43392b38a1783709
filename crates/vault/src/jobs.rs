//! Jobs and their leases.
//!
//! A lease is a file lock, which the system frees when its holder dies, and a fence number, which every
//! write of the job checks. So a dead job can be resumed at once, and a deposed one cannot write.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use lazaret_core::{Millis, now};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::open::file_error;
use crate::{Error, Result, Vault};

pub type JobId = i64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Running,
    /// Its process died.
    Interrupted,
    Paused,
    /// It held letters back by itself.
    Stopped,
    Failed,
    Cancelled,
    Done,
}

/// What somebody has asked of a running job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    Pause,
    Cancel,
}

impl Request {
    pub fn end_state(self) -> JobState {
        match self {
            Self::Pause => JobState::Paused,
            Self::Cancel => JobState::Cancelled,
        }
    }
}

fn word(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(Into::into)).unwrap_or_default()
}

impl std::fmt::Display for JobState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&word(self))
    }
}

#[derive(Debug, Clone)]
pub struct Job {
    pub id: JobId,
    pub kind: String,
    pub title: String,
    pub actor: String,
    pub state: JobState,
    pub started_at: Millis,
    pub ended_at: Option<Millis>,
    pub report: Value,
}

#[derive(Debug)]
pub struct Lease {
    pub job: JobId,
    fence: i64,
    entry: i64,
    _lock: File,
    lock_path: PathBuf,
}

impl Vault {
    /// `plan` is all that resuming needs.
    pub fn start_job(&self, kind: &str, title: &str, actor: &str, plan: &Value) -> Result<Lease> {
        self.write(|_| {
            let statement = "INSERT INTO jobs (kind, title, actor, state, fence, started_at, report) VALUES (?, ?, ?, '', 0, ?, '{}')";
            self.execute(statement, (kind, title, actor, now()))?;
            let job = self.db.last_insert_rowid();
            self.execute("INSERT INTO job_plans VALUES (?, ?)", (job, plan.to_string()))?;
            self.take_lease(job, actor, kind, title)
        })
    }

    pub fn resume_job(&self, id: JobId, actor: &str) -> Result<Lease> {
        self.write(|_| match self.job(id)? {
            job if job.state == JobState::Running => Err(Error::JobTaken(id)),
            job => self.take_lease(id, actor, "resume", &job.title),
        })
    }

    fn take_lease(&self, job: JobId, actor: &str, action: &str, title: &str) -> Result<Lease> {
        let (lock, lock_path) = self.lock_file(&format!("job-{job}"))?;
        // Only a passing look by `is_alive` can be in the way, as the job is known not to be running.
        lock.lock().map_err(file_error(&lock_path))?;
        let statement = "UPDATE jobs SET state = ?, request = NULL, ended_at = NULL, fence = fence + 1 WHERE id = ? RETURNING fence";
        let fence = self.db.query_row(statement, (word(JobState::Running), job), |row| row.get(0))?;
        Ok(Lease {
            job,
            fence,
            entry: self.begin_entry(actor, action, title, Some(job))?,
            _lock: lock,
            lock_path,
        })
    }

    /// Saves the job's report if the lease still holds, and gives what has been asked of the job.
    pub fn check_in(&self, lease: &Lease, report: &Value) -> Result<Option<Request>> {
        let query = "SELECT request FROM jobs WHERE id = ? AND fence = ?";
        let request: Option<String> = self
            .rows(query, [lease.job, lease.fence], |row| row.get(0))?
            .pop()
            .ok_or(Error::JobTaken(lease.job))?;
        self.execute(
            "UPDATE jobs SET report = ?3 WHERE id = ?1 AND fence = ?2 AND report <> ?3",
            (lease.job, lease.fence, report.to_string()),
        )?;
        Ok(request.map(|request| serde_json::from_value(request.into())).transpose()?)
    }

    pub fn end_job(&self, lease: &Lease, state: JobState, report: &Value, outcome: &str) -> Result<()> {
        self.write(|_| {
            self.check_in(lease, report)?;
            self.execute(
                "UPDATE jobs SET state = ?, ended_at = ? WHERE id = ?",
                (word(state), now(), lease.job),
            )?;
            self.end_entry(lease.entry, outcome)?;
            // A job that is resumed at once then gets a new file, and does not wait for this lease to be dropped.
            let _ = fs::remove_file(&lease.lock_path);
            Ok(())
        })
    }

    /// A running job acts on it at its next commit; any other takes the new state now.
    pub fn ask_job(&self, id: JobId, request: Request) -> Result<Job> {
        self.write(|_| {
            match self.job(id)?.state {
                JobState::Running => {
                    self.execute("UPDATE jobs SET request = ? WHERE id = ?", (word(request), id))?
                }
                JobState::Done | JobState::Cancelled => 0,
                _ => {
                    self.execute("UPDATE jobs SET state = ? WHERE id = ?", (word(request.end_state()), id))?
                }
            };
            self.job(id)
        })
    }

    fn is_alive(&self, job: JobId) -> bool {
        let lock = File::open(self.sibling("-locks").join(format!("job-{job}")));
        lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub(crate) fn running_jobs(&self) -> Result<Vec<JobId>> {
        let mut jobs =
            self.rows("SELECT id FROM jobs WHERE state = ?", [word(JobState::Running)], |row| row.get(0))?;
        jobs.retain(|job| self.is_alive(*job));
        Ok(jobs)
    }

    /// The jobs of `kind` that are running, each with its plan.
    pub fn running_plans(&self, kind: &str) -> Result<Vec<(JobId, Value)>> {
        let mut plans = Vec::new();
        for id in self.running_jobs()? {
            if self.job(id)?.kind == kind {
                plans.push((id, self.job_plan(id)?));
            }
        }
        Ok(plans)
    }

    pub fn job(&self, id: JobId) -> Result<Job> {
        self.jobs_from(id, 1)?.pop().filter(|job| job.id == id).ok_or(Error::NoSuchJob(id))
    }

    pub fn job_plan(&self, id: JobId) -> Result<Value> {
        let plan =
            self.rows("SELECT json FROM job_plans WHERE job = ?", [id], |row| row.get::<_, String>(0))?.pop();
        Ok(serde_json::from_str(&plan.ok_or(Error::NoSuchJob(id))?)?)
    }

    /// The latest first, from the one before job `before`.
    pub fn jobs(&self, before: Option<JobId>, most: u32) -> Result<Vec<Job>> {
        self.jobs_from(before.unwrap_or(JobId::MAX).saturating_sub(1), most)
    }

    fn jobs_from(&self, latest: JobId, most: u32) -> Result<Vec<Job>> {
        let query = "SELECT id, kind, title, actor, state, started_at, ended_at, report FROM jobs WHERE id <= ? ORDER BY id DESC LIMIT ?";
        let rows =
            self.rows(query, (latest, most), |row| <(_, _, _, _, String, _, _, String)>::try_from(row))?;
        let read = |(id, kind, title, actor, state, started_at, ended_at, report): (
            _,
            _,
            _,
            _,
            String,
            _,
            _,
            String,
        )| {
            let state = match serde_json::from_value(state.into())? {
                JobState::Running if !self.is_alive(id) => JobState::Interrupted,
                state => state,
            };
            Ok(Job {
                id,
                kind,
                title,
                actor,
                state,
                started_at,
                ended_at,
                report: serde_json::from_str(&report)?,
            })
        };
        rows.into_iter().map(read).collect()
    }
}
