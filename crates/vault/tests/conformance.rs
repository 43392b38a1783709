//! What any vault must do, through its public operations alone.
#![allow(clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

mod places;

use std::ops::Range;

use lazaret_core::class::Classifier;
use lazaret_core::{LetterId, Message, Source, State};
use lazaret_lab::Postgres;
use lazaret_vault::{Error, Filter, JobState, Lease, NewLetter, Progress, Request, Vault};
use places::{Place, on_each};
use serde_json::json;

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
    on_each(|place| {
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..5).for_each(|_| fill(&place.open(), 0..200)));
            }
        });
        let vault = place.open();
        assert_eq!((select(&vault, &Filter::default()), vault.verify().unwrap()), (ids(1..=4000), vec![]));
    });
}

#[test]
fn pages_through_rare_and_common_classes_in_order() {
    on_each(|place| {
        let vault = place.open();
        fill(&vault, 1..5001);
        let mut counts: Vec<_> = vault.class_counts(&Filter::default()).unwrap().into_iter().collect();
        counts.sort_by_key(|(_, count)| count.letters());
        let of_class = |rank: usize| {
            select(&vault, &Filter { classes: vec![counts[rank].0.clone()], ..Filter::default() })
        };
        assert_eq!(of_class(0), ids((100..=5000).step_by(100)));
        assert_eq!(of_class(1), ids((1..=5000).filter(|number| number % 100 != 0)));
    });
}

#[test]
fn a_letter_is_held_by_one_job_and_stays_in_doubt_if_that_dies() {
    on_each(|place| {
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
        assert!(matches!(other.resume_job(&other.job(first.job).unwrap(), ""), Err(Error::JobTaken(_))));

        let id = first.job;
        drop(first);
        assert_eq!(other.job(id).unwrap().state, JobState::Interrupted);
        assert_eq!(
            (in_state(&other, State::Replayed), in_state(&other, State::InDoubt)),
            (ids([1, 3]), ids([4, 5, 6]))
        );
        assert_eq!(other.decide(&ids(1..=10), &[State::InDoubt], State::Captured).unwrap(), 2);
        assert_eq!(vault.verify().unwrap(), [""; 0]);
    });
}

#[test]
fn a_lease_that_has_been_taken_over_cannot_write() {
    on_each(|place| {
        let vault = place.open();
        fill(&vault, 1..3);
        let old = job(&vault);
        vault.ask_job(old.job, Request::Pause).unwrap();
        let intend = Progress { intended: ids([1]), ..Progress::default() };
        let turn = vault.advance(&old, State::Replayed, &intend).unwrap();
        assert_eq!((turn.request, turn.letters.len()), (Some(Request::Pause), 0));
        vault.end_job(&old, JobState::Paused, &json!({}), "").unwrap();
        let paused = vault.job(old.job).unwrap();
        let new = vault.resume_job(&paused, "").unwrap();
        assert!(matches!(vault.advance(&old, State::Replayed, &intend), Err(Error::JobTaken(_))));
        assert_eq!(vault.advance(&new, State::Replayed, &intend).unwrap().letters.len(), 1);

        vault.end_job(&new, JobState::Paused, &json!({}), "").unwrap();
        assert!(matches!(vault.resume_job(&paused, ""), Err(Error::JobChanged(_))), "it has run since");
        let paused = vault.job(old.job).unwrap();
        vault.ask_job(old.job, Request::Cancel).unwrap();
        assert!(matches!(vault.resume_job(&paused, ""), Err(Error::JobChanged(_))), "it was cancelled since");
    });
}

#[test]
fn pruning_keeps_the_neighbours_whole_and_what_is_needed_to_mark_duplicates() {
    on_each(|place| {
        let vault = place.open();
        fill(&vault, 1..2001);
        let odd = ids((1..=2000).step_by(2));
        vault.decide(&odd, &State::ALL, State::Archived).unwrap();
        assert_eq!(vault.prune(&ids(1..=2000), &[State::Archived]).unwrap(), 0);
        vault.forget_unsettled(&source()).unwrap();
        let mut scan = vault.scan(&Filter::default()).unwrap();
        let rows = vault.next_rows(&mut scan, 2000).unwrap();
        assert_eq!(vault.prune(&ids(1..=2000), &[State::Archived]).unwrap(), 1000);
        for left in [vault.load(&ids(1..=2000)).unwrap(), vault.load_rows(&scan, &rows).unwrap()] {
            assert!(left.iter().map(|letter| letter.message.clone()).eq((2..=2000).step_by(2).map(message)));
        }
        assert_eq!(vault.verify().unwrap(), [""; 0]);
    });
}

#[test]
fn a_flipped_byte_is_found_and_never_handed_out() {
    let (folder, server) = (tempfile::tempdir().unwrap(), Postgres::start("").unwrap());
    let (path, url) = (folder.path().join("vault"), server.database());
    let places = [Place(path.clone()), Place(url.clone().into())];
    places.iter().for_each(|place| fill(&place.open(), 100..101));
    let mut bytes = std::fs::read(&path).unwrap();
    let at = bytes.windows(8).position(|window| window == b"text 100").unwrap();
    bytes[at] ^= 1;
    std::fs::write(&path, bytes).unwrap();
    server.sql(
        &url,
        "UPDATE lazaret.chunks SET records = set_byte(records, position('text 100' IN records), 0)",
    );
    for place in places {
        assert!(place.open().verify().unwrap()[0].contains("L1"));
        assert!(matches!(place.open().load(&ids([1])), Err(Error::Damaged(_))));
    }
}

#[test]
fn text_comes_back_as_it_was_given() {
    on_each(|place| {
        let (vault, odd) = (place.open(), "a\0b\x01\x010 '?1' \u{1f4e8}");
        let lease = vault.start_job("test", odd, odd, &json!(odd)).unwrap();
        assert_eq!(
            (vault.job(lease.job).unwrap().title, vault.job_plan(lease.job).unwrap()),
            (odd.into(), json!(odd))
        );
    });
}

#[test]
fn a_copy_there_and_back_is_whole_while_the_original_is_written_to() {
    on_each(|place| {
        on_each(|other| {
            let (original, copy) = (place.open(), other.open());
            let add = |vault: &Vault, count| {
                let next = vault.reconcile().unwrap().captured as i64 + 1;
                fill(vault, next..next + count);
                next + count - 1
            };
            add(&original, 1000);
            original.decide(&ids(1..=7), &State::ALL, State::Archived).unwrap();
            let counts = std::thread::scope(|scope| {
                scope.spawn(|| (0..20).for_each(|_| _ = add(&place.open(), 100)));
                original.copy_into(&copy).unwrap()
            });
            assert_eq!((copy.reconcile().unwrap(), copy.verify().unwrap()), (counts, vec![]));
            assert_eq!(in_state(&copy, State::Archived), ids(1..=7));
            let last = add(&copy, 1);
            assert!(
                copy.load(&ids(1..=last))
                    .unwrap()
                    .into_iter()
                    .map(|letter| letter.message)
                    .eq((1..=last).map(message))
            );
            assert!(matches!(original.copy_into(&copy), Err(Error::NotEmpty(_))));
        });
    });
}

#[test]
fn a_copy_replaces_no_history() {
    let folder = tempfile::tempdir().unwrap();
    let [original, marked] = ["original", "marked"].map(|name| Place(folder.path().join(name)).open());
    marked.begin_entry("al", "mark", "deploy", None).unwrap();
    assert!(matches!(original.copy_into(&marked), Err(Error::NotEmpty(_))));
}
