//! What strace saw a process do to files and sockets, in the order in which it took effect. No I/O.

use std::collections::BTreeMap;

use lazaret_lab::relay::Direction;

/// Each sync is drawn out, so that whatever does not wait for it overtakes it.
pub(super) const OPTIONS: [&str; 7] = [
    "-f",
    "-qq",
    "-y",
    "-xx",
    "-s10000000",
    "-etrace=pwrite64,ftruncate,unlink,unlinkat,fsync,fdatasync,read,recvfrom,write,writev,sendto",
    "-einject=fsync,fdatasync:delay_enter=30ms",
];

#[derive(Debug, Clone)]
pub(super) enum Deed {
    Write { offset: usize, bytes: Vec<u8> },
    Truncate(usize),
    Remove,
    SyncBegins,
    SyncEnds,
    Pass(Direction, Vec<u8>),
}

#[derive(Debug, Clone)]
pub(super) struct Step {
    /// Of the file or socket.
    pub(super) path: String,
    pub(super) deed: Deed,
}

fn unescape(text: &str) -> Vec<u8> {
    text.split("\\x").skip(1).map(|digits| u8::from_str_radix(digits, 16).unwrap()).collect()
}

/// What a call does as it begins, and what only once it has returned. `None` for one that failed.
fn read_call(call: &str) -> Option<(String, [Option<Deed>; 2])> {
    let ((name, arguments), (_, outcome)) = (call.split_once('(')?, call.rsplit_once(" = ")?);
    let length: usize = outcome.split(' ').next()?.parse().ok()?;
    let last_number = || arguments.split(')').next()?.rsplit(' ').next()?.parse().ok();
    let mut bytes: Vec<u8> = arguments.split('"').skip(1).step_by(2).flat_map(unescape).collect();
    if name.starts_with("unlink") {
        return Some((String::from_utf8(bytes).ok()?, [None, Some(Deed::Remove)]));
    }
    bytes.truncate(length);
    let path = String::from_utf8(unescape(arguments.split(['<', '>']).nth(1)?)).ok()?;
    let deeds = match name {
        "pwrite64" => [None, Some(Deed::Write { offset: last_number()?, bytes })],
        "ftruncate" => [None, Some(Deed::Truncate(last_number()?))],
        "fsync" | "fdatasync" => [Some(Deed::SyncBegins), Some(Deed::SyncEnds)],
        _ if !path.starts_with("socket:") || bytes.is_empty() => return None,
        "read" | "recvfrom" => [None, Some(Deed::Pass(Direction::ToClient, bytes))],
        _ => [Some(Deed::Pass(Direction::ToServer, bytes)), None],
    };
    Some((path, deeds))
}

pub(super) fn steps(log: &str) -> Vec<Step> {
    let (mut unfinished, mut steps) = (BTreeMap::new(), Vec::new());
    for (number, line) in log.lines().enumerate() {
        let (thread, text) = line.split_once(' ').map_or(("", ""), |(thread, text)| (thread, text.trim()));
        if let Some(start) = text.strip_suffix(" <unfinished ...>") {
            unfinished.insert(thread, (number, start));
            continue;
        }
        let (began, start) = unfinished.remove(thread).unwrap_or((number, ""));
        let rest = text.split_once(" resumed>").map_or(text, |(_, rest)| rest);
        let Some((path, deeds)) = read_call(&[start, rest].concat()) else { continue };
        for (when, deed) in [began, number].into_iter().zip(deeds) {
            steps.extend(deed.map(|deed| (when, Step { path: path.clone(), deed })));
        }
    }
    steps.sort_by_key(|(when, _)| *when);
    steps.into_iter().map(|(_, step)| step).collect()
}
