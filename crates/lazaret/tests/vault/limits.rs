//! Input at and past the limits, under a cap on memory and CPU time.

use std::fs::File;

use lazaret_core::body::{Compression, MAX_DECODED};
use serde_json::{Value, json};

use crate::support::{Cli, Ran};
use crate::{record, with};

impl Cli {
    fn capped(&self, line: &str) -> Ran {
        self.command("ulimit -d 400000 && ulimit -t 60 &&", line).output().unwrap().into()
    }

    /// Imports one letter with this body, and shows it.
    fn taken_capped(&self, content_type: &str, body: &[u8]) -> Value {
        let letter = with(record(body, "rejected", 0), "/properties", "content_type", content_type);
        self.write("get.json", letter.to_string());
        self.capped("import get.json --from dlq").exits(0);
        assert_eq!(self.raw_body("L1"), body);
        self.capped("show L1 --json").exits(0).json()
    }
}

fn zstd(plain: &[u8]) -> Vec<u8> {
    Compression::Zstd.compress(plain).unwrap()
}

#[test]
fn a_small_body_that_stands_for_a_huge_one_is_kept_as_it_is() {
    let nulls = MAX_DECODED - 5;
    let many_values = [&[0xdd][..], &(nulls as u32).to_be_bytes(), &vec![0xc0; nulls]].concat();
    let ten_gib = zstd(&vec![b' '; 1 << 20]).repeat(10 << 10);
    for (content_type, body) in [("application/json", ten_gib), ("application/msgpack", zstd(&many_values))] {
        assert_eq!(Cli::new().taken_capped(content_type, &body)["body_problem"], "too large to decode");
    }
}

#[test]
fn import_refuses_one_endless_object_without_reading_on() {
    let cli = Cli::new();
    cli.write("wrapped.json", format!("\n{{\"messages\":[{}0]}}", "0,".repeat(10_000_000)));
    cli.capped("import wrapped.json").exits(2).says("line 2").says("more than 1,000,000 values");
    cli.write("deep.json", "{\"a\":".repeat(100_000));
    cli.capped("import deep.json").exits(2).says("more than 127 levels");
    cli.write("lists.json", "[".repeat(100_000));
    cli.capped("import lists.json").exits(2).says("cut short");
}

#[test]
fn a_settings_file_past_the_limit_is_refused_unread() {
    let cli = Cli::new();
    cli.add([record(json!({}).to_string(), "rejected", 0)]);
    File::create(cli.path("huge.json")).unwrap().set_len((256 << 20) + 1).unwrap();
    for line in ["check huge.json", "list --config huge.json", "classes --baseline huge.json"] {
        cli.capped(line).exits(2).says("over the limit of 256");
    }
    cli.command("ulimit -t 60 &&", "list --config /dev/zero")
        .output()
        .map(Ran::from)
        .unwrap()
        .exits(2)
        .says("over the limit of 256");
}

#[test]
fn a_body_with_many_fields_and_a_long_list_is_classed_in_one_pass() {
    let name =
        |number: u32| (0..4).map(|place| char::from(b'a' + (number >> (4 * place)) as u8 % 16)).collect();
    // With the root and the list's items, that is one short of a power of two.
    let mut body: serde_json::Map<_, _> = (0..32_765).map(|number| (name(number), json!(0))).collect();
    body.insert("z".into(), vec![0; 2_000_000].into());
    let cli = Cli::new();
    cli.write("get.json", record(zstd(&serde_json::to_vec(&body).unwrap()), "rejected", 0).to_string());
    cli.capped("import get.json").exits(0);
}

#[test]
fn of_a_long_baseline_only_the_first_examples_are_built() {
    let cli = Cli::new();
    cli.add([record("{}", "rejected", 0)]);
    cli.write("good.json", format!("[{}{{}}]", r#"{"id":1},"#.repeat(1_000_000)));
    cli.capped("classes --baseline good.json").exits(0);
}

#[test]
fn a_dense_json_body_is_shown_as_text() {
    let body = format!("[{}0]", "0,".repeat(MAX_DECODED / 2 - 2));
    let shown = Cli::new().taken_capped("application/json", &zstd(body.as_bytes()));
    assert_eq!(shown["body_problem"], "too many values to decode as JSON");
    assert!(shown["body"] == body);
}

#[test]
fn thousands_of_unrouted_patterns_are_not_each_held_against_all() {
    let cli = Cli::new();
    let queue = |at| json!({ "name": format!("q{at}"), "arguments": { "x-dead-letter-exchange": "dlx" } });
    let bind = |source: &str, at, queue: String| json!({ "source": source, "routing_key": format!("*.{source}{at}"), "destination": queue, "destination_type": "queue" });
    let bindings =
        (0..20_000).flat_map(|at| [bind("in", at, format!("q{at}")), bind("dlx", at, "dead".into())]);
    let definitions = json!({
        "exchanges": [{ "name": "in", "type": "topic" }, { "name": "dlx", "type": "topic" }],
        "queues": Value::from_iter((0..20_000).map(queue)),
        "bindings": Value::from_iter(bindings),
    });
    cli.write("defs.json", definitions.to_string());
    cli.capped("check defs.json").exits(1).says("20,000 loss");
}

#[test]
fn findings_are_written_one_by_one() {
    let cli = Cli::new();
    let queue = |at| json!({ "name": format!("q{at}"), "arguments": { "x-queue-type": "quorum" } });
    cli.write("defs.json", json!({ "queues": Value::from_iter((0..30_000).map(queue)) }).to_string());
    let log = cli.capped("check defs.json --sarif").exits(1).out;
    assert_eq!(log.matches(r#""ruleId":"limit-without-dead-letter""#).count(), 30_000);
}
