use lazaret_topology::{Flow, Queue, Role};

use super::{BLANK, Rule};
use crate::check::rabbitmq::{Scene, automatic_cause};
use crate::check::{Finding, Severity};

pub(super) const RULE: Rule = Rule {
    name: "dead-letter-cycle",
    severities: &[Severity::Loss],
    summary: "Dead letters come back to a queue that they died in, and are dropped",
    explanation: "The broker drops a message rather than dead-letter it into a queue that it has died in, unless a consumer rejected it on
the way. A delivery limit is no rejection. So where a quorum work queue retries through a wait queue, a message that
reaches the limit, say because it crashes its consumer, is dropped on its first lap. The same goes for a lap of TTLs.

**Fix.** For a delivery limit, lift it and have the consumer reject without requeue, or dead-letter into a queue that
does not lead back. For a TTL or a length limit, take it off one of the queues.",
    rabbitmq: Some(check),
    ..BLANK
};

/// Delay ladders have up to 28 steps.
const LONGEST_LAP: usize = 64;

/// The queues of the lap that leads from `start` back to it, if each passes messages on by itself and none keeps a copy.
fn lap<'a>(scene: &Scene<'a>, start: &'a Queue, first: &Flow<'a>) -> Option<Vec<&'a Queue>> {
    let passes_on = |queue: &&Queue| {
        queue.settings.dead_letter_exchange.is_some() && automatic_cause(scene, queue).is_some()
    };
    let (mut lap, mut flow) = (vec![start], first);
    while lap.len() <= LONGEST_LAP {
        let mut targets = flow.to.queues.iter().filter_map(|name| scene.topology.queue(name));
        if targets.clone().any(|queue| queue.role == Role::DeadLetter && !passes_on(&queue)) {
            return None;
        }
        if flow.to.queues.contains(start.name.as_str()) {
            return Some(lap);
        }
        let next = targets.find(passes_on)?;
        lap.push(next);
        flow = scene.flows.next(next, flow.key)?;
    }
    None
}

fn check<'a>(scene: &Scene<'a>, queue: &'a Queue) -> Option<Finding> {
    let cause = automatic_cause(scene, queue)?;
    // One finding for each lap, at its work queue. A dead-letter queue that leads to itself has rules of its own.
    let rank = |queue: &&'a Queue| (queue.role != Role::Work, &queue.name);
    let is_own = |lap: &Vec<&'a Queue>| {
        lap.iter().map(rank).min() == Some(rank(&queue)) && (lap.len() > 1 || queue.role != Role::DeadLetter)
    };
    let lap = scene.flows.leaving(queue).filter_map(|flow| lap(scene, queue, flow)).find(is_own)?;
    let path = lap.iter().chain([&queue]).map(|queue| queue.name.as_str()).collect::<Vec<_>>().join(" → ");
    let message = format!(
        "A message that dies by its {cause} goes {path}. As no consumer rejected it, the broker drops it instead of bringing it back"
    );
    Some(match Scene::work_limit(queue).filter(|limit| !scene.reach.is_safe(Some(*limit))) {
        Some(_) => {
            let fix = "Lift the delivery limit and reject without requeue, or dead-letter into a queue that does not lead back";
            scene.mend(Finding::new(Severity::Loss, message, fix), queue, scene.lifted(), |settings| {
                scene.reach.is_safe(settings.delivery_limit)
            })
        }
        None => Finding::new(
            Severity::Loss,
            message,
            format!("Take its {cause} off, or dead-letter into a queue that does not lead back"),
        ),
    })
}
