//! When each class's letters died, in a time that does not grow with the vault.

use foldhash::HashMap;
use lazaret_core::{LetterId, Millis, Result};
use lazaret_vault::{ClassCount, Filter, Vault};
use serde::Serialize;

const BARS: usize = 24;
/// A class of up to so many letters is counted exactly.
const EXACT_UP_TO: u64 = 200;
const PROBES: i64 = 1500;

/// Letters by the time of their death, in equal spans from the class's first to its last.
#[derive(Debug, Serialize)]
pub struct Trend {
    pub letters: Vec<u64>,
    pub estimated: bool,
}

/// The deaths among letters that lie evenly over the selection, by class.
pub(super) struct Probes(HashMap<String, Vec<Millis>>);

impl Probes {
    pub(super) fn take(vault: &Vault, filter: &Filter) -> Result<Self> {
        let (scan, mut deaths) = (vault.scan(filter)?, HashMap::<_, Vec<_>>::default());
        let (first, all) = (scan.after.0 + 1, (scan.last.0 - scan.after.0).max(0));
        // A fixed stride would keep hitting the same class where causes take turns.
        let (probes, mut random) = (all.min(PROBES), fastrand::Rng::with_seed(0));
        let ids: Vec<_> = (0..probes)
            .map(|probe| LetterId(first + random.i64(all * probe / probes..all * (probe + 1) / probes)))
            .collect();
        for row in vault.rows_of(&ids)?.into_iter().filter(|row| scan.admits(row)) {
            deaths.entry(row.kind.class.to_string()).or_default().push(row.died_at);
        }
        Ok(Self(deaths))
    }

    /// `filter` admits the one class. `None` if no probe met it.
    pub(super) fn trend(&self, vault: &Vault, filter: &Filter, count: &ClassCount) -> Result<Option<Trend>> {
        let deaths = match count.letters() <= EXACT_UP_TO {
            true => vault
                .next_rows(&mut vault.scan(filter)?, EXACT_UP_TO as usize)?
                .iter()
                .map(|row| row.died_at)
                .collect(),
            false => filter.classes.first().and_then(|class| self.0.get(class)).cloned().unwrap_or_default(),
        };
        let ([first, last], mut bars, seen) =
            (count.deaths.unwrap_or_default(), [0; BARS], deaths.len() as u64);
        for death in deaths {
            let bar = i128::from(death.saturating_sub(first)) * BARS as i128
                / (i128::from(last.saturating_sub(first)) + 1);
            bars[bar.clamp(0, BARS as i128 - 1) as usize] += count.letters();
        }
        Ok((seen > 0).then(|| Trend {
            letters: bars.map(|bar| bar / seen).into(),
            estimated: seen != count.letters(),
        }))
    }
}
