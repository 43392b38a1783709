use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{Cli, column};
use crate::{record, rejected, with};

#[test]
fn an_export_holds_everything_and_importing_twice_adds_nothing() {
    let (first, second) = (Cli::new().on_file(), Cli::new());
    first.add([rejected(json!({ "a": 1 })), record(b"\xff\0", "expired", 5), rejected(json!({ "a": 1 }))]);
    assert_eq!(first.ok("import get.json")["imported"], 0);
    first.ok("edit --id L1 --jq '.a = 2'");
    first.ok("archive --id L2");
    assert_eq!(first.ok("export --output all.jsonl")["exported"], 3, "identical messages are both kept");
    assert_eq!(first.path("all.jsonl").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(first.ok("import all.jsonl")["imported"], 0);

    let export = first.read("all.jsonl");
    let utf16: Vec<u8> = format!("\u{feff}{}\r\n", export.replace('\n', "\r\n\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    second.write("from-powershell.jsonl", utf16);
    second.write("twice.jsonl", export.repeat(2));
    assert_eq!(
        [second.ok("import from-powershell.jsonl"), second.ok("import - < twice.jsonl")]
            .map(|report| report["imported"].clone()),
        [3, 0]
    );
    assert_eq!(second.run("export").exits(0).out, export);
    second.ok("archive --all --undo");
    assert_eq!(second.count("waiting"), 3);

    first.run("export --output all.jsonl").exits(3).says("Replace");
    first.run("export --output vault.db --yes").exits(3).says("is the vault");
}

#[test]
fn a_bad_record_is_named_by_its_line_and_nothing_is_imported() {
    let cli = Cli::new();
    let good = rejected(json!({})).to_string();
    let truncated = with(rejected(json!({})), "", "payload_bytes", 50_000).to_string();
    let cases = [
        ("{\"lazaret\": 1}", "missing field"),
        ("{\"lazaret\": 9}", "newer"),
        ("{\"lazaret\": \"1\"}", "not a format number"),
        ("{\"lazaret\": 1, \"state\": null}", "`state` cannot be read"),
        (truncated.as_str(), "truncate"),
        ("id,class", "not a JSON object"),
        ("{\"a\": tru}", "not JSON"),
        ("{\"payload\": \"\", \"properties\": \"a=b\"}", "`properties` is not an object"),
        ("{\"a\": 1}", "neither"),
        ("7", "JSON object"),
    ];
    for (bad, words) in cases {
        cli.write("bad.jsonl", format!("{good}\n\n{bad}\n{good}\n"));
        cli.run("import bad.jsonl").exits(2).says("bad.jsonl, line 3").says(words);
    }
    cli.write("cut.jsonl", format!("{good}\n{}\n{good}\n", &good[..good.len() - 1]));
    cli.run("import cut.jsonl").exits(2).says("cut.jsonl, line 2");
    cli.write("cut.json", format!("[{good},\n{good}"));
    cli.run("import cut.json").exits(2).says("cut.json, line 2").says("cut short");
    cli.write("typo.json", format!("[{good},\n{{\n\"a\" 1}}]"));
    cli.run("import typo.json").exits(2).says("typo.json, line 2").says("expected `:` on line 3");
    assert_eq!(cli.count("captured"), 0);
}

#[test]
fn csv_cells_are_never_formulas() {
    let cli = Cli::new();
    cli.add(
        ["=1+1", " @SUM(A1)", "-2", "a,\"b\"\nc"]
            .map(|text| with(record(text, "rejected", 0), "/properties", "content_type", "text/plain")),
    );
    cli.ok("export --output letters.csv");
    let bodies: Vec<_> = csv::Reader::from_path(cli.path("letters.csv"))
        .unwrap()
        .records()
        .map(|row| row.unwrap()[13].to_owned())
        .collect();
    assert_eq!(bodies, ["'=1+1", "' @SUM(A1)", "'-2", "a,\"b\"\nc"]);
}

#[test]
fn prune_gives_disk_back_spares_the_undecided_and_the_counts_add_up() {
    let cli = Cli::new();
    let long_ago = |number: u64| {
        with(
            record(format!("{number}{}", "x".repeat(20_000)), "rejected", 0),
            "/properties/headers/x-death/0",
            "time",
            1_000_000_000 + number,
        )
    };
    cli.add((0..400).map(long_ago));
    let reported = || cli.ok("vault")["bytes"].as_u64().unwrap();
    let size = || cli.path("vault.db").metadata().map_or_else(|_| reported(), |file| file.len());
    let before = size();
    assert_eq!(cli.ok("prune --older-than 1d")["pruned"], 0);
    cli.run("prune --state captured --yes").exits(3).says("--include-undecided");
    cli.ok("archive --limit 300");
    cli.run("prune --all").exits(3).says("--yes");
    assert_eq!(cli.ok("prune --older-than 36500d")["pruned"], 0);
    let pruned = cli.ok(&format!("prune --max-size {}", before * 3 / 4))["pruned"].as_u64().unwrap();
    assert!((90..120).contains(&pruned) && size() < before * 4 / 5, "{pruned} {} {before}", size());
    assert_eq!(cli.ok("prune --older-than 1d")["pruned"], 300 - pruned);
    cli.run("prune --max-size 1KB --yes").exits(1).says("may not be pruned");
    assert_eq!(cli.ok("prune --limit 1 --include-undecided")["pruned"], 1);
    cli.run("vault")
        .exits(0)
        .says("400 captured = 0 replayed + 0 restored + 0 archived + 0 in doubt + 99 waiting + 301 pruned");
    cli.ok("vault verify");
}

#[test]
fn the_same_bytes_from_another_queue_are_kept_in_doubt() {
    let cli = Cli::new();
    cli.add([rejected(json!({}))]);
    let imported = ["dlq", "other --dry-run", "other", "other"]
        .map(|from| cli.ok(&format!("import get.json --from {from}"))["imported"].take());
    assert_eq!(imported, [0, 1, 1, 0]);
    assert_eq!(cli.ids("--state in_doubt --queue other"), "L2");
    cli.run("show L2").exits(0).says("second delivery of L1");
}

#[test]
fn the_history_keeps_no_secret() {
    let cli = Cli::new();
    cli.add([record(r#"{"token":"old"}"#, "rejected", 0)]);
    assert_eq!(cli.ok(r#"edit --where '.body.token == "old"' --jq '.token |= "new"'"#)["edited"], 1);
    cli.run("history").says(".body.token == ***").never_says("\"old").never_says("\"new");
}

#[test]
fn prune_deletes_no_more_than_was_meant() {
    let cli = Cli::new();
    cli.add((0..8000).map(|number| record(format!("{number}"), "rejected", 0)));
    cli.ok("archive --all");
    cli.run("prune --older-than 6M --yes").exits(2).says("minutes or months");
    cli.run("prune --until '6M ago' --yes").exits(2).says("minutes or months");
    let size = || cli.ok("vault")["bytes"].as_u64().unwrap();
    let most = size() / 2;
    cli.ok(&format!("prune --max-size {most}"));
    assert!((most * 9 / 10..most * 11 / 10).contains(&size()), "{} for {most}", size());
}

#[test]
fn a_backup_opens_as_a_vault_and_the_history_says_who_did_what() {
    let cli = Cli::new();
    cli.add([rejected(json!({}))]).ok("mark deployed 1.4");
    cli.ok("vault backup copy.db");
    cli.run("vault backup copy.db").exits(3).says("exists");
    assert_eq!(cli.path("copy.db").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(cli.list("--vault copy.db"), cli.list(""));
    let history = cli.ok("history")["history"].as_array().unwrap().clone();
    assert_eq!(
        (column(&history, "action"), &history[1]["detail"]),
        (json!(["backup", "mark", "import"]), &json!("deployed 1.4"))
    );
    assert!(
        history
            .iter()
            .all(|entry| entry["actor"].as_str().unwrap().contains('@') && entry["outcome"] != Value::Null)
    );
}

#[test]
fn a_plan_counts_only_the_letters_that_it_can_change() {
    let cli = Cli::new();
    cli.add([rejected(json!({}))]);
    assert_eq!(cli.ok("settle --id L1 --as archived --dry-run")["planned"], 0);
    cli.run("settle --id L1 --as archived")
        .exits(1)
        .says("only for letters that are in doubt")
        .never_says("Settle 1");
    cli.run("archive --id L1 --undo --dry-run").says("Would unarchive 0 letters");
    for command in ["settle --as archived --state captured", "archive", "prune --include-undecided"] {
        cli.run(&format!("{command} --where '.body + 1' --dry-run")).says("--where failed on 1 letter");
    }
}

#[test]
fn an_example_url_is_shown_whole_and_a_real_one_without_its_password() {
    let cli = Cli::new();
    cli.run("queues").exits(2).says("amqp://user:password@host:5672/vhost");
    cli.run("check amqp://user:s3cret@host:5672")
        .exits(2)
        .says("amqp://user:***@host:5672")
        .never_says("s3cret");
}
