//! Each fault fires once, and is resolved once.

use std::sync::Arc;

use lazaret_core::watch::{Accounting, Alert, HOUR, MINUTE, PeekedBudget, Profile, SECOND, Store};

use super::Run;
use super::world::{DAY, World};

const NOTHING: [&str; 0] = [];
const BOTH: [Accounting; 2] = [Accounting::Acks, Accounting::Dequeues];

fn said(alerts: Vec<Alert>) -> Vec<String> {
    let line = |alert: &Alert| {
        let key = &alert.finding.key;
        format!("{} {} {}", alert.state(), key.kind, key.queue.as_deref().unwrap_or("broker"))
    };
    alerts.iter().map(line).collect()
}

fn one_queue(rate: f64, accounting: Accounting) -> Run {
    Run::of(World::with_one_queue(rate, accounting))
}

fn change_profile(run: &mut Run, queue: usize, change: impl FnOnce(&mut Profile)) {
    change(Arc::make_mut(&mut run.world.reading.queues[queue].profile));
}

#[test]
fn a_loop_that_was_there_first_fires_once_through_restarts_of_both_sides() {
    for (healthy, looping) in [(0.0, 1000.0), (1000.0, 100.0), (0.0, 0.2)] {
        let mut run = one_queue(healthy, Accounting::Acks);
        run.world.work().loop_rate = looping;
        let alerts = run.watch(if looping < 1.0 { 35 * SECOND } else { 10 * SECOND });
        assert!(alerts.iter().all(|alert| alert.finding.summary.ends_with("connection c1")));
        assert_eq!(said(alerts), ["firing redelivery-loop work.1"]);

        let mut later = run.watch(10 * MINUTE);
        run.restart_watcher(5 * MINUTE);
        later.extend(run.watch(MINUTE));
        later.extend(run.miss(30 * SECOND));
        run.world.restart();
        later.extend(run.watch(10 * MINUTE));
        assert_eq!(said(later), NOTHING);

        run.world.work().loop_rate = 0.0;
        assert_eq!(said(run.watch(HOUR)), ["resolved redelivery-loop work.1"]);
    }
}

#[test]
fn a_loop_below_the_signature_is_found_by_the_baseline_and_never_becomes_normal() {
    let mut run = one_queue(1000.0, Accounting::Acks);
    run.world.work().retry_share = 0.002;
    assert_eq!(said(run.watch(HOUR)), NOTHING);
    run.world.work().loop_rate = 15.0;
    let alerts = run.watch(7 * MINUTE);
    assert!(alerts[0].finding.summary.contains("0.3% is usual"), "{alerts:?}");
    assert_eq!(said(alerts), ["firing redelivery-loop work.1"]);
    run.restart_watcher(MINUTE);
    assert_eq!(said(run.watch(7 * DAY)), NOTHING);
    run.world.work().loop_rate = 0.0;
    assert_eq!(said(run.watch(10 * MINUTE)), ["resolved redelivery-loop work.1"]);
}

#[test]
fn dead_letters_and_expiries_fire_by_their_share_of_the_traffic() {
    for accounting in BOTH {
        // The first is far above what is tolerated, and the second only above what is usual.
        for (share, within) in [(0.5, MINUTE), (0.02, 8 * MINUTE)] {
            let mut run = one_queue(200.0, accounting);
            change_profile(&mut run, 1, |profile| profile.message_ttl = Some(HOUR));
            run.world.work().death_share = 0.001;
            assert_eq!(said(run.watch(HOUR)), NOTHING);
            run.world.work().death_share = share;
            let alerts = run.watch(within);
            assert!(alerts[0].finding.summary.contains("from work.1"), "{alerts:?}");
            assert_eq!(said(alerts), ["firing dead-letter-growth dead.0"]);
            run.restart_watcher(MINUTE);
            assert_eq!(said(run.watch(HOUR)), NOTHING);
            let signals = run.watcher.signals();
            assert!((signals[0].share_of_traffic.unwrap() / share - 1.0).abs() < 0.3, "{signals:?}");
            assert!(
                (signals[1].completed.unwrap() / (200.0 * (1.0 - share)) - 1.0).abs() < 0.1,
                "{signals:?}"
            );
            run.world.work().death_share = 0.0;
            assert_eq!(said(run.watch(20 * MINUTE)), ["resolved dead-letter-growth dead.0"]);

            run.world.work().expiry_share = share;
            assert!(said(run.watch(within)).contains(&"firing expiry-surge work.1".into()));
        }
    }
}

