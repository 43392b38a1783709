//! The detectors on a simulated clock.
#![allow(clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

mod faults;
mod world;

use lazaret_core::Millis;
use lazaret_core::watch::{Accounting, Alert, MINUTE, Recalled, SECOND, Watcher};
use world::{DAY, STEP, World};

struct Run {
    world: World,
    watcher: Watcher,
    recalled: Recalled,
}

impl Run {
    fn of(world: World) -> Self {
        Self { world, watcher: Watcher::default(), recalled: Recalled::default() }
    }

    /// Gives the alerts that changed.
    fn watch(&mut self, time: Millis) -> Vec<Alert> {
        let mut changes = Vec::new();
        for _ in 0..time / STEP {
            changes.extend(self.watcher.observe(self.world.advance(), &self.recalled));
            self.watcher.take_periods();
        }
        changes
    }

    fn miss(&mut self, time: Millis) -> Vec<Alert> {
        (0..time / STEP).flat_map(|_| self.watcher.miss(self.world.advance().at, "refused")).collect()
    }

    /// Lazaret is down for `time`, and then has only what it had saved.
    fn restart_watcher(&mut self, time: Millis) {
        let saved = |(queue, habits): (&std::sync::Arc<str>, _)| {
            (queue.to_string(), serde_json::from_value(serde_json::json!(habits)).unwrap())
        };
        let (firing, habits) =
            (self.watcher.firing().cloned().collect(), self.watcher.habits().map(saved).collect());
        (0..time / STEP).for_each(|_| _ = self.world.advance());
        self.watcher = Watcher::resume(firing, habits, self.world.reading.at);
    }
}

/// The detectors were tuned on seeds below 2000. `LAZARET_TEST_SEED` runs another.
fn healthy_week(seed: u64, accounting: Accounting) {
    let seed = std::env::var("LAZARET_TEST_SEED").map_or(seed, |seed| seed.parse().unwrap());
    let (mut run, mut alerts) = (Run::of(World::new(seed, 200, accounting)), Vec::new());
    for day in 0..7 {
        alerts.extend(run.watch(DAY));
        match day % 3 {
            0 => {
                alerts.extend(run.miss(40 * SECOND));
                run.world.restart();
            }
            1 => run.restart_watcher(20 * MINUTE),
            _ => run.world.restart(),
        }
    }
    alerts.retain(|alert| alert.resolved_at.is_none());
    let said: Vec<_> =
        alerts.iter().map(|alert| format!("{:?} {}", alert.finding.key, alert.finding.summary)).collect();
    assert!(said.is_empty(), "{} alerts:\n{}", said.len(), said.join("\n"));
    let signals = run.watcher.signals();
    assert!(
        signals.iter().filter(|queue| queue.completed > Some(0.0)).count() > 100,
        "the week had too little traffic"
    );
}

#[test]
fn a_healthy_week_on_rabbitmq_raises_no_alert() {
    healthy_week(2001, Accounting::Acks);
}

#[test]
fn a_healthy_week_on_activemq_raises_no_alert() {
    healthy_week(2002, Accounting::Dequeues);
}
