//! Grouping, scored on seeded incidents whose causes are known.
#![allow(clippy::unwrap_used, clippy::print_stdout, reason = "helpers of tests fail as tests do")]

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use fastrand::Rng;
use lazaret_core::class::{Classifier, Fingerprint, Former};
use lazaret_core::{Message, json};
use serde_json::{Value, json};

/// Failures on these seeds may be studied, to improve the grouping.
const TUNING: Range<u64> = 0..20;
/// These are only ever scored. Whoever studies one must replace it.
const HELD_OUT: Range<u64> = 9000..9020;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fault {
    Missing(&'static str),
    Null(&'static str),
    Retyped(&'static str),
    NewVersion,
    OtherSchema,
    NotJson,
    Empty,
    /// The body is sound; something behind the consumer is not.
    Downstream,
    Expired,
    Crash,
    Java(usize),
    DotNet(usize),
    MessageOnly(usize),
}

use Fault::*;

const SILENT: &[Fault] = &[
    Missing("/customer_id"),
    Missing("/currency"),
    Missing("/address/zip"),
    Missing("/items"),
    Null("/customer_id"),
    Null("/amount"),
    Retyped("/amount"),
    Retyped("/address"),
    Retyped("/address/zip"),
    NewVersion,
    OtherSchema,
    NotJson,
    Empty,
    Downstream,
    Expired,
    Crash,
];
const EXCEPTIONS: [(&str, &str, &str); 7] = [
    ("TimeoutException", "call to 10.0.{n}.{n}:8080 timed out after {n} ms", "Gateway.charge"),
    ("TimeoutException", "call to 10.0.{n}.{n}:8080 timed out after {n} ms", "Stock.reserve"),
    ("StateException", "order {uuid} is in state '{word}' since 2027-01-0{n}", "Orders.ship"),
    ("StateException", "no account for {word}@example.com", "Orders.ship"),
    ("ValidationException", "missing field 'vat' in order {n}", "Checks.run"),
    ("ValidationException", "missing field 'country' in order {n}", "Checks.run"),
    ("LookupException", "user {word} not found among [{list}]", "Users.find"),
];

fn word(random: &mut Rng) -> String {
    (0..random.usize(4..9)).map(|_| random.lowercase()).collect()
}

fn fill(template: &str, random: &mut Rng) -> String {
    let list = (0..random.usize(1..5)).map(|_| random.u16(..).to_string()).collect::<Vec<_>>().join(", ");
    let text = template
        .replace("{uuid}", &format!("{:032x}", random.u128(..)))
        .replace("{word}", &word(random))
        .replace("{list}", &list);
    text.replace("{n}", &random.u8(..).to_string())
}

/// What sound messages of one origin look like.
struct Schema {
    optional: Vec<(String, f64)>,
    has_map: bool,
    is_versioned: bool,
}

impl Schema {
    fn new(random: &mut Rng) -> Self {
        let names = ["coupon", "note", "gift", "trace_id", "loyalty_id", "channel", "vat_number"];
        let optional = random
            .choose_multiple(names, 7)
            .into_iter()
            .map(|name| (name.to_owned(), 0.05 + 0.9 * random.f64()))
            .collect::<Vec<_>>();
        Self {
            optional: optional.into_iter().filter(|_| random.bool()).collect(),
            has_map: random.bool(),
            is_versioned: random.bool(),
        }
    }

    fn body(&self, random: &mut Rng) -> Value {
        let item = |random: &mut Rng| {
            if random.bool() {
                json!({ "sku": word(random) })
            } else {
                json!({ "sku": word(random), "discount": random.f32() })
            }
        };
        let mut body = json!({
            "order_id": random.u32(..), "customer_id": word(random), "currency": "EUR",
            "amount": if random.bool() { json!(random.u16(..)) } else { json!(random.f64()) },
            "address": { "city": word(random), "zip": random.u16(..), "line2": random.bool().then(|| word(random)) },
            "items": (0..random.usize(..5)).map(|_| item(random)).collect::<Value>(),
        });
        for (name, share) in &self.optional {
            if random.f64() < *share {
                body[name] = word(random).into();
            }
        }
        if self.has_map {
            body["stock"] = (0..random.usize(..4))
                .map(|_| (format!("wh-{}", random.u16(..)), json!({ "left": 1 })))
                .collect();
        }
        if self.is_versioned {
            body["schema_version"] = 1.into();
        }
        body
    }
}

fn letter(origin: &str, schema: &Schema, fault: Fault, random: &mut Rng) -> Message {
    let (mut body, mut reason, mut headers) = (schema.body(random), "rejected", json!({}));
    match fault {
        Missing(pointer) => {
            let (parent, name) = pointer.rsplit_once('/').unwrap();
            body.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(name);
        }
        Null(pointer) => *body.pointer_mut(pointer).unwrap() = Value::Null,
        Retyped(pointer) => *body.pointer_mut(pointer).unwrap() = word(random).into(),
        NewVersion => body["schema_version"] = 2.into(),
        OtherSchema => {
            body = json!({ "order_id": 1, "refund": { "cents": random.u16(..) }, "reason": word(random), "agent": word(random) })
        }
        Expired => reason = "expired",
        Crash => reason = "delivery_limit",
        Java(which) | DotNet(which) | MessageOnly(which) => {
            let ((kind, template, frame), line) = (EXCEPTIONS[which], random.u8(..));
            let text = fill(template, random);
            headers = match fault {
                Java(_) => {
                    json!({ "x-exception-message": text, "x-exception-stacktrace": format!("org.springframework.Failed: x\n\tat org.springframework.A.b(A.java:1)\nCaused by: shop.{kind}: {text}\n\tat java.base/java.util.List.get(List.java:4)\n\tat shop.{frame}(X.java:{line})") })
                }
                DotNet(_) => {
                    json!({ "MT-Reason": "fault", "MT-Fault-ExceptionType": kind, "MT-Fault-Message": text, "MT-Fault-StackTrace": format!("at Shop.{frame}(Order o) in /src/X.cs:line {line}") })
                }
                _ => json!({ "x-exception-message": text, "__TypeId__": frame }),
            };
        }
        NotJson | Empty | Downstream => {}
    }
    let mut text = body.to_string();
    match fault {
        NotJson if random.bool() => text.truncate(random.usize(1..text.len())),
        NotJson => text = format!("<html>{}</html>", word(random)),
        Empty => text.clear(),
        _ => {}
    }
    headers["x-death"] = json!([{ "queue": origin, "reason": reason, "count": 1, "time": 1_798_000_000, "exchange": "", "routing-keys": [origin] }]);
    let properties = json::to_properties(
        json!({ "content_type": "application/json", "headers": headers }).as_object().unwrap(),
    )
    .unwrap();
    Message { properties: properties.into(), body: text.into(), ..Message::default() }
}

/// Letters in random order, each with the name of its cause.
fn incident(seed: u64) -> Vec<(String, Message)> {
    let (mut random, mut letters) = (Rng::with_seed(seed), Vec::new());
    for origin in ["orders", "billing", "shipping"].into_iter().take(random.usize(1..=3)) {
        let schema = Schema::new(&mut random);
        let thrown = [Java, DotNet, MessageOnly][random.usize(..3)];
        let pool: Vec<_> = match random.u8(..3) {
            0 => (0..EXCEPTIONS.len()).map(thrown).chain([Expired, Crash]).collect(),
            _ => SILENT.iter().copied().filter(|fault| *fault != NewVersion || schema.is_versioned).collect(),
        };
        let causes = random.usize(2..=5);
        for fault in random.choose_multiple(pool, causes) {
            let size = (10.0 * 80_f64.powf(random.f64())) as usize;
            letters.extend(
                (0..size)
                    .map(|_| (format!("{origin} {fault:?}"), letter(origin, &schema, fault, &mut random))),
            );
        }
    }
    random.shuffle(&mut letters);
    letters
}

/// Each letter's class id, and its origin with its reason.
fn classify(letters: &[(String, Message)]) -> Vec<[String; 2]> {
    let mut classifier = Classifier::default();
    let fingerprints: Vec<_> =
        letters.iter().map(|(_, message)| classifier.examine(message, "dlq", None).fingerprint).collect();
    let mut distinct: HashMap<u128, (i64, u64)> = HashMap::new();
    (0..)
        .zip(&fingerprints)
        .for_each(|(at, fingerprint)| distinct.entry(fingerprint.digest).or_insert((at, 0)).1 += 1);
    let mut formers: BTreeMap<_, Former> = BTreeMap::new();
    for (first, count) in distinct.values() {
        let fingerprint = &fingerprints[*first as usize];
        formers.entry(&fingerprint.cause.origin).or_default().add(
            *first,
            Fingerprint::clone(fingerprint),
            *count,
        );
    }
    let classes: Vec<_> = formers.into_values().flat_map(Former::finish).collect();
    let class_of: HashMap<_, _> =
        classes.iter().flat_map(|class| class.members.iter().map(|member| (*member, &class.id))).collect();
    let labels = |fingerprint: &Fingerprint| {
        [
            class_of[&distinct[&fingerprint.digest].0].clone(),
            format!("{:?} {}", fingerprint.cause.origin, fingerprint.cause.reason),
        ]
    };
    fingerprints.iter().map(|fingerprint| labels(fingerprint)).collect()
}

fn pairs<K: Ord>(labels: impl Iterator<Item = K>) -> f64 {
    let mut sizes = BTreeMap::new();
    labels.for_each(|label| *sizes.entry(label).or_insert(0.0) += 1.0);
    sizes.values().map(|size| size * (size - 1.0) / 2.0).sum()
}

/// The mean pairwise F1 of the classes, and of grouping by origin and reason alone.
fn score(seeds: Range<u64>, explain: bool) -> [f64; 2] {
    let mut sums = [0.0; 2];
    for seed in seeds.clone() {
        let letters = incident(seed);
        let (truth, found) = (|| letters.iter().map(|(cause, _)| cause), classify(&letters));
        let scores = [0, 1].map(|way| {
            let guesses = || found.iter().map(|labels| &labels[way]);
            2.0 * pairs(truth().zip(guesses())) / (pairs(truth()) + pairs(guesses()))
        });
        if explain && scores[0] < 0.99 {
            let mut overlap = BTreeMap::new();
            truth()
                .zip(&found)
                .for_each(|(cause, labels)| *overlap.entry((cause, &labels[0][..4])).or_insert(0) += 1);
            println!("seed {seed}: {:.3} {overlap:?}", scores[0]);
        }
        sums = [sums[0] + scores[0], sums[1] + scores[1]];
    }
    sums.map(|sum| sum / seeds.clone().count() as f64)
}

#[test]
fn classes_match_the_known_causes() {
    let scores = [("tuning", score(TUNING, true)), ("held out", score(HELD_OUT, false))];
    for (name, [classes, plain]) in scores {
        println!("{name}: pairwise F1 {classes:.3}; by origin and reason alone {plain:.3}");
    }
    assert!(scores.iter().all(|(_, [classes, plain])| *classes >= 0.95 && classes > plain));
}

#[test]
fn the_same_letters_give_the_same_ids_in_any_order() {
    for seed in TUNING.take(8) {
        let mut letters = incident(seed);
        let forwards = classify(&letters);
        letters.reverse();
        assert!(classify(&letters).iter().rev().eq(&forwards), "seed {seed}");
    }
}
