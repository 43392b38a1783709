//! Classes, formed from the fingerprints whenever letters have come or gone.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use lazaret_core::class::{Class, Description, Fingerprint, Former};
use lazaret_core::{LetterId, Millis, State, now};

use crate::select::Tally;
use crate::tallies::{Tallies, state_at};
use crate::{Filter, Result, Row, Vault};

/// How far behind a running job a patient reader may be.
const LAG: Millis = 2000;

#[derive(Debug, Clone)]
pub struct StoredClass {
    pub id: String,
    pub description: Description,
    pub note: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClassCount {
    pub states: BTreeMap<State, u64>,
    pub deaths: Option<[Millis; 2]>,
}

/// Where the letters of each class lie, read once for many samples.
pub struct Sampler(Vec<Tally>);

impl ClassCount {
    pub fn add(&mut self, state: State, letters: u64, [first, last]: [Millis; 2]) {
        *self.states.entry(state).or_default() += letters;
        self.deaths =
            Some(self.deaths.map_or([first, last], |known| [known[0].min(first), known[1].max(last)]));
    }

    pub fn letters(&self) -> u64 {
        self.states.values().sum()
    }
}

/// A class whose letters mostly had one id before keeps it, so that growing never renames a class.
fn keep_ids(classes: &mut [Class], before: &HashMap<i64, (String, u64)>) {
    let mut heirs: BTreeMap<&str, (u64, usize)> = BTreeMap::new();
    for (index, class) in classes.iter().enumerate() {
        let mut shares: BTreeMap<&str, u64> = BTreeMap::new();
        class
            .members
            .iter()
            .filter_map(|member| before.get(member))
            .for_each(|(id, letters)| *shares.entry(id).or_default() += letters);
        if let Some((id, letters)) = shares.into_iter().max_by_key(|(_, letters)| *letters) {
            let heir = heirs.entry(id).or_insert((letters, index));
            *heir = (letters, index).max(*heir);
        }
    }
    let inherited: HashMap<usize, &str> = heirs.iter().map(|(id, (_, index))| (*index, *id)).collect();
    let mut taken: HashSet<String> = heirs.keys().map(|id| (*id).into()).collect();
    for (index, class) in classes.iter_mut().enumerate() {
        match inherited.get(&index) {
            Some(id) => class.id = (*id).into(),
            None => {
                while !taken.insert(class.id.clone()) {
                    class.id = format!("{:012x}", xxhash_rust::xxh3::xxh3_64(class.id.as_bytes()) >> 16);
                }
            }
        }
    }
}

impl Vault {
    /// Does nothing if they are up to date.
    pub fn form_classes(&self) -> Result<()> {
        let is_current = || {
            let (classified, kinds) = (self.counter("classified")?, &mut *self.kinds.borrow_mut());
            // Another process may have formed them.
            if std::mem::replace(&mut kinds.0, classified) != classified {
                kinds.1.clear();
            }
            Ok::<_, crate::Error>(classified == self.counter("changes")?)
        };
        let may_lag = || {
            Ok::<_, crate::Error>(
                (0..LAG).contains(&(now() - self.counter("classified_at")?))
                    && !self.running_jobs()?.is_empty(),
            )
        };
        if is_current()? || (self.is_patient && may_lag()?) {
            return Ok(());
        }
        self.write(|| {
            if is_current()? {
                return Ok(());
            }
            self.kinds.borrow_mut().1.clear();
            for statement in [
                "DELETE FROM classes",
                "DELETE FROM fingerprints WHERE NOT EXISTS (SELECT 1 FROM tallies WHERE fingerprint = id)",
                "DELETE FROM fingerprint_texts WHERE NOT EXISTS (SELECT 1 FROM fingerprints WHERE id = fingerprint)",
            ] {
                self.execute(statement, ())?;
            }
            for origin in self.rows("SELECT DISTINCT origin FROM fingerprints", (), |row| row.get(0))? {
                self.form_origin(origin)?;
            }
            self.set_counter("classified_through", self.counter("letters")?)?;
            self.set_counter("classified_at", now())?;
            self.set_counter("classified", self.counter("changes")?)
        })
    }

    fn form_origin(&self, origin: Option<String>) -> Result<()> {
        let query =
            "SELECT id, class, json, (SELECT CAST(sum(letters) AS BIGINT) FROM tallies WHERE tallies.fingerprint = id)
                     FROM fingerprints JOIN fingerprint_texts ON fingerprint = id WHERE origin IS NOT DISTINCT FROM ? ORDER BY id";
        let (mut former, mut before) = (Former::default(), HashMap::default());
        self.rows(query, [&origin], |row| {
            let (id, letters) = (row.get(0)?, row.get::<i64>(3)? as u64);
            former.add(id, serde_json::from_str(&row.get::<String>(2)?)?, letters);
            before.extend(row.get::<Option<String>>(1)?.map(|class| (id, (class, letters))));
            Ok(())
        })?;
        let mut classes = former.finish();
        keep_ids(&mut classes, &before);
        for class in classes {
            let description = serde_json::to_string(&class.description)?;
            self.execute(
                "INSERT INTO classes VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE SET reason = ?2, description = ?3",
                (&class.id, &class.description.cause.reason, description),
            )?;
            for member in class
                .members
                .iter()
                .filter(|member| before.get(*member).is_none_or(|(id, _)| *id != class.id))
            {
                self.execute("UPDATE fingerprints SET class = ? WHERE id = ?", (&class.id, member))?;
            }
        }
        Ok(())
    }

