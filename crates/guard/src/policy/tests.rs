use std::time::Duration;

use lazaret_topology::{Behaviour, Definitions, NoHeaders, Role, Topology, Version};
use serde_json::{Value, from_value, json};

use super::*;

fn topology(version: &str, queues: Value) -> Topology {
    let definitions = Definitions { queues: from_value(queues).unwrap(), ..Definitions::default() };
    Topology::new(definitions, Behaviour::of(Version::parse(version).unwrap()))
}

fn terms(version: &str, kind: &str, own: Option<i64>, policy: Policy) -> Terms {
    let arguments = own.map_or(json!({}), |own| json!({ "x-delivery-limit": own }));
    let topology = topology(version, json!([{ "name": "q", "type": kind, "arguments": arguments }]));
    Terms::of(&policy, &topology, topology.queue("q").unwrap()).unwrap()
}

fn limited(version: &str, kind: &str, limit: u64) -> Terms {
    terms(version, kind, None, Policy { limit: Some(limit), ..Policy::default() })
}

fn again(delivery: Option<u64>, acquired: Option<u64>) -> Counts {
    Counts { redelivered: true, delivery, acquired, has_died: false }
}

#[test]
fn the_queues_own_limit_comes_before_the_fallback_and_the_brokers_default_after_it() {
    let cases = [
        ("quorum", Some(10), None, Some(3), 10),
        ("quorum", Some(10), Some(4), Some(3), 4),
        ("quorum", Some(2), Some(4), None, 2),
        ("quorum", None, None, Some(30), 30),
        ("quorum", None, None, None, 20),
        ("quorum", Some(-1), None, None, u64::MAX),
        ("quorum", Some(-1), None, Some(3), 3),
        ("classic", None, Some(4), Some(3), 4),
        ("classic", None, None, None, 20),
    ];
    for (kind, own, limit, fallback_limit, expected) in cases {
        let policy = Policy { limit, fallback_limit, ..Policy::default() };
        assert_eq!(terms("4.3", kind, own, policy).limit, expected, "{kind} {own:?} {policy:?}");
    }
}

#[test]
fn stale_and_carried_counts_are_not_held_against_a_message() {
    let died = |counts| Counts { has_died: true, ..counts };
    let cases = [
        ("4.3", "quorum", again(None, Some(11)), 11),
        ("4.3", "quorum", Counts { redelivered: false, ..again(Some(50), Some(50)) }, 0),
        ("4.3", "quorum", again(Some(50), Some(1)), 1),
        ("4.3", "quorum", died(again(Some(7), Some(7))), 0),
        ("4.3", "quorum", died(again(Some(7), Some(2))), 2),
        ("4.2", "quorum", again(Some(1), Some(50)), 1),
        ("4.2", "quorum", died(again(Some(7), None)), 0),
        ("3.13", "quorum", died(again(Some(7), None)), 7),
        ("4.3", "classic", again(Some(50), Some(50)), 0),
    ];
    for (version, kind, counts, failures) in cases {
        let ticket = Ledger::default().admit(&limited(version, kind, 3), 1, counts);
        assert_eq!(ticket.failures, failures, "{version} {kind} {counts:?}");
    }
}

#[test]
fn the_second_delivery_tells_whether_a_count_was_carried() {
    let (terms, shown) =
        (limited("4.2", "quorum", 3), |count| Counts { has_died: true, ..again(Some(count), None) });
    for (second, failures) in [(1, 1), (8, 8), (7, 0)] {
        let ledger = Ledger::default();
        ledger.record(&terms, &ledger.admit(&terms, 1, shown(7)), Blame::Own);
        assert_eq!(ledger.admit(&terms, 1, shown(second)).failures, failures, "{second}");
    }
}

