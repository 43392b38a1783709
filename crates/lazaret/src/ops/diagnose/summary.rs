//! A diagnosis as a document, in plain text or as an incident summary in Markdown.

use lazaret_core::text::{counted, printable, shell_word, thousands};
use lazaret_core::watch::{SECOND, roughly};

use super::Diagnosis;
use crate::time::local;

pub struct Section {
    pub title: String,
    pub points: Vec<String>,
    /// Each may hold commands between backticks, and no text from a message.
    pub steps: Vec<String>,
    /// To be copied exactly.
    pub code: Vec<String>,
}

fn section(title: impl Into<String>, points: impl IntoIterator<Item = String>) -> Section {
    Section { title: title.into(), points: points.into_iter().collect(), steps: Vec::new(), code: Vec::new() }
}

/// Queue names and exceptions come from others, and must not become links, images or HTML.
fn escaped(text: &str) -> String {
    let mut safe = String::new();
    for character in printable(text).chars() {
        if r"\`*_[]<>&|~#!$@".contains(character) {
            safe.push('\\');
        }
        safe.push(character);
    }
    safe.replace("://", r"\://").replace("www.", r"www\.")
}

impl Diagnosis {
    fn readings_in_words(&self) -> Vec<String> {
        let live = &self.readings;
        let figures = |figures: &[(&str, Option<u64>)]| {
            let said = |(name, count): &(&str, Option<u64>)| {
                format!("{name} {}", count.map_or("unavailable".into(), thousands))
            };
            figures.iter().map(said).collect::<Vec<_>>().join(", ")
        };
        let counts =
            [("enqueued", live.enqueued), ("completed", live.completed), ("redelivered", live.redelivered)];
        let gauges = [("depth", live.depth), ("in flight", live.in_flight), ("consumers", live.consumers)];
        vec![
            format!("over {}: {}", roughly(live.to - live.from), figures(&counts)),
            format!("now: {}", figures(&gauges)),
        ]
    }

    pub fn sections(&self) -> Vec<Section> {
        let attack = self.suspicious_classes.iter().map(|found| format!("{}: {}", found.class, found.why));
        let mut sections = vec![Section {
            steps: vec!["Replay none of them, and find out who can publish to this queue.".into()],
            ..section("Possible attack: unexpected Java classes", attack)
        }];
        sections.extend((1..).zip(&self.ranking.causes).map(|(rank, ranked)| Section {
            steps: ranked.next.clone(),
            ..section(
                format!("{rank}. {} ({})", ranked.cause.name(), ranked.confidence),
                ranked.evidence.clone(),
            )
        }));
        sections.extend(self.onset.iter().map(|onset| {
            let deploys = onset.deploys.iter().map(|deploy| {
                let side = if deploy.seconds_before < 0 { "after" } else { "before" };
                format!(
                    "{} {side}, {}",
                    roughly((deploy.seconds_before.abs() * SECOND).max(SECOND)),
                    deploy.what
                )
            });
            let none = onset
                .deploys
                .is_empty()
                .then(|| "no mark or reconnect is known in the half hour before".to_owned());
            section(
                "Onset",
                [format!("{}, by {}", local(onset.time), onset.known_by)]
                    .into_iter()
                    .chain(deploys)
                    .chain(none),
            )
        }));
        sections.push(section(
            "Alerts",
            self.alerts.iter().map(|alert| format!("{} since {}", alert.title(), local(alert.at))),
        ));
        sections.push(section("Readings", self.readings_in_words()));
        let log = self.log.iter().map(|log| {
            format!("{} in {}", counted(log.errors, "deserialization error"), counted(log.lines, "line"))
        });
        sections.push(section("Log", log));
        sections.push(section("Effect on the store", self.store.clone()));
        sections.extend(self.selector.iter().map(|selector| {
            let check = match selector.collateral {
                [_, 0] => "no other message was there to compare with, so make sure that healthy ones differ".into(),
                [some, all] => format!("it also skips {some} of {} that it was tried on", counted(all, "other message")),
            };
            let how = "give consumers the selector below; what they skip stays in the queue, so take it out with the command".into();
            let take = format!("lazaret capture --selector {} -- {}", shell_word(&selector.take), shell_word(&self.queue));
            Section { code: vec![selector.skip.clone(), take], ..section("Skipping the poison", [how, check]) }
        }));
        sections.push(section("Limits of this diagnosis", self.warnings.clone()));
        sections.retain(|section| !section.points.is_empty());
        sections
    }

    /// Line by line.
    pub fn markdown(&self) -> Vec<String> {
        let mut lines = vec![
            format!("# Incident on {}", escaped(&self.queue)),
            String::new(),
            format!("{}, as of {}.", escaped(&self.broker), self.at),
            String::new(),
            format!("**{}**", escaped(&self.ranking.verdict)),
        ];
        for Section { title, points, steps, code } in self.sections() {
            lines.extend([String::new(), format!("## {title}"), String::new()]);
            lines.extend(points.iter().map(|point| format!("- {}", escaped(point))));
            if !steps.is_empty() {
                lines.extend([String::new(), format!("**Next:** {}", steps.join(" "))]);
            }
            // Each is one line that starts with a word, so none can close the fence.
            lines.extend(code.iter().flat_map(|code| ["", "```", &printable(code), "```"].map(String::from)));
        }
        lines
    }
}
