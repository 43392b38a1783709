//! The classes of a selection, each with what sets it apart.

mod baseline;
mod bystanders;
mod trend;

use std::collections::BTreeMap;

pub use baseline::Baseline;
pub use bystanders::Bystanders;
use foldhash::HashMap;
use lazaret_core::class::{Claim, Classifier, Comparison, Side};
use lazaret_core::text::thousands;
use lazaret_core::{Letter, Masker, Result, State};
use lazaret_vault::{ClassCount, Filter, Sampler, StoredClass, Vault};
use serde::Serialize;
use serde_json::Value;

use crate::context::Context;
use crate::selection::{Selection, ids};
use crate::time::rfc3339;

/// Values are compared on a sample, for the largest classes, so that the time does not grow with the vault.
const SAMPLE: usize = 100;
const SAMPLED_CLASSES: usize = 30;
const LARGEST_SAMPLED: usize = 128 << 10;

#[derive(Debug, Serialize)]
pub struct ClassReport {
    pub id: String,
    pub count: u64,
    pub origin: Option<String>,
    pub reason: String,
    pub summary: String,
    pub grouped_by: String,
    pub claims: Vec<Claim>,
    pub message_type: Option<String>,
    pub exception_type: Option<String>,
    pub likely_bystanders: u64,
    pub note: Option<String>,
    pub states: BTreeMap<State, u64>,
    pub first_seen: String,
    pub last_seen: String,
    /// For the largest classes, unless the selection looks into letters.
    pub trend: Option<trend::Trend>,
    #[serde(skip)]
    pub first_death: i64,
}

#[derive(Debug, Default, Serialize)]
pub struct Classes {
    pub classes: Vec<ClassReport>,
    pub warnings: Vec<String>,
}

fn count(
    context: &Context,
    vault: &Vault,
    selection: &Selection,
    warnings: &mut Vec<String>,
) -> Result<BTreeMap<String, ClassCount>> {
    if selection.is_by_tallies() && selection.limit.is_none() {
        return Ok(vault.class_counts(&selection.resolved_filter(vault)?)?);
    }
    let (mut cursor, mut counts) =
        (selection.open(vault, &context.config)?, BTreeMap::<_, ClassCount>::new());
    cursor.for_each_row(vault, |row| {
        counts.entry(row.kind.class.clone()).or_default().add(row.state, 1, [row.died_at; 2])
    })?;
    warnings.extend(cursor.warning());
    Ok(counts.into_iter().map(|(class, count)| (class.to_string(), count)).collect())
}

pub fn report(
    context: &Context,
    selection: &Selection,
    baseline: Option<&Baseline>,
    masker: &Masker,
) -> Result<Classes> {
    let vault = context.vault();
    let mut report = Classes::default();
    let mut counts: Vec<_> = count(context, &vault, selection, &mut report.warnings)?.into_iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(count.letters()));
    if !counts.is_empty() && vault.rules()? != context.config.rules_hash {
        report.warnings.push("some letters were grouped under other rules than the config file's; `lazaret regroup` applies these".into());
    }
    let stored: HashMap<_, _> =
        vault.find_classes("")?.into_iter().map(|class| (class.id.clone(), class)).collect();
    let explainer =
        Explainer { context, vault: &vault, sampler: vault.sampler()?, stored: &stored, baseline, masker };
    let probes = selection
        .is_by_tallies()
        .then(|| trend::Probes::take(&vault, &selection.resolved_filter(&vault)?))
        .transpose()?;
    let mut bystanders = Bystanders::among(stored.values());
    for (rank, (id, count)) in counts.into_iter().enumerate() {
        let Some(class @ StoredClass { description, note, .. }) = stored.get(&id) else { continue };
        let claims =
            if rank < SAMPLED_CLASSES { explainer.claims(class)? } else { description.claims.clone() };
        let filter = Filter { classes: vec![id.clone()], ..selection.filter.clone() };
        let likely_bystanders = bystanders.count(&vault, &id, &filter)?.min(count.letters());
        let trend = probes
            .as_ref()
            .filter(|_| rank < SAMPLED_CLASSES)
            .map(|probes| probes.trend(&vault, &filter, &count))
            .transpose()?
            .flatten();
        let mut summary = description.summary(&claims, masker);
        if likely_bystanders > 0 {
            summary += &format!("; {} likely bystanders of a crashing letter", thousands(likely_bystanders));
        }
        let (cause, [first, last]) = (&description.cause, count.deaths.unwrap_or_default());
        report.classes.push(ClassReport {
            id,
            count: count.letters(),
            origin: cause.origin.clone(),
            reason: cause.reason.clone(),
            summary,
            grouped_by: description.grouped_by(),
            claims,
            message_type: cause.message_type.clone(),
            exception_type: cause.exception_type.clone(),
            likely_bystanders,
            note: note.clone(),
            states: count.states,
            first_seen: rfc3339(first),
            last_seen: rfc3339(last),
            trend,
            first_death: first,
        });
    }
    Ok(report)
}

