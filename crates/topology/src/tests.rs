use serde_json::{Value, from_value, json};

use crate::*;

fn build(version: &str, vhost: Value) -> Topology {
    let part = |name: &str| vhost.get(name).cloned().unwrap_or(json!([]));
    let definitions = Definitions {
        queues: from_value(part("queues")).unwrap(),
        exchanges: from_value(part("exchanges")).unwrap(),
        bindings: from_value(part("bindings")).unwrap(),
        policies: from_value(part("policies")).unwrap(),
        operator_policies: from_value(part("operator_policies")).unwrap(),
        default_queue_kind: Some(QueueKind::Quorum),
    };
    Topology::new(definitions, Behaviour::of(Version::parse(version).unwrap()))
}

fn bind(source: &str, key: &str, destination: &str) -> Value {
    let kind = if destination.starts_with("x.") { "exchange" } else { "queue" };
    json!({"source": source, "routing_key": key, "destination": destination, "destination_type": kind})
}

#[test]
fn the_limit_merges_argument_policy_and_operator_policy_by_version() {
    let cases = [
        ([None, None, None], None, Some(20)),
        ([Some(-1), None, None], Some(0), None),
        ([Some(3), Some(-1), None], Some(0), Some(3)),
        ([Some(-1), None, Some(3)], Some(0), Some(3)),
        ([Some(9), Some(7), Some(5)], Some(5), Some(5)),
        ([None, Some(1000), None], Some(1000), Some(1000)),
    ];
    for ([argument, policy, operator], old, new) in cases {
        let policies =
            |limit: Option<i64>| {
                Vec::from_iter(limit.map(
                    |limit| json!({"name": "p", "pattern": "", "definition": {"delivery-limit": limit}}),
                ))
            };
        let vhost = json!({
            "queues": [{"name": "q", "arguments": {"x-delivery-limit": argument}}],
            "policies": policies(policy),
            "operator_policies": policies(operator),
        });
        let limit = |version| build(version, vhost.clone()).queue("q").unwrap().settings.delivery_limit;
        assert_eq!((limit("3.13.7"), limit("4.3.0")), (old, new), "{vhost}");
    }
}

#[test]
fn a_policy_with_a_key_that_the_queue_type_lacks_is_passed_over() {
    let topology = build(
        "4.3",
        json!({
            "queues": [{"name": "a", "type": "classic"}, {"name": "b"}, {"name": "amq.c"}],
            "policies": [
                {"name": "high", "pattern": "^(?!amq\\.)", "priority": 2, "definition": {"delivery-limit": 3, "max-length": 1}},
                {"name": "low", "pattern": ".*", "priority": 1, "definition": {"max-length": 9}},
            ],
        }),
    );
    let lengths: Vec<_> = topology.queues().map(|queue| queue.settings.max_length).collect();
    assert_eq!(lengths, [Some(9), Some(9), Some(1)]);
}

#[test]
fn the_keys_that_a_type_lacks_depend_on_the_version_and_streams_lack_some_too() {
    let vhost = json!({
        "queues": [{"name": "classic", "type": "classic"}, {"name": "quorum"}, {"name": "stream", "type": "stream"}],
        "policies": [
            {"name": "p", "pattern": "", "priority": 1.0, "definition": {"queue-leader-locator": "balanced", "dead-letter-exchange": "x"}},
        ],
    });
    for (version, expected) in [("3.13", [false, true, false]), ("4.0", [true, true, false])] {
        let topology = build(version, vhost.clone());
        let routed: Vec<_> =
            topology.queues().map(|queue| queue.settings.dead_letter_exchange.is_some()).collect();
        assert_eq!(routed, expected, "{version}");
    }
}

