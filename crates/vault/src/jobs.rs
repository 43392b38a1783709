//! Jobs and their leases.
//!
//! A lease is a lock, which is freed when its holder dies, and a fence number, which every
//! write of the job checks. So a dead job can be resumed at once, and a deposed one cannot write.

use lazaret_core::{Millis, now};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::sql::Lock;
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
    fence: i64,
}

pub struct Lease {
    pub job: JobId,
    fence: i64,
    entry: i64,
    lock: Box<dyn Lock>,
}

impl Lease {
    /// Fails once another process may have the job. Ask before anything is sent.
    pub fn check(&self) -> Result<()> {
        if self.lock.is_held() { Ok(()) } else { Err(Error::LeaseLost(self.job)) }
    }
}

/// The right to do one thing alone.
pub struct Claim(Box<dyn Lock>);

impl Claim {
    /// False once another process may have it.
    pub fn is_held(&self) -> bool {
        self.0.is_held()
    }
}

/// Each run of a job has a lock of its own, so the next never waits for the last to be dropped.
fn lock_name(job: JobId, fence: i64) -> String {
    format!("job-{job}-{fence}")
}

impl Vault {
    /// `None` while another has it.
    pub fn claim(&self, task: &str) -> Result<Option<Claim>> {
        Ok(self
            .db
            .try_lock(&format!("task-{:016x}", xxhash_rust::xxh3::xxh3_64(task.as_bytes())), false)?
            .map(Claim))
    }

    /// From now on, any server on this vault takes the job over if it is interrupted.
    pub fn serve_job(&self, job: JobId, broker: &str) -> Result<()> {
        self.execute(
            "INSERT INTO served_jobs VALUES (?1, ?2) ON CONFLICT (job) DO UPDATE SET broker = ?2",
            (job, broker),
        )
        .map(drop)
    }

    /// `job` now does `task`, a capture that a config file lists.
    pub fn note_listed_job(&self, task: &str, job: JobId) -> Result<()> {
        let statement =
            "INSERT INTO listed_captures VALUES (?1, ?2) ON CONFLICT (task) DO UPDATE SET job = ?2";
        self.execute(statement, (task, job)).map(drop)
    }

    pub fn forget_listed_job(&self, task: &str) -> Result<()> {
        self.execute("DELETE FROM listed_captures WHERE task = ?", [task]).map(drop)
    }

    /// Whether somebody has paused or cancelled the job of `task`, even if that died before it could obey,
    /// or they have resumed it by hand.
    pub fn is_listed_job_halted(&self, task: &str) -> Result<bool> {
        let query = "SELECT count(*) FROM listed_captures JOIN jobs ON id = job WHERE task = ? AND (request IS NOT NULL OR fence > 1 OR state IN (?, ?))";
        Ok(self.value(query, (task, word(JobState::Paused), word(JobState::Cancelled)))? > 0)
    }

    /// Leaves a job as interrupted that ended only because its server is stopping.
    pub fn hand_over(&self, job: JobId) -> Result<()> {
        let is_endless = self.job_plan(job)?["follow"] == true;
        let statement =
            "UPDATE jobs SET state = ?2, ended_at = NULL WHERE id = ?1 AND request IS NULL AND state = ?3";
        self.execute(
            statement,
            (job, word(JobState::Running), word(if is_endless { JobState::Done } else { JobState::Paused })),
        )
        .map(drop)
    }

    /// Servers' jobs that are interrupted, and that nobody has asked to end, each with its broker's name.
    pub fn orphans(&self) -> Result<Vec<(Job, String)>> {
        let query = "SELECT id, broker FROM served_jobs JOIN jobs ON id = job WHERE state = ? AND request IS NULL ORDER BY id";
        let served = self.rows(query, [word(JobState::Running)], |row| <(JobId, String)>::try_from(row))?;
        let jobs =
            served.into_iter().map(|(id, broker)| Ok((self.job(id)?, broker))).collect::<Result<Vec<_>>>()?;
        Ok(jobs.into_iter().filter(|(job, _)| job.state == JobState::Interrupted).collect())
    }

    /// `plan` is all that resuming needs.
    pub fn start_job(&self, kind: &str, title: &str, actor: &str, plan: &Value) -> Result<Lease> {
        self.write(|| {
            let statement = "INSERT INTO jobs (kind, title, actor, state, fence, started_at, report) VALUES (?, ?, ?, '', 0, ?, '{}') RETURNING id";
            let job = self.value(statement, (kind, title, actor, now()))?;
            self.execute("INSERT INTO job_plans VALUES (?, ?)", (job, plan.to_string()))?;
            self.take_lease(job, actor, kind, title)
        })
    }

