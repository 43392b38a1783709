//! `serve`.

use std::net::SocketAddr;

use clap::{Args, ValueEnum};
use lazaret_core::{Error, Result};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};

use super::Status;
use super::session::{Session, stop_on};
use super::terminal::{tell, warn};
use super::watch::{SensorArgs, print, remind};
use crate::console::{Console, Jobs};
use crate::context::Stop;
use crate::ops::serve::{Service, Tasks};
use crate::ops::watch::{Events, Target, end_unwatched_alerts};
use crate::web::{self, Front};

#[derive(Args)]
pub(super) struct ServeArgs {
    /// An address and port, or a port on loopback
    #[arg(long, value_name = "ADDR", default_value = crate::console::USUAL_ADDRESS, value_parser = parse_address)]
    listen: SocketAddr,
    /// How the log on standard error, and the alerts on standard output, are written
    #[arg(long, value_name = "FORMAT", env = "LAZARET_LOG_FORMAT", default_value = "text")]
    pub(super) log_format: LogFormat,
    #[command(flatten)]
    sensor: SensorArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

fn parse_address(text: &str) -> Result<SocketAddr> {
    let text = text.trim().replace("localhost:", "127.0.0.1:");
    let on_loopback = text.parse::<u16>().map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    on_loopback
        .or_else(|_| text.parse())
        .map_err(|_| Error::input("write an address and a port, such as 127.0.0.1:9672 or 0.0.0.0:9672"))
}

/// What a reload leaves as it is.
struct Server {
    sensor: SensorArgs,
    address: SocketAddr,
    jobs: Jobs,
    events: Events,
}

impl Server {
    /// All that depends on the config file. Nothing of it runs yet.
    async fn prepare(&self, session: &Session) -> Result<(Front, Tasks)> {
        let (targets, acceptor) = (self.sensor.targets(session)?, web::acceptor(&session.config.console)?);
        let brokers = targets.iter().map(|target| (target.on.name.clone(), target.entry.clone())).collect();
        let (service, tasks) =
            Service::prepare(&session.new_or_old_context()?, targets, &self.events).await?;
        let console = Console::new(service, brokers, &self.address.to_string(), self.jobs.clone())?;
        Ok((Front { acceptor: acceptor.into(), console }, tasks))
    }

    fn greet(&self, session: &Session, console: &Console) -> Result<()> {
        tell(&format!("Serving the console at {}", console.url()));
        console.first_link()?.inspect(|link| tell(&format!("Sign in, once and within the hour: {link}")));
        if !self.address.ip().is_loopback() && !session.config.console.is_secure() {
            warn(
                "tokens and letters cross the network unencrypted; set console.certfile, or put a proxy with TLS in front",
            );
        }
        if session.config.receivers.is_empty() {
            warn("the config file has no receivers, so alerts go only to standard output and /metrics");
        }
        console.service.views().iter().for_each(|view| remind(view));
        Ok(())
    }

    /// A capture that was not approved at the start needs `--yes` to have been given then.
    async fn reload(&self, session: &Session, approved: &[Listed]) -> Result<(Front, Tasks)> {
        let session = session.reloaded()?;
        match captures(&self.sensor.targets(&session)?)
            .into_iter()
            .find(|capture| !approved.contains(capture))
        {
            Some(new) if !session.terminal.yes => Err(Error::refused(format!(
                "without --yes, only a restart can add this: {}",
                new.line.trim_end_matches('.')
            ))),
            _ => self.prepare(&session).await,
        }
    }
}

/// A capture that the config file lists.
#[derive(PartialEq)]
struct Listed {
    /// Its broker's address and vhost, which the name in `line` does not settle.
    place: String,
    line: String,
}

fn captures(targets: &[Target]) -> Vec<Listed> {
    let of_target = |Target { on, entry, .. }: &Target| {
        let listed = |queue| Listed {
            place: on.key.clone(),
            line: format!(
                "Capture {queue} on {} for as long as this runs, protecting it first if need be. The vault becomes the only copy.",
                on.name
            ),
        };
        entry.capture.iter().map(listed).collect::<Vec<_>>()
    };
    targets.iter().flat_map(of_target).collect()
}

pub(super) async fn serve(session: &Session, ServeArgs { listen, sensor, .. }: ServeArgs) -> Result<Status> {
    let targets = sensor.targets(session)?;
    let approved = captures(&targets);
    let watches = targets.iter().map(|target| format!("Watch {}.", target.on.name));
    let plan: Vec<_> = watches.chain(approved.iter().map(|capture| capture.line.clone())).collect();
    if (!approved.is_empty() || session.terminal.dry_run) && !session.terminal.approve(&plan, json!({}))? {
        return Ok(Status::Done);
    }
    let cannot_listen = |cause| {
        Error::input(format!("cannot listen on {listen}: {cause}; choose another address with --listen"))
    };
    let listener = TcpListener::bind(listen).await.map_err(cannot_listen)?;
    let mut hangups =
        signal(SignalKind::hangup()).map_err(|cause| Error::unavailable(format!("cannot start: {cause}")))?;
    let (stop, (events, mut inbox)) =
        (stop_on(&[SignalKind::interrupt(), SignalKind::terminate()]), mpsc::unbounded_channel());
    let server = Server {
        sensor,
        address: listener.local_addr().map_err(cannot_listen)?,
        jobs: Jobs::new(stop.clone()),
        events,
    };
    let (front, tasks) = server.prepare(session).await?;
    server.greet(session, &front.console)?;
    let (mut next, fronts, mut status) =
        (Some((front.clone(), tasks)), watch::Sender::new(front), Status::Done);
    let listening = tokio::spawn(web::serve(listener, fronts.subscribe()));
    while let Some((front, tasks)) = next.take().filter(|_| !stop.is_requested()) {
        let retire = Stop::default();
        let mut tasks = tasks.start(&retire);
        tasks.spawn(front.console.clone().adopt_jobs(server.events.clone(), retire.clone()));
        let context = front.console.service.context.clone();
        tasks.spawn(end_unwatched_alerts(context, server.events.clone(), retire.clone()));
        fronts.send_replace(front);
        loop {
            tokio::select! {
                biased;
                Some(event) = inbox.recv() => print(session, event),
                () = stop.requested(), if !retire.is_requested() => retire.request(),
                _ = hangups.recv(), if !retire.is_requested() => match server.reload(session, &approved).await {
                    Ok(new) => {
                        next = Some(new);
                        retire.request();
                    }
                    Err(error) => warn(format!("the config was not reloaded, and the old one stays in force: {error}")),
                },
                ended = tasks.join_next() => match ended {
                    None => break,
                    Some(Ok(())) => {}
                    // A watcher that has silently stopped is worse than a server that ends and is restarted.
                    Some(Err(cause)) => {
                        warn(format!("a part of the server failed: {cause}"));
                        status = Status::Unavailable;
                        stop.request();
                    }
                },
            }
        }
        next.is_some().then(|| tell("The config is reloaded."));
    }
    server.jobs.ended().await;
    listening.abort();
    Ok(status)
}
