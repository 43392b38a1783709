//! `peek`.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use lazaret_brokers::{Purpose, ReadPlan};
use lazaret_core::Result;
use lazaret_core::text::{counted, shorten, thousands};
use lazaret_topology::Fate;
use serde_json::{Value, json};

use super::change;
use crate::cli::Status;
use crate::cli::session::{Session, stop_on_signal};
use crate::cli::terminal::{say, table, warn};
use crate::ops::peek::{self, MOST_MESSAGES, Peek};

#[derive(Args)]
pub(in crate::cli) struct PeekArgs {
    queue: String,
    /// How many messages [default: 20, or up to 65535 with --output]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MOST_MESSAGES)))]
    limit: Option<u32>,
    /// Write the messages to FILE in the export format, unmasked
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Read a wait queue, or one that may hold live work
    #[arg(long)]
    force: bool,
}

pub(in crate::cli) async fn peek(session: &Session, args: PeekArgs) -> Result<Status> {
    let (context, broker) = (session.new_or_old_context()?, session.broker().await?);
    let plan = broker.plan_read(&args.queue, Purpose::Peek { force: args.force }).await?;
    plan.spare_work(&*broker, args.force).await?;
    let limit = args.limit.unwrap_or(if args.output.is_some() { MOST_MESSAGES } else { 20 });
    plan.warnings.iter().for_each(warn);
    let if_dry = json!({ "read": 0, "depth": plan.depth, "messages": [] });
    if session.terminal.dry_run {
        let protection = plan.change.iter().map(|change| format!("{}.", change.summary));
        let look = format!(
            "Read up to {} of {} and give them back.",
            counted(plan.depth.unwrap_or(u64::MAX).min(limit.into()), "message"),
            args.queue
        );
        return session
            .terminal
            .approve(&protection.chain([look]).collect::<Vec<_>>(), if_dry)
            .map(|_| Status::Done);
    }
    let mut output = args.output.as_deref().map(|path| session.output(path)).transpose()?.flatten();
    if let Some(needed) = &plan.change {
        change(session, &*broker, "protect", needed, if_dry).await?;
    }
    let stop = stop_on_signal();
    let request = peek::Request {
        limit,
        masker: &session.masker,
        output: output.as_mut().map(|output| output as &mut (dyn Write + Send)),
    };
    let peek = peek::run(&context, &*broker, &plan, request, &stop).await?;
    output.map(|output| output.finish()).transpose()?;

    let (read, depth) = (peek.messages.len() as u64, plan.depth.or(peek.depth_after));
    let warnings = peek_warnings(&plan, &peek);
    let summary = |class: &lazaret_core::class::Class| {
        class.description.summary(&class.description.claims, &session.masker)
    };
    let classes = peek.classes.iter().map(|(class, count)| {
        json!({ "id": class.id, "count": count, "origin": class.description.cause.origin, "reason": class.description.cause.reason, "summary": summary(class) })
    });
    let classes: Vec<_> = classes.collect();
    let messages: Vec<_> = peek.messages.iter().map(|seen| &seen.document).collect();
    let all_warnings = [plan.warnings.clone(), warnings.clone()].concat();
    let answer = json!({ "read": read, "depth": depth, "depth_after": peek.depth_after, "messages": messages, "classes": classes, "warnings": all_warnings });
    session.terminal.answer(&answer, || {
        let all =
            depth.map_or_else(|| "an unknown number of messages".into(), |depth| counted(depth, "message"));
        say(format!("Read {} of {all} in {}, and left them there.", thousands(read), args.queue));
        if read > 0 {
            print_peek(&peek, &classes, args.output.is_none());
        }
    });
    warnings.iter().for_each(warn);
    // A fall in depth excuses reading less, but not for a peek that had all that it could hold.
    let after = peek.depth_after.filter(|_| read < limit.into());
    let wanted = args
        .limit
        .map_or(if args.output.is_some() { u64::MAX } else { limit.into() }, u64::from)
        .min(depth.into_iter().chain(after).min().unwrap_or(u64::MAX));
    Ok(Status::done_if(read >= wanted))
}

fn peek_warnings(plan: &ReadPlan, peek: &Peek) -> Vec<String> {
    let mut warnings = Vec::new();
    for (fate, word) in [(Fate::Dropped, "dropped"), (Fate::DeadLettered, "dead-lettered")] {
        let low = peek
            .messages
            .iter()
            .filter_map(|seen| seen.budget)
            .filter(|budget| budget.is_low() && budget.then == fate)
            .count() as u64;
        let condition = if peek.protected { "without the queue's protection, " } else { "" };
        warnings.extend((low > 0).then(|| {
            format!(
                "{condition}{} would be {word} within three more failed deliveries",
                counted(low, "message")
            )
        }));
    }
    let changed = plan.depth.zip(peek.depth_after).filter(|(before, after)| before != after);
    warnings.extend(changed.map(|(before, after)| {
        format!("the depth changed from {} to {} during the peek", thousands(before), thousands(after))
    }));
    warnings.extend(
        plan.net.as_ref().map(|net| format!("the depth includes the safety net {net}, which was not read")),
    );
    warnings.extend(peek.is_full.then(|| {
        "the peek ended early, as the messages are large; --output writes any number to a file".into()
    }));
    warnings
}

fn print_peek(peek: &Peek, classes: &[Value], with_messages: bool) {
    let text = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| if value.is_null() { "-".into() } else { value.to_string() }, String::from)
    };
    if with_messages {
        let row = |seen: &peek::Seen| {
            let field = |name: &str| shorten(&text(&seen.document[name]), 70).into_owned();
            let budget = seen.budget.map_or_else(
                || "none".into(),
                |budget| format!("{budget}{}", if budget.is_low() { " (!)" } else { "" }),
            );
            [
                field("position"),
                field("message_id"),
                field("class"),
                budget,
                field(if seen.document["body"].is_null() { "body_hex" } else { "body" }),
            ]
        };
        let budget = if peek.protected { "BUDGET IF UNPROTECTED" } else { "BUDGET" };
        table(["#>", "MESSAGE ID", "CLASS", budget, "BODY"], peek.messages.iter().map(row));
        say("");
    }
    let row = |class: &Value| ["id", "count", "origin", "reason", "summary"].map(|name| text(&class[name]));
    table(["CLASS", "SEEN>", "ORIGIN", "REASON", "WHY"], classes.iter().map(row));
}
