//! An audit for people.

use std::io::{IsTerminal, Write};

use lazaret_core::check::{Accepted, Finding, Severity};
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
pub(super) fn lines(audit: &Audit, print: impl Fn(String)) {
    let report = &audit.report;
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
        print(format!("{:6}  {}  {}{place}", first.severity, first.rule, name(first, has_vhosts)));
        print(format!("  {}.", first.message));
        print(format!("  Fix: {}.", first.fix));
        first.paste.iter().for_each(|text| print(format!("    {text}")));
        if !others.is_empty() {
            print(format!(
                "  The same for {}.",
                some_of(others.iter().map(|other| name(other, has_vhosts)), 8)
            ));
        }
        print(String::new());
    }
    for ended in &report.ended {
        print(format!("The upgrade ends {} on {}.", ended.rule, ended.queue));
    }
    for Accepted { finding, reason } in &report.accepted {
        print(format!("Accepted: {} on {} ({reason}).", finding.rule, finding.queue));
    }
    report.unjudged().iter().for_each(|what| print(format!("Not judged: {what}.")));
    let count = |severity| {
        thousands(report.findings.iter().filter(|finding| finding.severity == severity).count() as u64)
    };
    let [loss, loops, advice] = [Severity::Loss, Severity::Loop, Severity::Advice].map(count);
    print(format!(
        "Checked {}. {}: {loss} loss, {loops} loop, {advice} advice.",
        audit.subject,
        counted(report.findings.len() as u64, "finding")
    ));
    if let Some(worst) = report.findings.first() {
        print(format!("→ lazaret explain {}", worst.rule));
    }
}

/// Exactly, unless it goes to a terminal, which the file's text must not steer.
pub(super) fn patch(patch: &str) {
    match std::io::stdout().is_terminal() {
        true => patch.replace('\t', "    ").lines().for_each(say),
        false => _ = std::io::stdout().write_all(patch.as_bytes()),
    }
}
