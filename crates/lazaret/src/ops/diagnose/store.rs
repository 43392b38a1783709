//! What a queue's trouble costs the broker's store, in words.

use lazaret_core::Millis;
use lazaret_core::text::{byte_size, counted};
use lazaret_core::watch::{BrokerSignals, Profile, Reading, roughly};

use super::readings::find;

/// `earlier` is the broker as a watcher saw it, up to an hour ago.
pub(super) fn effect(
    profile: &Profile,
    reading: &Reading,
    earlier: Option<&(Millis, BrokerSignals)>,
) -> Vec<String> {
    let (mut lines, store) = (Vec::new(), &reading.broker.store);
    let queues =
        [&profile.name].into_iter().chain(&profile.dead_letters_to).filter_map(|name| find(reading, name));
    for queue in queues {
        let (name, size) = (&queue.profile.name, queue.bytes.map(|bytes| format!(" ({})", byte_size(bytes))));
        lines.push(match queue.depth {
            Some(depth) => format!("{name} holds {}{}", counted(depth, "message"), size.unwrap_or_default()),
            None => format!("the depth of {name} is unavailable"),
        });
        let stuck = queue.stuck.filter(|stuck| *stuck > 0);
        lines.extend(
            stuck.map(|stuck| format!("{name} keeps {} that no target takes", counted(stuck, "dead letter"))),
        );
    }
    lines.extend(store.journal_files.zip(store.bytes).map(|(files, bytes)| {
        format!(
            "the store has {} ({}); one dead letter keeps a whole file",
            counted(files, "journal file"),
            byte_size(bytes)
        )
    }));
    lines.extend(store.percent_used.map(|percent| format!("{percent}% of the store's limit is used")));
    lines.extend(store.disk_free.map(|free| format!("{} of disk is left", byte_size(free))));
    let until_full =
        earlier.and_then(|(then, before)| store.time_until_full(&before.reading.store, reading.at - then));
    lines
        .extend(until_full.map(|time| {
            format!("at the pace of the last hour the store is full in about {}", roughly(time))
        }));
    lines.extend(
        reading.broker.alarms.iter().flatten().map(|alarm| format!("an alarm is raised for {alarm}")),
    );
    lines
}