#[test]
fn an_exact_pattern_matches_its_name_only() {
    for name in ["a.b", "a+(b)[c]{2}|^$", "back\\slash", "tab\there", "it's", "größe"] {
        let topology = build(
            "4.3",
            json!({
                "queues": [{"name": name}, {"name": format!("{name}2")}, {"name": "aXb"}],
                "policies": [{"name": "p", "pattern": exact_pattern(name), "definition": {"max-length": 1}}],
            }),
        );
        let matched: Vec<_> =
            topology.queues().filter(|queue| !queue.policies.is_empty()).map(|queue| &queue.name).collect();
        assert_eq!(matched, [name]);
    }
}

#[test]
fn a_pattern_matches_bytes_and_not_characters() {
    for (pattern, applies) in
        [("^a.b", false), ("^a..b", true), ("^a[öü]b", false), ("^aö", true), ("^a\\xc3", true)]
    {
        let policy = json!({"name": "p", "pattern": pattern, "definition": {"max-length": 1}});
        let topology = build("4.3", json!({"queues": [{"name": "aöb"}], "policies": [policy]}));
        assert_eq!(topology.queue("aöb").unwrap().policies.len(), usize::from(applies), "{pattern}");
    }
}

#[test]
fn routes_through_exchange_cycles_and_alternates() {
    let topology = build(
        "4.3",
        json!({
            "queues": [{"name": "one"}, {"name": "rest"}, {"name": "hashed"}],
            "exchanges": [
                {"name": "x.in", "type": "topic", "arguments": {"alternate-exchange": "amq.fanout"}},
                {"name": "x.next", "type": "direct"},
                {"name": "x.hash", "type": "x-modulus-hash"},
            ],
            "bindings": [
                bind("x.in", "a.#", "x.next"), bind("x.next", "a.b", "x.in"), bind("x.next", "a.b", "one"),
                bind("amq.fanout", "", "rest"), bind("x.in", "h", "x.hash"), bind("x.hash", "", "hashed"),
            ],
        }),
    );
    let route = |key: &str| topology.route("x.in", &[key.as_bytes()], &NoHeaders);
    assert_eq!(route("a.b").queues, ["one"].into());
    assert_eq!(route("b").queues, ["rest"].into());
    assert!(route("a.c").queues.is_empty(), "a binding matched, so the alternate is not tried");
    assert!(route("h").uncertain && !route("a.b").uncertain);
}

#[test]
fn roles_follow_routes_before_names() {
    let to = |name: &str, target: &str, ttl: Option<u64>| json!({"name": name, "arguments": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": target, "x-message-ttl": ttl}});
    let expected = [
        (to("timed", "graveyard", Some(9)), Role::Work),
        (json!({"name": "graveyard"}), Role::DeadLetter),
        (to("looped", "pause", None), Role::Work),
        (to("pause", "looped", Some(9)), Role::Wait),
        (to("stream", "stream.dlq", Some(9)), Role::Work),
        (to("stream.dlq", "stream", Some(9)), Role::Wait),
        (to("celery_delayed_1", "celery_delayed_0", Some(2)), Role::Wait),
        (to("celery_delayed_0", "tasks", Some(1)), Role::Wait),
        (json!({"name": "tasks"}), Role::Work),
        (to("actor.DQ", "actor.XQ", None), Role::Wait),
        (json!({"name": "actor.XQ", "arguments": {"x-message-ttl": 9}}), Role::DeadLetter),
        (json!({"name": "billing_error"}), Role::DeadLetter),
        (json!({"name": "EasyNetQ_Default_Error_Queue"}), Role::DeadLetter),
        (json!({"name": "error.reports"}), Role::Work),
        (to("manual", "manual.dead", None), Role::Work),
        (to("manual.dead", "manual", None), Role::DeadLetter),
        (json!({"name": "log", "type": "stream"}), Role::Stream),
    ];
    let topology =
        build("4.3", json!({"queues": expected.iter().map(|(queue, _)| queue).collect::<Vec<_>>()}));
    for (queue, role) in &expected {
        assert_eq!(topology.queue(queue["name"].as_str().unwrap()).unwrap().role, *role, "{queue}");
    }
}
