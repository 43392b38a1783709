//! When the trouble began, and what changed just before.

use super::Evidence;
use crate::Millis;
use crate::text::counted;
use crate::watch::{MINUTE, Period};

const LONGEST_FUSE: Millis = 30 * MINUTE;
/// A deploy is often marked once it has finished.
const MARKED_LATE: Millis = 2 * MINUTE;
const MOST_DEPLOYS: usize = 3;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Deploy {
    pub at: Millis,
    pub what: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Onset {
    pub at: Millis,
    /// How that is known.
    pub by: &'static str,
    /// Marks, the nearest first, and then reconnects.
    pub deploys: Vec<Deploy>,
}

fn is_failing(period: &Period) -> bool {
    let failures: u64 =
        [period.redelivered, period.dead_lettered, period.expired].into_iter().flatten().sum();
    failures * 20 > period.completed.unwrap_or(0)
}

impl Evidence {
    /// `class` is the one behind the first cause, and `alerted` is when a firing alert on the queue began.
    pub fn onset(&self, class: Option<&str>, alerted: Option<Millis>, marks: &[Deploy]) -> Option<Onset> {
        let first_death =
            self.classes.iter().find(|own| Some(own.id.as_str()) == class).map(|own| own.deaths[0]);
        let mut until = self.live.from;
        let unbroken = self.history.iter().rev().take_while(|period| {
            is_failing(period) && std::mem::replace(&mut until, period.from) - period.to <= 2 * MINUTE
        });
        let (at, by) = (first_death.map(|at| (at, "the first letter of its class")).into_iter())
            .chain(alerted.map(|at| (at, "the alert")))
            .min()
            .or_else(|| Some((unbroken.last()?.from, "the history")))
            .or_else(|| {
                is_failing(&self.live).then_some((self.live.from, "this diagnosis alone, so it may be older"))
            })?;
        // Once a crash loop runs, its own reconnects are no deploys.
        let mut reconnects = self.history.iter().filter(|period| period.from <= at).filter_map(|period| {
            let gone = period.departures.filter(|gone| *gone > 0)?;
            Some(Deploy {
                at: period.to.min(at),
                what: format!("{} reconnected or left", counted(gone, "consumer")),
            })
        });
        let is_near = |deploy: &Deploy| (at - LONGEST_FUSE..=at + MARKED_LATE).contains(&deploy.at);
        let nearest = reconnects.rfind(is_near);
        let mut deploys: Vec<_> = marks.iter().filter(|mark| is_near(mark)).cloned().collect();
        deploys.sort_by_key(|deploy| deploy.at.abs_diff(at));
        deploys.truncate(MOST_DEPLOYS);
        deploys.extend(nearest);
        Some(Onset { at, by, deploys })
    }
}
