//! Looking at a queue without taking anything out.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use foldhash::HashMap;
use lazaret_brokers::{Broker, PeekRequest, Peeked, ReadPlan};
use lazaret_core::class::{Class, Classifier, Fingerprint, Former};
use lazaret_core::watch::PeekedBudget;
use lazaret_core::{Error, Letter, LetterId, Masker, Result, State, Uid, now};
use lazaret_topology::Budget;
use serde_json::{Value, json};

use crate::context::{Context, Stop};
use crate::ops::document::{describe, merged};
use crate::ops::records::Record;

/// The most that one consumer can hold.
pub const MOST_MESSAGES: u32 = u16::MAX as u32;
/// Of messages whose contents are kept to be shown.
const MOST_SHOWN_BYTES: usize = 32 << 20;
/// How many messages somebody else's look, as through the management UI, is taken to have fetched.
const OTHERS_PEEK: u32 = 100;

pub struct Seen {
    /// As [`describe`] gives it, with its budget. Without contents if they went to a file.
    pub document: Value,
    pub budget: Option<Budget>,
}

pub struct Peek {
    pub messages: Vec<Seen>,
    /// With the number of messages in each, largest first.
    pub classes: Vec<(Class, u64)>,
    pub depth_after: Option<u64>,
    /// The budgets are those that would apply without the queue's protection.
    pub protected: bool,
    /// It ended early because no more could be kept in memory.
    pub is_full: bool,
}

pub struct Request<'a> {
    pub limit: u32,
    pub masker: &'a Masker,
    /// Gets each message in the export format.
    pub output: Option<&'a mut (dyn Write + Send)>,
}

pub async fn run(
    context: &Context,
    broker: &dyn Broker,
    plan: &ReadPlan,
    mut request: Request<'_>,
    stop: &Stop,
) -> Result<Peek> {
    let source = Arc::new(broker.source(&plan.queue));
    let disturbed = context
        .vault()
        .note_peek(&source, plan.depth.unwrap_or(0).min(request.limit.into()) as u32)?
        .max(OTHERS_PEEK);
    let mut classifier = Classifier::new(context.config.rules.clone());
    let mut peek = Peek {
        messages: Vec::new(),
        classes: Vec::new(),
        depth_after: None,
        protected: false,
        is_full: false,
    };
    let (mut fingerprints, mut shown_bytes, nonce) = (Vec::new(), 0, fastrand::u64(..));
    let mut on_message = |Peeked { message, budget, protected }| {
        let examined = classifier.examine(&message, &plan.queue, plan.topology.as_deref());
        let (cause, id) = (&examined.fingerprint.cause, LetterId(peek.messages.len() as i64 + 1));
        let letter = Letter {
            id,
            uid: Uid { nonce, first_id: id },
            // The message stays in its queue, so an import of this copy must not be replayed beside it.
            state: State::InDoubt,
            class: "".into(),
            source: source.clone(),
            origin: cause.origin.as_deref().map(Into::into),
            reason: cause.reason.as_str().into(),
            captured_at: now(),
            died_at: examined.died_at.unwrap_or_else(now),
            revision: 0,
            message,
        };
        let mut document = match &mut request.output {
            Some(output) => {
                Record::of(&letter)
                    .write(output)
                    .map_err(|cause| Error::input(format!("cannot write the output file: {cause}")))?;
                super::document::outline(&letter)
            }
            None => {
                let document = describe(&letter, &context.config.decoder, request.masker);
                shown_bytes += document.to_string().len();
                document
            }
        };
        document.as_object_mut().into_iter().for_each(|fields| {
            fields.retain(|name, _| !["id", "state", "captured_at", "revision"].contains(&name.as_str()))
        });
        let words = budget.map(|budget| budget.to_string());
        let added = json!({ "position": id.0, "budget": budget, "budget_text": words, "budget_suspended": protected });
        peek.messages.push(Seen { document: merged(document, added), budget });
        fingerprints.push(examined.fingerprint);
        (peek.protected, peek.is_full) = (protected, shown_bytes > MOST_SHOWN_BYTES);
        Ok(!peek.is_full && !stop.is_requested())
    };
    peek.depth_after =
        broker.peek(plan, PeekRequest { limit: request.limit, disturbed }, &mut on_message).await?;
    let lowest = peek
        .messages
        .iter()
        .filter_map(|seen| seen.budget)
        .filter(Budget::is_low)
        .min_by_key(|budget| budget.left);
    let lowest = lowest.filter(|_| !peek.protected).map(|Budget { left, limit, .. }| PeekedBudget {
        at: now(),
        left,
        limit,
    });
    context.vault().note_budget(&source, lowest)?;
    peek.classes = classify(&fingerprints, &mut peek.messages);
    Ok(peek)
}

/// Forms classes from the messages seen alone, and writes each one's class into its document.
fn classify(fingerprints: &[Arc<Fingerprint>], messages: &mut [Seen]) -> Vec<(Class, u64)> {
    let mut positions: HashMap<u128, Vec<usize>> = HashMap::default();
    fingerprints
        .iter()
        .enumerate()
        .for_each(|(at, fingerprint)| positions.entry(fingerprint.digest).or_default().push(at));
    let mut formers: BTreeMap<_, Former> = BTreeMap::new();
    for same in positions.values() {
        let fingerprint = &fingerprints[same[0]];
        formers.entry(&fingerprint.cause.origin).or_default().add(
            same[0] as i64,
            Fingerprint::clone(fingerprint),
            same.len() as u64,
        );
    }
    let count = |class: Class| {
        let members =
            class.members.iter().flat_map(|first| &positions[&fingerprints[*first as usize].digest]);
        let letters =
            members.map(|at| messages[*at].document["class"] = class.id.as_str().into()).count() as u64;
        (class, letters)
    };
    let mut classes: Vec<_> = formers.into_values().flat_map(Former::finish).map(count).collect();
    classes.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.id.cmp(&b.0.id)));
    classes
}
