//! Each harm happens, the fix is applied, and the harm is gone. Message 1 goes before the fix, and message 2 after it.

use lazaret_amqp::Request;
use lazaret_lab::wait_until;
use serde_json::{Value, json};

use super::{NONE, empty_vhost, into, order_to, statistic, with};
use crate::{Shop, order, version};

impl Shop {
    #[track_caller]
    fn mends(&self, hazards: &[&str]) {
        assert_eq!(self.cli.hazards(""), hazards);
        assert_eq!(self.cli.ok("check --fix")["unconfirmed"], json!([]));
        assert_eq!(self.cli.hazards(""), NONE);
    }

    #[track_caller]
    fn holds_only_the_second(&self, queue: &str) {
        self.await_depth(queue, 1);
        assert_eq!(self.drain_ids(queue), ["m2"]);
    }

    /// As the management UI does. Gives how many of 25 looks found the message.
    fn look_often(&self, queue: &str) -> usize {
        let nack = |tag| Request::Nack { tag, multiple: false, requeue: true };
        (0..25).filter(|_| self.get_and(queue, nack).is_some()).count()
    }

    fn await_in_force(&self, queue: &str, policy: &str) {
        wait_until("the policy is in force", || statistic(self, queue, "policy") == policy);
    }
}

#[test]
fn looks_destroy_dead_letters_under_a_limit() {
    let shop = Shop::with_exposed_dlq();
    if version() < (4, 0) {
        shop.await_in_force("dlq", "limits");
    }
    shop.kill_by_limit([1]);
    assert_eq!(shop.look_often("dlq"), if version() < (4, 3) { 21 } else { 1 });
    if version() < (4, 3) {
        assert_eq!(shop.cli.hazards("--upgrade-to 4.3"), ["dlq-delivery-limit dlq"]);
    }
    shop.mends(&["dlq-delivery-limit dlq"]);
    shop.kill_by_limit([2]);
    shop.look_often("dlq");
    shop.holds_only_the_second("dlq");
}

#[test]
fn a_limit_without_a_dead_letter_queue_drops() {
    let shop = empty_vhost();
    shop.policy("policies", "all", "", json!({ "delivery-limit": 2, "max-length": 500 }));
    shop.queue("jobs", "quorum", json!({}));
    shop.publish([order_to("jobs", 1)]);
    assert_eq!(shop.fail_until_gone("jobs"), 2);
    shop.mends(&["limit-without-dead-letter jobs"]);
    assert_eq!(statistic(&shop, "jobs", "effective_policy_definition")["max-length"], 500);
    shop.publish([order_to("jobs", 2)]);
    assert_eq!(shop.fail_until_gone("jobs"), 2);
    shop.await_depth("jobs.dlq", 1);
    shop.look_often("jobs.dlq");
    shop.holds_only_the_second("jobs.dlq");
}

#[test]
fn a_missing_exchange_and_a_missing_binding_drop() {
    let shop = empty_vhost();
    shop.exchange("shop", "direct");
    shop.queue("orders", "classic", json!({ "x-dead-letter-exchange": "dlx" }));
    shop.queue("dlq", "classic", json!({}));
    ["order.created", "order.paid"].iter().for_each(|key| shop.bind("shop", key, "orders"));
    let lose = |why: &str| {
        shop.cli.run("check").exits(1).says("dead-letter-unroutable").says(why);
        shop.publish([order(1)]);
        shop.reject("orders", 1);
        shop.await_depth("orders", 0);
    };
    lose("dlx does not exist");
    shop.exchange("dlx", "direct");
    shop.bind("dlx", "order.paid", "dlq");
    lose("to dlx for the key \"order.created\".");
    shop.bind("dlx", "order.created", "dlq");
    assert_eq!(shop.cli.hazards(""), NONE);
    shop.kill([order(2)]);
    shop.holds_only_the_second("dlq");
}