    /// Only if it is still as `seen`, since what is left to do was planned from that.
    pub fn resume_job(&self, seen: &Job, actor: &str) -> Result<Lease> {
        self.write(|| match self.job(seen.id)? {
            job if job.state == JobState::Running => Err(Error::JobTaken(job.id)),
            job if (job.state, job.fence) != (seen.state, seen.fence) => Err(Error::JobChanged(job.id)),
            job => self.take_lease(job.id, actor, "resume", &job.title),
        })
    }

    fn take_lease(&self, job: JobId, actor: &str, action: &str, title: &str) -> Result<Lease> {
        let statement = "UPDATE jobs SET state = ?, request = NULL, ended_at = NULL, fence = fence + 1 WHERE id = ? RETURNING fence";
        let fence = self.value(statement, (word(JobState::Running), job))?;
        // Whoever resumes it by hand has it for themselves.
        self.execute("DELETE FROM served_jobs WHERE job = ?", [job])?;
        let lock = self.db.try_lock(&lock_name(job, fence), true)?.ok_or(Error::JobTaken(job))?;
        Ok(Lease { job, fence, entry: self.begin_entry(actor, action, title, Some(job))?, lock })
    }

    /// Saves the job's report if the lease still holds, and gives what has been asked of the job.
    pub fn check_in(&self, lease: &Lease, report: &Value) -> Result<Option<Request>> {
        lease.check()?;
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
        self.write(|| {
            self.check_in(lease, report)?;
            self.execute(
                "UPDATE jobs SET state = ?, ended_at = ? WHERE id = ?",
                (word(state), now(), lease.job),
            )?;
            self.end_entry(lease.entry, outcome)
        })
    }

    /// A running job acts on it at its next commit; any other takes the new state now.
    pub fn ask_job(&self, id: JobId, request: Request) -> Result<Job> {
        self.write(|| {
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

    /// For a job that was just read as running. If it has ended or been resumed since, it was not interrupted.
    fn is_alive(&self, job: JobId, fence: i64) -> Result<bool> {
        let query = "SELECT count(*) FROM jobs WHERE id = ? AND fence = ? AND state = ?";
        Ok(self.db.is_locked(&lock_name(job, fence))?
            || self.value(query, (job, fence, word(JobState::Running)))? == 0)
    }

    pub(crate) fn running_jobs(&self) -> Result<Vec<JobId>> {
        let jobs =
            self.rows("SELECT id, fence FROM jobs WHERE state = ?", [word(JobState::Running)], |row| {
                <(JobId, i64)>::try_from(row)
            })?;
        jobs.into_iter()
            .filter_map(|(job, fence)| {
                self.db.is_locked(&lock_name(job, fence)).map(|is_held| is_held.then_some(job)).transpose()
            })
            .collect()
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
            self.rows("SELECT json FROM job_plans WHERE job = ?", [id], |row| row.get::<String>(0))?.pop();
        Ok(serde_json::from_str(&plan.ok_or(Error::NoSuchJob(id))?)?)
    }

    /// The latest first, from the one before job `before`.
    pub fn jobs(&self, before: Option<JobId>, most: u32) -> Result<Vec<Job>> {
        self.jobs_from(before.unwrap_or(JobId::MAX).saturating_sub(1), most)
    }

    fn jobs_from(&self, latest: JobId, most: u32) -> Result<Vec<Job>> {
        let query = "SELECT id, kind, title, actor, state, started_at, ended_at, report, fence FROM jobs WHERE id <= ? ORDER BY id DESC LIMIT ?";
        let rows = self.rows(query, (latest, most), |row| {
            let (id, kind, title, actor, state, started_at, ended_at, report): (
                _,
                _,
                _,
                _,
                String,
                _,
                _,
                String,
            ) = row.try_into()?;
            let (state, report) = (serde_json::from_value(state.into())?, serde_json::from_str(&report)?);
            Ok(Job { id, kind, title, actor, state, started_at, ended_at, report, fence: row.get(8)? })
        })?;
        let judged = |job: Job| match job.state == JobState::Running && !self.is_alive(job.id, job.fence)? {
            true => Ok(Job { state: JobState::Interrupted, ..job }),
            false => Ok(job),
        };
        rows.into_iter().map(judged).collect()
    }
}
