//! `list` and `show`.

use clap::Args;
use lazaret_core::text::{byte_size, counted, from_bytes, shorten, thousands};
use lazaret_core::{Error, Letter, Result, State};
use lazaret_vault::{Lineage, Vault};
use serde_json::{Value, json};

use super::Status;
use super::args::SelectionArgs;
use super::session::Session;
use super::terminal::{JsonLines, raw, say, table, warn};
use crate::ops::classes::Bystanders;
use crate::ops::document::{describe, merged, outline};
use crate::selection::{Selection, find_class, find_letters};
use crate::time::local;

const PAGE: u64 = 50;
const MOST_LINES: usize = 400;

#[derive(Args)]
pub(super) struct ShowArgs {
    /// A letter id or a message id
    id: String,
    /// Show the message as it was delivered, before any edit
    #[arg(long)]
    original: bool,
    /// Write only the body's exact bytes, unmasked, to a file or a pipe
    #[arg(long, conflicts_with = "json")]
    raw: bool,
}

fn bystanders(vault: &Vault) -> Result<Bystanders> {
    let [limit, crash] = lazaret_core::class::CRASH_REASONS.map(|reason| vault.classes_of_reason(reason));
    Ok(Bystanders::among(limit?.iter().chain(&crash?)))
}

pub(super) fn list(session: &Session, args: SelectionArgs) -> Result<Status> {
    let (context, asked) = (session.context()?, args.selection()?);
    let vault = context.vault();
    let is_paged = !session.terminal.json && asked.limit.is_none() && !args.all;
    let mut cursor =
        Selection { limit: if is_paged { Some(PAGE + 1) } else { asked.limit }, ..asked.clone() }
            .open(&vault, &session.config)?;
    let (mut bystanders, mut rows, mut output) = (bystanders(&vault)?, Vec::new(), JsonLines::new());
    'pages: while let letters @ [_, ..] = &cursor.next_letters(&vault)?[..] {
        for letter in letters {
            let is_bystander = bystanders.is_likely(&vault, &letter.class, letter.died_at)?;
            if !session.terminal.json {
                rows.push(row(letter, is_bystander));
            } else if !output.write(&merged(outline(letter), json!({ "likely_bystander": is_bystander }))) {
                break 'pages;
            }
        }
    }
    drop(output);
    if !session.terminal.json {
        let has_more = is_paged && rows.len() as u64 > PAGE;
        rows.truncate(rows.len() - usize::from(has_more));
        match rows.is_empty() {
            true => say("No letters match."),
            false => table(["LETTER", "CLASS", "STATE", "ORIGIN", "DIED", "SIZE>", "MESSAGE ID"], rows),
        }
        if has_more {
            let all = if asked.is_by_tallies() {
                format!("of {}", thousands(cursor.at_most()))
            } else {
                "of more".into()
            };
            say(format!("The first {PAGE} {all}; --limit N, --all or --json gives the rest."));
        }
    }
    cursor.warning().iter().for_each(warn);
    Ok(Status::Done)
}

fn row(letter: &Letter, is_bystander: bool) -> [String; 7] {
    let marks = [(letter.revision > 0, ", edited"), (is_bystander, ", likely bystander")];
    let state = marks
        .into_iter()
        .filter(|(applies, _)| *applies)
        .fold(letter.state.name().to_owned(), |state, (_, mark)| state + mark);
    let (origin, message_id) = (
        letter.origin.as_deref().unwrap_or("unknown").into(),
        letter.message.view().message_id().unwrap_or("-".into()).into(),
    );
    [
        letter.id.to_string(),
        letter.class.to_string(),
        state,
        origin,
        local(letter.died_at),
        byte_size(letter.message.body.len() as u64),
        message_id,
    ]
}

