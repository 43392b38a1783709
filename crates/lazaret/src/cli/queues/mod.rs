//! `queues`, `protect`, `unprotect` and `demo`.

mod peeking;

use clap::Args;
use lazaret_brokers::{Change, Purpose, QueueReport};
use lazaret_core::Result;
use lazaret_core::text::{counted, shell_word, thousands};
use lazaret_topology::Role;
pub(super) use peeking::{PeekArgs, peek};
use serde_json::{Value, json};

use super::Status;
use super::session::Session;
use super::terminal::{Progress, say, table, tell, warn};
use crate::ops::protect;

#[derive(Args)]
pub(super) struct ListArgs {
    /// Only dead-letter queues
    #[arg(long)]
    dead_letters: bool,
}

#[derive(Args)]
pub(super) struct QueueArg {
    queue: String,
}

#[derive(Args)]
pub(super) struct ProtectArgs {
    queue: String,
    /// Protect a queue that may hold live work
    #[arg(long)]
    force: bool,
}

fn or_unknown(number: Option<u64>) -> String {
    number.map_or_else(|| "unknown".into(), thousands)
}

pub(super) async fn list(session: &Session, args: ListArgs) -> Result<Status> {
    let broker = session.broker().await?;
    let mut queues = broker.queues().await?;
    queues.retain(|queue| queue.role == Role::DeadLetter || !args.dead_letters);
    queues.sort_by_key(|queue| (queue.role, std::cmp::Reverse(queue.depth)));
    session.terminal.answer(&json!({ "queues": queues, "warnings": broker.caveats() }), || {
        say(format!("{}: {}", broker.describe(), counted(queues.len() as u64, "queue")));
        let row = |queue: &QueueReport| {
            let verdict = match &queue.risk {
                Some(risk) => format!("not safe: {risk}"),
                None => (if queue.protected { "safe (protected)" } else { "safe" }).into(),
            };
            let reading =
                [verdict].into_iter().chain(queue.warnings.iter().cloned()).collect::<Vec<_>>().join("; ");
            [
                queue.name.clone(),
                queue.role.to_string(),
                queue.kind.clone(),
                or_unknown(queue.depth),
                or_unknown(queue.consumers),
                reading,
            ]
        };
        table(["QUEUE", "ROLE", "TYPE", "DEPTH>", "CONSUMERS>", "A PLAIN READ IS"], queues.iter().map(row));
        if let Some(fullest) =
            queues.first().filter(|queue| queue.role == Role::DeadLetter && queue.depth > Some(0))
        {
            say(format!("\u{2192} lazaret capture {}", shell_word(&fullest.name)));
        }
    });
    Ok(Status::Done)
}

/// Asks and applies. False after a dry run.
async fn change(
    session: &Session,
    broker: &dyn lazaret_brokers::Broker,
    action: &str,
    change: &Change,
    if_dry: Value,
) -> Result<bool> {
    let context = session.new_or_old_context()?;
    let is_approved = session.terminal.approve(
        &[format!("On {}:", broker.describe()), format!("  {}.", change.summary.trim_end_matches('.'))],
        if_dry,
    )?;
    if is_approved {
        protect::apply(&context, broker, action, change, &Progress::new()).await?;
    }
    Ok(is_approved)
}

pub(super) async fn protect(session: &Session, ProtectArgs { queue, force }: ProtectArgs) -> Result<Status> {
    let broker = session.broker().await?;
    let plan = broker.plan_read(&queue, Purpose::Protect).await?;
    plan.spare_work(&*broker, force || plan.change.is_none()).await?;
    plan.warnings.iter().for_each(warn);
    if let Some(needed) = &plan.change
        && !change(session, &*broker, "protect", needed, json!({ "queue": queue, "changed": false })).await?
    {
        return Ok(Status::Done);
    }
    session.terminal.answer(
        &json!({ "queue": queue, "changed": plan.change.is_some(), "safety_net": plan.net }),
        || match (&plan.net, &plan.change) {
            (Some(net), _) => say(format!("{queue} is safe to capture, with {net} as its safety net.")),
            (None, Some(_)) => say(format!("{queue} is now safe to read.")),
            (None, None) => say(format!("{queue} is safe to read as it is; nothing was changed.")),
        },
    );
    Ok(Status::Done)
}

pub(super) async fn unprotect(session: &Session, QueueArg { queue }: QueueArg) -> Result<Status> {
    let broker = session.broker().await?;
    let removal = broker.plan_unprotect(&queue).await?;
    if let Some(removal) = &removal
        && !change(session, &*broker, "unprotect", removal, json!({ "queue": queue, "changed": false }))
            .await?
    {
        return Ok(Status::Done);
    }
    let words = if removal.is_some() {
        "is no longer protected"
    } else {
        "has no protection of Lazaret's; nothing was changed"
    };
    session.terminal.answer(&json!({ "queue": queue, "changed": removal.is_some() }), || {
        say(format!("{queue} {words}."))
    });
    Ok(Status::Done)
}

pub(super) async fn demo(session: &Session) -> Result<Status> {
    let (context, broker) = (session.new_or_old_context()?, session.broker().await?);
    let plan = broker.describe_demo();
    if session
        .terminal
        .approve(&[format!("On {}:", broker.describe()), format!("  {plan}.")], json!({ "staged": 0 }))?
    {
        tell("Staging.");
        let demo = context
            .recorded("demo", &plan, broker.stage_demo(), |demo| format!("{} staged", demo.staged))
            .await?;
        session.terminal.answer(&demo, || {
            let vhost = demo
                .vhost
                .as_ref()
                .map(|vhost| format!(", in vhost {vhost}. End the broker URL with /{vhost}"))
                .unwrap_or_default();
            say(format!("{} are in {}{vhost}.", counted(demo.staged, "dead letter"), demo.queue));
            say("\u{2192} lazaret queues");
        });
    }
    Ok(Status::Done)
}
