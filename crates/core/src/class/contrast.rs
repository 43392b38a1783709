//! What sets one set of letters apart from another. Only claims that the counts support.

use std::collections::BTreeSet;

use foldhash::HashMap;
use lazaret_amqp::Property;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::shape::{KINDS, Kinds, NULL, OBJECT, PathId, Paths, ROOT, Shape, kind_name};
use crate::mask::words;
use crate::text::{shorten, thousands};
use crate::{Masker, View, death, json, marks};

/// The share of a class that a claim about it must hold for.
const NEARLY_ALL: f64 = 0.95;
/// The share of the other letters that must differ.
const MOST: f64 = 0.75;
/// With fewer letters on either side, any value would look telling.
const FEWEST_FOR_VALUES: u64 = 4;
const MOST_CLAIMS: usize = 3;

/// How many letters have each field, by type.
#[derive(Debug, Clone, Default)]
pub(super) struct Census(HashMap<PathId, [u64; KINDS.len() + 1]>);

impl Census {
    pub(super) fn add(&mut self, shape: &Shape, letters: u64) {
        for (path, kinds) in &shape.fields {
            let counts = self.0.entry(*path).or_default();
            counts[KINDS.len()] += letters;
            (0..KINDS.len()).filter(|bit| kinds >> bit & 1 == 1).for_each(|bit| counts[bit] += letters);
        }
    }

    pub(super) fn merge(&mut self, other: &Census, combine: fn(u64, u64) -> u64) {
        for (path, theirs) in &other.0 {
            self.0
                .entry(*path)
                .or_default()
                .iter_mut()
                .zip(theirs)
                .for_each(|(own, other)| *own = combine(*own, *other));
        }
    }

    pub(super) fn letters(&self) -> u64 {
        self.present(ROOT)
    }

    pub(super) fn present(&self, path: PathId) -> u64 {
        self.0.get(&path).map_or(0, |counts| counts[KINDS.len()])
    }

    pub(super) fn of_kind(&self, path: PathId, kind: Kinds) -> u64 {
        self.0.get(&path).map_or(0, |counts| counts[kind.trailing_zeros() as usize])
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = PathId> {
        self.0.keys().copied()
    }

    pub(super) fn usual_kind(&self, path: PathId) -> Kinds {
        KINDS.into_iter().map(|(kind, _)| kind).max_by_key(|kind| self.of_kind(path, *kind)).unwrap_or(NULL)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub field: String,
    /// Such as ``without `customer_id` ``.
    pub statement: String,
    /// How many letters it holds for, and of how many.
    pub letters: [u64; 2],
    /// The same among those that the class was compared with.
    pub others: [u64; 2],
    /// What those are called: `other` or `healthy`.
    pub against: String,
    pub sampled: bool,
}

impl std::fmt::Display for Claim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let ([some, all], [others, all_others]) = (self.letters.map(thousands), self.others.map(thousands));
        write!(f, "{} ({some} of {all}{}", self.statement, if self.sampled { " sampled" } else { "" })?;
        if self.others[1] > 0 {
            write!(f, "; {others} of {all_others} {}", self.against)?;
        }
        f.write_str(")")
    }
}

pub(super) fn is_identifier(name: &str) -> bool {
    words(name).last().is_some_and(|word| word == "id")
}

/// A way in which a body can differ from its neighbours.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Oddity {
    Missing(PathId),
    Kind(PathId, Kinds),
}

impl Oddity {
    pub(super) fn path(self) -> PathId {
        let (Self::Missing(path) | Self::Kind(path, _)) = self;
        path
    }

    /// How many letters have it, and how many could.
    pub(super) fn count(self, census: &Census, paths: &Paths) -> [u64; 2] {
        match self {
            Self::Missing(path) => {
                let could = census.of_kind(paths.parent(path), OBJECT);
                [could.saturating_sub(census.present(path)), could]
            }
            Self::Kind(path, kind) => [census.of_kind(path, kind), census.present(path)],
        }
    }

    pub(super) fn claim(self, class: &Census, others: &Census, paths: &Paths) -> Claim {
        let field = paths.display(self.path());
        let statement = match self {
            Self::Missing(_) => format!("without `{field}`"),
            Self::Kind(_, NULL) => format!("with `{field}` null"),
            Self::Kind(path, kind) if others.present(path) > 0 && others.usual_kind(path) != kind => {
                format!("with `{field}` {}, not {}", kind_name(kind), kind_name(others.usual_kind(path)))
            }
            Self::Kind(_, kind) => format!("with `{field}` {}", kind_name(kind)),
        };
        let letters = [self.count(class, paths)[0], class.letters()];
        Claim {
            field,
            statement,
            letters,
            others: self.count(others, paths),
            against: "others".into(),
            sampled: false,
        }
    }
}

fn share([some, all]: [u64; 2]) -> f64 {
    some as f64 / all.max(1) as f64
}

/// Fields that `class` lacks, or has as another type, while `others` do not.
pub(super) fn structure(class: &Census, others: &Census, paths: &Paths) -> Vec<Claim> {
    let missing = others.paths().filter(|path| paths.is_named(*path)).map(Oddity::Missing);
    let retyped = class.paths().flat_map(|path| KINDS.map(|(kind, _)| Oddity::Kind(path, kind)));
    let stands_out = |oddity: &Oddity| {
        let elsewhere = oddity.count(others, paths);
        share([oddity.count(class, paths)[0], class.letters()]) >= NEARLY_ALL
            && share([elsewhere[1] - elsewhere[0], others.letters()]) >= MOST
    };
    let mut found: Vec<_> = missing.chain(retyped).filter(stands_out).collect();
    found.sort_by_cached_key(|oddity| {
        (!is_identifier(paths.name(oddity.path())), paths.display(oddity.path()))
    });
    found.into_iter().take(MOST_CLAIMS).map(|oddity| oddity.claim(class, others, paths)).collect()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Class,
    Others,
}

