//! `alerts`.

use std::time::Duration;

use clap::{Args, Subcommand};
use lazaret_core::watch::{HOUR, Kind, Silence};
use lazaret_core::{Error, Millis, Result, now};
use serde_json::json;

use super::Status;
use super::session::Session;
use super::terminal::{say, table};
use crate::ops::alerts::{self, AlertReport, SilenceReport, delivery, scope};
use crate::ops::watch::Target;
use crate::time::{Edge, local, parse_duration, parse_moment};

const LONGEST_SILENCE: Millis = 366 * 24 * HOUR;

#[derive(Args)]
pub(super) struct AlertsArgs {
    /// Also those that were resolved since then, such as 24h
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_moment(text, Edge::Start))]
    since: Option<Millis>,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Keep alerts from being delivered for a while
    Silence(SilenceArgs),
    /// End a silence
    Unsilence { id: i64 },
    /// Send a test alert to the config file's receivers
    Test {
        /// Only this one
        receiver: Option<String>,
    },
}

#[derive(Args)]
struct SilenceArgs {
    /// Such as redelivery-loop [default: every alert]
    alert: Option<Kind>,
    /// Only on this queue
    #[arg(long)]
    queue: Option<String>,
    /// Only on this broker of the config file [default: all]
    #[arg(long, value_name = "NAME")]
    on: Option<String>,
    /// For how long
    #[arg(long = "for", value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    length: Duration,
    /// For those who see it in the list
    #[arg(long, default_value = "", hide_default_value = true)]
    reason: String,
    /// Every alert on every queue
    #[arg(long, conflicts_with_all = ["alert", "queue"])]
    all: bool,
}

pub(super) async fn alerts(session: &Session, args: AlertsArgs) -> Result<Status> {
    match args.action {
        None => list(session, args.since).await,
        Some(Action::Silence(args)) => silence(session, args).await,
        Some(Action::Unsilence { id }) => {
            if session.terminal.approve_harmless(format!("Would end silence {id}."))? {
                alerts::unsilence(&session.context()?, id).await?;
                session.terminal.answer(&json!({ "ended": id }), || say(format!("Silence {id} has ended.")));
            }
            Ok(Status::Done)
        }
        Some(Action::Test { receiver }) => test(session, receiver.as_deref()).await,
    }
}

async fn list(session: &Session, since: Option<Millis>) -> Result<Status> {
    let overview = alerts::overview(&session.context()?, since).await?;
    let alert_row = |alert: &AlertReport| {
        let state = format!("{}{}", alert.state, if alert.silenced { ", silenced" } else { "" });
        [local(alert.at), state, alert.title(), alert.summary.clone()]
    };
    let silence_row = |own: &SilenceReport| {
        [
            own.id.to_string(),
            local(own.ends),
            scope(own.alert, own.queue.as_deref(), own.broker.as_deref()),
            own.reason.clone(),
        ]
    };
    session.terminal.answer(&overview, || {
        match overview.alerts.is_empty() {
            true => say("No alert is firing, as far as `lazaret watch` or `lazaret serve` has seen."),
            false => {
                table(["SINCE", "STATE", "ALERT", "WHEN IT FIRED"], overview.alerts.iter().map(alert_row))
            }
        }
        if !overview.silences.is_empty() {
            say("");
            table(["SILENCE>", "UNTIL", "OF", "REASON"], overview.silences.iter().map(silence_row));
        }
    });
    Ok(Status::done_if(overview.alerts.iter().all(|alert| alert.silenced || !alert.is_firing())))
}

async fn silence(session: &Session, args: SilenceArgs) -> Result<Status> {
    let SilenceArgs { alert: kind, queue, on, length, reason, all } = args;
    if kind.is_none() && queue.is_none() && on.is_none() && !all {
        return Err(Error::input(
            "say which alerts, such as: lazaret alerts silence stalled --queue orders --for 2h; or pass --all",
        ));
    }
    let length =
        Millis::try_from(length.as_millis()).ok().filter(|length| (1..=LONGEST_SILENCE).contains(length));
    let until =
        now() + length.ok_or_else(|| Error::input("--for must be more than nothing and at most 366d"))?;
    let broker =
        on.map(|name| Target::new(session.served_entry(&name)?)).transpose()?.map(|target| target.on.key);
    let what = format!(
        "{} until {}",
        scope(kind.map(Kind::name), queue.as_deref(), broker.as_deref()),
        local(until)
    );
    if session.terminal.approve_harmless(format!("Would silence {what}."))? {
        let report =
            alerts::silence(&session.context()?, Silence { kind, broker, queue, until, reason }).await?;
        session.terminal.answer(&report, || {
            say(format!("Silenced {what}; `lazaret alerts unsilence {}` ends that.", report.id))
        });
    }
    Ok(Status::Done)
}

async fn test(session: &Session, only: Option<&str>) -> Result<Status> {
    let all = &session.config.receivers;
    let chosen: Vec<_> =
        all.iter().filter(|receiver| only.is_none_or(|only| only == receiver.name)).collect();
    let names = |receivers: &mut dyn Iterator<Item = &alerts::receiver::Receiver>| {
        receivers.map(|own| own.name.clone()).collect::<Vec<_>>().join(", ")
    };
    if all.is_empty() {
        return Err(Error::input(
            "there are no receivers; add a [receivers.NAME] table with a type and a url to the config file",
        ));
    } else if chosen.is_empty() {
        return Err(Error::input(format!("the config file's receivers are {}", names(&mut all.iter()))));
    } else if !session
        .terminal
        .approve_harmless(format!("Would send a test alert to {}.", names(&mut chosen.iter().copied())))?
    {
        return Ok(Status::Done);
    }
    let mut outcomes = Vec::new();
    for receiver in chosen {
        outcomes.push((&receiver.name, delivery::test(receiver).await.err().map(|error| error.message)));
    }
    let as_json = outcomes
        .iter()
        .map(|(name, error)| json!({ "receiver": name, "delivered": error.is_none(), "error": error }));
    session.terminal.answer(&json!({ "receivers": as_json.collect::<Vec<_>>() }), || {
        outcomes
            .iter()
            .for_each(|(name, error)| say(format!("{name}: {}", error.as_deref().unwrap_or("delivered"))));
    });
    Ok(Status::done_if(outcomes.iter().all(|(_, error)| error.is_none())))
}
