use super::{BLANK, Rule};
use crate::check::Edit;
use crate::check::activemq::{Setup, Site};
use crate::check::{Finding, Severity};

pub(super) const RULE: Rule = Rule {
    name: "no-persistence",
    severities: &[Severity::Loss],
    summary: "A restart empties every queue, dead letters included",
    explanation: r#"With `persistent="false"`, the memory store or `deleteAllMessagesOnStartup`, nothing outlives a restart, whatever the
producers asked for.

**Fix.** Keep messages in KahaDB, which is the default."#,
    activemq: Some(check),
    ..BLANK
};

fn check(setup: &Setup) -> Vec<Finding> {
    let finding = |site: Site, cause: &str, fix: &str, edit: Option<Edit>| {
        let message = format!("{cause}, so a restart loses every message, dead letters included");
        Finding { edits: edit.into_iter().collect(), ..site.finding(Severity::Loss, message, fix) }
    };
    let not_persistent =
        |site, edit| finding(site, "The broker is not persistent", "Set persistent to true", edit);
    let Some(config) = &setup.config else {
        let is_volatile = setup.live.as_ref().is_some_and(|live| live.persistent == Some(false));
        return is_volatile
            .then(|| not_persistent(Site { queue: ">".into(), place: None }, None))
            .into_iter()
            .collect();
    };
    let (persistent, wipes) = (&config.persistent, &config.wipes_at_start);
    let found = [
        persistent.is(false).then(|| not_persistent(persistent.site(">"), persistent.set(true))),
        wipes.is(true).then(|| {
            finding(
                wipes.site(">"),
                "The broker empties its store as it starts",
                "Set deleteAllMessagesOnStartup to false",
                wipes.set(false),
            )
        }),
        config.memory_store.as_ref().map(|store| {
            finding(
                store.site(">"),
                "The broker's store is its memory",
                "Put <kahaDB/> in its place",
                store.replace("kahaDB/>"),
            )
        }),
    ];
    found.into_iter().flatten().collect()
}
