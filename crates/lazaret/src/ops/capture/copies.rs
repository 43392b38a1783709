//! Second copies. The guard publishes a copy and then acknowledges the original, so after a lost ack it
//! makes another. It flags a copy whenever it cannot rule that out, so at most one copy of a message is unflagged.

use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;
use lazaret_core::{LetterId, Message, Source, death, marks};
use lazaret_vault::{NewLetter, Result, Vault};

use super::doubt::visit_letters;

const MOST_EARLIER: u32 = 100_000;

struct Alike {
    latest: LetterId,
    /// The unflagged one may have been overtaken.
    are_all_flagged: bool,
}

#[derive(Default)]
struct ByContent(HashMap<u128, Alike>);

fn is_flagged(message: &Message) -> bool {
    message.view().headers().get(marks::GUARD_MAY_REPEAT).is_some()
}

fn has_guards_reason(letter: &NewLetter) -> bool {
    marks::GUARD_REASONS.contains(&letter.examined.fingerprint.cause.reason.as_str())
}

impl ByContent {
    /// Gives the letter that this one may repeat.
    fn add(&mut self, id: LetterId, message: &Message) -> Option<LetterId> {
        let (view, is_flagged) = (message.view(), is_flagged(message));
        view.headers().get(marks::GUARD_ORIGIN)?;
        let digest = death::copy_digest(&view);
        let are_all_flagged = is_flagged && self.0.get(&digest).is_none_or(|alike| alike.are_all_flagged);
        let earlier = self.0.insert(digest, Alike { latest: id, are_all_flagged })?;
        (is_flagged || earlier.are_all_flagged).then_some(earlier.latest)
    }
}

/// The guard's copies from one source. None is read until a flagged one arrives.
#[derive(Default)]
pub(super) struct Copies(Mutex<Option<ByContent>>);

impl Copies {
    /// Gives each second copy among `letters` its twin, and has `store` append them all.
    pub(super) fn mark_and<T>(
        &self,
        vault: &Vault,
        source: &Source,
        mut letters: Vec<NewLetter>,
        store: impl FnOnce(&[NewLetter]) -> Result<T>,
    ) -> Result<T> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.take_if(|known| known.0.len() > 2 * MOST_EARLIER as usize);
        if known.is_none()
            && letters.iter().any(|letter| has_guards_reason(letter) && is_flagged(&letter.message))
        {
            let (known, earlier) =
                (known.insert(ByContent::default()), vault.last_guarded(source, MOST_EARLIER)?);
            visit_letters(vault, &earlier, |letter| _ = known.add(letter.id, &letter.message))?;
        }
        let Some(known) = known.as_mut() else { return store(&letters) };
        vault.with_next_id(|first| {
            for (id, letter) in (first.0..).zip(&mut letters).filter(|(_, letter)| has_guards_reason(letter))
            {
                letter.twin = letter.twin.or(known.add(LetterId(id), &letter.message));
            }
            store(&letters)
        })
    }
}
