//! `watch` and `serve`.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use lazaret_core::{Error, Result};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::Status;
use super::board::Board;
use super::session::{Session, stop_on_signal};
use super::terminal::{say, tell, warn};
use crate::config::BrokerEntry;
use crate::console::Console;
use crate::ops::serve::Service;
use crate::ops::watch::{Event, Target, View, Watch};
use crate::time::local;
use crate::web;

#[derive(Args)]
pub(super) struct SensorArgs {
    /// RabbitMQ: each node's Prometheus endpoint, separated by commas, or `off` [default: those that the broker lists]
    #[arg(long, value_name = "URL", env = "LAZARET_PROMETHEUS", hide_env_values = true)]
    prometheus: Option<String>,
    /// ActiveMQ: its data folder, if that is on this machine, for the free disk
    #[arg(long, value_name = "FOLDER")]
    data_dir: Option<PathBuf>,
}

#[derive(Args)]
pub(super) struct ServeArgs {
    /// An address and port, or a port on loopback
    #[arg(long, value_name = "ADDR", default_value = crate::console::USUAL_ADDRESS, value_parser = parse_address)]
    listen: SocketAddr,
    #[command(flatten)]
    sensor: SensorArgs,
}

fn parse_address(text: &str) -> Result<SocketAddr> {
    let text = text.trim().replace("localhost:", "127.0.0.1:");
    let on_loopback = text.parse::<u16>().map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    on_loopback
        .or_else(|_| text.parse())
        .map_err(|_| Error::input("write an address and a port, such as 127.0.0.1:9672 or 0.0.0.0:9672"))
}

impl SensorArgs {
    pub(super) fn target(&self, session: &Session) -> Result<Target> {
        let entry = session.broker_entry()?;
        let prometheus =
            self.prometheus.clone().filter(|urls| !urls.trim().is_empty()).or(entry.prometheus.clone());
        Target::new(BrokerEntry {
            prometheus,
            data_dir: self.data_dir.clone().or(entry.data_dir.clone()),
            ..entry
        })
    }

    /// The one that is named, or else all in the config file.
    fn targets(&self, session: &Session) -> Result<Vec<Target>> {
        let entries: Vec<_> = session.config.brokers().cloned().collect();
        if session.names_broker() || entries.len() <= 1 {
            return Ok(vec![self.target(session)?]);
        }
        if self.prometheus.is_some() || self.data_dir.is_some() || session.names_management() {
            return Err(Error::input(
                "--management, --prometheus and --data-dir are for one broker; set them for each in the config file",
            ));
        }
        let targets = entries.into_iter().map(Target::new).collect::<Result<Vec<_>>>()?;
        for (index, target) in targets.iter().enumerate() {
            if let Some(twin) = targets[..index].iter().find(|earlier| earlier.on.key == target.on.key) {
                let (one, other) = (&twin.on.name, &target.on.name);
                return Err(Error::input(format!(
                    "brokers {one} and {other} have the same address and vhost; remove one"
                )));
            }
        }
        Ok(targets)
    }
}

fn print(session: &Session, event: Event) {
    match event {
        Event::Alert(report) => {
            session.terminal.answer(&report, || say(format!("{} {}", local(report.at), report.in_words())))
        }
        Event::Note(text) => tell(&text),
    }
}

/// An alert fires once, so those from before the start are only a reminder.
fn remind(view: &View) {
    view.firing.iter().for_each(|report| tell(&format!("Since {}, {}", local(report.at), report.in_words())));
}

/// Ends when the reader of standard output has gone, as `head` does.
async fn output_closed() {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let is_closed = || {
        let output = std::io::stdout();
        let mut watched = [PollFd::new(&output, PollFlags::empty())];
        poll(&mut watched, Some(&Timespec::default())).is_ok()
            && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
    };
    while !is_closed() {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    }
}

