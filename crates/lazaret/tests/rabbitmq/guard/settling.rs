//! The proxy under each way in which a client settles messages, or fails to.

use std::collections::BTreeSet;

use lazaret_amqp::Request;
use lazaret_amqp::passing::{Interjection, Method};
use lazaret_lab::{message, wait_until};
use serde_json::json;

use super::proxy::Proxy;
use super::wire::{Got, Wire};
use super::{healthy, named, own_limit, poison, work_queue};
use crate::{Shop, version};

const LIMIT: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Habit {
    NacksAll,
    Recovers,
    Crashes,
    /// As the Java client does when a consumer throws.
    ClosesChannel,
}

/// A consumer that works through its prefetch in order, and on poison gives back all that it has.
fn survive(shop: &Shop, proxy: &Proxy, queue: &str, habit: Habit) {
    let subscribe = || {
        let mut wire = Wire::open(&proxy.url);
        wire.consume(queue);
        wire
    };
    let (mut wire, mut left, mut failures) = (subscribe(), BTreeSet::from_iter(healthy(50)), 0);
    while failures <= LIMIT || !left.is_empty() {
        let Got { mut tag, body } = wire.delivery();
        if body != "poison" {
            wire.ack(tag, false);
            left.remove(&body);
            continue;
        }
        if failures == 0 {
            // All fifty are with the client when it first fails.
            (0..50).for_each(|_| tag = wire.delivery().tag);
        }
        failures += 1;
        match habit {
            Habit::NacksAll => wire.nack(tag, true),
            Habit::Recovers => {
                wire.send(Request::Recover);
                while wire.next().payload != b"\0\x3c\0\x6f"[..] {}
            }
            Habit::Crashes | Habit::ClosesChannel => {
                if habit == Habit::ClosesChannel {
                    wire.send_raw(b"\0\x14\0\x28\0\xc8\x17Closed due to exception\0\0\0\0");
                    while Method::parse(&wire.next().payload) != Ok(Method::CloseChannelOk) {}
                }
                drop(wire);
                wait_until("the broker has noticed", || shop.inspect(queue).1 == 0);
                wire = subscribe();
            }
        }
    }
    shop.await_poison_in(&format!("{queue}.dlq"));
    let deliveries = wire.close().iter().filter(|frame| frame.payload == b"poison"[..]).count();
    assert!(deliveries <= LIMIT + 1, "{queue}");
    assert_eq!((shop.depth(queue), shop.depth(&format!("{queue}.dlq"))), (0, 0), "{queue}");
}

#[test]
fn fifty_neighbours_that_go_back_with_poison_are_all_processed() {
    let shop = Shop::new();
    let habits = [Habit::NacksAll, Habit::Recovers, Habit::Crashes, Habit::ClosesChannel];
    let cases = habits
        .into_iter()
        .flat_map(|habit| ["quorum", "classic"].map(|kind| (format!("{habit:?}-{kind}"), kind, habit)));
    for (queue, kind, _) in cases.clone() {
        work_queue(&shop, &queue, kind, own_limit(kind, LIMIT as u64));
        poison(&shop, &queue, 50);
    }
    let (shop, proxy) = (&shop, &Proxy::start(&shop, &format!("--limit {LIMIT} --backoff 10ms"), ""));
    std::thread::scope(|scope| {
        cases.for_each(|(queue, _, habit)| _ = scope.spawn(move || survive(shop, proxy, &queue, habit)))
    });
}

#[test]
fn a_multiple_ack_never_covers_what_the_guard_is_delaying_or_parking() {
    let shop = Shop::new();
    work_queue(&shop, "work", "classic", json!({}));
    // It refuses all, so parking cannot succeed.
    shop.queue(
        "lazaret.parked.stuck",
        "classic",
        json!({ "x-max-length": 0, "x-overflow": "reject-publish" }),
    );
    shop.queue("stuck", "quorum", own_limit("quorum", 0));
    let proxy = Proxy::start(&shop, "--backoff 10m", "");
    for (queue, last) in [("work", 0), ("stuck", 4)] {
        poison(&shop, queue, 3);
        let mut wire = Wire::open(&proxy.url);
        wire.consume(queue);
        (0..4).for_each(|_| _ = wire.delivery());
        wire.send(Request::Reject { tag: 1, requeue: true });
        wire.ack(last, true);
        wire.call(Request::Prefetch(9));
        if queue == "stuck" {
            proxy.await_notice("so it stays unacknowledged");
            shop.delete_queue("lazaret.parked.stuck");
            shop.await_poison_in("lazaret.parked.stuck");
        }
        let deliveries = wire.close().iter().filter(|frame| frame.payload == b"poison"[..]).count();
        assert_eq!(deliveries, 1, "{queue}");
    }
    shop.await_poison_in("work");
    assert_eq!(shop.depth("stuck"), 0);
}

