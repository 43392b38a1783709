#[path = "../../../core/tests/fuzz/driver.rs"]
mod driver;

use std::sync::Arc;

use lazaret::config::Config;
use lazaret::context::Context;
use lazaret::ops::records::import;
use lazaret_core::ErrorKind;
use lazaret_vault::Vault;
use serde_json::json;

use crate::support::Cli;
use crate::{record, rejected, with};

const EXPORTED: &str = concat!(
    r#"{"lazaret":1,"uid":"L1-00000000000000ff","state":"archived","archived_from":"in_doubt","twin":"L2-01","#,
    r#""origin":"orders","source":{"broker":"b","address":"a:1","vhost":"/","queue":"dlq"},"#,
    r#""captured_at":"2027-01-02T00:00:00Z","exchange":"e","routing_key":{"base64":"/w=="},"#,
    r#""properties":{"base64":"gAABYQ=="},"body":"{\"a\":\"}\\\\\"}","revision":1,"#,
    r#""revisions":[{"number":1,"made_at":"2027-01-02T00:00:01Z","properties":{"base64":"AAA="},"body":"b"}]}"#,
    "\n"
);

/// A file is refused as bad input and adds nothing, or it is taken, once, into a vault that stays sound.
#[test]
fn fuzz_import() {
    let folder = Cli::new().on_file();
    let file = folder.path("letters.json");
    let plain = with(with(rejected(json!({})), "", "payload", "é"), "", "payload_encoding", "string");
    let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let examples = [
        EXPORTED.repeat(2).into(),
        format!("{:#}", json!([plain, record(b"\xff", "expired", 1)])).into(),
        utf16,
    ];
    let words: &[&[u8]] =
        &[b"[", b"]", b"{", b"}", b"\"", b"\\", b"\n", b",", b"null", b"-", b"9999999999", b"1e9", b"f"];
    let mut context = None;
    driver::fuzz(400, &examples, words, |bytes| {
        let context = context.get_or_insert_with(|| {
            let vault = Vault::open_or_create(&folder.path("vault.db")).unwrap();
            Context::new(Arc::new(Config::load(None).unwrap()), "fuzz".into(), vault)
        });
        folder.write("letters.json", bytes);
        match import(context, &file, Some("dlq"), false) {
            Ok(report) => {
                let again = import(context, &file, Some("dlq"), true).unwrap();
                assert_eq!([again.imported, again.skipped], [0, report.imported + report.skipped]);
                again.skipped > 0
            }
            Err(error) => {
                assert!(
                    error.kind == ErrorKind::Input && error.message.ends_with("Nothing was imported"),
                    "{error}"
                );
                false
            }
        }
    });
    if context.take().is_some() {
        folder.ok("vault verify");
        folder.run("export --output all.jsonl --yes").exits(0);
        assert_eq!(folder.ok("import all.jsonl")["imported"], 0);
        assert!(!folder.list("").is_empty() && !folder.classes("").is_empty());
    }
}
