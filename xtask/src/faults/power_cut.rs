//! The ack follows the fsync, which `kill -9` cannot show, as the system's cache outlives a process.
//!
//! From a trace of the real binary, the vault is rebuilt as a power cut would have left it at each ack and
//! each publish: with nothing but what had been synced. That vault must know of the message already.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use lazaret_core::State;
use lazaret_lab::install;

use super::fault::Operation;
use super::lane::Lane;
use super::order::Order;
use super::round::Round;
use super::tap::{Sight, Tap};
use super::trace::{self, Deed, Step};

/// Of a vault, by name.
type Files = BTreeMap<String, Vec<u8>>;

fn files_in(folder: &Path) -> Result<Files> {
    let files = fs::read_dir(folder)?.flatten().filter(|entry| entry.path().is_file());
    files.map(|file| Ok((file.file_name().to_string_lossy().into(), fs::read(file.path())?))).collect()
}

/// What was on disk, each time that acks or publishes left. With `syncs_lag`, every sync is taken to end just after those.
fn disks(steps: &[Step], folder: &Path, before: &Files, syncs_lag: bool) -> Vec<(Files, Vec<Order>)> {
    let [mut written, mut syncing, mut synced, mut lagging] = [(); 4].map(|()| before.clone());
    let (mut taps, mut disks) = (BTreeMap::<_, Tap>::new(), Vec::<(Files, Vec<Order>)>::new());
    for Step { path, deed } in steps {
        let name = Path::new(path)
            .strip_prefix(folder)
            .ok()
            .and_then(Path::to_str)
            .filter(|name| !name.is_empty() && !name.contains('/'));
        match (deed, name.map(String::from)) {
            (Deed::Write { offset, bytes }, Some(name)) => {
                let file = written.entry(name).or_default();
                file.resize(file.len().max(offset + bytes.len()), 0);
                file[*offset..][..bytes.len()].copy_from_slice(bytes);
            }
            (Deed::Truncate(length), Some(name)) => written.entry(name).or_default().resize(*length, 0),
            (Deed::Remove, Some(name)) => _ = (written.remove(&name), synced.remove(&name)),
            (Deed::SyncBegins, Some(name)) => {
                _ = syncing.insert(name.clone(), written.entry(name).or_default().clone())
            }
            (Deed::SyncEnds, Some(name)) => synced.extend(syncing.remove_entry(&name)),
            (Deed::Pass(direction, bytes), _) => {
                let sights = taps.entry(path).or_default().feed(*direction, bytes);
                let left = sights.into_iter().filter_map(|sight| match sight {
                    Sight::Acknowledged(order) | Sight::Published(order) => Some(order),
                    _ => None,
                });
                let left: Vec<_> = left.collect();
                if !left.is_empty() {
                    let earlier = std::mem::replace(&mut lagging, synced.clone());
                    disks.push((if syncs_lag { earlier } else { synced.clone() }, left));
                }
            }
            _ => {}
        }
    }
    disks
}

/// The orders that left before the vault on `disk` held them in `state`.
fn too_early(round: &Round<'_, '_>, (disk, left): &(Files, Vec<Order>), state: State) -> Result<Vec<Order>> {
    let folder = tempfile::tempdir()?;
    disk.iter().try_for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes))?;
    let letters = round.lane.cli.on_file(&folder.path().join("vault.db")).letters(&round.queues.dead);
    let known: BTreeSet<_> = letters
        .iter()
        .filter(|letter| letter.state == state)
        .map(|letter| letter.delivered.order())
        .collect();
    Ok(left.iter().copied().filter(|order| !known.contains(&Some(*order))).collect())
}

fn check(round: &mut Round<'_, '_>, operation: Operation, state: State) -> Result<()> {
    let folder = Path::new(&round.lane.cli.vault).parent().unwrap().canonicalize()?;
    let (before, log, mut strace) = (files_in(&folder)?, tempfile::NamedTempFile::new()?, install::strace()?);
    strace.args(trace::OPTIONS).arg("-o").arg(log.path());
    let ran = round.lane.cli.spawn_by(strace, &round.words(operation)).wait();
    ensure!(ran.status == Some(0), "the traced {} failed: {}{}", operation.name(), ran.out, ran.err);
    let steps = trace::steps(&fs::read_to_string(log.path())?);

    let (real, mut seen) = (disks(&steps, &folder, &before, false), Vec::<Order>::new());
    for disk in &real {
        let early = too_early(round, disk, state)?;
        ensure!(early.is_empty(), "in a {}, {early:?} left before the vault had synced", operation.name());
        seen.extend(&disk.1);
    }
    seen.sort();
    ensure!(seen == round.orders, "the trace shows {} of {} orders leaving", seen.len(), round.orders.len());
    let lagging = disks(&steps, &folder, &before, true);
    ensure!(
        too_early(round, &lagging[0], state)? == lagging[0].1,
        "a sync that ends too late went unnoticed"
    );
    round.lane.run.tell(format_args!(
        "A power cut at each of the {} writes of acks or messages in a {} would have found the vault ahead.",
        real.len(),
        operation.name()
    ));
    Ok(())
}

pub(super) fn run(lane: &mut Lane<'_>) -> Result<()> {
    let mut round = Round::begin(lane, 60, true);
    round.stage(&round.orders);
    check(&mut round, Operation::Capture, State::Captured)?;
    round.complete(Operation::Edit);
    check(&mut round, Operation::Replay, State::InDoubt)?;
    let found = round.end().check();
    lane.expect(&found, &[])
}
