//! A batch of dead letters is captured, edited and replayed under faults, as the manual tells a user to.

use std::time::Duration;

use anyhow::Result;
use lazaret_core::State;
use lazaret_lab::wait_until;
use rustix::process::Signal;
use serde_json::Value;

use super::checker::{Journey, Staged};
use super::cli::{Ran, Running};
use super::fault::{Fault, Operation, Threat};
use super::lane::Lane;
use super::order::{EDIT, Order};
use super::site::Queues;

/// A batch is captured in so many slices, each of which meets one fault, and a rest.
const SLICES: usize = 5;

pub(super) struct Round<'l, 'a> {
    pub(super) lane: &'l mut Lane<'a>,
    pub(super) queues: Queues,
    pub(super) orders: Vec<Order>,
    journey: Journey,
    /// The job that the last run left unfinished.
    unfinished: Option<String>,
}

impl<'l, 'a> Round<'l, 'a> {
    /// The queues are there, and empty.
    pub(super) fn begin(lane: &'l mut Lane<'a>, count: usize, is_quorum: bool) -> Self {
        let (orders, queues) = lane.begin_round(count as u32, is_quorum);
        let site = lane.run.site();
        site.declare(&queues);
        let staged = |order: &Order| {
            let [form, edited] =
                [false, true].map(|is_edited| site.form(*order, Some(&queues.work), is_edited));
            (*order, Staged { form, edited })
        };
        let journey = Journey { staged: orders.iter().map(staged).collect(), ..Journey::default() };
        Self { lane, queues, orders, journey, unfinished: None }
    }

    pub(super) fn stage(&self, orders: &[Order]) {
        self.lane.run.site().stage(&self.queues.dead, Some(&self.queues.work), orders);
    }

    pub(super) fn words(&self, operation: Operation) -> Vec<String> {
        let selection = ["--queue", &self.queues.dead, "--state", "captured"];
        let rest = match operation {
            Operation::Capture => vec![&*self.queues.dead],
            Operation::Edit => [&selection[..], &["--jq", EDIT]].concat(),
            _ => selection.into(),
        };
        [operation.name()].into_iter().chain(rest).map(Into::into).collect()
    }

    /// A user may resume a job that was cut short, or run the command again.
    fn next_words(&mut self, operation: Operation, limit: usize) -> Vec<String> {
        match self.unfinished.take().filter(|_| self.lane.random.bool()) {
            Some(job) => vec!["jobs".into(), "resume".into(), job],
            None => [self.words(operation), vec!["--limit".into(), limit.to_string()]].concat(),
        }
    }

    /// Gives whether the vault shows that the run was cut short in the midst of its work.
    fn look_back(&mut self, operation: Operation, ran: &Ran) -> bool {
        if ran.status == Some(0) {
            return false;
        }
        let latest = |list: &str, words: &[&str]| self.lane.cli.ask(words).report()[list][0].clone();
        if operation == Operation::Edit {
            let entry = latest("history", &["history", "--limit", "1"]);
            return entry["action"] == "edit" && entry["outcome"] == "started, no end recorded";
        }
        let job = latest("jobs", &["jobs", "list", "--limit", "1"]);
        let is_own = job["kind"] == operation.name() && job["title"].to_string().contains(&self.queues.work);
        self.unfinished = (is_own && job["state"] != "done").then(|| job["id"].to_string());
        is_own && job["state"] == "interrupted"
    }

    fn strike_on_the_wire(&mut self, operation: Operation, threat: Threat<'_>, victim: &mut Running) -> bool {
        if !self.lane.wire.await_trip(|| victim.has_ended()) {
            return false;
        }
        let (journey, Queues { work, dead, .. }) = (&mut self.journey, &self.queues);
        self.lane.strike(threat, victim, |lane, site| {
            if operation == Operation::Capture {
                journey.deleted_dead = lane.wire.unacknowledged(&self.orders);
                return site.delete(dead);
            }
            journey.deleted_arriving.extend(lane.wire.unanswered());
            journey.arrived.extend(site.read(work));
            site.delete(work);
        });
        true
    }

    /// An edit uses no broker. It starts to write once it has shown its plan.
    fn strike_an_edit(&mut self, fault: Fault, victim: &mut Running) -> bool {
        wait_until("the edit shows its plan", || victim.has_spoken());
        std::thread::sleep(Duration::from_millis(self.lane.random.u64(..40)));
        victim.signal(Signal::STOP);
        match fault {
            Fault::Kill => victim.kill(),
            Fault::VaultCut => {
                let commits = self.lane.random.usize(1..=4);
                self.lane.cut_vault(commits, victim, |_, victim| victim.signal(Signal::CONT));
            }
            _ => self.lane.fill_vault(victim),
        }
        victim.signal(Signal::CONT);
        true
    }

