//! `check`, `explain`, `probe` and `jobs undo`.

mod print;

use std::path::PathBuf;

use clap::Args;
use lazaret_brokers::Broker;
use lazaret_core::check::{Placeholders, RULES, find_rule};
use lazaret_core::{Error, Result};
use lazaret_vault::JobId;
use serde_json::json;

use super::Status;
use super::session::{Session, stop_on_signal};
use super::terminal::{JsonLines, Progress, say, table, tell, warn};
use crate::context::Context;
use crate::ops::check::{self, Audit, Request, fix, sarif};
use crate::ops::probe;

#[derive(Args)]
pub(super) struct CheckArgs {
    /// A RabbitMQ definitions file or an activemq.xml [default: the live broker]
    file: Option<PathBuf>,
    /// Judge by this version, whatever the file or the broker says
    #[arg(long, value_name = "VERSION")]
    broker_version: Option<String>,
    /// Show only what an upgrade to this version changes
    #[arg(long, value_name = "VERSION")]
    upgrade_to: Option<String>,
    /// Mend loss and loop findings: on a live RabbitMQ by policies, and for a file as a patch
    #[arg(long, conflicts_with_all = ["sarif", "all_vhosts"])]
    fix: bool,
    /// The value of a ${NAME} in the file
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_setting, requires = "file")]
    set: Vec<(String, String)>,
    /// The URL of an ActiveMQ client, for its jms. options
    #[arg(long, value_name = "URL")]
    client: Vec<String>,
    /// Every vhost of a live RabbitMQ, and not only the one in its URL
    #[arg(long, conflicts_with = "file")]
    all_vhosts: bool,
    /// Only the findings on this queue's dead-letter route, which --json also gives
    #[arg(long, conflicts_with_all = ["file", "fix", "all_vhosts"])]
    queue: Option<String>,
    /// Print SARIF, for code scanning
    #[arg(long)]
    sarif: bool,
}

#[derive(Args)]
pub(super) struct ExplainArgs {
    /// [default: list them all]
    rule: Option<String>,
}

fn parse_setting(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').ok_or_else(|| Error::input("write it as NAME=VALUE"))?;
    Ok((name.trim().into(), value.into()))
}

pub(super) async fn check(session: &Session, args: CheckArgs) -> Result<Status> {
    let mut request = Request {
        version: args.broker_version,
        upgrade_to: args.upgrade_to,
        placeholders: Placeholders(args.set.into_iter().collect()),
        client_urls: args.client,
        all_vhosts: args.all_vhosts,
        wants_fixes: args.fix,
        queue: args.queue,
        follows_imports: super::remote::caller().is_none(),
        accepted: session.config.accepted.clone(),
    };
    let mut fixed = None;
    let audit = match &args.file {
        // A pipeline's verdict must not hang on what happens to be in its user's own vault.
        Some(file) => check::check_file(file, &request, session.named_context()?.as_ref())?,
        None => {
            if args.fix && request.version.is_some() {
                return Err(Error::input(
                    "a live broker is mended for the version that it runs; leave --broker-version out",
                ));
            }
            let broker = session.broker().await?;
            request.client_urls.extend(
                Some(session.broker_entry()?.url).filter(|url| url.contains("jms.redeliveryPolicy.")),
            );
            let context = broker.tuner().is_none().then(|| session.existing_context()).transpose()?.flatten();
            let audit = check::check_live(&*broker, &request, context.as_ref()).await?;
            match args.fix {
                false => audit,
                true => {
                    let Some(report) = mend(session, &*broker, &audit).await? else {
                        return Ok(Status::done_if(audit.passes()));
                    };
                    let mut after = check::check_live(&*broker, &request, None).await?;
                    after.is_partial |= report.error.is_some() || !report.unconfirmed.is_empty();
                    fixed = (report.changes > 0).then_some(report);
                    after
                }
            }
        }
    };
    match &audit.patch {
        _ if args.sarif => _ = JsonLines::new().write(&sarif::log(&audit)),
        Some(patch) if !session.terminal.json => {
            print::lines(&audit, |line| tell(&line));
            if patch.is_empty() {
                tell("There is nothing that a patch can mend.");
            }
            print::patch(patch);
        }
        _ => session.terminal.answer_with(|| audit.answer(fixed.as_ref()), || print::lines(&audit, say)),
    }
    Ok(Status::done_if(audit.passes()))
}

