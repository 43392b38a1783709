//! What any vault must do, through its public operations alone.
#![allow(clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

use std::ops::Range;

use lazaret_core::class::Classifier;
use lazaret_core::{LetterId, Message, Source, State};
use lazaret_vault::{Error, Filter, JobState, Lease, NewLetter, Progress, Request, Vault};
use serde_json::json;

struct Place(tempfile::TempDir);

impl Place {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn open(&self) -> Vault {
        Vault::open_or_create(&self.0.path().join("vault")).unwrap()
    }
}

fn source() -> Source {
    Source { broker: "b".into(), address: "a".into(), vhost: "/".into(), queue: "dlq".into() }
}

/// Every hundredth is of another class.
fn message(number: i64) -> Message {
    let body = if number % 100 == 0 {
        format!("text {number}")
    } else {
        json!({ "n": number, "pad": "x".repeat(500) }).to_string()
    };
    Message { properties: b"\0\0"[..].into(), body: body.into(), ..Message::default() }
}

fn job(vault: &Vault) -> Lease {
    vault.start_job("test", "", "", &json!({})).unwrap()
}

fn fill(vault: &Vault, numbers: Range<i64>) {
    let mut classifier = Classifier::default();
    let letter = |message: Message| NewLetter {
        examined: classifier.examine(&message, "dlq", None),
        message,
        twin: None,
        imported: None,
    };
    vault
        .append(
            &job(vault),
            &source(),
            &numbers.map(message).map(letter).collect::<Vec<_>>(),
            None,
            &json!({}),
        )
        .unwrap();
}

fn ids(numbers: impl IntoIterator<Item = i64>) -> Vec<LetterId> {
    numbers.into_iter().map(LetterId).collect()
}

fn select(vault: &Vault, filter: &Filter) -> Vec<LetterId> {
    let mut scan = vault.scan(filter).unwrap();
    std::iter::from_fn(|| Some(vault.next_rows(&mut scan, 7).unwrap()).filter(|rows| !rows.is_empty()))
        .flatten()
        .map(|row| row.id)
        .collect()
}

fn in_state(vault: &Vault, state: State) -> Vec<LetterId> {
    select(vault, &Filter { states: vec![state], ..Filter::default() })
}

#[test]
fn several_writers_at_once_lose_nothing() {
    let place = Place::new();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..5).for_each(|_| fill(&place.open(), 0..200)));
        }
    });
    let vault = place.open();
    assert_eq!((select(&vault, &Filter::default()), vault.verify().unwrap()), (ids(1..=4000), vec![]));
}

#[test]
fn pages_through_rare_and_common_classes_in_order() {
    let place = Place::new();
    let vault = place.open();
    fill(&vault, 1..5001);
    let mut counts: Vec<_> = vault.class_counts(&Filter::default()).unwrap().into_iter().collect();
    counts.sort_by_key(|(_, count)| count.letters());
    let of_class =
        |rank: usize| select(&vault, &Filter { classes: vec![counts[rank].0.clone()], ..Filter::default() });
    assert_eq!(of_class(0), ids((100..=5000).step_by(100)));
    assert_eq!(of_class(1), ids((1..=5000).filter(|number| number % 100 != 0)));
}

#[test]
fn a_letter_is_held_by_one_job_and_stays_in_doubt_if_that_dies() {
    let place = Place::new();
    let (vault, other) = (place.open(), place.open());
    fill(&vault, 1..11);
    let claim = |vault: &Vault, lease: &Lease, progress| {
        vault
            .advance(lease, State::Replayed, &progress)
            .map(|turn| turn.letters.iter().map(|letter| letter.id).collect::<Vec<_>>())
    };
    let (first, second) = (job(&vault), job(&other));
    assert_eq!(
        claim(&vault, &first, Progress { intended: ids(1..=5), ..Progress::default() }).unwrap(),
        ids(1..=5)
    );
    let overlapping = Progress { intended: ids([4, 6]), confirmed: ids([5]), ..Progress::default() };
    assert_eq!(claim(&other, &second, overlapping).unwrap(), ids([6]));
    claim(&vault, &first, Progress { confirmed: ids([1, 3]), not_sent: ids([2]), ..Progress::default() })
        .unwrap();
    assert_eq!(
        other.decide(&ids(1..=10), &[State::InDoubt], State::Captured).unwrap(),
        0,
        "they are in flight"
    );
    assert!(matches!(other.resume_job(first.job, ""), Err(Error::JobTaken(_))));

    let id = first.job;
    drop(first);
    assert_eq!(other.job(id).unwrap().state, JobState::Interrupted);
    assert_eq!(
        (in_state(&other, State::Replayed), in_state(&other, State::InDoubt)),
        (ids([1, 3]), ids([4, 5, 6]))
    );
    assert_eq!(other.decide(&ids(1..=10), &[State::InDoubt], State::Captured).unwrap(), 2);
    assert_eq!(vault.verify().unwrap(), [""; 0]);
}

#[test]
fn a_lease_that_has_been_taken_over_cannot_write() {
    let place = Place::new();
    let vault = place.open();
    fill(&vault, 1..3);
    let old = job(&vault);
    vault.ask_job(old.job, Request::Pause).unwrap();
    let intend = Progress { intended: ids([1]), ..Progress::default() };
    let turn = vault.advance(&old, State::Replayed, &intend).unwrap();
    assert_eq!((turn.request, turn.letters.len()), (Some(Request::Pause), 0));
    vault.end_job(&old, JobState::Paused, &json!({}), "").unwrap();
    let new = vault.resume_job(old.job, "").unwrap();
    assert!(matches!(vault.advance(&old, State::Replayed, &intend), Err(Error::JobTaken(_))));
    assert_eq!(vault.advance(&new, State::Replayed, &intend).unwrap().letters.len(), 1);
}

#[test]
fn pruning_keeps_the_neighbours_whole_and_what_is_needed_to_mark_duplicates() {
    let place = Place::new();
    let vault = place.open();
    fill(&vault, 1..2001);
    let odd = ids((1..=2000).step_by(2));
    vault.decide(&odd, &State::ALL, State::Archived).unwrap();
    assert_eq!(vault.prune(&ids(1..=2000), &[State::Archived]).unwrap(), 0);
    vault.forget_unsettled(&source()).unwrap();
    assert_eq!(vault.prune(&ids(1..=2000), &[State::Archived]).unwrap(), 1000);
    let left = vault.load(&ids(1..=2000)).unwrap();
    assert!(left.iter().map(|letter| letter.message.clone()).eq((2..=2000).step_by(2).map(message)));
    assert_eq!(vault.verify().unwrap(), [""; 0]);
}

#[test]
fn a_flipped_byte_is_found_and_never_handed_out() {
    let place = Place::new();
    fill(&place.open(), 100..101);
    let path = place.0.path().join("vault");
    let mut bytes = std::fs::read(&path).unwrap();
    let at = bytes.windows(8).position(|window| window == b"text 100").unwrap();
    bytes[at] ^= 1;
    std::fs::write(&path, bytes).unwrap();
    assert!(place.open().verify().unwrap()[0].contains("L1"));
    assert!(matches!(place.open().load(&ids([1])), Err(Error::Damaged(_))));
}