#[test]
fn without_knowing_the_queue_a_count_that_was_there_at_first_is_never_believed() {
    let terms = Terms::blind(&Policy::default(), "q").unwrap();
    let (ledger, stale) = (Ledger::default(), again(Some(50), None));
    ledger.record(&terms, &ledger.admit(&terms, 1, Counts { redelivered: false, ..stale }), Blame::Own);
    for failures in 1..4 {
        let ticket = ledger.admit(&terms, 1, stale);
        assert_eq!(ticket.failures, failures);
        ledger.record(&terms, &ticket, Blame::Own);
    }
    assert_eq!(ledger.admit(&terms, 2, stale).failures, 50);
    assert_eq!(Terms::blind(&Policy::default(), "orders.dlq"), None);
}

#[test]
fn identical_messages_are_counted_apart_and_the_table_is_bounded() {
    let (terms, ledger) = (limited("4.3", "classic", 3), Ledger::default());
    for _ in 0..9 {
        ledger.record(&terms, &ledger.admit(&terms, 1, Counts::default()), Blame::Own);
    }
    let failures: Vec<_> = (0..10).map(|_| ledger.admit(&terms, 1, again(None, None)).failures).collect();
    assert_eq!((failures, ledger.size()), (vec![1, 1, 1, 1, 1, 1, 1, 1, 1, 0], (0, 0)));

    (0..ledger::CAPACITY as u64 + 5)
        .for_each(|digest| ledger.record(&terms, &Ticket::first(digest), Blame::Own));
    assert_eq!(ledger.size(), (ledger::CAPACITY, ledger::CAPACITY));
    assert_eq!([4, 5].map(|digest| ledger.admit(&terms, digest, again(None, None)).failures), [0, 1]);
}

#[test]
fn a_copy_is_ruled_out_only_while_the_ledger_has_seen_every_return() {
    for kind in ["quorum", "classic"] {
        let (terms, ledger) = (limited("4.3", kind, 3), Ledger::default());
        let fail = |ticket: Ticket, returns| {
            ledger.record(&terms, &ticket, Blame::Own);
            ledger.admit(&terms, 1, again(None, Some(returns)))
        };
        let followed = fail(fail(Ticket::first(1), 1), 2);
        ledger.clear(&followed);
        let back = ledger.admit(&terms, 1, again(None, Some(3)));
        let found = [followed, back, fail(back, 4)].map(|ticket| ticket.may_be_copied);
        assert_eq!(found, [false, true, true], "{kind}");
    }
}

#[test]
fn only_a_failure_alone_condemns() {
    let (terms, ledger) = (limited("4.3", "quorum", 2), Ledger::default());
    let mut ticket = ledger.admit(&terms, 1, Counts::default());
    let blames = [Blame::Excused, Blame::Shared, Blame::Likely].into_iter().cycle();
    for (returns, blame) in (1..10).zip(blames) {
        assert!(matches!(terms.judge(&ticket, blame, How::Nack), Verdict::Retry(_)));
        ledger.record(&terms, &ticket, blame);
        ticket = ledger.admit(&terms, 1, again(None, Some(returns)));
        assert!(!terms.is_exhausted(&ticket));
    }
    assert_eq!(
        (ticket.standing, terms.judge(&ticket, Blame::Own, How::Nack)),
        (Standing::Prime, Verdict::Exhausted)
    );
    ledger.clear(&ticket);
    assert_eq!(ledger.size(), (0, 0));
}

#[test]
fn the_likeliest_culprit_is_condemned_in_the_end_if_it_never_fails_alone() {
    for kind in ["quorum", "classic"] {
        let (terms, ledger) = (limited("4.3", kind, 2), Ledger::default());
        let mut ticket = Ticket::first(1);
        let attempts = (1..100).find(|returns| {
            ledger.record(&terms, &ticket, Blame::Likely);
            ticket = ledger.admit(&terms, 1, again(None, Some(*returns)));
            terms.is_exhausted(&ticket)
        });
        assert_eq!(attempts, Some(6), "{kind}");
    }
}

