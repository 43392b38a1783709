//! A topic exchange's patterns.

use foldhash::HashMap;

pub(crate) fn is_wildcard(word: &str) -> bool {
    word == "*" || word == "#"
}

pub(crate) fn matches(pattern: &str, key: &[u8]) -> bool {
    // An empty key has no words, not one empty word.
    let words: Vec<&[u8]> = key.split(|byte| *byte == b'.').filter(|_| !key.is_empty()).collect();
    // `reached[n]`: the pattern so far can match the first n words. This never backtracks.
    let mut reached = vec![false; words.len() + 1];
    reached[0] = true;
    for part in pattern.split('.') {
        if part == "#" {
            (1..reached.len()).for_each(|n| reached[n] |= reached[n - 1]);
        } else {
            for (n, word) in words.iter().enumerate().rev() {
                reached[n + 1] = reached[n] && (part == "*" || part.as_bytes() == *word);
            }
            reached[0] = false;
        }
    }
    reached[words.len()]
}

/// Whether some key matches both patterns.
pub(crate) fn overlap(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|pattern| pattern.split('.').collect::<Vec<_>>());
    // `row[n]`: some words match both the parts of `one` so far and the first n parts of `other`.
    let mut row = vec![false; other.len() + 1];
    row[0] = true;
    for at in 0..=one.len() {
        let (own, mut next) = (one.get(at).copied(), vec![false; row.len()]);
        for n in 0..row.len() {
            let theirs = other.get(n).copied();
            match (own, theirs) {
                _ if !row[n] => {}
                _ if own == Some("#") || theirs == Some("#") => {
                    next[n] = true;
                    row.get_mut(n + 1).into_iter().for_each(|reached| *reached = true);
                }
                (Some(own), Some(theirs)) => next[n + 1] |= own == theirs || own == "*" || theirs == "*",
                _ => {}
            }
        }
        if own.is_some() {
            row = next;
        }
    }
    row[other.len()]
}

/// Finds the few patterns that a key can match. Each is filed under its rarest word, which the key must hold.
#[derive(Debug, Default)]
pub(crate) struct Index {
    by_word: HashMap<Vec<u8>, Vec<usize>>,
    wordless: Vec<usize>,
}

impl Index {
    /// Each pattern comes with a number, which stands for it.
    pub(crate) fn new<'p>(patterns: impl Iterator<Item = (usize, &'p str)> + Clone) -> Self {
        fn words(pattern: &str) -> impl Iterator<Item = &str> {
            pattern.split('.').filter(|word| !is_wildcard(word))
        }
        let (mut uses, mut index) = (HashMap::<&str, usize>::default(), Self::default());
        patterns
            .clone()
            .flat_map(|(_, pattern)| words(pattern))
            .for_each(|word| *uses.entry(word).or_default() += 1);
        for (at, pattern) in patterns {
            match words(pattern).min_by_key(|word| uses.get(word)) {
                Some(word) => index.by_word.entry(word.into()).or_default().push(at),
                None => index.wordless.push(at),
            }
        }
        index
    }

    pub(crate) fn candidates(&self, key: &[u8]) -> impl Iterator<Item = usize> {
        let filed = key.split(|byte| *byte == b'.').filter_map(|word| self.by_word.get(word));
        filed.flatten().chain(&self.wordless).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::overlaps::Overlaps;

    #[test]
    fn two_patterns_overlap_if_and_only_if_a_key_matches_both() {
        let spelled = |words: &[&str], most: u32| {
            let spell = |(length, number): (u32, usize)| {
                (0..length)
                    .map(|at| words[number / words.len().pow(at) % words.len()])
                    .collect::<Vec<_>>()
                    .join(".")
            };
            (1..=most)
                .flat_map(|length| (0..words.len().pow(length)).map(move |number| (length, number)))
                .map(spell)
                .collect::<Vec<_>>()
        };
        let (patterns, keys) = (spelled(&["a", "b", "*", "#"], 3), spelled(&["a", "b"], 5));
        for (one, other) in patterns.iter().flat_map(|one| patterns.iter().map(move |other| (one, other))) {
            let is_shared =
                keys.iter().any(|key| matches(one, key.as_bytes()) && matches(other, key.as_bytes()));
            assert_eq!(overlap(one, other), is_shared, "{one} and {other}");
            let is_candidate =
                Overlaps::new([(0, other.as_str())].into_iter()).candidates(one).next().is_some();
            assert!(is_candidate || !is_shared, "{one} and {other}");
        }
    }
}
