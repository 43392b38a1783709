//! An audit in SARIF 2.1.0, for code scanning.

use lazaret_core::check::{Finding, RULES, Report};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::Audit;

const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// SARIF reads `[text](url)` in a message as a link.
fn plain(text: &str) -> Value {
    json!({ "text": text.replace('[', "\\[").replace(']', "\\]") })
}

fn result(finding: &Finding, accepted_because: Option<&str>) -> Value {
    let whole_name =
        finding.vhost.iter().chain([&finding.queue]).map(String::as_str).collect::<Vec<_>>().join("/");
    let mut location = json!({ "logicalLocations": [{ "name": finding.queue, "fullyQualifiedName": whole_name, "kind": "resource" }] });
    if let Some(place) = &finding.place {
        let scheme = if place.file.starts_with('/') { "file://" } else { "" };
        let uri = format!("{scheme}{}", utf8_percent_encode(&place.file, IN_PATH));
        location["physicalLocation"] =
            json!({ "artifactLocation": { "uri": uri }, "region": { "startLine": place.line } });
    }
    let suppressions = accepted_because
        .map(|reason| json!({ "kind": "external", "status": "accepted", "justification": reason }));
    json!({
        "ruleId": finding.rule,
        "level": if finding.is_serious() { "error" } else { "note" },
        "message": plain(&format!("{}: {}. Fix: {}.", finding.queue, finding.message, finding.fix)),
        "locations": [location],
        "suppressions": suppressions.as_slice(),
        "properties": { "severity": finding.severity, "paste": finding.paste },
    })
}

/// Each is made only while it is written, as a tree of them all is many times the size of its text.
struct Results<'a>(&'a Report);

impl Serialize for Results<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let open = self.0.findings.iter().map(|finding| result(finding, None));
        let accepted =
            self.0.accepted.iter().map(|accepted| result(&accepted.finding, Some(&accepted.reason)));
        serializer.collect_seq(open.chain(accepted))
    }
}

#[derive(Serialize)]
struct Run<'a> {
    tool: Value,
    invocations: Value,
    results: Results<'a>,
}

#[derive(Serialize)]
pub struct Log<'a> {
    #[serde(rename = "$schema")]
    schema: &'static str,
    version: &'static str,
    runs: [Run<'a>; 1],
}

pub fn log(audit: &Audit) -> Log<'_> {
    let rules = RULES.iter().map(|rule| {
        json!({ "id": rule.name, "shortDescription": { "text": rule.summary }, "help": { "text": rule.explanation, "markdown": rule.explanation } })
    });
    let notes = audit
        .report
        .unjudged()
        .into_iter()
        .map(|what| json!({ "level": "note", "message": plain(&format!("Not judged: {what}.")) }));
    Log {
        schema: "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
        version: "2.1.0",
        runs: [Run {
            tool: json!({ "driver": { "name": "Lazaret", "version": env!("CARGO_PKG_VERSION"), "rules": rules.collect::<Vec<_>>() } }),
            invocations: json!([{ "executionSuccessful": !audit.is_partial, "toolExecutionNotifications": notes.collect::<Vec<_>>() }]),
            results: Results(&audit.report),
        }],
    }
}