#[test]
fn a_full_dead_letter_queue_hides_no_dead_letters() {
    let mut run = one_queue(200.0, Accounting::Acks);
    change_profile(&mut run, 0, |profile| profile.max_length = Some(10));
    run.world.work().death_share = 0.001;
    assert_eq!(said(run.watch(HOUR)), NOTHING);
    run.world.work().death_share = 0.5;
    assert_eq!(said(run.watch(HOUR)), ["firing dead-letter-growth dead.0"]);
    run.world.work().death_share = 0.0;
    assert_eq!(said(run.watch(20 * MINUTE)), ["resolved dead-letter-growth dead.0"]);
}

#[test]
fn unusual_growth_of_a_queue_without_known_sources_ends_also_across_a_restart() {
    let mut run = one_queue(200.0, Accounting::Acks);
    change_profile(&mut run, 1, |profile| profile.dead_letters_to.clear());
    run.world.work().death_share = 0.001;
    assert_eq!(said(run.watch(HOUR)), NOTHING);
    run.world.work().death_share = 0.02;
    assert_eq!(said(run.watch(8 * MINUTE)), ["firing dead-letter-growth dead.0"]);
    run.world.work().death_share = 0.0;
    run.restart_watcher(MINUTE);
    assert_eq!(said(run.watch(20 * MINUTE)), ["resolved dead-letter-growth dead.0"]);
}

#[test]
fn a_backlog_behind_a_retrying_client_hides_no_dead_letters() {
    // Each eighth message holds the consumer up for six seconds, and then dies.
    let mut run = one_queue(20.0, Accounting::Dequeues);
    (run.world.work().capacity, run.world.work().death_share) = (8.0 / 6.0, 0.125);
    assert_eq!(said(run.watch(2 * MINUTE)), ["firing dead-letter-growth dead.0"]);
}

#[test]
fn a_rate_is_unknown_until_the_counters_have_had_time_to_move() {
    let mut run = one_queue(0.0, Accounting::Acks);
    run.world.work().loop_rate = 50.0;
    let mut rates_after = |time| {
        run.watch(time);
        let signals = run.watcher.signals();
        let work = signals.iter().find(|signals| &*signals.queue == "work.1").unwrap();
        (work.redelivered, work.dead_lettered)
    };
    assert_eq!(rates_after(10 * SECOND), (None, None));
    assert_eq!(rates_after(5 * SECOND), (Some(50.0), None));
    assert_eq!(rates_after(15 * SECOND), (Some(50.0), Some(0.0)));
}

#[test]
fn a_hung_consumer_stalls_and_its_messages_grow_old() {
    for accounting in BOTH {
        let mut run = one_queue(5.0, accounting);
        run.watch(10 * MINUTE);
        (run.world.work().is_hung, run.world.work().rate) = (true, 100.0);
        assert_eq!(said(run.watch(65 * SECOND)), ["firing stalled work.1"]);
        assert_eq!(said(run.watch(35 * MINUTE)), ["firing old-messages work.1"]);
        run.restart_watcher(MINUTE);
        assert_eq!(said(run.watch(HOUR)), NOTHING);
        (run.world.work().is_hung, run.world.work().capacity) = (false, 1e5);
        assert_eq!(said(run.watch(HOUR)), ["resolved stalled work.1", "resolved old-messages work.1"]);
        // One incident has taught it no patience.
        run.world.work().is_hung = true;
        assert_eq!(said(run.watch(65 * SECOND)), ["firing stalled work.1"]);
    }
}