pub(super) async fn watch(session: &Session, args: SensorArgs) -> Result<Status> {
    let target = args.target(session)?;
    if !session
        .terminal
        .approve_harmless(format!("Would watch {}, and keep its history in the vault.", target.on.name))?
    {
        return Ok(Status::Done);
    }
    let (events, mut inbox) = mpsc::unbounded_channel();
    let mut watch = Watch::new(&session.new_or_old_context()?, target, events).await?;
    let mut view = watch.view();
    let at_start = view.borrow().clone();
    watch.first_reading().await?;
    let stop = stop_on_signal();
    let mut board = (std::io::stdout().is_terminal() && !session.terminal.json).then(Board::open);
    board.is_none().then(|| remind(&at_start));
    let watching = tokio::spawn(watch.run(stop.clone()));
    loop {
        tokio::select! {
            event = inbox.recv() => match (event, &mut board) {
                (None, _) => break,
                (Some(event), Some(board)) => board.log(event),
                (Some(event), None) => print(session, event),
            },
            Ok(()) = view.changed(), if board.is_some() => {
                let latest = view.borrow_and_update().clone();
                board.iter_mut().for_each(|board| board.draw(&latest));
            }
            () = output_closed(), if !stop.is_requested() => stop.request(),
        }
    }
    // What happened stays on the screen that the board had covered.
    board.map(Board::close).into_iter().flatten().for_each(|event| print(session, event));
    watching.await.map_err(|cause| Error::unavailable(format!("the watch failed: {cause}")))?;
    Ok(Status::Done)
}

pub(super) async fn serve(session: &Session, args: ServeArgs) -> Result<Status> {
    let targets = args.sensor.targets(session)?;
    let mut plan: Vec<_> = targets.iter().map(|target| format!("Watch {}.", target.on.name)).collect();
    for Target { on, entry, .. } in &targets {
        plan.extend(entry.capture.iter().map(|queue| {
            format!("Capture {queue} on {} for as long as this runs, protecting it first if need be. The vault becomes the only copy.", on.name)
        }));
    }
    if (plan.len() > targets.len() || session.terminal.dry_run)
        && !session.terminal.approve(&plan, json!({}))?
    {
        return Ok(Status::Done);
    }
    let cannot_listen = |cause| {
        Error::input(format!(
            "cannot listen on {}: {cause}; choose another address with --listen",
            args.listen
        ))
    };
    let listener = TcpListener::bind(args.listen).await.map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    let (context, stop, (events, mut inbox)) =
        (session.new_or_old_context()?, stop_on_signal(), mpsc::unbounded_channel());
    let acceptor = web::acceptor(&session.config.console)?;
    let brokers = targets.iter().map(|target| (target.on.name.clone(), target.entry.clone())).collect();
    let (service, mut tasks) = Service::start(&context, targets, &events, &stop).await?;
    drop(events);
    let console = Console::new(service.clone(), brokers, &address.to_string(), stop.clone())?;
    tell(&format!("Serving the console at {}", console.url()));
    console.first_link()?.inspect(|link| tell(&format!("Sign in, once and within the hour: {link}")));
    if !address.ip().is_loopback() && !session.config.console.is_secure() {
        warn(
            "tokens and letters cross the network unencrypted; set console.certfile, or put a proxy with TLS in front",
        );
    }
    if session.config.receivers.is_empty() {
        warn("the config file has no receivers, so alerts go only to standard output and /metrics");
    }
    service.views().iter().for_each(|view| remind(view));
    let server = tokio::spawn(web::serve(listener, acceptor, console.clone()));
    let mut status = Status::Done;
    loop {
        tokio::select! {
            event = inbox.recv() => match event {
                Some(event) => print(session, event),
                None => break,
            },
            // A watcher that has silently stopped is worse than a server that ends and is restarted.
            Some(Err(cause)) = tasks.join_next() => {
                warn(format!("a part of the server failed: {cause}"));
                status = Status::Unavailable;
                stop.request();
            }
        }
    }
    console.jobs_ended().await;
    server.abort();
    Ok(status)
}
