//! Failure classes.
//!
//! Each letter gets a cheap [`Fingerprint`] as it is captured. Whether an absent field is optional or
//! missing shows only in the whole set, so a [`Former`] makes classes from the fingerprints and their counts.

mod contrast;
mod fingerprint;
mod form;
mod rules;
mod shape;
mod split;
mod template;
mod wording;

pub use contrast::{Claim, Comparison, Side};
pub use fingerprint::{CRASH_REASONS, Cause, Classifier, Examined, Fingerprint};
pub use form::{Class, Description, Former};
pub use rules::{Rule, RuleSpec};
pub use template::mask as mask_values;

/// Goes into every fingerprint and class id. Raise it when either would come out differently.
pub const VERSION: u32 = 1;
