//! Letters that probably died only because they were prefetched beside one that crashes its consumer.
//!
//! A crash returns all that the consumer held, so those messages reach the delivery limit together. The
//! sign is an ordinary body that died at the limit at the same moment as an odd one.

use std::collections::BTreeSet;

use foldhash::HashMap;
use lazaret_core::{Millis, Result};
use lazaret_vault::{Filter, StoredClass, Vault};

/// Deaths are timed to the second.
const TOGETHER: Millis = 1000;
const MOST_CRASHES: usize = 10_000;

pub struct Bystanders {
    /// For each ordinary class, the odd classes of its origin that also died at the limit.
    suspects: HashMap<String, Vec<String>>,
    crash_times: HashMap<String, BTreeSet<Millis>>,
}

impl Bystanders {
    pub fn among<'a>(classes: impl Iterator<Item = &'a StoredClass>) -> Self {
        let mut by_origin: HashMap<_, [Vec<String>; 2]> = HashMap::default();
        for StoredClass { id, description, .. } in classes.filter(|class| class.description.cause.is_crash())
        {
            by_origin.entry(&description.cause.origin).or_default()[usize::from(description.ordinary)]
                .push(id.clone());
        }
        let pairs = by_origin.into_values().filter(|[odd, _]| !odd.is_empty());
        let suspects = pairs
            .flat_map(|[odd, ordinary]| ordinary.into_iter().map(move |class| (class, odd.clone())))
            .collect();
        Self { suspects, crash_times: HashMap::default() }
    }

    pub fn is_likely(&mut self, vault: &Vault, class: &str, died_at: Millis) -> Result<bool> {
        let Some(suspects) = self.suspects.get(class) else { return Ok(false) };
        if !self.crash_times.contains_key(class) {
            let mut scan = vault.scan(&Filter { classes: suspects.clone(), ..Filter::default() })?;
            self.crash_times.insert(
                class.into(),
                vault.next_rows(&mut scan, MOST_CRASHES)?.iter().map(|row| row.died_at).collect(),
            );
        }
        Ok(self.crash_times[class].range(died_at - TOGETHER..=died_at + TOGETHER).next().is_some())
    }

    /// Among the letters of `class` that `filter` admits.
    pub(super) fn count(&mut self, vault: &Vault, class: &str, filter: &Filter) -> Result<u64> {
        if !self.suspects.contains_key(class) {
            return Ok(0);
        }
        let (mut scan, mut count) = (vault.scan(filter)?, 0);
        while let rows @ [_, ..] = &vault.next_rows(&mut scan, 4096)?[..] {
            for row in rows {
                count += u64::from(self.is_likely(vault, class, row.died_at)?);
            }
        }
        Ok(count)
    }
}