struct Explainer<'a> {
    context: &'a Context,
    vault: &'a Vault,
    sampler: Sampler,
    stored: &'a HashMap<String, StoredClass>,
    baseline: Option<&'a Baseline>,
    masker: &'a Masker,
}

impl Explainer<'_> {
    fn sample(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<(Letter, Value)>> {
        let mut rows = self.vault.sample(&self.sampler, wanted, SAMPLE)?;
        rows.retain(|row| row.size as usize <= LARGEST_SAMPLED);
        let decode = |letter: Letter| {
            let body =
                self.context.config.decoder.decode_up_to(&letter.message.view(), LARGEST_SAMPLED).value;
            (letter, body)
        };
        Ok(self.vault.load_as_delivered(&ids(&rows))?.into_iter().map(decode).collect())
    }

    fn claims(&self, class: &StoredClass) -> Result<Vec<Claim>> {
        let cause = &class.description.cause;
        let is_peer = |id: &str| {
            let other = self.stored.get(id).map(|other| &other.description.cause);
            id != class.id
                && other.is_some_and(|other| {
                    other.origin == cause.origin && other.message_type == cause.message_type
                })
        };
        let others = if cause.origin.is_some() { self.sample(is_peer)? } else { Vec::new() };
        if others.is_empty() && self.baseline.is_none() {
            return Ok(class.description.claims.clone());
        }
        let own = self.sample(|id| id == class.id)?;
        let mut comparison = Comparison::default();
        for (side, letters) in [(Side::Class, &own), (Side::Others, &others)] {
            letters
                .iter()
                .for_each(|(letter, body)| comparison.add(side, body, Some(&letter.message.view())));
        }
        let bodies: Vec<_> = own.into_iter().map(|(_, body)| body).collect();
        let against_baseline =
            self.baseline.map(|baseline| baseline.claims(&bodies, self.masker)).unwrap_or_default();
        // Where there is an exception the fingerprint has no shape, so only the sample can show one.
        let by_structure = if cause.exception_type.is_some() || cause.exception_message.is_some() {
            comparison.structure()
        } else {
            Vec::new()
        };
        let sampled = |mut claim: Claim| {
            claim.sampled = bodies.len() == SAMPLE;
            claim
        };
        let mut claims = class.description.claims.clone();
        // A difference in shape is the likelier cause, and the values that go with it would only be noise.
        let by_value = if claims.is_empty() && against_baseline.is_empty() {
            comparison.values(self.masker)
        } else {
            comparison.provenance(self.masker)
        };
        for claim in against_baseline.into_iter().chain(by_structure).chain(by_value).map(sampled) {
            if !claims.iter().any(|known| known.field == claim.field) {
                claims.push(claim);
            }
        }
        Ok(claims)
    }
}

/// Fingerprints every letter again under the present rules. Gives their number.
pub fn regroup(context: &Context) -> Result<u64> {
    let vault = context.vault();
    let mut cursor = Selection::default().open(&vault, &context.config)?;
    let (mut classifier, mut letters) = (Classifier::new(context.config.rules.clone()), 0);
    while let rows @ [_, ..] = &cursor.next_rows(&vault)?[..] {
        let fingerprint = |letter: Letter| {
            (letter.id, classifier.examine_again(&letter.message, letter.origin.as_deref()).fingerprint)
        };
        vault.set_fingerprints(
            &vault.load_as_delivered(&ids(rows))?.into_iter().map(fingerprint).collect::<Vec<_>>(),
        )?;
        letters += rows.len() as u64;
    }
    vault.note_rules(context.config.rules_hash, true)?;
    vault.form_classes()?;
    Ok(letters)
}
