//! An audit in SARIF 2.1.0, for code scanning.

use lazaret_core::check::{Finding, RULES};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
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

pub fn log(audit: &Audit) -> Value {
    let rules = RULES.iter().map(|rule| {
        json!({ "id": rule.name, "shortDescription": { "text": rule.summary }, "help": { "text": rule.explanation, "markdown": rule.explanation } })
    });
    let open = audit.report.findings.iter().map(|finding| result(finding, None));
    let accepted =
        audit.report.accepted.iter().map(|accepted| result(&accepted.finding, Some(&accepted.reason)));
    let notes = audit
        .report
        .unjudged()
        .into_iter()
        .map(|what| json!({ "level": "note", "message": plain(&format!("Not judged: {what}.")) }));
    json!({
        "$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "Lazaret", "version": env!("CARGO_PKG_VERSION"), "rules": rules.collect::<Vec<_>>() } },
            "invocations": [{ "executionSuccessful": !audit.is_partial, "toolExecutionNotifications": notes.collect::<Vec<_>>() }],
            "results": open.chain(accepted).collect::<Vec<_>>(),
        }],
    })
}