#[test]
fn gets_are_guarded_singly_and_in_batches() {
    let shop = Shop::new();
    for queue in ["single", "batched"] {
        work_queue(&shop, queue, "classic", json!({}));
    }
    let proxy =
        Proxy::start(&shop, "--limit 2 --backoff 1ms", "[[guard.quarantine]]\nheaders = { bad = true }");
    for (queue, size) in [("single", 1), ("batched", 4)] {
        shop.publish([message("", queue, "bad", json!({ "headers": { "bad": true } }))]);
        poison(&shop, queue, 7);
        let (mut wire, mut done, mut failures) = (Wire::open(&proxy.url), Vec::new(), 0);
        wait_until("all are dealt with", || {
            let batch: Vec<_> = std::iter::from_fn(|| wire.get(queue)).take(size).collect();
            match batch.last() {
                Some(last) if batch.iter().any(|got| got.body == "poison") => {
                    failures += 1;
                    wire.nack(last.tag, true);
                }
                Some(last) => {
                    wire.ack(last.tag, true);
                    done.extend(batch.into_iter().map(|got| got.body));
                }
                None => {}
            }
            done.len() >= 7 && shop.depth(&format!("{queue}.dlq")) > 0
        });
        done.sort();
        assert_eq!(done, healthy(7), "{queue}");
        assert_eq!(failures, 3, "{queue}");
        shop.await_poison_in(&format!("{queue}.dlq"));
        assert_eq!(shop.depth(&format!("lazaret.parked.{queue}")), 1);
    }
}

#[test]
fn the_guard_settles_inside_neither_a_transaction_nor_a_publish() {
    let shop = Shop::new();
    work_queue(&shop, "work", "classic", json!({}));
    shop.queue("out", "classic", json!({}));
    let proxy = Proxy::start(&shop, "--limit 0", "");
    for is_transacted in [true, false] {
        poison(&shop, "work", 0);
        let mut wire = Wire::open(&proxy.url);
        let tag = wire.get("work").unwrap().tag;
        let publish = wire.encode(&message("", "out", vec![7; 20_000], json!({})));
        if is_transacted {
            wire.call(Request::SelectTransactions);
        }
        // In one write, so that the publish has begun when the guard comes to dead-letter.
        let mut bytes = Vec::new();
        let requests = [
            Some(Request::Nack { tag, multiple: false, requeue: true }),
            is_transacted.then_some(Request::Commit),
        ];
        requests
            .into_iter()
            .flatten()
            .for_each(|request| Interjection::Request(request).write(&mut bytes, 1));
        let before = proxy.metric("dead_lettered_total", "");
        if is_transacted {
            wire.write(&bytes);
            wire.next();
            bytes.clear();
        }
        wire.write(&[&bytes, &publish[..9000]].concat());
        proxy.await_metric("dead_lettered_total", "", before + 1.0);
        wire.write(&publish[9000..]);
        if is_transacted {
            assert_eq!(wire.call(Request::Rollback).payload, b"\0\x5a\0\x1f"[..]);
        }
        shop.await_poison_in("work.dlq");
        wire.close();
        shop.await_depth("out", u64::from(!is_transacted));
    }
}

#[test]
fn what_a_client_gives_back_as_it_shuts_down_costs_no_attempt() {
    let shop = Shop::new();
    work_queue(&shop, "work", "classic", json!({}));
    shop.publish(healthy(5).iter().map(|id| named("work", id)));
    let proxy = Proxy::start(&shop, "--limit 1 --backoff 10m", "");
    for round in 0..4 {
        let mut wire = Wire::open(&proxy.url);
        wire.consume("work");
        (0..5).for_each(|_| _ = wire.delivery());
        wire.call(Request::Cancel { tag: "c" });
        match round % 2 {
            0 => (1..=5).for_each(|tag| wire.send(Request::Reject { tag, requeue: true })),
            _ => drop(wire),
        }
        shop.await_depth("work", 5);
    }
    assert_eq!(shop.depth("work.dlq"), 0);
}

#[test]
fn a_crash_at_the_brokers_limit_does_not_drop_the_message() {
    let shop = Shop::new();
    shop.queue("bare", "quorum", own_limit("quorum", 1));
    poison(&shop, "bare", 0);
    let proxy = Proxy::start(&shop, "--backoff 1ms", "");
    for _ in 0..2 {
        let mut wire = Wire::open(&proxy.url);
        wire.consume_as("bare", "", false, true);
        wire.delivery();
        drop(wire);
        wait_until("the broker has noticed", || shop.inspect("bare").1 == 0);
    }
    shop.await_poison_in("lazaret.parked.bare");
}

