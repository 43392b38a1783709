//! `diagnose`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use lazaret_core::{Error, Millis, Result};

use super::Status;
use super::session::Session;
use super::terminal::{Progress, say};
use super::watch::SensorArgs;
use crate::ops::diagnose::summary::Section;
use crate::ops::diagnose::{self, Diagnosis, Request, log};
use crate::time::{Edge, parse_duration, parse_moment};

#[derive(Args)]
pub(super) struct DiagnoseArgs {
    /// A work queue, or its dead-letter queue
    queue: String,
    /// The time between the readings [default: 7s, or 12s through the management API alone]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Leave out letters that died earlier
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_moment(text, Edge::Start))]
    since: Option<Millis>,
    /// The consumer's log, in which to count deserialization errors
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Write an incident summary in Markdown
    #[arg(long)]
    markdown: bool,
    #[command(flatten)]
    sensor: SensorArgs,
}

fn print(diagnosis: &Diagnosis) {
    say(format!("{} on {}", diagnosis.queue, diagnosis.broker));
    say(&diagnosis.ranking.verdict);
    for Section { title, points, steps, code } in diagnosis.sections() {
        say("");
        say(title);
        points.iter().for_each(|point| say(format!("  - {point}")));
        steps.iter().for_each(|step| say(format!("  \u{2192} {step}")));
        code.iter().for_each(|code| say(format!("    {code}")));
    }
}

pub(super) async fn diagnose(session: &Session, args: DiagnoseArgs) -> Result<Status> {
    if args.markdown && session.terminal.json {
        return Err(Error::input("give --markdown or --json, not both"));
    }
    let log = args.log.as_deref().map(log::read).transpose()?;
    let (target, context) = (args.sensor.target(session)?, session.new_or_old_context()?);
    let request =
        Request { queue: &args.queue, wait: args.wait, since: args.since, log, masker: &session.masker };
    let diagnosis = diagnose::run(&context, &target, request, &Progress::new()).await?;
    session.terminal.answer(&diagnosis, || match args.markdown {
        true => diagnosis.markdown().iter().for_each(say),
        false => print(&diagnosis),
    });
    Ok(Status::done_if(!diagnosis.has_findings))
}