#[derive(Default)]
struct Sample {
    letters: u64,
    census: Census,
    /// By the field's description, then by what is said of its value.
    values: HashMap<String, HashMap<String, u64>>,
    having: HashMap<String, u64>,
}

/// Compares decoded letters of a class with others, by their values too.
#[derive(Default)]
pub struct Comparison {
    paths: Paths,
    sides: [Sample; 2],
}

/// Times, and bookkeeping about the failure, differ between classes without saying why.
fn is_noise(name: &str) -> bool {
    let noise = [
        "time",
        "timestamp",
        "date",
        "at",
        "exception",
        "fault",
        "error",
        "stacktrace",
        "traceback",
        "retries",
        "retry",
    ];
    words(name).iter().any(|word| noise.contains(&word.as_str()))
}

fn descriptions(value: &Value) -> impl Iterator<Item = String> {
    let exact = Some(value.to_string()).filter(|text| text.len() <= 64 && !value.is_null());
    exact.into_iter().chain(value.as_f64().filter(|number| *number < 0.0).map(|_| "negative".into()))
}

impl Comparison {
    /// `view` is `None` for an example that is only a body.
    pub fn add(&mut self, side: Side, body: &Value, view: Option<&View<'_>>) {
        let sample = &mut self.sides[side as usize];
        let mut facts = BTreeSet::new();
        if body.is_object() || body.is_array() {
            let mut leaves = Vec::new();
            let shape = self.paths.of_value(body, ROOT, &mut |path, leaf| {
                leaves.extend(descriptions(leaf).map(|said| (path, said)))
            });
            sample.census.add(&shape, 1);
            facts.extend(
                leaves.into_iter().map(|(path, said)| (format!("`{}`", self.paths.display(path)), said)),
            );
        }
        for view in view.iter() {
            for header in view
                .headers()
                .filter(|header| !death::is_broker_header(header.name) && !marks::is_own(header.name))
            {
                let field = format!("header `{}`", String::from_utf8_lossy(header.name));
                let is_small = header.field.data.len() <= 64 && header.field.table().is_none();
                let value = if is_small { json::from_field(header.field) } else { Value::Null };
                facts.extend(descriptions(&value).map(|said| (field.clone(), said)));
            }
            for (property, name) in [(Property::AppId, "`app_id`"), (Property::UserId, "`user_id`")] {
                facts.extend(
                    view.property(property)
                        .map(|value| (format!("producer {name}"), Value::from(value).to_string())),
                );
            }
        }
        sample.letters += 1;
        let fields: BTreeSet<_> = facts.iter().map(|(field, _)| field.clone()).collect();
        fields.into_iter().for_each(|field| *sample.having.entry(field).or_default() += 1);
        facts
            .into_iter()
            .for_each(|(field, said)| *sample.values.entry(field).or_default().entry(said).or_default() += 1);
    }

    pub fn structure(&self) -> Vec<Claim> {
        structure(&self.sides[0].census, &self.sides[1].census, &self.paths)
    }

    /// Values that nearly all of the class has and few others do. Sensitive fields are left out.
    pub fn values(&self, masker: &Masker) -> Vec<Claim> {
        self.values_of(|field| !is_noise(field) && !masker.is_sensitive(field), masker)
    }

    /// Only those that say who sent the letters.
    pub fn provenance(&self, masker: &Masker) -> Vec<Claim> {
        let senders =
            ["tenant", "producer", "source", "version", "client", "app", "service", "region", "sender"];
        self.values_of(
            |field| {
                words(field).iter().any(|word| senders.contains(&word.as_str()))
                    && !masker.is_sensitive(field)
            },
            masker,
        )
    }

    fn values_of(&self, is_wanted: impl Fn(&str) -> bool, masker: &Masker) -> Vec<Claim> {
        let [class, others] = &self.sides;
        let mut claims = Vec::new();
        for (field, values) in &class.values {
            let having = others.having.get(field).copied().unwrap_or(0);
            if class.letters.min(having) < FEWEST_FOR_VALUES {
                continue;
            }
            let told = values
                .iter()
                .filter(|(_, count)| share([**count, class.letters]) >= NEARLY_ALL)
                .filter_map(|(said, count)| {
                    let elsewhere =
                        others.values.get(field).and_then(|values| values.get(said)).copied().unwrap_or(0);
                    // With enough letters, a value that half of the others have is still beyond chance.
                    let bar = if class.letters.min(having) >= 20 { 0.5 } else { 0.1 };
                    (share([elsewhere, having]) <= bar).then_some((said, *count, elsewhere))
                });
            let Some((said, count, elsewhere)) = told.min().filter(|_| is_wanted(field)) else {
                continue;
            };
            claims.push(Claim {
                field: field.trim_matches('`').into(),
                statement: format!("with {field} {}", shorten(&masker.text(said), 64)),
                letters: [count, class.letters],
                others: [elsewhere, having],
                against: "others".into(),
                sampled: false,
            });
        }
        claims
            .sort_by(|a, b| share(a.others).total_cmp(&share(b.others)).then_with(|| a.field.cmp(&b.field)));
        claims.truncate(MOST_CLAIMS);
        claims
    }
}