#[test]
fn a_cancel_and_a_close_in_one_write_do_not_drop_a_paused_message() {
    let shop = Shop::new();
    let cases = [("plain", false), ("transacted", true)];
    for (queue, _) in cases {
        shop.queue(queue, "quorum", own_limit("quorum", 1));
        shop.queue(&format!("lazaret.parked.{queue}"), "classic", json!({}));
        poison(&shop, queue, 0);
    }
    let proxy = Proxy::start(&shop, "--backoff 10m", "");
    for (queue, is_transacted) in cases {
        let mut crashed = Wire::open(&proxy.url);
        crashed.consume(queue);
        crashed.delivery();
        drop(crashed);
        wait_until("the broker has it back", || shop.inspect(queue) == (1, 0));

        let mut wire = Wire::open(&proxy.url);
        if is_transacted {
            wire.call(Request::SelectTransactions);
        }
        wire.consume(queue);
        // It comes behind the poison, which is then in its pause.
        shop.publish([named(queue, "ok0")]);
        let got = wire.delivery();
        assert_eq!(got.body, "ok0");
        wire.ack(got.tag, false);
        let mut bytes = Vec::new();
        for request in [Request::Cancel { tag: "c" }, Request::CloseChannel] {
            Interjection::Request(request).write(&mut bytes, 1);
        }
        wire.write(&bytes);
        while Method::parse(&wire.next().payload) != Ok(Method::CloseChannelOk) {}
        // Only a nack on 4.3 gives it back for free, and that cannot be sent amid the client's transaction.
        let is_parked = is_transacted || version() < (4, 3);
        shop.await_poison_in(&if is_parked { format!("lazaret.parked.{queue}") } else { queue.to_owned() });
    }
}

#[test]
fn it_sets_the_consumer_timeout_and_counts_late_acks() {
    let shop = Shop::new();
    for kind in ["quorum", "classic"] {
        shop.queue(kind, kind, json!({}));
        shop.publish([named(kind, "slow")]);
    }
    let proxy = Proxy::start(&shop, "", "[[guard.queues]]\npattern = '.'\nconsumer_timeout = '500ms'");
    // A classic queue must not be sent the argument, which it refuses from 4.3.
    let mut classic = Wire::open(&proxy.url);
    classic.consume("classic");
    classic.delivery();
    wait_until("an unsettled message shows", || {
        proxy.metric("longest_hold_seconds", "queue=\"classic\"") > 0.5
    });
    if version() < (4, 3) {
        return proxy.await_metric("consumer_timeout_seconds", "queue=\"classic\"", 1800.0);
    }
    // A consumer that finds the management API slow goes ahead without the timeout.
    let mut wire = lazaret_lab::wait_for("the timeout is set", || {
        let mut wire = Wire::open_as(&proxy.url, "late", 0);
        wire.consume("quorum");
        wire.delivery();
        if proxy.metric("consumer_timeout_seconds", "client=\"late\"") == 0.5 {
            Some(wire)
        } else {
            wire.close().pop().and(None)
        }
    });
    assert!(matches!(Method::parse(&wire.next().payload), Ok(Method::Cancel { .. })));
    wire.ack(1, false);
    proxy.await_metric("double_processed_total", "client=\"late\"", 1.0);
    assert_eq!(wire.delivery().body, "slow", "the late ack has removed nothing");
}

#[test]
fn a_handler_that_blocks_its_heartbeats_counts_as_a_crash() {
    let shop = Shop::new();
    work_queue(&shop, "work", "classic", json!({}));
    poison(&shop, "work", 0);
    let proxy = Proxy::start(&shop, "--limit 0", "");
    let mut blocked = Wire::open_as(&proxy.url, "blocked", 3);
    blocked.consume("work");
    blocked.delivery();
    blocked.await_hang_up();
    let mut next = Wire::open(&proxy.url);
    next.consume("work");
    shop.await_poison_in("work.dlq");
}

#[test]
fn last_attempts_beyond_the_guards_memory_are_not_left_to_be_dropped() {
    let shop = Shop::new();
    shop.queue("bare", "quorum", own_limit("quorum", 1));
    shop.publish((0..9).map(|number| message("", "bare", vec![b'0' + number; 10 << 20], json!({}))));
    let mut crashed = Wire::open(&shop.url());
    crashed.consume("bare");
    (0..9).for_each(|_| _ = crashed.delivery());
    drop(crashed);
    shop.await_depth("bare", 9);
    let proxy = Proxy::start(&shop, "", "");
    let mut wire = Wire::open(&proxy.url);
    wire.consume("bare");
    // Seven fit, and the guard keeps each until it is settled.
    let tags = [(); 7].map(|()| wire.delivery().tag);
    shop.await_queue("lazaret.parked.bare", 2);
    tags.into_iter().for_each(|tag| wire.send(Request::Reject { tag, requeue: true }));
    shop.await_depth("lazaret.parked.bare", 9);
}
