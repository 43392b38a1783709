//! Fingerprints: what many letters share is stored, and read, once.

use std::cell::Ref;
use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use lazaret_core::class::Fingerprint;
use lazaret_core::{LetterId, Source};

use crate::open::array;
use crate::sql::Value;
use crate::tallies::{Tallies, state_at};
use crate::{Error, Result, Vault};

const CACHED_KINDS: usize = 1 << 14;

/// What the letters of one fingerprint share.
#[derive(Debug)]
pub struct Kind {
    pub(crate) fingerprint: i64,
    pub class: Arc<str>,
    pub origin: Option<Arc<str>>,
    pub reason: Arc<str>,
    pub source: Arc<Source>,
}

#[derive(Default)]
pub(crate) struct Kinds {
    /// The value of the counter `classified` that they were read at.
    pub(crate) classified: i64,
    pub(crate) by_fingerprint: HashMap<i64, Arc<Kind>>,
}

impl Kinds {
    pub(crate) fn of(&self, fingerprint: i64) -> Result<&Arc<Kind>> {
        self.by_fingerprint
            .get(&fingerprint)
            .ok_or_else(|| Error::Damaged("a letter has no fingerprint".into()))
    }
}

impl Vault {
    /// Holds at least those of `fingerprints`.
    pub(crate) fn kinds(&self, fingerprints: impl Iterator<Item = i64>) -> Result<Ref<'_, Kinds>> {
        self.read_kinds(&mut self.kinds.borrow_mut().by_fingerprint, fingerprints)?;
        Ok(self.kinds.borrow())
    }

    fn read_kinds(
        &self,
        known: &mut HashMap<i64, Arc<Kind>>,
        wanted: impl Iterator<Item = i64>,
    ) -> Result<()> {
        if known.len() > CACHED_KINDS {
            known.clear();
        }
        let missing: HashSet<_> = wanted.filter(|fingerprint| !known.contains_key(fingerprint)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let query = "SELECT fingerprints.id, coalesce(class, ''), origin, reason, source, broker, address, vhost, queue
                     FROM fingerprints JOIN sources ON sources.id = source WHERE fingerprints.id IN (SELECT value FROM json_each(?))";
        let mut sources: HashMap<i64, Arc<Source>> = HashMap::default();
        let kinds = self.rows(query, [array(missing)], |row| {
            let source = match sources.entry(row.get(4)?) {
                Entry::Occupied(shared) => shared.into_mut(),
                Entry::Vacant(new) => new.insert(Arc::new(Source {
                    broker: row.get(5)?,
                    address: row.get(6)?,
                    vhost: row.get(7)?,
                    queue: row.get(8)?,
                })),
            };
            let (fingerprint, class, origin, reason) = row.try_into()?;
            Ok(Kind { fingerprint, class, origin, reason, source: source.clone() })
        })?;
        known.extend(kinds.into_iter().map(|kind| (kind.fingerprint, kind.into())));
        Ok(())
    }

    /// The id of each fingerprint in its source. Those that are new are stored.
    pub(crate) fn fingerprint_ids<'a>(
        &self,
        wanted: impl Iterator<Item = (i64, &'a Fingerprint)> + Clone,
    ) -> Result<Vec<i64>> {
        let digest = |digest: u128| Value::from(digest.to_le_bytes().to_vec());
        let mut new = BTreeMap::new();
        wanted
            .clone()
            .for_each(|(source, fingerprint)| _ = new.insert((source, fingerprint.digest), fingerprint));
        let found = self.rows_for_each(
            "SELECT source, digest, id FROM fingerprints WHERE source = ? AND digest = ?",
            new.keys().map(|key| [key.0.into(), digest(key.1)]),
            |row| Ok(((row.get(0)?, u128::from_le_bytes(row.get(1)?)), row.get(2)?)),
        )?;
        let mut ids: HashMap<(i64, u128), i64> = found.into_iter().collect();
        new.retain(|key, _| !ids.contains_key(key));
        if !new.is_empty() {
            let first = self.value("SELECT coalesce(max(id), 0) + 1 FROM fingerprints", ())?;
            let (mut rows, mut texts) = (Vec::new(), Vec::new());
            for (id, (key, fingerprint @ Fingerprint { cause, .. })) in (first..).zip(new) {
                ids.insert(key, id);
                rows.push([
                    id.into(),
                    key.0.into(),
                    digest(key.1),
                    cause.origin.clone().into(),
                    cause.reason.clone().into(),
                ]);
                texts.push([id.into(), serde_json::to_string(fingerprint)?.into()]);
            }
            self.execute_for_each(
                "INSERT INTO fingerprints (id, source, digest, origin, reason) VALUES (?, ?, ?, ?, ?)",
                rows,
            )?;
            self.execute_for_each("INSERT INTO fingerprint_texts VALUES (?, ?)", texts)?;
        }
        Ok(wanted.map(|(source, fingerprint)| ids[&(source, fingerprint.digest)]).collect())
    }

    pub fn set_fingerprints(&self, letters: &[(LetterId, Arc<Fingerprint>)]) -> Result<()> {
        self.write(|| {
            let query = "SELECT letters.id, fingerprint, state, source, died_at
                         FROM letters JOIN fingerprints ON fingerprints.id = fingerprint WHERE letters.id = ? AND digest <> ?";
            let sets = letters.iter().map(|(id, new)| [id.0.into(), new.digest.to_le_bytes().to_vec().into()]);
            let changed = self.rows_for_each(query, sets, |row| {
                Ok((LetterId(row.get(0)?), row.get(1)?, state_at(row, 2)?, row.get(3)?, row.get(4)?))
            })?;
            let given: HashMap<_, _> = letters.iter().map(|(id, new)| (id, &**new)).collect();
            let new = self.fingerprint_ids(changed.iter().map(|(id, _, _, source, _)| (*source, given[id])))?;
            let (mut tallies, mut sets) = (Tallies::default(), Vec::new());
            for ((id, old, state, _, died_at), new) in changed.into_iter().zip(new) {
                tallies.remove(old, state);
                tallies.add(new, state, id, died_at);
                sets.push([new.into(), id.0.into()]);
            }
            self.execute_for_each("UPDATE letters SET fingerprint = ? WHERE id = ?", sets)?;
            tallies.save(self)?;
            self.raise_counter("changes", 1)
        })
    }
}
