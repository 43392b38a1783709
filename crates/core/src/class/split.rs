//! Divides letters that share everything else by the shape of their bodies.
//!
//! An optional field comes and goes independently of all else. A fault does not: it is absent from the
//! origin's other letters, or it never meets another oddity because each letter needed only one to fail.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::contrast::{Census, Oddity, is_identifier};
use super::shape::{KINDS, NULL, OBJECT, Paths, ROOT, STRING, Shape};
use crate::mask::words;

/// Pairs are compared, so the work grows with the square of this.
const MOST_CANDIDATES: usize = 200;
/// How many other letters should have had an oddity, by its rate here, before its absence means something.
const EXPECTED_ELSEWHERE: f64 = 5.0;
/// What a message is about. Unlike a trace or a coupon, the id of one of these is seldom optional.
const SUBJECTS: &[&str] = &[
    "order",
    "customer",
    "user",
    "account",
    "tenant",
    "client",
    "member",
    "merchant",
    "product",
    "item",
    "payment",
    "invoice",
    "transaction",
    "shipment",
    "entity",
    "aggregate",
];

pub(super) struct Member {
    pub(super) key: i64,
    pub(super) letters: u64,
    pub(super) shape: Shape,
}

/// The other letters of the origin that have the same message type.
pub(super) struct Elsewhere<'a> {
    pub(super) all: &'a Census,
    /// Those that nobody read, and that are therefore ordinary traffic.
    pub(super) unread: &'a Census,
    pub(super) versions: &'a BTreeMap<String, u64>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Mark {
    Odd(Oddity),
    Version(String),
}

pub(super) fn census<'a>(members: impl IntoIterator<Item = &'a Member>) -> Census {
    let mut census = Census::default();
    members.into_iter().for_each(|member| census.add(&member.shape, member.letters));
    census
}

pub(super) struct Group {
    pub(super) keys: Vec<i64>,
    pub(super) letters: u64,
    /// Of those whose bodies have a shape.
    pub(super) census: Census,
    /// What they all have that made them a group.
    pub(super) mark: Option<Mark>,
}

impl Group {
    pub(super) fn of(members: &[&Member], mark: Option<Mark>) -> Self {
        let (keys, letters) = (
            members.iter().map(|member| member.key).collect(),
            members.iter().map(|member| member.letters).sum(),
        );
        Self { keys, letters, census: census(members.iter().copied()), mark }
    }
}

/// One bit for each member.
#[derive(Clone, PartialEq, Eq)]
struct Set(Vec<u64>);

impl Set {
    fn of(members: &[&Member], test: impl Fn(&Shape) -> bool) -> Self {
        let word = |chunk: &[&Member]| {
            chunk.iter().rev().fold(0, |word, member| word << 1 | u64::from(test(&member.shape)))
        };
        Self(members.chunks(64).map(word).collect())
    }

    fn and(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a & b).collect())
    }

    fn without(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a & !b).collect())
    }

    fn meets(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(a, b)| a & b != 0)
    }

    fn indices(&self) -> impl Iterator<Item = usize> {
        (0..self.0.len() * 64).filter(|index| self.0[index / 64] >> (index % 64) & 1 == 1)
    }
}

struct Candidate {
    oddity: Oddity,
    has: Set,
    could_have: Set,
    letters: u64,
}

fn varies([some, all]: [u64; 2]) -> bool {
    some < all && some * 20 >= all
}

struct Splitter<'a> {
    members: &'a [&'a Member],
    is_crash: bool,
    census: &'a Census,
    paths: &'a Paths,
    elsewhere: &'a Elsewhere<'a>,
    candidates: Vec<Candidate>,
    rest: Set,
    groups: Vec<(Set, Mark)>,
}

