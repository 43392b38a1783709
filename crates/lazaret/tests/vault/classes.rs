use serde_json::{Value, json};

use crate::support::{Cli, column};
use crate::{record, rejected, with, with_header};

fn order(number: u64) -> Value {
    let mut order = json!({ "order_id": number, "customer_id": "c", "currency": "EUR", "amount": number + 1, "lines": vec![1; number as usize % 4] });
    order["stock"] = json!({ format!("wh-{number}"): 1 });
    if number % 3 == 1 {
        order["coupon"] = "x".into();
    }
    order
}

fn changed(number: u64, field: &str, value: Option<Value>) -> Value {
    let mut order = order(number);
    match value {
        Some(value) => order[field] = value,
        None => drop(order.as_object_mut().unwrap().remove(field)),
    }
    order
}

fn expired(count: u64) -> impl Iterator<Item = Value> {
    (0..count).map(|number| record(order(number).to_string(), "expired", 0))
}

#[test]
fn the_summary_names_what_sets_a_class_apart_with_its_counts() {
    let cli = Cli::new();
    let faults =
        [(60, "currency", None), (50, "customer_id", Some(Value::Null)), (40, "amount", Some(json!("1")))];
    cli.add(
        faults
            .into_iter()
            .flat_map(|(count, field, value)| {
                (0..count).map(move |number| rejected(changed(number, field, value.clone())))
            })
            .chain(expired(30)),
    );
    let expected = [
        "JSON without `currency` (60 of 60; 0 of 30 others)",
        "JSON with `customer_id` null (50 of 50; 0 of 30 others)",
        "JSON with `amount` a string, not a number (40 of 40; 0 of 30 others)",
        "expired unread",
    ];
    assert_eq!(cli.summaries(""), expected);
    assert_eq!(cli.classes("")[0]["grouped_by"], "origin, reason, a body without `currency`");
}

#[test]
fn a_telling_value_tenant_or_version_is_named_but_never_a_secret() {
    let cli = Cli::new();
    let odd = |number| {
        with_header(
            rejected(with(changed(number, "currency", Some(json!("XXX"))), "", "token", "odd-secret")),
            "tenant",
            "acme",
        )
    };
    let usual =
        expired(30).enumerate().map(|(number, record)| with_header(record, "tenant", format!("t{number}")));
    cli.add((0..40).map(odd).chain(usual));
    let summary = &cli.summaries("")[0];
    assert!(
        summary.contains("`currency` \"XXX\" (40 of 40; 0 of 30 others)")
            && summary.contains("`tenant` \"acme\"")
            && !summary.contains("odd-secret"),
        "{summary}"
    );

    let cli = Cli::new();
    let versioned = |version: u8, reason| {
        (0..20).map(move |number| {
            record(changed(number, "schema_version", Some(version.into())).to_string(), reason, 0)
        })
    };
    cli.add(
        [versioned(2, "rejected"), versioned(1, "rejected"), versioned(1, "expired")].into_iter().flatten(),
    );
    assert_eq!(
        cli.summaries("")
            .iter()
            .filter(|summary| summary.contains("`schema_version` 2 (20 of 20; 0 of 40 others)"))
            .count(),
        1
    );
}

#[test]
fn with_nothing_to_compare_it_claims_nothing_until_given_a_baseline() {
    let cli = Cli::new();
    cli.add((0..30).map(|number| rejected(changed(number, "currency", None))));
    assert_eq!(cli.summaries(""), ["JSON in which no field stands out"]);
    cli.write("healthy.jsonl", (0..5).map(|number| format!("{}\r\n", order(number))).collect::<String>());
    assert_eq!(
        cli.summaries("--baseline healthy.jsonl"),
        ["JSON without `currency` (30 of 30; 0 of 5 healthy)"]
    );
    cli.write(
        "schema.json",
        format!("\u{feff}{}", json!({ "type": "object", "required": ["currency", "amount"] })),
    );
    assert_eq!(
        cli.summaries("--baseline schema.json"),
        ["JSON without `currency`, which the schema requires (30 of 30)"]
    );
    cli.write("broken.json", "{\n\"a\": }");
    cli.run("classes --baseline broken.json").exits(2).says("line 2");
}

#[test]
fn a_class_keeps_its_id_and_its_note_as_it_grows() {
    let cli = Cli::new();
    let lacking =
        |numbers: std::ops::Range<u64>| numbers.map(|number| rejected(changed(number, "customer_id", None)));
    let id = cli.add(lacking(1..2)).classes("")[0]["id"].as_str().unwrap().to_owned();
    cli.ok(&format!("note {} 'wait for the fix'", &id[..5]));
    cli.add(
        lacking(2..50).chain((0..200).map(|number| rejected(changed(number, "amount", Some(json!("1")))))),
    );
    let class = &cli.classes("")[1];
    assert_eq!(
        [&class["id"], &class["count"], &class["note"]],
        [&json!(id), &json!(49), &json!("wait for the fix")]
    );
    cli.run("list --class feedface").exits(2).says("there is no class");
}

#[test]
fn ordinary_letters_that_died_beside_an_odd_one_are_likely_bystanders() {
    let cli = Cli::new();
    let crashed = |body: Value, seconds| record(body.to_string(), "delivery_limit", seconds);
    let neighbours = (0..30).map(|number| crashed(order(number), if number < 25 { 0 } else { 3600 }));
    cli.add([crashed(changed(99, "currency", None), 0)].into_iter().chain(neighbours));
    assert_eq!(column(&cli.classes(""), "likely_bystanders"), json!([25, 0]));
    assert_eq!(
        ["L1", "L2", "L31"].map(|id| cli.ok(&format!("show {id}"))["likely_bystander"].clone()),
        [false, true, false]
    );
}

#[test]
fn rules_in_the_config_file_join_and_divide_classes() {
    let thrown = |message: &str, tenant: &str| {
        with_header(with_header(rejected(order(0)), "x-exception-message", message), "tenant", tenant)
    };
    let cli = Cli::new();
    cli.add([
        thrown("pool exhausted", "a"),
        thrown("connection refused", "a"),
        thrown("connection refused", "b"),
        thrown("bad order", "a"),
    ]);
    assert_eq!(cli.classes("").len(), 3);
    let cli = cli.with_config(
        "[[grouping]]\nname = 'database down'\nexception_message = 'pool|refused'\nby_header = 'tenant'",
    );
    cli.run("classes").exits(0).says("lazaret regroup");
    cli.ok("regroup");
    cli.run("classes").exits(0).never_says("regroup");
    let mut summaries = cli.summaries("");
    summaries.sort();
    assert_eq!(summaries, ["bad order", "database down, tenant=\"a\"", "database down, tenant=\"b\""]);
    cli.ok("vault verify");
}

#[test]
fn a_faulty_config_file_gets_its_line_and_keeps_its_passwords() {
    let cases = [
        ("[brokers.a]\nurl = 'amqp://u:hunter2@h'\nulr = 1", "line 3: unknown field `ulr`"),
        ("[brokers]\na = 'amqp://u:hunter2@h'", "line 2"),
        ("[replay]\nsettle = 5", "with its unit"),
        ("[[grouping]]\nname = 'n'\nexception_type = '('", "bad regular expression"),
    ];
    for (config, words) in cases {
        Cli::new().with_config(config).run("classes --json").exits(2).says(words).never_says("hunter2");
    }
}
