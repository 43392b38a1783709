//! The config reference, from the types that the file is read into.
//!
//! Comments exist only in the source, so the types are read there, in the form that rustfmt gives them.
//! Each table's keys are then held against those that the real parser takes.

use std::path::{Path, PathBuf};

use lazaret::config::Config;
use regex::Regex;

use crate::{hold_to, read_all, root, table};

type Sources = [(PathBuf, String)];

/// A struct or an enum that derives `Deserialize`.
struct Item<'a> {
    file: &'a Path,
    attributes: &'a str,
    is_enum: bool,
    body: &'a str,
}

impl<'a> Item<'a> {
    /// `path` is as written in `file`. Of types with one name, it tells the module or the crate.
    fn find(sources: &'a Sources, path: &str, file: &Path) -> Option<Self> {
        let mut segments = path.rsplit("::");
        let (name, module) =
            (segments.next()?, segments.next().unwrap_or_default().trim_start_matches("lazaret_"));
        let name = regex::escape(name);
        let item = format!(
            r"(?m)^#\[derive\(.*Deserialize.*\n((?:#\[.*\n)*)(?:pub\S* )?(struct|enum) {name} \{{\n((?s:.*?))^\}}"
        );
        let item = Regex::new(&item).unwrap();
        let in_module = |own: &Path| module.is_empty() || own.iter().any(|folder| folder == module);
        let found = sources.iter().filter(|(own, _)| in_module(own)).filter_map(|(file, text)| {
            let (_, [attributes, keyword, body]) = item.captures(text)?.extract();
            Some(Self { file, attributes, is_enum: keyword == "enum", body })
        });
        found.max_by_key(|item| item.file == file)
    }

    fn keys(&self) -> Vec<Key<'a>> {
        let field =
            Regex::new(r"(?m)((?:^ +///.*\n)*)((?:^ +#\[.*\n)*)^ +(?:pub\S* )?(\w+): (.+),$").unwrap();
        let keys = field.captures_iter(self.body).filter_map(|found| {
            let (_, [comment, attributes, name, kind]) = found.extract();
            let renamed = attributes.split_once("rename = \"").and_then(|(_, rest)| rest.split('"').next());
            let words: Vec<_> = comment.split_whitespace().filter(|word| *word != "///").collect();
            let has_default = [self.attributes, attributes].concat().contains("default");
            let key = Key { name: renamed.unwrap_or(name), comment: words.join(" "), kind, has_default };
            (!attributes.contains("skip")).then_some(key)
        });
        keys.collect()
    }
}

struct Key<'a> {
    name: &'a str,
    /// Its meaning, and then `Default: ...` unless the default is empty.
    comment: String,
    /// Its Rust type.
    kind: &'a str,
    has_default: bool,
}

/// `Vec<String>` gives `Vec` and `String`.
fn unwrapped(kind: &str) -> (&str, &str) {
    let parts = kind.strip_suffix('>').and_then(|kind| kind.split_once('<'));
    parts.map_or(("", kind), |(outer, inner)| (outer, inner.trim_start_matches("String, ")))
}

impl Key<'_> {
    /// `choices` is the enum that it holds, if any.
    fn row(&self, choices: Option<Item<'_>>) -> Vec<String> {
        let (outer, inner) = unwrapped(self.kind);
        let value = match (inner, choices) {
            (_, Some(Item { body, .. })) => {
                let names = body
                    .lines()
                    .map(|line| format!("`\"{}\"`", line.trim_matches([' ', ',']).to_lowercase()));
                names.collect::<Vec<_>>().join(" or ")
            }
            ("String", _) => "string".into(),
            ("PathBuf", _) => "path".into(),
            ("u64", _) => "integer".into(),
            ("bool", _) => "boolean".into(),
            ("Duration", _) => "duration".into(),
            ("Pattern", _) => "regular expression".into(),
            ("Wanted", _) => "string, integer or boolean".into(),
            _ => panic!("say here how a {inner} is written in TOML"),
        };
        let kind = match outer {
            "Vec" => format!("array of {value}"),
            "BTreeMap" => format!("table of {value}"),
            _ => value,
        };
        let (meaning, default) = match self.comment.split_once(" Default: ") {
            Some((meaning, default)) => (meaning, default.trim_end_matches('.')),
            None if outer != "Option" && !self.has_default => (&*self.comment, "**required**"),
            None if !outer.is_empty() => (&*self.comment, "none"),
            None if inner == "bool" => (&*self.comment, "`false`"),
            None => panic!("end the comment on {} with its default", self.name),
        };
        vec![format!("`{}`", self.name), kind, default.into(), meaning.into()]
    }
}

/// The parser lists them when it meets another.
fn accepted_keys(heading: &str) -> Vec<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{heading}\nstranger = 1")).unwrap();
    let message = Config::load(Some(file.path())).err().unwrap().message;
    let (_, expected) = message.split_once("unknown field `stranger`").unwrap();
    expected.split('`').skip(1).step_by(2).map(Into::into).collect()
}

/// The keys of the table under `heading`, and then the tables within it.
fn describe(sources: &Sources, item: &Item<'_>, heading: &str) -> String {
    let (keys, mut rows, mut within) = (item.keys(), Vec::new(), String::new());
    assert_eq!(accepted_keys(heading), keys.iter().map(|key| key.name).collect::<Vec<_>>(), "in {heading}");
    for key in keys {
        let path = format!("{}.{}", heading.trim_matches(['[', ']']), key.name);
        let (path, (outer, inner)) = (path.trim_start_matches('.'), unwrapped(key.kind));
        assert!(!key.comment.is_empty(), "the config key {path} needs a comment, in {}", item.file.display());
        match Item::find(sources, inner, item.file) {
            Some(part) if !part.is_enum => {
                let heading = match outer {
                    "Vec" => format!("[[{path}]]"),
                    "BTreeMap" => format!("[{path}.NAME]"),
                    _ => format!("[{path}]"),
                };
                within +=
                    &format!("\n### `{heading}`\n\n{}\n{}", key.comment, describe(sources, &part, &heading));
            }
            choices => rows.push(key.row(choices)),
        }
    }
    if rows.is_empty() { within } else { table(&["Key", "Type", "Default", "Meaning"], rows) + &within }
}

#[test]
fn the_config_reference_is_current() {
    let sources = read_all(&root().join("crates"), "rs");
    let file = Item::find(&sources, "File", &root().join("crates/lazaret/src/config.rs")).unwrap();
    hold_to("config.md", &describe(&sources, &file, ""));
}
