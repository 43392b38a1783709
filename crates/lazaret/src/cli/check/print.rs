//! An audit for people.

use std::io::{IsTerminal, Write};

use lazaret_core::check::{Finding, Severity};
use lazaret_core::text::{counted, some_of, thousands};

use crate::cli::terminal::say;
use crate::ops::check::Audit;

fn name(finding: &Finding, has_vhosts: bool) -> String {
    match &finding.vhost {
        Some(vhost) if has_vhosts => format!("{} in vhost {vhost}", finding.queue),
        _ => finding.queue.clone(),
    }
}

/// Each `loss` and `loop` finding whole. Advice repeats itself from queue to queue, so there one stands for its like.
pub(super) fn lines(audit: &Audit) -> Vec<String> {
    let (report, mut lines) = (&audit.report, Vec::new());
    let has_vhosts = report.findings.windows(2).any(|pair| pair[0].vhost != pair[1].vhost);
    let mut groups: Vec<Vec<&Finding>> = Vec::new();
    let mut known = foldhash::HashMap::default();
    for finding in &report.findings {
        let like = (!finding.is_serious())
            .then(|| *known.entry((finding.rule, &finding.message)).or_insert(groups.len()));
        match like.and_then(|at| groups.get_mut(at)) {
            Some(group) => group.push(finding),
            None => groups.push(vec![finding]),
        }
    }
    for (first, others) in groups.iter().filter_map(|group| group.split_first()) {
        let place = first.place.as_ref().map(|place| format!("  ({place})")).unwrap_or_default();
        lines.push(format!("{:6}  {}  {}{place}", first.severity, first.rule, name(first, has_vhosts)));
        lines.extend([format!("  {}.", first.message), format!("  Fix: {}.", first.fix)]);
        lines.extend(first.paste.iter().map(|text| format!("    {text}")));
        if !others.is_empty() {
            lines.push(format!(
                "  The same for {}.",
                some_of(others.iter().map(|other| name(other, has_vhosts)), 8)
            ));
        }
        lines.push(String::new());
    }
    lines.extend(
        report.ended.iter().map(|ended| format!("The upgrade ends {} on {}.", ended.rule, ended.queue)),
    );
    let accepted = report.accepted.iter();
    lines.extend(accepted.map(|accepted| {
        format!("Accepted: {} on {} ({}).", accepted.finding.rule, accepted.finding.queue, accepted.reason)
    }));
    lines.extend(report.unjudged().iter().map(|what| format!("Not judged: {what}.")));
    let count = |severity| {
        thousands(report.findings.iter().filter(|finding| finding.severity == severity).count() as u64)
    };
    let [loss, loops, advice] = [Severity::Loss, Severity::Loop, Severity::Advice].map(count);
    lines.push(format!(
        "Checked {}. {}: {loss} loss, {loops} loop, {advice} advice.",
        audit.subject,
        counted(report.findings.len() as u64, "finding")
    ));
    lines.extend(report.findings.first().map(|worst| format!("→ lazaret explain {}", worst.rule)));
    lines
}

/// Exactly, unless it goes to a terminal, which the file's text must not steer.
pub(super) fn patch(patch: &str) {
    match std::io::stdout().is_terminal() {
        true => patch.replace('\t', "    ").lines().for_each(say),
        false => _ = std::io::stdout().write_all(patch.as_bytes()),
    }
}
