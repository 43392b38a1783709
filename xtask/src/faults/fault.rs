//! The faults, and how each is brought about.

use std::process::Command;
use std::sync::{RwLockReadGuard, RwLockWriteGuard};
use std::thread::sleep;
use std::time::Duration;

use super::cli::Running;
use super::lane::{Lane, Vault};
use super::site::{Resource, Site};

/// A quorum queue that was declared just before a crash can come back empty, or without a leader for good.
const NEW_QUEUES_SETTLE: Duration = Duration::from_millis(1500);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Capture,
    Edit,
    Replay,
    Guard,
}

impl Operation {
    pub(super) const ALL: [Self; 4] = [Self::Capture, Self::Edit, Self::Replay, Self::Guard];

    pub(super) fn name(self) -> &'static str {
        ["capture", "edit", "replay", "guard"][self as usize]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    Kill,
    Cut,
    Stall,
    Restart,
    Alarm(Resource),
    FullVault,
    /// The connection to PostgreSQL, at a commit.
    VaultCut,
    DeletedQueue,
}

impl Fault {
    pub(super) const ALL: [Self; 9] = [
        Self::Kill,
        Self::Cut,
        Self::Stall,
        Self::Restart,
        Self::Alarm(Resource::Memory),
        Self::Alarm(Resource::Disk),
        Self::FullVault,
        Self::VaultCut,
        Self::DeletedQueue,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Kill => "kill -9",
            Self::Cut => "cut connection",
            Self::Stall => "stalled connection",
            Self::Restart => "broker restart",
            Self::Alarm(Resource::Memory) => "memory alarm",
            Self::Alarm(Resource::Disk) => "disk alarm",
            Self::FullVault => "full vault disk",
            Self::VaultCut => "cut vault connection",
            Self::DeletedQueue => "deleted queue",
        }
    }

    /// What holds up every lane is rare. Restarts are not drawn, but fall due.
    fn weight(self, operation: Operation, vault: &Vault, may_delete: bool) -> usize {
        match (self, operation, vault) {
            (Self::Kill, ..) => 10,
            (Self::FullVault, _, Vault::File(_)) => 6,
            (Self::FullVault, _, Vault::Server { .. }) => 2,
            (Self::VaultCut, _, Vault::Server { .. }) => 5,
            (_, Operation::Edit, _) => 0,
            (Self::Cut, ..) => 9,
            (Self::Stall, ..) => 4,
            (Self::Alarm(_), ..) => 1,
            (Self::DeletedQueue, ..) if may_delete => 10,
            _ => 0,
        }
    }
}

/// A fault that is about to strike, with as much of the broker as it needs. That is taken before the
/// operation starts, so that no waiting for other lanes comes between the trip and the fault.
pub(super) enum Threat<'a> {
    Local(Fault),
    Deletion(RwLockReadGuard<'a, Box<dyn Site>>),
    Alarm(Resource, RwLockWriteGuard<'a, Box<dyn Site>>),
    Restart(RwLockWriteGuard<'a, Box<dyn Site>>),
}

impl Threat<'_> {
    pub(super) fn fault(&self) -> Fault {
        match self {
            Self::Local(fault) => *fault,
            Self::Deletion(_) => Fault::DeletedQueue,
            Self::Alarm(resource, _) => Fault::Alarm(*resource),
            Self::Restart(_) => Fault::Restart,
        }
    }
}

impl<'a> Lane<'a> {
    pub(super) fn threaten(&mut self, operation: Operation, may_delete: bool) -> Threat<'a> {
        let (run, mut site) = (self.run, None);
        let lots = Fault::ALL.map(|fault| vec![fault; fault.weight(operation, &self.vault, may_delete)]);
        let drawn = self.random.choice(lots.concat()).unwrap();
        if operation != Operation::Edit && run.is_restart_due() {
            // Another lane may have seen to it meanwhile.
            site = Some(run.site.write().unwrap()).filter(|_| run.is_restart_due());
        }
        match (site, drawn) {
            (Some(site), _) => {
                sleep(NEW_QUEUES_SETTLE);
                Threat::Restart(site)
            }
            (None, Fault::Alarm(resource)) => Threat::Alarm(resource, run.site.write().unwrap()),
            (None, Fault::DeletedQueue) => Threat::Deletion(run.site()),
            (None, fault) => {
                drop(run.site());
                Threat::Local(fault)
            }
        }
    }

    fn moment(&mut self, most_millis: u64) -> Duration {
        Duration::from_micros(self.random.u64(..most_millis * 1000))
    }

    /// Either `end` meets bytes that are held back and then lost, or it comes while they are being dealt with.
    fn end_midway(&mut self, end: impl FnOnce()) {
        if self.random.bool() {
            end();
            self.wire.cut();
        } else {
            self.wire.release();
            sleep(self.moment(25));
            end();
        }
    }

    /// Call it once the wire has tripped. `delete` runs while nothing passes.
    pub(super) fn strike(
        &mut self,
        threat: Threat<'_>,
        victim: &mut Running,
        delete: impl FnOnce(&Self, &dyn Site),
    ) {
        match threat {
            Threat::Local(Fault::Kill) => self.end_midway(|| victim.kill()),
            Threat::Local(Fault::Cut) => self.wire.cut(),
            Threat::Local(Fault::Stall) => {
                let longest = self.run.arguments.longest_stall;
                let is_long = self.random.u8(..12) == 0;
                sleep(if is_long {
                    Duration::from_secs(longest)
                } else {
                    self.moment(longest.min(5) * 1000)
                });
            }
            Threat::Local(Fault::VaultCut) => {
                let commits = self.random.usize(1..=4);
                self.cut_vault(commits, victim, |lane, _| lane.wire.release());
            }
            Threat::Local(_) => self.fill_vault(victim),
            Threat::Deletion(site) => delete(self, &**site),
            Threat::Alarm(resource, site) => {
                let lasts = self.moment(1000) + Duration::from_millis(200);
                site.starve(resource, &|| {
                    self.wire.release();
                    sleep(lasts);
                });
            }
            Threat::Restart(mut site) => {
                self.run.note_restart();
                self.end_midway(|| site.kill());
                site.boot();
            }
        }
        self.wire.release();
    }

    /// `go_on` lets the victim get to its next commits.
    pub(super) fn cut_vault(
        &self,
        commits: usize,
        victim: &mut Running,
        go_on: impl FnOnce(&Self, &mut Running),
    ) {
        let Vault::Server { wire, .. } = &self.vault else { return };
        wire.arm(commits);
        go_on(self, victim);
        if wire.await_trip(|| victim.has_ended()) {
            wire.cut();
        }
    }

    /// Only root could mount a small disk, so the writer's limit on the size of files stands in for one.
    pub(super) fn fill_vault(&mut self, victim: &mut Running) {
        match &self.vault {
            Vault::File(folder) if !victim.has_ended() => {
                let log = folder.path().join("vault.db-wal").metadata().map_or(0, |log| log.len());
                let limit = format!("--fsize={}:", log + self.random.u64(..100_000));
                Command::new("prlimit").args(["--pid", &victim.id().to_string(), &limit]).output().unwrap();
            }
            Vault::Server { url, .. } => self.run.postgres.refuse_writes(url),
            _ => {}
        }
    }
}
