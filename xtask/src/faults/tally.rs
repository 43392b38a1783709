//! What a run has done and seen.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::fault::{Fault, Operation};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Store {
    Sqlite,
    Postgres,
}

#[derive(Default)]
pub(super) struct Tally {
    /// The guard has no vault.
    pub(super) hits: Vec<(Fault, Operation, Option<Store>)>,
    figures: BTreeMap<&'static str, usize>,
}

impl Tally {
    pub(super) fn add(&mut self, figure: &'static str, count: usize) {
        *self.figures.entry(figure).or_default() += count;
    }

    pub(super) fn raise(&mut self, figure: &'static str, count: usize) {
        let most = self.figures.entry(figure).or_default();
        *most = count.max(*most);
    }

    fn row(&self, name: &str, fault: Option<Fault>) -> String {
        let hits = || self.hits.iter().filter(|hit| fault.is_none_or(|fault| hit.0 == fault));
        let by_operation = Operation::ALL.map(|operation| hits().filter(|hit| hit.1 == operation).count());
        let by_store =
            [Store::Sqlite, Store::Postgres].map(|store| hits().filter(|hit| hit.2 == Some(store)).count());
        let counts = [hits().count()].into_iter().chain(by_operation).chain(by_store);
        counts.fold(format!("{name:24}"), |row, count| format!("{row}{count:>11}"))
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut heading = format!("{:24}{:>11}", "fault", "all");
        for column in Operation::ALL.map(Operation::name).into_iter().chain(["SQLite", "PostgreSQL"]) {
            write!(heading, "{column:>11}")?;
        }
        writeln!(f, "{heading}")?;
        Fault::ALL
            .into_iter()
            .try_for_each(|fault| writeln!(f, "{}", self.row(fault.name(), Some(fault))))?;
        writeln!(f, "{}", self.row("all", None))?;
        self.figures.iter().try_for_each(|(figure, count)| writeln!(f, "{count:>8} {figure}"))
    }
}