impl Splitter<'_> {
    fn letters(&self, set: &Set) -> u64 {
        set.indices().map(|index| self.members[index].letters).sum()
    }

    fn find_candidates(&mut self) {
        let (census, paths) = (self.census, self.paths);
        let missing = census.paths().filter(|path| paths.is_named(*path)).map(Oddity::Missing);
        let retyped = census.paths().flat_map(|path| KINDS.map(|(kind, _)| Oddity::Kind(path, kind)));
        let mut odd: Vec<_> =
            missing.chain(retyped).map(|oddity| (oddity, oddity.count(census, paths))).collect();
        odd.retain(|(_, [some, all])| 0 < *some && some < all);
        // A field that few letters have is the likeliest to be a key in a map.
        let name = |oddity: &Oddity| (paths.display(oddity.path()), matches!(oddity, Oddity::Missing(_)));
        odd.sort_by_cached_key(|(oddity, _)| (Reverse(census.present(oddity.path())), name(oddity)));
        odd.truncate(MOST_CANDIDATES);
        odd.sort_by_cached_key(|(oddity, [some, _])| {
            (Reverse(*some), !is_identifier(paths.name(oddity.path())), name(oddity))
        });
        for (oddity, [letters, _]) in odd {
            let path = oddity.path();
            let could = |shape: &Shape| match oddity {
                Oddity::Missing(_) => shape.kinds(paths.parent(path)) & OBJECT != 0,
                Oddity::Kind(..) => shape.kinds(path) != 0,
            };
            let has = Set::of(self.members, |shape| match oddity {
                Oddity::Missing(_) => could(shape) && shape.kinds(path) == 0,
                Oddity::Kind(_, kind) => shape.kinds(path) & kind != 0,
            });
            self.candidates.push(Candidate {
                oddity,
                has,
                could_have: Set::of(self.members, could),
                letters,
            });
        }
    }

    fn is_unseen_elsewhere(&self, candidate: &Candidate) -> bool {
        let [there, could] = candidate.oddity.count(self.elsewhere.all, self.paths);
        let [here, all] = candidate.oddity.count(self.census, self.paths);
        there * 100 <= could && could as f64 * here as f64 / all as f64 >= EXPECTED_ELSEWHERE
    }

    /// Whether it never meets some other oddity, though by chance it would have.
    fn excludes_another(&self, one: &Candidate) -> bool {
        let pairs = (self.candidates.len() * (self.candidates.len() - 1) / 2) as f64;
        let apart = self
            .candidates
            .iter()
            .filter(|other| other.oddity.path() != one.oddity.path() && !other.has.meets(&one.has));
        apart.into_iter().any(|other| {
            let both = one.could_have.and(&other.could_have);
            let [a, b, all] =
                [&one.has.and(&both), &other.has.and(&both), &both].map(|set| self.letters(set) as f64);
            let chance = (1.0 - a / all).powf(b).min((1.0 - b / all).powf(a));
            // Two oddities that between them explain every letter need less to convince.
            a.min(b) > 0.0 && chance * pairs < if a + b == all { 0.15 } else { 0.005 }
        })
    }

    /// Whether it is a fault in most systems, though the counts cannot show it here.
    fn is_suspect(&self, candidate: &Candidate) -> bool {
        let (paths, path) = (self.paths, candidate.oddity.path());
        let is_required_id = match &words(paths.name(path))[..] {
            [id] => id == "id",
            [subject, id] => id == "id" && SUBJECTS.contains(&subject.as_str()),
            _ => false,
        };
        match candidate.oddity {
            _ if !paths.is_single(path) => false,
            Oddity::Missing(_) | Oddity::Kind(_, NULL) => {
                (is_required_id && paths.parent(path) == ROOT) || self.is_odd_one_out(candidate)
            }
            Oddity::Kind(_, kind) => {
                let typed =
                    KINDS.iter().filter(|(other, _)| *other != NULL && self.census.of_kind(path, *other) > 0);
                let is_odd = match self.elsewhere.all.present(path) {
                    // Text in place of a number or an object is a far commoner slip than the reverse.
                    0 if self.census.of_kind(path, STRING) > 0 => kind == STRING,
                    0 => self.census.usual_kind(path) != kind,
                    _ => self.elsewhere.all.usual_kind(path) != kind,
                };
                typed.count() > 1 && is_odd
            }
        }
    }

    /// One crashing message takes all that were prefetched with it, so among those the rare one is the suspect.
    fn is_odd_one_out(&self, candidate: &Candidate) -> bool {
        let is_alone = || {
            self.candidates
                .iter()
                .all(|other| other.oddity.path() == candidate.oddity.path() || other.has == candidate.has)
        };
        let all = self.census.letters();
        self.is_crash && (candidate.letters * 20 <= all || (candidate.letters * 5 <= all && is_alone()))
    }

    fn is_fault(&self, candidate: &Candidate, by_counts: bool) -> bool {
        let varies_in = |census| varies(candidate.oddity.count(census, self.paths));
        if !self.rest.meets(&candidate.has) || varies_in(self.elsewhere.unread) {
            return false;
        }
        if !by_counts {
            return self.is_suspect(candidate)
                && !varies_in(self.elsewhere.all)
                && !self.varies_in_a_group(candidate);
        }
        // Of two types one is the right one, and it would gather the letters of every other fault.
        let may_be_wrong = matches!(candidate.oddity, Oddity::Missing(_) | Oddity::Kind(_, NULL))
            || !self.paths.is_single(candidate.oddity.path())
            || self.is_suspect(candidate);
        may_be_wrong && (self.is_unseen_elsewhere(candidate) || self.excludes_another(candidate))
    }

    /// Whether as many of its siblings come and go with it as stay.
    fn is_another_schema(&self, candidate: &Candidate) -> bool {
        let path = candidate.oddity.path();
        let is_sibling = |other| other != ROOT && self.paths.parent(other) == self.paths.parent(path);
        let together = self.candidates.iter().filter(|other| {
            matches!(other.oddity, Oddity::Missing(other) if is_sibling(other)) && other.has == candidate.has
        });
        let staying = self.census.paths().filter(|other| {
            is_sibling(*other) && Oddity::Missing(*other).count(self.census, self.paths)[0] == 0
        });
        let having = self.census.present(path);
        let is_lacking = matches!(candidate.oddity, Oddity::Missing(_)) && self.paths.is_single(path);
        is_lacking
            && having >= 3
            && having * 50 >= self.census.letters()
            && together.count() >= staying.count().max(2)
    }

    fn varies_in_a_group(&self, candidate: &Candidate) -> bool {
        let within =
            |group: &Set| [&candidate.has, &candidate.could_have].map(|set| self.letters(&set.and(group)));
        self.groups.iter().any(|(group, _)| varies(within(group)))
    }

    /// Makes a group of the undivided members that are in `set`.
    fn peel(&mut self, set: &Set, mark: Mark) {
        if self.rest.meets(set) {
            self.groups.push((self.rest.and(set), mark));
            self.rest = self.rest.without(set);
        }
    }

    fn peel_versions(&mut self) {
        let mut versions: BTreeMap<&str, u64> = BTreeMap::new();
        for member in self.rest.indices().map(|index| &self.members[index]) {
            member
                .shape
                .version
                .iter()
                .for_each(|version| *versions.entry(version).or_default() += member.letters);
        }
        let grouped =
            self.groups.iter().flat_map(|(group, _)| group.indices()).map(|index| &self.members[index]);
        let mut known = self.elsewhere.versions.clone();
        grouped.for_each(|member| {
            member
                .shape
                .version
                .iter()
                .for_each(|version| *known.entry(version.clone()).or_default() += member.letters)
        });
        let (here, there) = (self.letters(&self.rest) as f64, known.values().sum::<u64>() as f64);
        // More than a few values is a revision counter, not a schema.
        for (version, letters) in versions.iter().filter(|_| versions.len() <= 3) {
            if !known.contains_key(*version) && there * *letters as f64 / here >= EXPECTED_ELSEWHERE {
                let set = Set::of(self.members, |shape| shape.version.as_deref() == Some(version));
                self.peel(&set, Mark::Version((*version).into()));
            }
        }
    }
}