    fn run_with_a_fault(&mut self, operation: Operation, limit: usize, may_delete: bool) {
        let words = self.next_words(operation, limit);
        let threat = self.lane.threaten(operation, may_delete);
        let fault = threat.fault();
        if operation != Operation::Edit {
            // Each message is seen twice: on its way, and in the answer.
            self.lane.wire.arm(self.lane.random.usize(1..=2 * limit));
        }
        let mut victim = self.lane.cli.spawn(&words);
        let has_struck = match operation {
            Operation::Edit => self.strike_an_edit(fault, &mut victim),
            _ => self.strike_on_the_wire(operation, threat, &mut victim),
        };
        let ran = victim.wait();
        self.lane.note(&words, &ran);
        let was_cut_short = self.look_back(operation, &ran);
        let has_hit = match fault {
            Fault::Kill => ran.status.is_none() && was_cut_short,
            Fault::FullVault | Fault::VaultCut => ran.report()["error"].to_string().contains("vault"),
            _ => true,
        };
        self.lane.count(fault, operation, has_struck && has_hit);
        if fault == Fault::DeletedQueue {
            self.lane.run.site().declare(&self.queues);
        }
    }

    /// Runs it, without faults of its own, until nothing is left to do.
    pub(super) fn complete(&mut self, operation: Operation) {
        wait_until(&format!("the {} is complete", operation.name()), || {
            let words = self.next_words(operation, u32::MAX as usize);
            drop(self.lane.run.site());
            let ran = self.lane.cli.spawn(&words).wait();
            self.lane.note(&words, &ran);
            let report = ran.report();
            let is_complete = match operation {
                Operation::Capture => ran.status == Some(0) && report["remaining"] == 0,
                Operation::Edit => report["edited"] != Value::Null,
                _ => ran.status == Some(0),
            };
            if !is_complete {
                self.look_back(operation, &ran);
                // ActiveMQ forgets at a restart a queue that has never held a message.
                self.lane.run.site().declare(&self.queues);
            }
            is_complete && words[0] != "jobs"
        });
    }

    /// Gathers where the orders are now, and deletes the queues.
    pub(super) fn end(mut self) -> Journey {
        let site = self.lane.run.site();
        self.journey.still_dead = site.read(&self.queues.dead);
        self.journey.arrived.extend(site.read(&self.queues.work));
        [&self.queues.work, &self.queues.dead].into_iter().for_each(|queue| site.delete(queue));
        drop(site);
        let never_acknowledged = self.lane.wire.unacknowledged(&self.orders);
        self.journey.deleted_dead.retain(|order| never_acknowledged.contains(order));
        Journey { letters: self.lane.cli.letters(&self.queues.dead), ..self.journey }
    }
}

pub(super) fn run(lane: &mut Lane<'_>) -> Result<()> {
    let (is_quorum, slice) = (lane.random.bool(), lane.run.arguments.slice as usize);
    let mut round = Round::begin(lane, (SLICES + 1) * slice, is_quorum);
    round.stage(&round.orders);
    (1..=SLICES).for_each(|part| round.run_with_a_fault(Operation::Capture, slice, part == SLICES));
    round.complete(Operation::Capture);
    (1..=2).for_each(|part| round.run_with_a_fault(Operation::Edit, part * 2 * slice, false));
    round.complete(Operation::Edit);
    (1..SLICES).for_each(|part| round.run_with_a_fault(Operation::Replay, slice, part == 2));
    round.complete(Operation::Replay);
    // A restart may have brought messages back.
    round.complete(Operation::Capture);
    let journey = round.end();
    lane.expect(&journey.check(), &[])?;

    let letters = || journey.letters.iter();
    let twins = letters().filter(|letter| letter.is_second_delivery()).count();
    let doubtful = letters().filter(|letter| letter.state == State::InDoubt).count() - twins;
    let mut tally = lane.run.tally();
    tally.add("dead letters staged", journey.staged.len());
    tally.add(
        "dead letters that went with a deleted queue",
        journey.staged.len() + twins - journey.letters.len(),
    );
    tally.add("dead letters captured again, and marked", twins);
    tally.add("dead letters left in doubt by a replay", doubtful);
    tally.add("dead letters that reached their queue", journey.arrived.len());
    Ok(())
}
