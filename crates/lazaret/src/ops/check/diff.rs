//! Edits as a unified diff. They say where the texts differ; searching for that takes the square of their size.

use std::fmt::Write;
use std::ops::Range;

use lazaret_core::check::Edit;
use similar::udiff::UnifiedHunkHeader;
use similar::{DiffOp, group_diff_ops};

const CONTEXT_LINES: usize = 3;

/// Some lines of the old text, and those of the new text that take their place.
type Change = [Range<usize>; 2];

/// Gives the new text, and the lines that the edits touch.
fn apply(text: &str, edits: &[&Edit]) -> (String, Vec<Change>) {
    let breaks = |text: &str| text.bytes().filter(|byte| *byte == b'\n').count();
    let (mut edited, mut changes) = (String::with_capacity(text.len()), Vec::<Change>::new());
    let (mut done, mut old, mut new) = (0, 0, 0);
    for edit in edits {
        let kept = &text[done..edit.range.start];
        let [old_start, new_start] = [old, new].map(|line| line + breaks(kept));
        (old, new) = (old_start + breaks(&text[edit.range.clone()]), new_start + breaks(&edit.text));
        match changes.last_mut() {
            Some([before, after]) if before.end >= old_start => (before.end, after.end) = (old + 1, new + 1),
            _ => changes.push([old_start..old + 1, new_start..new + 1]),
        }
        edited.extend([kept, &edit.text]);
        done = edit.range.end;
    }
    (edited + &text[done..], changes)
}

fn operations(changes: Vec<Change>, before: &[&str], after: &[&str]) -> Vec<DiffOp> {
    let (mut all, mut old_index, mut new_index) = (Vec::new(), 0, 0);
    for [old, new] in changes {
        let (mut old, mut new) = (old.start..old.end.min(before.len()), new.start..new.end.min(after.len()));
        // An edit that adds whole lines leaves the one that it touches as it was.
        while !old.is_empty() && !new.is_empty() && before[old.end - 1] == after[new.end - 1] {
            (old.end, new.end) = (old.end - 1, new.end - 1);
        }
        if old.is_empty() && new.is_empty() {
            continue;
        }
        all.push(DiffOp::Equal { old_index, new_index, len: old.start - old_index });
        all.push(DiffOp::Replace {
            old_index: old.start,
            old_len: old.len(),
            new_index: new.start,
            new_len: new.len(),
        });
        (old_index, new_index) = (old.end, new.end);
    }
    all.push(DiffOp::Equal { old_index, new_index, len: before.len() - old_index });
    all
}

/// `edits` are in order and apart. `mark` is what the file has before `text`, on its first line.
pub(super) fn unified(name: &str, mark: &str, text: &str, edits: &[&Edit]) -> String {
    let (edited, changes) = apply(text, edits);
    let [before, after] = [text, &edited].map(|text| format!("{mark}{text}"));
    let [before, after] = [&before, &after].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let mut diff = String::new();
    for hunk in group_diff_ops(operations(changes, &before, &after), CONTEXT_LINES) {
        let _ = writeln!(diff, "{}", UnifiedHunkHeader::new(&hunk));
        for line in hunk.iter().flat_map(|operation| operation.iter_changes(&before, &after)) {
            let ending = if line.value().ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            let _ = write!(diff, "{}{}{ending}", line.tag(), line.value());
        }
    }
    if diff.is_empty() { diff } else { format!("--- {name}\n+++ {name}\n{diff}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_the_diff_that_a_search_finds() {
        let text: String = (10..40).map(|line| format!("  line {line}\n")).chain(["end".into()]).collect();
        let at = |words: &str, new: &str| {
            let start = text.find(words).unwrap();
            Edit { file: "f".into(), range: start..start + words.len(), text: new.into() }
        };
        let cases = [
            vec![at("line 10", "new\n  line 10"), at("end", "last")],
            vec![at("  line 12\n", ""), at("15", "a\nb"), at("line 30\n  line 31", "one")],
            vec![at("line 20", "x"), at("ne 21", "y"), at("\n  line 22", "z"), at("25", "25")],
        ];
        for edits in cases {
            let mut edited = text.clone();
            edits.iter().rev().for_each(|edit| edited.replace_range(edit.range.clone(), &edit.text));
            let searched =
                similar::TextDiff::from_lines(&text, &edited).unified_diff().header("f", "f").to_string();
            assert_eq!(unified("f", "", &text, &Vec::from_iter(&edits)), searched);
        }
    }
}