    /// By class id, from the tallies alone. So `since` and `until` only leave out whole fingerprints.
    pub fn class_counts(&self, filter: &Filter) -> Result<BTreeMap<String, ClassCount>> {
        self.form_classes()?;
        let mut counts: BTreeMap<String, ClassCount> = BTreeMap::new();
        for tally in self.tallies(filter)? {
            counts.entry(tally.class).or_default().add(tally.state, tally.letters as u64, tally.deaths);
        }
        Ok(counts)
    }

    /// The classes whose id starts with `prefix`.
    pub fn find_classes(&self, prefix: &str) -> Result<Vec<StoredClass>> {
        self.classes_where("id >= ?1 AND id < ?1 || 'g'", prefix)
    }

    pub fn classes_of_reason(&self, reason: &str) -> Result<Vec<StoredClass>> {
        self.classes_where("reason = ?", reason)
    }

    fn classes_where(&self, condition: &str, parameter: &str) -> Result<Vec<StoredClass>> {
        self.form_classes()?;
        let query = format!(
            "SELECT id, description, text FROM classes LEFT JOIN notes ON class = id WHERE {condition} ORDER BY id"
        );
        let found =
            self.rows(&query, [parameter], |row| <(String, String, Option<String>)>::try_from(row))?;
        let read = |(id, description, note): (_, String, _)| {
            Ok(StoredClass { id, description: serde_json::from_str(&description)?, note })
        };
        found.into_iter().map(read).collect()
    }

    /// An empty text removes the note.
    pub fn set_note(&self, class: &str, text: &str) -> Result<()> {
        match text {
            "" => self.execute("DELETE FROM notes WHERE class = ?", [class]),
            _ => self.execute(
                "INSERT INTO notes VALUES (?1, ?2) ON CONFLICT (class) DO UPDATE SET text = ?2",
                [class, text],
            ),
        }
        .map(drop)
    }

    pub fn sampler(&self) -> Result<Sampler> {
        self.tallies(&Filter::default()).map(Sampler)
    }

    /// Up to `most` letters of the classes that `wanted` passes, spread over their time and their shapes.
    pub fn sample(&self, sampler: &Sampler, wanted: impl Fn(&str) -> bool, most: usize) -> Result<Vec<Row>> {
        let tallies: Vec<_> = sampler.0.iter().filter(|tally| wanted(&tally.class)).collect();
        let all: i64 = tallies.iter().map(|tally| tally.letters).sum();
        let (mut ids, mut passed) = (Vec::new(), 0);
        for tally in tallies {
            let quota = |letters: i64| letters * all.min(most as i64) / all;
            let share = quota(passed + tally.letters) - quota(passed);
            passed += tally.letters;
            // A few runs of neighbours are much cheaper to read than as many scattered letters.
            let runs = if share == tally.letters { 1 } else { share.min(8) };
            for run in 0..runs {
                let from = tally.ids[0] + (tally.ids[1] - tally.ids[0]) * run / runs;
                let query = "SELECT id FROM letters INDEXED BY letters_by_fingerprint WHERE fingerprint = ? AND id >= ? AND state = ? ORDER BY id LIMIT ?";
                let length = share * (run + 1) / runs - share * run / runs;
                ids.extend(self.letter_ids(
                    query,
                    [tally.fingerprint, from, crate::tallies::code(tally.state), length],
                )?);
            }
        }
        self.rows_of(&ids)
    }

    pub fn set_fingerprints(&self, letters: &[(LetterId, Arc<Fingerprint>)]) -> Result<()> {
        self.write(|| {
            let mut tallies = Tallies::default();
            for (id, fingerprint) in letters {
                let query = "SELECT fingerprint, source, state, died_at, digest = ?2
                             FROM letters JOIN fingerprints ON fingerprints.id = fingerprint WHERE letters.id = ?1";
                let found = self.rows(query, (id.0, fingerprint.digest.to_le_bytes()), |row| {
                    Ok((row.get(0)?, row.get(1)?, state_at(row, 2)?, row.get(3)?, row.get(4)?))
                });
                let Some((old, source, state, died_at, false)) = found?.pop() else { continue };
                let new = self.fingerprint_id(source, fingerprint)?;
                self.execute("UPDATE letters SET fingerprint = ? WHERE id = ?", [new, id.0])?;
                tallies.remove(old, state);
                tallies.add(new, state, *id, died_at);
            }
            tallies.save(self)?;
            self.raise_counter("changes", 1)
        })
    }

    /// A hash of the grouping rules that every letter was fingerprinted with; 0 for none.
    pub fn rules(&self) -> Result<i64> {
        self.counter("rules")
    }

    /// Call it before adding letters, and with `regrouped` after fingerprinting all of them again.
    pub fn note_rules(&self, rules: i64, regrouped: bool) -> Result<()> {
        const MIXED: i64 = -1;
        if self.rules()? == rules {
            return Ok(());
        }
        let is_empty = self.counter("letters")? == self.counter("pruned")?;
        self.set_counter("rules", if regrouped || is_empty { rules } else { MIXED })
    }
}