#[test]
fn what_the_broker_counts_is_left_to_the_broker() {
    let cases = [
        ("4.2", again(Some(3), None), How::Nack, Verdict::BrokersLimit),
        ("4.3", again(None, Some(3)), How::Nack, Verdict::Exhausted),
        ("4.3", again(Some(3), Some(3)), How::Nack, Verdict::Exhausted),
        ("4.3", again(Some(3), Some(3)), How::Reject, Verdict::BrokersLimit),
        ("4.3", Counts { has_died: true, ..again(Some(9), Some(9)) }, How::Nack, Verdict::BrokersLimit),
    ];
    for (version, counts, how, verdict) in cases {
        let terms = terms(version, "quorum", Some(3), Policy::default());
        let ticket = Ledger::default().admit(&terms, 1, counts);
        assert_eq!(terms.judge(&ticket, Blame::Own, how), verdict, "{version} {counts:?} {how:?}");
    }
}

#[test]
fn the_pause_doubles_five_times_and_keeps_clear_of_the_timeout() {
    let terms = limited("4.3", "quorum", 99);
    for (failures, least) in [(0, 500), (1, 1000), (5, 16_000), (60, 16_000)] {
        let ticket = Ledger::default().admit(&terms, 1, again(None, Some(failures)));
        let Verdict::Retry(pause) = terms.judge(&ticket, Blame::Own, How::Nack) else { panic!() };
        assert!((least..least * 5 / 4).contains(&pause.as_millis()), "{failures}: {pause:?}");
    }
    let (timeout, seconds) =
        (Timeout { stated: Some(Duration::from_secs(10)), ..Timeout::default() }, Duration::from_secs);
    assert_eq!([0, 8, 11].map(|held| timeout.fit(seconds(16), seconds(held))), [5, 1, 0].map(seconds));
}

#[test]
fn a_message_is_parked_unless_its_dead_letter_is_safe() {
    let to = |name: &str, target: &str, ttl: Option<u64>| json!({"name": name, "arguments": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": target, "x-message-ttl": ttl}});
    let topology = topology(
        "4.3",
        json!([
            to("sound", "dlq", None), { "name": "dlq" }, { "name": "bare" }, to("astray", "gone", None),
            to("looped", "pause", None), to("pause", "looped", Some(9)), to("selfish", "selfish", None),
            { "name": "sure", "type": "quorum", "arguments": { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dlq",
              "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish" } },
            to("tight", "small", None), { "name": "small", "arguments": { "x-max-length": 1, "x-overflow": "reject-publish" } },
        ]),
    );
    let way = |name| WayOut::find(&topology, topology.queue(name).unwrap(), b"key", &NoHeaders);
    let route = |key: &str| Route { exchange: String::new(), key: key.into() };
    let confirmed = |key, is_sound| WayOut::Confirmed { route: route(key), is_sound, may_refuse: !is_sound };
    assert_eq!(
        ["sure", "sound", "tight"].map(way),
        [WayOut::Broker(route("dlq")), confirmed("dlq", true), confirmed("small", false)]
    );
    let setbacks = [Setback::Barred, Setback::Unroutable, Setback::Nacked, Setback::Unavailable];
    let fallbacks = |name| setbacks.map(|setback| way(name).after(setback));
    assert_eq!(fallbacks("sound"), [Fallback::Broker, Fallback::Park, Fallback::Wait, Fallback::Wait]);
    assert_eq!(fallbacks("tight"), [Fallback::Park, Fallback::Park, Fallback::Park, Fallback::Wait]);
    assert_eq!(["bare", "astray", "looped", "selfish"].map(way), [const { WayOut::Park }; 4]);
    assert_eq!(Terms::of(&Policy::default(), &topology, topology.queue("dlq").unwrap()), None);

    let names = ["a", "b"].map(|last| Parking::of(&("é".repeat(127) + last), None).name);
    assert!(names[0] != names[1] && names[0].len() <= 255);
    let parked = self::topology("4.3", json!([{ "name": names[0] }]));
    assert_eq!(parked.queue(&names[0]).unwrap().role, Role::DeadLetter);
}