#[test]
fn a_catch_all_ttl_empties_the_dead_letter_queue() {
    let shop = empty_vhost();
    shop.policy("policies", "short", "dlq", json!({ "message-ttl": 0 }));
    shop.queue("jobs", "classic", into("dlq"));
    shop.queue("dlq", "classic", json!({}));
    shop.publish([order_to("jobs", 1)]);
    shop.reject("jobs", 1);
    shop.mends(&["dlq-discards dlq"]);
    shop.kill_in("jobs", [order_to("jobs", 2)]);
    shop.holds_only_the_second("dlq");
}

#[test]
fn a_lap_from_the_delivery_limit_drops() {
    let shop = empty_vhost();
    shop.policy("policies", "limit", "^jobs$", json!({ "delivery-limit": 2 }));
    shop.queue("jobs", "quorum", into("jobs.wait"));
    shop.queue("jobs.wait", "classic", with(into("jobs"), "x-message-ttl", 50));
    shop.publish([order_to("jobs", 1)]);
    shop.abandon("jobs", 3);
    shop.mends(&["dead-letter-cycle jobs"]);
    shop.publish([order_to("jobs", 2)]);
    shop.abandon("jobs", 3);
    shop.await_depth("jobs", 1);
    shop.reject("jobs", 1);
    shop.holds_only_the_second("jobs");
}

#[test]
fn at_least_once_without_reject_publish_drops_and_with_it_holds() {
    let shop = empty_vhost();
    shop.queue("jobs", "quorum", with(into("dlq"), "x-dead-letter-strategy", "at-least-once"));
    let die_while_the_dlq_is_away = |number| {
        shop.publish([order_to("jobs", number)]);
        shop.reject("jobs", 1);
    };
    die_while_the_dlq_is_away(1);
    assert_eq!(shop.cli.hazards(""), ["at-least-once-overflow jobs", "dead-letter-unroutable jobs"]);
    assert_eq!(shop.cli.partly("check --fix")["unconfirmed"], json!([]));
    assert_eq!(shop.cli.hazards(""), ["dead-letter-unroutable jobs"]);
    die_while_the_dlq_is_away(2);
    wait_until("it is held", || statistic(&shop, "jobs", "messages_dlx") == 1);
    assert_eq!(shop.cli.findings("", "dead-letter-unroutable")[0]["severity"], "loop");
}

#[test]
fn protection_keeps_a_length_limit_that_was_taken_away() {
    let shop = empty_vhost();
    shop.policy("policies", "dead", "^dlq$", json!({ "delivery-limit": 20, "max-length": 1 }));
    shop.queue("dlq", "quorum", json!({}));
    shop.cli.ok("protect dlq");
    shop.policy("policies", "dead", "^dlq$", json!({ "delivery-limit": 20 }));
    shop.publish([1, 2].map(|number| order_to("dlq", number)));
    shop.holds_only_the_second("dlq");
    shop.mends(&["dlq-discards dlq", "protection-drift dlq"]);
    assert_eq!(shop.names("policies").len(), 2, "the protection is written again, with nothing laid over it");
    shop.publish([1, 2].map(|number| order_to("dlq", number)));
    shop.await_depth("dlq", 2);
}

#[test]
fn a_limit_of_minus_one_drops_before_4_and_the_patched_file_does_not() {
    let shop = empty_vhost();
    let queue = json!({ "name": "dlq", "durable": true, "auto_delete": false, "arguments": { "x-queue-type": "quorum", "x-delivery-limit": -1 } });
    shop.cli.write("defs.json", format!("{:#}\n", json!({ "queues": [queue] })));
    let survives_a_look = || {
        shop.delete_queue("dlq");
        shop.api(
            "POST",
            "definitions",
            &[],
            serde_json::from_str::<Value>(&shop.cli.read("defs.json")).unwrap(),
        );
        shop.publish([order_to("dlq", 1)]);
        shop.look_often("dlq") > 1
    };
    assert_eq!(survives_a_look(), version() >= (4, 0));
    assert_eq!(shop.cli.hazards("").contains(&"negative-limit dlq".into()), version() < (4, 0));
    if version() < (4, 0) {
        shop.cli.patch("defs.json --broker-version 3.13");
        assert!(survives_a_look());
        assert_eq!(shop.cli.hazards(""), NONE);
    }
}
