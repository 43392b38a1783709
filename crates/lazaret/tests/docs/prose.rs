//! The links and the examples in what is written by hand.

use std::path::{Path, PathBuf};

use lazaret::config::Config;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};

use crate::{is_writing, read_all, root};

fn pages() -> Vec<(PathBuf, String)> {
    let readme = root().join("README.md");
    let mut pages = read_all(&root().join("docs"), "md");
    pages.push((readme.clone(), std::fs::read_to_string(readme).unwrap()));
    pages
}

/// Each element that is `wanted`, with the text inside it.
fn elements<'a>(page: &'a str, wanted: impl Fn(&Tag<'a>) -> bool) -> Vec<(Tag<'a>, String)> {
    let (mut found, mut open) = (Vec::new(), None);
    for event in Parser::new_ext(page, Options::ENABLE_TABLES) {
        match (event, &mut open) {
            (Event::Start(tag), _) if wanted(&tag) => open = Some((tag, String::new())),
            (Event::Text(part) | Event::Code(part), Some((_, text))) => text.push_str(&part),
            (Event::End(end), Some((tag, _))) if end == tag.to_end() => found.extend(open.take()),
            _ => {}
        }
    }
    found
}

/// As GitHub makes them.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |(_, heading): (_, String)| {
        heading
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    elements(page, |tag| matches!(tag, Tag::Heading { .. })).into_iter().map(anchor).collect()
}

fn resolves(from: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { from.into() } else { from.with_file_name(file) };
    let has_anchor = |page: String| anchors(&page).iter().any(|own| own == anchor);
    target.exists() && (anchor.is_empty() || std::fs::read_to_string(target).is_ok_and(has_anchor))
}

fn links(page: &str) -> impl Iterator<Item = String> {
    Parser::new_ext(page, Options::ENABLE_TABLES).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
            Some(dest_url.into_string())
        }
        _ => None,
    })
}

/// The code blocks in this language, each with its page.
fn examples(language: &str) -> Vec<(PathBuf, String)> {
    let is_wanted =
        |tag: &Tag<'_>| matches!(tag, Tag::CodeBlock(CodeBlockKind::Fenced(own)) if **own == *language);
    let of_page = |(path, page): (PathBuf, String)| {
        elements(&page, is_wanted).into_iter().map(|(_, code)| (path.clone(), code)).collect::<Vec<_>>()
    };
    let examples: Vec<_> = pages().into_iter().flat_map(of_page).collect();
    assert!(!examples.is_empty(), "no example is in {language}");
    examples
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    // The headings that links lead to may be half written.
    if is_writing() {
        return;
    }
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let own = links(&page).filter(|link| !link.contains("://") && !resolves(&path, link));
        broken.extend(own.map(|link| format!("{}: {link}", path.display())));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let mut pages = pages();
    let listed: Vec<_> = links(&pages.pop().unwrap().1).map(|link| root().join(link)).collect();
    let unlisted: Vec<_> = pages.iter().map(|(path, _)| path).filter(|path| !listed.contains(path)).collect();
    assert!(unlisted.is_empty(), "{unlisted:#?}");
}

#[test]
fn every_command_in_an_example_parses() {
    for (path, code) in [examples("sh"), examples("console")].concat() {
        let lines = code.lines().map(|line| line.trim_start_matches("$ "));
        for line in lines.filter(|line| line.starts_with("lazaret ")) {
            let words = shlex::split(line).unwrap().into_iter().take_while(|word| word != "|" && word != ">");
            if let Err(usage) = lazaret::cli::definition().try_get_matches_from(words) {
                panic!("{}: {line}\n{usage}", path.display());
            }
        }
    }
}

#[test]
fn every_config_example_loads() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("lazaret.toml");
    std::fs::write(folder.path().join("secret.txt"), "secret").unwrap();
    for (path, code) in examples("toml") {
        std::fs::write(&file, code).unwrap();
        if let Err(error) = Config::load(Some(&file)) {
            panic!("{}: {error}", path.display());
        }
    }
}