/// `None` after a dry run.
async fn mend(session: &Session, broker: &dyn Broker, audit: &Audit) -> Result<Option<fix::Report>> {
    let (tuner, steps) = (fix::tuner(broker)?, audit.plans.first().map_or(&[][..], |(_, steps)| steps));
    if steps.is_empty() {
        tell("There is nothing that a policy can mend.");
        return Ok(Some(fix::Report::default()));
    }
    let plan: Vec<_> = [format!("On {}:", broker.describe())]
        .into_iter()
        .chain(steps.iter().map(|step| format!("  {}.", step.describe())))
        .collect();
    if !session.terminal.dry_run {
        tuner.check_rights()?;
    }
    if !session.terminal.approve(&plan, json!(audit.answer(None)))? {
        return Ok(None);
    }
    let report = fix::apply(&session.new_or_old_context()?, broker, steps, &Progress::new()).await?;
    report.error.iter().filter_map(|error| error["message"].as_str()).for_each(warn);
    tell(&format!("{}. To take that back: lazaret jobs undo {}", report.outcome(), report.job));
    Ok(Some(report))
}

pub(super) async fn undo(session: &Session, context: &Context, job: JobId) -> Result<Status> {
    let broker = session.broker().await?;
    let undoing = fix::plan_undo(context, &*broker, job).await?;
    let line = |(name, before): &(String, Option<_>)| match before {
        Some(_) => format!("Put policy {name} back as it was."),
        None => format!("Remove policy {name}."),
    };
    let plan: Vec<_> = undoing
        .policies
        .iter()
        .map(line)
        .chain(["The findings come back. Queues that the fix declared stay.".into()])
        .collect();
    if !undoing.policies.is_empty() {
        if !session.terminal.approve(&plan, json!({ "job": job }))? {
            return Ok(Status::Done);
        }
        tell("Waiting for the statistics to show that the queues are empty.");
        fix::undo(context, &*broker, job, &undoing).await?;
    }
    session.terminal.answer(&json!({ "job": job, "undone": undoing.policies.len() }), || {
        match undoing.policies.is_empty() {
            true => say(format!("Nothing of job {job} is in force.")),
            false => say(format!("Job {job} is undone.")),
        }
    });
    Ok(Status::Done)
}

pub(super) fn explain(session: &Session, args: ExplainArgs) -> Result<Status> {
    let to_json = |rule: &lazaret_core::check::Rule| json!({ "rule": rule.name, "brokers": rule.brokers(), "severities": rule.severities, "summary": rule.summary, "explanation": rule.explanation });
    match args.rule.as_deref().map(find_rule).transpose()? {
        Some(rule) => session
            .terminal
            .answer(&to_json(rule), || rule.page().trim_start_matches("## ").lines().for_each(say)),
        None => session.terminal.answer(
            &json!({ "rules": RULES.iter().map(to_json).collect::<Vec<_>>() }),
            || {
                let rows = RULES.iter().map(|rule| {
                    [
                        rule.name.into(),
                        rule.brokers().into(),
                        rule.severities[0].to_string(),
                        rule.summary.into(),
                    ]
                });
                table(["RULE", "BROKER", "AT WORST", "FINDS"], rows);
            },
        ),
    }
    Ok(Status::Done)
}

pub(super) async fn probe(session: &Session) -> Result<Status> {
    let broker = session.broker().await?;
    let version = probe::tuner(&*broker)?.version();
    let plan = format!(
        "Declare three scratch queues on {}, fail four messages of its own there, and remove the queues.",
        broker.describe()
    );
    if !session.terminal.approve(&[plan], json!({}))? {
        return Ok(Status::Done);
    }
    let report = probe::probe(&session.new_or_old_context()?, &*broker, &stop_on_signal()).await?;
    session.terminal.answer(&report, || {
        let answers = |probed: lazaret_brokers::Probed| {
            [probed.counts.nack, probed.counts.reject, probed.counts.close, probed.peek_drops_over_limit].map(|is_so| if is_so { "yes" } else { "no" })
        };
        let questions = ["Does a nack count?", "Does a reject count?", "Does a closed channel count?", "Does a look drop an over-limit message?"];
        let rows = questions.into_iter().zip(answers(report.measured)).zip(answers(report.expected));
        table(["", "MEASURED", "EXPECTED"], rows.map(|((question, measured), expected)| [question, measured, expected].map(Into::into)));
        say(match report.agrees {
            true => format!("This broker behaves as Lazaret expects of RabbitMQ {version}."),
            false => format!("This broker does not behave as Lazaret expects of RabbitMQ {version}. Read none of its queues with this Lazaret; upgrade it."),
        });
    });
    Ok(Status::done_if(report.agrees))
}
