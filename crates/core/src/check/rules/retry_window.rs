use super::{BLANK, Rule};
use crate::check::activemq::{Client, DEFAULT_ENTRY, Setup};
use crate::check::{Finding, Severity};
use crate::jms::TOPIC_PREFIX;
use crate::text::span;

pub(super) const RULE: Rule = Rule {
    name: "retry-window",
    summary: "A client's retries end too soon, or go on too long",
    explanation: "By default a client gives up after 6 seconds, so an outage of a minute empties the queue into the dead-letter queue.
With exponential backoff at its default factor of 5 it holds on for over an hour, and a message that can never be parsed
blocks its consumer all that time. Lazaret advises below 30 seconds and above 15 minutes.

The policy is the client's own. Lazaret finds it in dead letters in the vault, in a URL given with `--client`, and in a
connection factory in the XML.

**Fix.** Give the queue a policy of its own. The one in the finding tries for three minutes.",
    activemq: Some(check),
    ..BLANK
};

const SHORTEST: u64 = 30_000;
const LONGEST: u64 = 15 * 60_000;
const SOUND: &str = r#"maximumRedeliveries="7" initialRedeliveryDelay="2000" useExponentialBackOff="true" backOffMultiplier="2" maximumRedeliveryDelay="60000""#;

fn check(setup: &Setup) -> Vec<Finding> {
    let judge = |client: &Client| {
        let (window, seen_in) = (client.policy.retry_time()?.unsigned_abs(), client.seen_in);
        let message = match window {
            // The broker's plugin then goes on where the client stops.
            ..SHORTEST if setup.redelivery().is_some() => return None,
            ..SHORTEST => format!(
                "By {seen_in}, a client gives up after {}, so a longer outage dead-letters every message",
                span(window)
            ),
            SHORTEST..=LONGEST => return None,
            _ => format!(
                "By {seen_in}, a client retries for {}, so a message that can never be parsed blocks it that long",
                span(window)
            ),
        };
        let queue = Some(client.site.queue.as_str()).filter(|queue| *queue != DEFAULT_ENTRY).unwrap_or(">");
        let (kind, name) =
            queue.strip_prefix(TOPIC_PREFIX).map_or(("queue", queue), |topic| ("topic", topic));
        let policy = format!("<redeliveryPolicy {kind}=\"{}\" {SOUND}/>", quick_xml::escape::escape(name));
        let fix = "Put this among the redeliveryPolicyEntries of the client's connection factory";
        Some(Finding { paste: vec![policy], ..client.site.finding(Severity::Advice, message, fix) })
    };
    setup.clients.iter().filter_map(judge).collect()
}
