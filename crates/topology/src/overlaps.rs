//! Finds the few of many keys or patterns that one pattern can share a key with.

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::topic::is_wildcard;

/// Where a word stands in every key that matches its pattern. Beyond a `#` there is no counting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    FromStart(usize),
    FromEnd(usize),
    Anywhere,
}

fn placed(pattern: &str) -> impl Iterator<Item = (Place, &str)> {
    let words = || pattern.split('.');
    let reach = |first_hash: Option<usize>| first_hash.map_or(usize::MAX, |at| at + 1);
    let forward = words().take(reach(words().position(|word| word == "#")));
    let backward = words().rev().take(reach(words().rev().position(|word| word == "#")));
    ((0..).map(Place::FromStart).zip(forward))
        .chain((0..).map(Place::FromEnd).zip(backward))
        .chain(words().map(|word| (Place::Anywhere, word)))
}

#[derive(Debug, Default)]
pub(crate) struct Overlaps {
    /// By place and by the hash of the word there.
    filed: HashMap<(Place, u64), Vec<usize>>,
    all: Vec<usize>,
}

impl Overlaps {
    /// Each key or pattern comes with a number, which stands for it.
    pub(crate) fn new<'p>(patterns: impl Iterator<Item = (usize, &'p str)>) -> Self {
        let mut index = Self::default();
        for (at, pattern) in patterns {
            index.all.push(at);
            for (place, word) in placed(pattern) {
                index.filed.entry((place, xxh3_64(word.as_bytes()))).or_default().push(at);
            }
        }
        index
    }

    /// Those that have `word` at `place`, or a wildcard that can stand for it.
    fn allowing(&self, place: Place, word: &str) -> Vec<&[usize]> {
        let up_to: Vec<_> = match place {
            Place::FromStart(at) => (0..=at).map(Place::FromStart).collect(),
            Place::FromEnd(at) => (0..=at).map(Place::FromEnd).collect(),
            Place::Anywhere => vec![place],
        };
        let ways =
            [(place, word), (place, "*")].into_iter().chain(up_to.into_iter().map(|place| (place, "#")));
        ways.filter_map(|(place, word)| Some(&self.filed.get(&(place, xxh3_64(word.as_bytes())))?[..]))
            .collect()
    }

    /// Those that allow the word of `pattern` that the fewest do.
    pub(crate) fn candidates(&self, pattern: &str) -> impl Iterator<Item = usize> {
        let fewest = placed(pattern)
            .filter(|(_, word)| !is_wildcard(word))
            .map(|(place, word)| self.allowing(place, word))
            .min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>());
        fewest.unwrap_or_else(|| vec![&self.all]).into_iter().flatten().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_held_against_only_those_that_have_its_word() {
        for [bound, asked] in [["N.#", "N.*.x"], ["*.N", "#.N"], ["*.N.*", "*.N.#"], ["x.N.y", "#.N.#"]] {
            let patterns: Vec<_> = (0..1000).map(|at| bound.replace('N', &at.to_string())).collect();
            let index = Overlaps::new(patterns.iter().map(String::as_str).enumerate());
            assert_eq!(
                Vec::from_iter(index.candidates(&asked.replace('N', "7"))),
                [7],
                "{bound} and {asked}"
            );
        }
    }
}