#[test]
fn a_hung_consumer_stalls_though_it_keeps_taking_messages() {
    let mut run = one_queue(5.0, Accounting::Acks);
    run.watch(MINUTE);
    (run.world.work().is_hung, run.world.work().prefetch) = (true, 1 << 40);
    assert_eq!(said(run.watch(90 * SECOND)), ["firing stalled work.1"]);
    assert_eq!(said(run.watch(10 * MINUTE)), NOTHING);
}

#[test]
fn a_handler_that_takes_minutes_is_learned() {
    let mut run = one_queue(0.003, Accounting::Dequeues);
    run.world.work().longest_job = 3 * MINUTE;
    assert!(run.watch(6 * HOUR).len() <= 4);
    run.restart_watcher(MINUTE);
    assert_eq!(said(run.watch(3 * DAY)), NOTHING);
    run.world.work().is_hung = true;
    assert!(said(run.watch(HOUR)).contains(&"firing stalled work.1".into()));
}

#[test]
fn an_outage_is_one_alert_and_resolves_no_other() {
    let mut run = one_queue(0.0, Accounting::Acks);
    run.world.work().loop_rate = 500.0;
    run.watch(MINUTE);
    assert_eq!(said(run.miss(HOUR)), ["firing broker-unreachable broker"]);
    run.restart_watcher(MINUTE);
    assert_eq!(said(run.miss(MINUTE)), NOTHING);
    assert_eq!(said(run.watch(MINUTE)), ["resolved broker-unreachable broker"]);
}

#[test]
fn destroyed_messages_are_laid_at_a_queue_if_one_fits() {
    let mut run = one_queue(0.0, Accounting::Acks);
    run.world.reading.broker.destroyed = Some(70);
    assert_eq!(said(run.watch(MINUTE)), NOTHING);
    run.world.reading.broker.destroyed = Some(0);
    assert_eq!(said(run.watch(MINUTE)), NOTHING);
    run.world.reading.broker.destroyed = Some(1);
    assert_eq!(
        said(run.watch(5 * MINUTE)),
        ["firing messages-destroyed broker", "resolved messages-destroyed broker"]
    );

    change_profile(&mut run, 1, |profile| profile.drops_at_limit = true);
    run.world.work().loop_rate = 4.0;
    run.watch(5 * SECOND);
    (run.world.work().loop_rate, run.world.reading.broker.destroyed) = (0.0, Some(2));
    assert_eq!(
        said(run.watch(5 * MINUTE)),
        ["firing messages-destroyed work.1", "resolved messages-destroyed work.1"]
    );
}

#[test]
fn a_peeked_budget_counts_until_its_message_has_left() {
    let mut run = one_queue(1.0, Accounting::Acks);
    run.world.work().capacity = 0.0;
    run.watch(25 * SECOND);
    run.recalled
        .budgets
        .insert("work.1".into(), PeekedBudget { at: run.world.reading.at, left: 1, limit: 20 });
    assert_eq!(said(run.watch(5 * SECOND)), ["firing budget-low work.1"]);
    run.world.work().capacity = 100.0;
    assert_eq!(said(run.watch(HOUR)), ["resolved budget-low work.1"]);
}

#[test]
fn a_pinned_store_says_when_it_will_be_full() {
    let mut run = one_queue(10.0, Accounting::Dequeues);
    run.world.work().death_share = 0.004;
    run.watch(10 * MINUTE);
    let mut alerts = Vec::new();
    // A file of 32 MiB more each minute, of 100 that fit.
    for files in 1..=8 {
        let (bytes, limit) = (Some(files << 25), Some(100 << 25));
        run.world.reading.broker.store =
            Store { journal_files: Some(files), bytes, limit, ..Store::default() };
        alerts.extend(run.watch(MINUTE));
    }
    assert!(
        alerts[0].finding.summary.ends_with("the store is full in about 110 min at this pace"),
        "{alerts:?}"
    );
    assert_eq!(said(alerts), ["firing store-pinned dead.0"]);
    run.world.reading.broker.store.journal_files = Some(1);
    assert_eq!(said(run.watch(MINUTE)), ["resolved store-pinned dead.0"]);
}