pub(super) fn show(session: &Session, args: ShowArgs) -> Result<Status> {
    let context = session.context()?;
    let vault = context.vault();
    vault.form_classes()?;
    let found = find_letters(&vault, &args.id)?;
    let latest = found.iter().max().copied();
    let letters = if args.original {
        vault.load_as_delivered(latest.as_slice())
    } else {
        vault.load(latest.as_slice())
    };
    let mut letter = letters?.pop().ok_or_else(|| {
        Error::input(format!("no letter has the id or message id {:?}; `lazaret list` shows them", args.id))
    })?;
    letter.revision = if args.original { 0 } else { letter.revision };
    if found.len() > 1 {
        warn(format!(
            "{} have this message id, and this is the latest; `lazaret list --id` shows all",
            counted(found.len() as u64, "letter")
        ));
    }
    if args.raw {
        return raw(&letter.message.body).map(|()| Status::Done);
    }
    let (class, lineage) = (find_class(&vault, &letter.class)?, vault.lineage(letter.id)?);
    let types: serde_json::Map<_, _> = letter
        .message
        .view()
        .headers()
        .map(|header| (from_bytes(header.name).into(), header.field.type_name().into()))
        .collect();
    let described = describe(&letter, &session.config.decoder, &session.masker);
    let more = json!({
        "uid": letter.uid.to_string(),
        "summary": class.description.summary(&class.description.claims, &session.masker),
        "note": class.note,
        "likely_bystander": bystanders(&vault)?.is_likely(&vault, &letter.class, letter.died_at)?,
        "header_types": types,
        "path": death_path(&letter, &described),
        "doubt": doubt(&letter, &lineage),
    });
    let document = merged(merged(described, more), json!(lineage));
    session.terminal.answer(&document, || print_letter(&letter, &lineage, &document));
    Ok(Status::Done)
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

fn doubt(letter: &Letter, lineage: &Lineage) -> Option<String> {
    (letter.state == State::InDoubt).then(|| match (lineage.job, lineage.twin) {
        (Some(job), _) => format!("job {job} set out to send it, and has no answer from the broker"),
        (None, Some(twin)) => format!("it may be a second delivery of {twin}"),
        (None, None) => "it was in doubt when it was exported".into(),
    })
}

fn death_path(letter: &Letter, document: &Value) -> String {
    let step = |death: &Value| {
        let times = death["count"]
            .as_u64()
            .filter(|count| *count > 1)
            .map(|count| format!(" {count} times"))
            .unwrap_or_default();
        format!("{} ({}{times})", plain(&death["queue"]), plain(&death["reason"]))
    };
    let mut steps: Vec<_> = document["deaths"].as_array().into_iter().flatten().map(step).collect();
    if steps.is_empty()
        || !document["deaths"].as_array().into_iter().flatten().any(|death| death["reason"] == *letter.reason)
    {
        steps.push(format!("{} ({})", letter.origin.as_deref().unwrap_or("unknown"), letter.reason));
    }
    steps.extend(Some(letter.source.queue.clone()).filter(|queue| !queue.is_empty()));
    steps.join(" \u{2192} ")
}

fn print_block(title: &str, text: &str) {
    say("");
    say(title);
    text.lines()
        .take(MOST_LINES)
        .for_each(|line| say(format!("  {}", shorten(&line.replace('\t', "    "), 2000))));
    if text.lines().nth(MOST_LINES).is_some() {
        say("  … --json gives the rest.");
    }
}

fn print_letter(letter: &Letter, lineage: &Lineage, document: &Value) {
    let optional = |value: &Value| (!value.is_null()).then(|| plain(value));
    let list = |ids: &[lazaret_core::LetterId]| {
        (!ids.is_empty()).then(|| ids.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
    };
    let exception = &document["exception"];
    let thrown: Vec<_> =
        [&exception["type"], &exception["message"]].into_iter().filter_map(optional).collect();
    let facts = [
        (
            "Letter",
            Some(format!(
                "{}, {}{}",
                letter.id,
                letter.state.name(),
                if letter.revision > 0 { format!(", revision {}", letter.revision) } else { String::new() }
            )),
        ),
        ("In doubt", optional(&document["doubt"])),
        ("Class", Some(format!("{}: {}", letter.class, plain(&document["summary"])))),
        ("Note", optional(&document["note"])),
        (
            "Bystander",
            (document["likely_bystander"] == true)
                .then(|| "likely: it looks ordinary, and died beside a letter that does not".into()),
        ),
        ("Path", optional(&document["path"])),
        (
            "Sent to",
            (!letter.message.is_jms()).then(|| {
                format!("exchange {}, routing key {}", document["exchange"], document["routing_key"])
            }),
        ),
        ("Died", Some(local(letter.died_at))),
        ("Captured", Some(local(letter.captured_at))),
        ("Framework", optional(&document["framework"])),
        ("Type", optional(&document["message_type"])),
        ("Retries", optional(&document["retries"])),
        ("Exception", (!thrown.is_empty()).then(|| shorten(&thrown.join(": "), 2000).into())),
        ("Earlier lives", list(&lineage.earlier_lives)),
        ("Later lives", list(&lineage.later_lives)),
    ];
    facts.into_iter().filter_map(|(name, fact)| Some(format!("{name:<14}{}", fact?))).for_each(say);
    for (title, field) in [("Properties", "properties"), ("Headers", "headers")] {
        let line = |(name, value): (&String, &Value)| {
            let kind = optional(&document["header_types"][name])
                .filter(|_| field == "headers")
                .map(|kind| format!(" ({kind})"))
                .unwrap_or_default();
            format!("{}{kind}: {}\n", lazaret_core::text::printable(name), shorten(&value.to_string(), 300))
        };
        document[field]
            .as_object()
            .filter(|fields| !fields.is_empty())
            .inspect(|fields| print_block(title, &fields.iter().map(line).collect::<String>()));
    }
    optional(&exception["stack_trace"]).inspect(|trace| print_block("Stack trace", trace));
    let about = ["body_format", "body_compression", "body_problem"].map(|field| optional(&document[field]));
    let about: Vec<_> =
        about.into_iter().flatten().chain([byte_size(letter.message.body.len() as u64)]).collect();
    let body = match (&document["body"], document["body_hex"].as_str()) {
        (_, Some(hex)) => {
            hex.as_bytes().chunks(64).map(|line| format!("{}\n", String::from_utf8_lossy(line))).collect()
        }
        (Value::String(text), _) => text.clone(),
        (value, _) => format!("{value:#}"),
    };
    print_block(&format!("Body ({})", about.join(", ")), &body);
}
