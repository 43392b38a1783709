//! `watch`, and what `serve` shares with it.

use std::io::IsTerminal;
use std::path::PathBuf;

use clap::Args;
use lazaret_core::{Error, Result};
use tokio::sync::mpsc;

use super::Status;
use super::board::Board;
use super::session::{Session, stop_on_signal};
use super::terminal::{say, tell};
use crate::config::BrokerEntry;
use crate::ops::watch::{Event, Target, View, Watch};
use crate::time::local;

#[derive(Args)]
pub(super) struct SensorArgs {
    /// RabbitMQ: each node's Prometheus endpoint, separated by commas, or `off` [default: those that the broker lists]
    #[arg(long, value_name = "URL", env = "LAZARET_PROMETHEUS", hide_env_values = true)]
    prometheus: Option<String>,
    /// ActiveMQ: its data folder, if that is on this machine, for the free disk
    #[arg(long, value_name = "FOLDER")]
    data_dir: Option<PathBuf>,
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
    pub(super) fn targets(&self, session: &Session) -> Result<Vec<Target>> {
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

pub(super) fn print(session: &Session, event: Event) {
    match event {
        Event::Alert(report) => {
            session.terminal.answer(&report, || say(format!("{} {}", local(report.at), report.in_words())))
        }
        Event::Note(text) => tell(&text),
    }
}

/// An alert fires once, so those from before the start are only a reminder.
pub(super) fn remind(view: &View) {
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
