use super::{BLANK, Rule};
use crate::check::activemq::{Rounds, Setup};
use crate::check::{Finding, Severity};
use crate::redelivery::{ClientPolicy, stacked_attempts};

pub(super) const RULE: Rule = Rule {
    name: "stacked-redelivery",
    summary: "The client and the broker both retry",
    explanation: "The redelivery plugin starts only when the client has given up, and the client starts again each round. They share one
counter, so each round is one attempt shorter. With the client's default of 6, a plugin limit of 1 gives 13 attempts, 3
gives 22, and 8 gives 30.

**Fix.** Let one layer retry. With the plugin, set the client's `maximumRedeliveries` to 0.",
    activemq: Some(check),
    ..BLANK
};

fn check(setup: &Setup) -> Vec<Finding> {
    let known = setup
        .clients
        .iter()
        .filter_map(|client| Some((client.policy.maximum_redeliveries?, client.seen_in)))
        .max();
    let default = ClientPolicy::default()
        .maximum_redeliveries
        .filter(|_| setup.clients.is_empty())
        .map(|most| (most, "default"));
    let Some((client @ 1.., seen_in)) = known.or(default) else { return Vec::new() };
    let stacked = |rounds: &Rounds| {
        let plugin = rounds.most.value.filter(|most| *most > 0)?.unsigned_abs();
        let message = format!(
            "A failing message gets {} attempts before it is dead-lettered: the client's {client} redeliveries (by {seen_in}) start again in each of the plugin's {plugin}",
            stacked_attempts(client, plugin)
        );
        let fix = format!(
            "Let the plugin alone retry, for {} attempts, with this in the client's URL",
            stacked_attempts(0, plugin)
        );
        Some(Finding {
            paste: vec!["jms.redeliveryPolicy.maximumRedeliveries=0".into()],
            ..rounds.site.finding(Severity::Advice, message, fix)
        })
    };
    setup.redelivery().into_iter().flat_map(|plugin| &plugin.rounds).filter_map(stacked).collect()
}
