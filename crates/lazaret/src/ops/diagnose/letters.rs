//! What the vault holds of one queue's failures.

use std::collections::BTreeMap;

use lazaret_core::diagnosis::{ClassFacts, suspicious_classes};
use lazaret_core::redelivery::ClientPolicy;
use lazaret_core::watch::{HOUR, MINUTE};
use lazaret_core::{Failure, Letter, Masker, Message, Millis, Result, Source, State, jms, now};
use lazaret_vault::{Filter, Vault};

use crate::context::Context;
use crate::ops::classes::{self, ClassReport};
use crate::selection::{Selection, ids};

const MOST_CLASSES: usize = 30;
const SAMPLE: usize = 100;
const LARGEST_SAMPLED: u32 = 128 << 10;
/// Letters that have been dealt with say nothing about today once they are older.
const SETTLED_COUNT_FOR: Millis = 24 * HOUR;

#[derive(Default)]
pub(super) struct Letters {
    pub(super) classes: Vec<ClassFacts>,
    /// A few of each class, by its id.
    pub(super) examples: BTreeMap<String, Vec<Message>>,
    pub(super) suspicious: BTreeMap<String, &'static str>,
}

/// The queue in which most of the letters that were captured from `source` failed.
pub(super) fn main_origin(vault: &Vault, source: &Source) -> Result<Option<String>> {
    let filter =
        Filter { queues: vec![source.queue.clone()], states: State::UNDECIDED.into(), ..Filter::default() };
    let mut origins: BTreeMap<_, u64> = BTreeMap::new();
    for (class, letters) in vault.classes_on(source, &filter)? {
        let origin = vault.find_classes(&class)?.pop().and_then(|class| class.description.cause.origin);
        origin.into_iter().for_each(|origin| *origins.entry(origin).or_default() += letters);
    }
    Ok(origins.into_iter().max_by_key(|(_, letters)| *letters).map(|(origin, _)| origin))
}

fn longest_burst(letters: &[Letter]) -> Millis {
    let mut deaths: Vec<_> = letters.iter().map(|letter| letter.died_at).collect();
    deaths.sort_unstable();
    let bursts = deaths.chunk_by(|earlier, later| later - earlier < MINUTE);
    bursts.filter_map(|burst| Some(burst.last()? - burst.first()?)).max().unwrap_or(0)
}

fn facts(vault: &Vault, report: &ClassReport, count: u64, sample: &[Letter]) -> Result<ClassFacts> {
    let cause =
        vault.find_classes(&report.id)?.pop().map(|class| class.description.cause).unwrap_or_default();
    let mut survived_replay = [0; 2];
    for letter in sample.iter().filter(|letter| letter.state == State::Replayed && letter.revision == 0) {
        survived_replay[0] += u64::from(vault.lineage(letter.id)?.later_lives.is_empty());
        survived_replay[1] += 1;
    }
    let latest = sample.iter().max_by_key(|letter| letter.died_at);
    let view = latest.map(|letter| letter.message.view());
    let deaths = [report.first_death, latest.map_or(0, |letter| letter.died_at)];
    Ok(ClassFacts {
        id: report.id.clone(),
        letters: count,
        summary: report.summary.clone(),
        claims: report.claims.clone(),
        bystanders: report.likely_bystanders,
        deaths,
        // A sample of a larger class has gaps that the class has not.
        longest_burst: if count > sample.len() as u64 {
            deaths[1] - deaths[0]
        } else {
            longest_burst(sample)
        },
        retries: view.and_then(|view| Failure::read(&view, cause.origin.as_deref()).retries),
        policy: view.and_then(|view| ClientPolicy::from_cause(&view.text(jms::CAUSE)?)),
        was_rescheduled: view
            .is_some_and(|view| view.message.is_jms() && view.count("redeliveryDelay").is_some()),
        survived_replay,
        cause,
    })
}

fn java_classes(context: &Context, letter: &Letter) -> (Vec<String>, String) {
    let view = letter.message.view();
    let decoded = context.config.decoder.decode_up_to(&view, LARGEST_SAMPLED as usize);
    let classes =
        decoded.value["classes"].as_array().filter(|_| decoded.format.to_lowercase().contains("java"));
    let failure = Failure::read(&view, letter.origin.as_deref());
    (
        classes.into_iter().flatten().filter_map(|class| class.as_str().map(Into::into)).collect(),
        [failure.exception_message, failure.stack_trace].into_iter().flatten().collect::<Vec<_>>().join(" "),
    )
}

/// Those that failed in `source`'s queue, or that were captured from it if `is_dead`.
pub(super) fn read(
    context: &Context,
    source: &Source,
    is_dead: bool,
    since: Option<Millis>,
    masker: &Masker,
) -> Result<Letters> {
    let mut filter = Filter { since, ..Filter::default() };
    *(if is_dead { &mut filter.queues } else { &mut filter.origins }) = vec![source.queue.clone()];
    let waiting = Filter { states: State::UNDECIDED.into(), ..filter.clone() };
    let replayed = Filter {
        states: vec![State::Replayed],
        since: since.or(Some(now() - SETTLED_COUNT_FOR)),
        ..filter.clone()
    };
    let mut counts = context.vault().classes_on(source, &waiting)?;
    for (class, letters) in context.vault().classes_on(source, &replayed)? {
        *counts.entry(class).or_default() += letters;
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, letters)| std::cmp::Reverse(*letters));
    counts.truncate(MOST_CLASSES);
    if counts.is_empty() {
        return Ok(Letters::default());
    }
    let wanted = Filter {
        classes: counts.iter().map(|(class, _)| class.clone()).collect(),
        states: [State::Captured, State::InDoubt, State::Replayed].into(),
        ..filter
    };
    let reports =
        classes::report(context, &Selection { filter: wanted, ..Selection::default() }, None, masker)?
            .classes;
    let (vault, mut found, mut java) = (context.vault(), Letters::default(), Vec::new());
    let sampler = vault.sampler()?;
    for (id, count) in counts {
        let Some(report) = reports.iter().find(|report| report.id == id) else { continue };
        let mut rows = vault.sample(&sampler, |class| class == id, SAMPLE)?;
        rows.retain(|row| row.kind.source.is_on(source) && since.is_none_or(|since| row.died_at >= since));
        // Of large letters one will do.
        let mut large = 0..1;
        rows.retain(|row| row.size <= LARGEST_SAMPLED || large.next().is_some());
        let sample = vault.load_as_delivered(&ids(&rows))?;
        found.classes.push(facts(&vault, report, count, &sample)?);
        java.extend(sample.iter().map(|letter| java_classes(context, letter)));
        let bare = |letter: Letter| Message {
            properties: letter.message.properties.to_vec().into(),
            envelope: letter.message.envelope.to_vec().into(),
            ..Message::default()
        };
        found.examples.insert(id, sample.into_iter().map(bare).collect());
    }
    found.suspicious = suspicious_classes(&java);
    Ok(found)
}
