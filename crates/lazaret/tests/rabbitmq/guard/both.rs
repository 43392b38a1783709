//! The policy, shown once through the proxy and once through the library.

use lazaret_amqp::{Delivery, Properties, Request};
use lazaret_core::death;
use lazaret_lab::{block_on, message, wait_for};
use serde_json::{Map, Value, json};

use super::worker::{Act, Way, fail_poison};
use super::{named, own_limit, poison, work_queue};
use crate::support::column;
use crate::{Shop, headers, message_id, own_node, version};

macro_rules! both_ways {
    ($($test:ident),* $(,)?) => {
        mod proxy {
            $(#[test] fn $test() { super::$test(super::Way::Proxy) })*
        }
        mod library {
            $(#[test] fn $test() { super::$test(super::Way::Library) })*
        }
    };
}

both_ways!(
    a_message_over_the_limit_never_reaches_the_handler_and_one_within_it_does,
    poison_gets_its_attempts_and_fifty_neighbours_are_processed,
    what_cannot_be_dead_lettered_is_parked_where_capture_reads_it,
    stale_carried_and_identical_messages_are_not_condemned,
    a_dead_letter_queues_consumer_is_left_alone,
    shutdowns_condemn_nothing,
    a_dead_letter_reads_as_the_brokers_and_is_left_to_it_where_no_publish_is_allowed,
);

/// Nacks each of the queue's first messages so many times, with no guard. Gives the last delivery of each.
fn nack_by_hand<const N: usize>(shop: &Shop, queue: &str, nacks: [u64; N]) -> [Delivery; N] {
    let (mut connection, channel) = shop.connect();
    let nack = |tag, multiple| Request::Nack { tag, multiple, requeue: true };
    let last = nacks.map(|nacks| {
        for left in (0..nacks).rev() {
            let delivery = wait_for("it is back", || block_on(connection.get(channel, queue)).unwrap());
            if left == 0 {
                return delivery;
            }
            connection.send(channel, nack(delivery.tag, false)).unwrap();
        }
        unreachable!()
    });
    connection.send(channel, nack(0, true)).unwrap();
    connection.flush();
    shop.await_depth(queue, N as u64);
    block_on(connection.close());
    last
}

fn a_message_over_the_limit_never_reaches_the_handler_and_one_within_it_does(way: Way) {
    // Before 4.3 the broker enforces a queue's own limit, so there the guard is given the lower one.
    let (header, own, given) =
        if version() >= (4, 3) { ("x-acquired-count", 10, None) } else { ("x-delivery-count", 99, Some(10)) };
    let shop = Shop::new();
    work_queue(&shop, "work", "quorum", own_limit("quorum", own));
    shop.publish(["read", "over", "within"].map(|id| named("work", id)));
    let [read, ..] = nack_by_hand(&shop, "work", [12, 11, 10]);
    assert_eq!((&headers(&read.content)[header], shop.depth("work.dlq")), (&json!(11), 0));

    let guarded = way.guard(&shop, given);
    let worker = guarded.work("work", |_, _, _| Act::Succeed);
    shop.await_depth("work.dlq", 2);
    worker.seen.await_times("within", 1);
    let mut dead = shop.drain_ids("work.dlq");
    dead.sort();
    assert_eq!(dead, ["over", "read"]);
    assert_eq!(["read", "over", "within"].map(|id| worker.seen.times(id)), [0, 0, 1]);
}

fn poison_gets_its_attempts_and_fifty_neighbours_are_processed(way: Way) {
    let (shop, kinds) = (Shop::new(), ["quorum", "classic"]);
    for kind in kinds {
        work_queue(&shop, kind, kind, own_limit(kind, 3));
        poison(&shop, kind, 50);
    }
    let guarded = way.guard(&shop, Some(3));
    for (kind, worker) in kinds.map(|kind| (kind, guarded.work(kind, fail_poison))) {
        let dead = shop.await_one(&format!("{kind}.dlq"));
        worker.seen.await_healthy(50);
        assert_eq!((message_id(&dead).as_str(), worker.seen.times("poison")), ("poison", 4), "{kind}");
        if kind == "quorum" && version() < (4, 3) {
            assert_eq!(headers(&dead)["x-death"][0]["reason"], "delivery_limit", "it is left to the broker");
        }
        assert_eq!(shop.depth(&format!("{kind}.dlq")), 0, "{kind}");
    }
}

fn what_cannot_be_dead_lettered_is_parked_where_capture_reads_it(way: Way) {
    let shop = Shop::new();
    let to = |key: &str| json!({ "x-delivery-limit": 2, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": key });
    shop.queue("bare", "quorum", own_limit("quorum", 2));
    shop.queue("astray", "classic", json!({ "x-dead-letter-exchange": "nowhere" }));
    shop.queue("looped", "quorum", to("looped.wait"));
    shop.queue(
        "looped.wait",
        "classic",
        json!({ "x-message-ttl": 10, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "looped" }),
    );
    shop.queue("tight", "quorum", to("full.dlq"));
    shop.queue("full.dlq", "classic", json!({ "x-max-length": 0, "x-overflow": "reject-publish" }));
    work_queue(&shop, "cut", "classic", json!({}));
    shop.bind("shop", "bare.new", "bare");
    let properties = json!({ "message_id": "poison", "expiration": "600000", "user_id": shop.broker.endpoint.user, "headers": { "tenant": 7, "CC": ["dlq"] } });
    shop.publish([message("shop", "bare.new", b"\xff\0", properties)]);

    let guarded = way.guard(&shop, Some(2));
    let queues = ["bare", "astray", "looped", "tight", "cut"];
    let workers = queues.map(|queue| guarded.work(queue, fail_poison));
    // The guard has read this route already, and must notice that it is gone.
    lazaret_lab::wait_until("it consumes", || shop.inspect("cut").1 > 0);
    shop.delete_queue("cut.dlq");
    shop.publish(queues[1..].iter().map(|queue| named(queue, "poison")));
    for (queue, worker) in queues.into_iter().zip(workers) {
        shop.await_queue(&format!("lazaret.parked.{queue}"), 1);
        assert_eq!(worker.seen.times("poison"), 3, "{queue}");
    }
    assert_eq!(shop.depth("dlq"), 0, "CC must send no copy");

    assert_eq!(shop.cli.ok("capture lazaret.parked.bare")["captured"], 1);
    let classes = shop.cli.classes("");
    assert_eq!(
        (column(&classes, "origin"), column(&classes, "reason")),
        (json!(["bare"]), json!(["exhausted"]))
    );
    assert!(classes[0]["summary"].to_string().contains("failed until its retries ran out"));
    assert_eq!(
        classes[0]["summary"].to_string().contains("cannot charge order"),
        way == Way::Library,
        "{classes:?}"
    );
    assert_eq!(shop.cli.ok("replay --all --no-canary")["replayed"], 1);
    let replayed = shop.await_one("bare");
    assert_eq!((&replayed.body[..], &replayed.routing_key[..]), (&b"\xff\0"[..], &b"bare.new"[..]));
    assert!(headers(&replayed)["tenant"] == 7 && !headers(&replayed).to_string().contains("lazaret-guard"));
}

fn a_dead_letter_reads_as_the_brokers_and_is_left_to_it_where_no_publish_is_allowed(way: Way) {
    let shop = Shop::new();
    for (queue, is_internal) in [("open", false), ("barred", true)] {
        let (exchange, dead) = (format!("{queue}.dlx"), format!("{queue}.dlq"));
        shop.api("PUT", "exchanges", &[&exchange], json!({ "type": "fanout", "internal": is_internal }));
        shop.queue(&dead, "classic", json!({}));
        shop.bind(&exchange, "", &dead);
        shop.queue(queue, "classic", json!({ "x-dead-letter-exchange": exchange }));
        shop.bind("shop", "both", queue);
    }
    shop.publish([message("shop", "both", "{}", json!({ "message_id": "poison", "expiration": "600000" }))]);
    let guarded = way.guard(&shop, Some(1));
    let [own, brokers] = ["open", "barred"].map(|queue| {
        let _worker = guarded.work(queue, fail_poison);
        let dead = shop.await_one(&format!("{queue}.dlq"));
        assert!(death::is_sound(
            Properties::parse(&dead.properties).unwrap().headers().get("x-death").unwrap()
        ));
        let mut found: Value = headers(&dead).to_string().replace(queue, "work").parse().unwrap();
        found["x-death"][0]["time"].take();
        let (label, rest): (Map<_, _>, Map<_, _>) =
            found.as_object().unwrap().clone().into_iter().partition(|(name, _)| name.starts_with("lazaret"));
        assert_eq!(label.is_empty(), queue == "barred", "{label:?}");
        rest
    });
    assert_eq!(own, brokers);
}

fn stale_carried_and_identical_messages_are_not_condemned(way: Way) {
    let (shop, kinds) = (Shop::new(), ["quorum", "classic"]);
    for kind in kinds {
        work_queue(&shop, kind, kind, own_limit(kind, 20));
        let stale =
            json!({ "message_id": "stale", "headers": { "x-delivery-count": 50, "x-acquired-count": 50 } });
        shop.publish(
            [message("", kind, "stale", stale)].into_iter().chain([(); 6].map(|()| named(kind, "twin"))),
        );
    }
    // Each lap through a wait queue raises the counts that the work queue shows.
    shop.queue(
        "lapped",
        "quorum",
        json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "lapped.wait" }),
    );
    shop.queue(
        "lapped.wait",
        "classic",
        json!({ "x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "lapped" }),
    );
    shop.publish([named("lapped", "carried")]);
    for _ in 0..5 {
        wait_for("it is back", || shop.get_and("lapped", |tag| Request::Reject { tag, requeue: false }));
    }

    let guarded = way.guard(&shop, Some(2));
    let script = |id: &str, is_first, before| match id {
        "twin" if is_first => Act::Fail,
        "stale" | "carried" if before < 2 => Act::Fail,
        _ => Act::Succeed,
    };
    let [quorum, classic, lapped] = ["quorum", "classic", "lapped"].map(|queue| guarded.work(queue, script));
    lapped.seen.await_times("carried", 3);
    for (kind, worker) in kinds.into_iter().zip([quorum, classic]) {
        worker.seen.await_times("stale", 3);
        worker.seen.await_times("twin", 12);
        assert_eq!(shop.depth(&format!("{kind}.dlq")), 0, "{kind}");
    }
}

fn a_dead_letter_queues_consumer_is_left_alone(way: Way) {
    let shop = Shop::new();
    // Only its place in the topology says what it is.
    shop.queue("review", "quorum", own_limit("quorum", 1000));
    shop.queue(
        "work",
        "quorum",
        json!({ "x-delivery-limit": 5, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "review" }),
    );
    shop.publish([named("work", "poison")]);
    shop.abandon("work", 6);
    shop.await_depth("review", 1);
    nack_by_hand(&shop, "review", [4]);

    let guarded = way.guard(&shop, Some(2));
    let worker = guarded.work("review", |_, _, before| if before < 6 { Act::Fail } else { Act::Hang });
    worker.seen.await_times("poison", 7);
    drop(worker);
    let kept = shop.await_one("review");
    assert_eq!((&kept.body[..], &headers(&kept)["x-death"][0]["queue"]), (&b"poison"[..], &json!("work")));
    assert!(!shop.has_queue("lazaret.parked.review"));
}

fn shutdowns_condemn_nothing(way: Way) {
    let (shop, kinds) = (Shop::new(), ["quorum", "classic"]);
    kinds.iter().for_each(|kind| work_queue(&shop, kind, kind, own_limit(kind, 99)));
    let guarded = way.guard(&shop, Some(1));
    for kind in kinds {
        shop.publish([named(kind, "slow")]);
        for _ in 0..4 {
            guarded.work(kind, |_, _, _| Act::Hang).seen.await_times("slow", 1);
            shop.await_depth(kind, 1);
        }
        // It has both of its attempts left.
        guarded
            .work(kind, |_, _, before| if before == 0 { Act::Fail } else { Act::Succeed })
            .seen
            .await_times("slow", 2);
        assert_eq!(shop.depth(&format!("{kind}.dlq")), 0, "{kind}");
    }
}

#[test]
fn a_handler_that_outlasts_the_consumer_timeout_ends_in_the_dlq() {
    // Before 4.3 the broker looks for timeouts once a minute.
    let node = (version() < (4, 3)).then(|| own_node(""));
    node.iter().for_each(|node| _ = node.apply("application set_env [rabbit,channel_tick_interval,100]"));
    let kinds = if node.is_some() { &["quorum", "classic"][..] } else { &["quorum"] };
    for way in [Way::Proxy, Way::Library] {
        let shop =
            node.as_ref().map_or_else(Shop::new, |node| Shop::on(node.broker.vhost(), "classic", json!({})));
        for kind in kinds {
            let mut arguments = own_limit(kind, 2);
            arguments["x-consumer-timeout"] = 500.into();
            work_queue(&shop, kind, kind, arguments);
            poison(&shop, kind, 0);
        }
        let guarded = way.guard(&shop, Some(2));
        let workers: Vec<_> = kinds.iter().map(|kind| guarded.work(kind, |_, _, _| Act::Hang)).collect();
        for (kind, worker) in kinds.iter().zip(workers) {
            let dead = shop.await_timed_out_poison(kind, &format!("{kind}.dlq"));
            if *kind == "quorum" && (way == Way::Proxy || node.is_some()) {
                // On a busy machine a timeout can pass before the handler has begun.
                assert!(worker.seen.times("poison") <= 3, "{way:?} {kind}");
            } else {
                // The library excuses a call that began late, and a classic queue's count goes with a lost ack.
                assert_eq!(headers(&dead)["lazaret-guard-attempts"], "3", "{way:?} {kind}");
            }
        }
    }
}