/// `is_crash` says that the letters hit a delivery limit.
pub(super) fn split(
    members: &[&Member],
    paths: &Paths,
    elsewhere: &Elsewhere<'_>,
    is_crash: bool,
) -> Vec<Group> {
    let (census, rest) = (&census(members.iter().copied()), Set::of(members, |_| true));
    let mut splitter = Splitter {
        members,
        census,
        paths,
        elsewhere,
        is_crash,
        candidates: Vec::new(),
        rest,
        groups: Vec::new(),
    };
    splitter.find_candidates();
    let select = |set: &Set| set.indices().map(|index| members[index]).collect::<Vec<_>>();

    // Each of two schemas lacks the other's fields, which says nothing about faults within either.
    let is_divide = |candidate: &&Candidate| {
        splitter.is_another_schema(candidate) && !varies(candidate.oddity.count(elsewhere.unread, paths))
    };
    if let Some(Candidate { has, .. }) = splitter.candidates.iter().find(is_divide) {
        return [has, &splitter.rest.without(has)]
            .into_iter()
            .flat_map(|half| split(&select(half), paths, elsewhere, is_crash))
            .collect();
    }
    for by_counts in [true, false] {
        for index in 0..splitter.candidates.len() {
            let candidate = &splitter.candidates[index];
            if splitter.is_fault(candidate, by_counts) {
                splitter.peel(&candidate.has.clone(), Mark::Odd(candidate.oddity));
            }
        }
    }
    splitter.peel_versions();
    let marked = splitter.groups.into_iter().map(|(set, mark)| (set, Some(mark)));
    let groups = marked.chain([(splitter.rest, None)]).map(|(set, mark)| (select(&set), mark));
    groups
        .filter(|(members, _)| !members.is_empty())
        .map(|(members, mark)| Group::of(&members, mark))
        .collect()
}
