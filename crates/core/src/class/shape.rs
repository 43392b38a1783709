//! The shape of a body: which fields it has and of what types, whatever their order, values and number.

use foldhash::HashMap;
use jiter::{Jiter, JiterError, Peek};
use quick_xml::events::Event;
use serde_json::Value;

use crate::body::MAX_DEPTH;
use crate::mask::words;

/// Stands for every item of an array.
const ITEMS: &str = "[]";
/// Stands for every key that is data, such as an id.
const ANY_KEY: &str = "*";
const SEPARATOR: char = '\u{1f}';
/// Fields below this depth are parsed but do not count.
const DEEPEST: usize = 8;
const MOST_FIELDS: usize = 512;

pub(super) type PathId = u32;
pub(super) const ROOT: PathId = 0;

/// A set of JSON types, one bit each.
pub(super) type Kinds = u8;
pub(super) const NULL: Kinds = 1;
const BOOLEAN: Kinds = 2;
const NUMBER: Kinds = 4;
pub(super) const STRING: Kinds = 8;
const ARRAY: Kinds = 16;
pub(super) const OBJECT: Kinds = 32;
pub(super) const KINDS: [(Kinds, &str); 6] = [
    (NULL, "null"),
    (BOOLEAN, "a boolean"),
    (NUMBER, "a number"),
    (STRING, "a string"),
    (ARRAY, "an array"),
    (OBJECT, "an object"),
];

pub(super) fn kind_name(kind: Kinds) -> &'static str {
    KINDS.into_iter().find(|(bit, _)| *bit == kind).map_or("of several types", |(_, name)| name)
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    /// Sorted, each path once.
    pub(super) fields: Vec<(PathId, Kinds)>,
    /// Such as `schema_version=2`.
    pub(super) version: Option<String>,
}

impl Shape {
    pub(super) fn kinds(&self, path: PathId) -> Kinds {
        self.fields.binary_search_by_key(&path, |field| field.0).map_or(0, |at| self.fields[at].1)
    }

    fn settle(&mut self) {
        self.fields.sort_unstable();
        self.fields.dedup_by(|next, kept| {
            kept.1 |= if next.0 == kept.0 { next.1 } else { 0 };
            next.0 == kept.0
        });
    }

    fn add(&mut self, path: PathId, kind: Kinds) {
        // Folding repeats in as they pile up keeps a huge array from taking memory.
        if self.fields.len() == self.fields.capacity() && self.fields.len() >= 4 * MOST_FIELDS {
            self.settle();
            // If that freed little, the next few would each sort it all again.
            self.fields.reserve(self.fields.len());
        }
        self.fields.push((path, kind));
    }
}

struct Node {
    name: Box<str>,
    parent: PathId,
    children: HashMap<Box<[u8]>, PathId>,
    names_version: bool,
}

/// Gives each field path a small number.
pub(super) struct Paths(Vec<Node>);

impl Default for Paths {
    fn default() -> Self {
        Self(vec![Node { name: "".into(), parent: ROOT, children: HashMap::default(), names_version: false }])
    }
}

/// Whether a key is a value, as in an object that maps ids to things. `line2` and `sha256` are names.
fn is_data(key: &[u8]) -> bool {
    let digits = key.iter().filter(|byte| byte.is_ascii_digit()).count();
    let is_numbered = || {
        key.rsplit(|byte| b"-_:".contains(byte))
            .next()
            .is_some_and(|last| last.first().is_some_and(u8::is_ascii_digit))
    };
    key.len() > 64
        || key.iter().any(|byte| *byte < b' ')
        || key.get(1..).is_some_and(|rest| rest.contains(&b'@'))
        || digits > 3
        || (digits > 0 && (is_numbered() || digits * 2 >= key.len()))
}

pub(super) fn names_version(name: &str) -> bool {
    ["version", "v", "schemaversion", "xschemaversion", "messageversion", "eventversion", "apiversion"]
        .contains(&words(name).concat().as_str())
}

/// Long values are counters and build numbers, which would make every shape new.
pub(super) fn version_tag(name: &str, value: &str) -> Option<String> {
    let digits_in_a_row = value.split(|character: char| !character.is_ascii_digit()).map(str::len).max();
    (value.len() <= 10 && digits_in_a_row <= Some(2)).then(|| format!("{name}={value}"))
}

enum Unparsed {
    Syntax,
    TooDeep,
}

impl From<JiterError> for Unparsed {
    fn from(_: JiterError) -> Self {
        Self::Syntax
    }
}

pub(super) enum JsonShape {
    Parsed,
    NotJson,
    TooDeep,
}

impl Paths {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn child(&mut self, parent: PathId, key: &[u8]) -> PathId {
        let next = self.0.len() as PathId;
        let children = &mut self.0[parent as usize].children;
        if let Some(known) = children.get(key) {
            return *known;
        }
        if is_data(key) {
            return self.child(parent, ANY_KEY.as_bytes());
        }
        children.insert(key.into(), next);
        let name: Box<str> = String::from_utf8_lossy(key).into();
        let names_version = parent == ROOT && names_version(&name);
        self.0.push(Node { name, parent, children: HashMap::default(), names_version });
        next
    }

    pub(super) fn name(&self, path: PathId) -> &str {
        &self.0[path as usize].name
    }

    pub(super) fn parent(&self, path: PathId) -> PathId {
        self.0[path as usize].parent
    }

    /// Whether it is a field that a schema could require, not the root, an item or a map's entry.
    pub(super) fn is_named(&self, path: PathId) -> bool {
        path != ROOT && ![ITEMS, ANY_KEY].contains(&self.name(path))
    }

    /// Whether it occurs at most once in a body.
    pub(super) fn is_single(&self, path: PathId) -> bool {
        path == ROOT || (self.is_named(path) && self.is_single(self.parent(path)))
    }

    fn joined(&self, path: PathId) -> String {
        match path {
            ROOT => String::new(),
            _ => format!("{}{SEPARATOR}{}", self.joined(self.parent(path)), self.name(path)),
        }
    }

    /// As `items[].sku`.
    pub(super) fn display(&self, path: PathId) -> String {
        let dotted = self.joined(path).replace(SEPARATOR, ".").replace(".[]", ITEMS);
        if path == ROOT { ".".into() } else { dotted.strip_prefix('.').unwrap_or(&dotted).into() }
    }

    /// The fields as lines, the same whatever numbers their paths have.
    pub(super) fn write(&self, fields: &[(PathId, Kinds)]) -> String {
        let mut lines: Vec<_> =
            fields.iter().map(|(path, kinds)| format!("{kinds:02x}{}", self.joined(*path))).collect();
        lines.sort_unstable_by(|a, b| (a.len(), &a[2..]).cmp(&(b.len(), &b[2..])));
        lines.truncate(MOST_FIELDS);
        lines.join("\n")
    }

    pub(super) fn read(&mut self, lines: &str, version: Option<String>) -> Shape {
        let mut field = |line: &str| {
            let mut parts = line.split(SEPARATOR);
            let kinds = Kinds::from_str_radix(parts.next()?, 16).ok()?;
            Some((parts.fold(ROOT, |parent, key| self.child(parent, key.as_bytes())), kinds))
        };
        let mut shape = Shape { fields: lines.split('\n').filter_map(&mut field).collect(), version };
        shape.settle();
        shape
    }

    /// One pass that builds no tree, since capture does this for every letter.
    pub(super) fn of_json(&mut self, text: &str, shape: &mut Shape) -> JsonShape {
        let mut json = Jiter::new(text.as_bytes());
        let walked = (json.peek().map_err(Unparsed::from))
            .and_then(|first| self.walk_json(&mut json, first, ROOT, 0, shape))
            .and_then(|()| Ok(json.finish()?));
        shape.settle();
        match walked {
            Ok(()) => JsonShape::Parsed,
            Err(Unparsed::Syntax) => JsonShape::NotJson,
            Err(Unparsed::TooDeep) => JsonShape::TooDeep,
        }
    }

    fn descend(&mut self, parent: PathId, key: &[u8], depth: usize) -> PathId {
        // One body with very many distinct keys must not grow the table without end.
        match depth < DEEPEST {
            true if self.0.len() < 1 << 17 => self.child(parent, key),
            true => self.child(parent, ANY_KEY.as_bytes()),
            false => parent,
        }
    }

    fn walk_json(
        &mut self,
        json: &mut Jiter<'_>,
        peek: Peek,
        path: PathId,
        depth: usize,
        shape: &mut Shape,
    ) -> Result<(), Unparsed> {
        let start = json.current_index();
        let kind = match peek {
            Peek::Array | Peek::Object if depth + 1 >= MAX_DEPTH => return Err(Unparsed::TooDeep),
            Peek::Array => {
                let mut item = json.known_array()?;
                let items = item.map_or(path, |_| self.descend(path, ITEMS.as_bytes(), depth));
                while let Some(peek) = item {
                    self.walk_json(json, peek, items, depth + 1, shape)?;
                    item = json.array_step()?;
                }
                ARRAY
            }
            Peek::Object => {
                let mut field = json.known_object()?.map(|key| self.descend(path, key.as_bytes(), depth));
                while let Some(child) = field {
                    let peek = json.peek()?;
                    self.walk_json(json, peek, child, depth + 1, shape)?;
                    field = json.next_key()?.map(|key| self.descend(path, key.as_bytes(), depth));
                }
                OBJECT
            }
            Peek::Null => json.known_null().map(|()| NULL)?,
            Peek::True | Peek::False => json.known_bool(peek).map(|_| BOOLEAN)?,
            Peek::String => json.known_skip(peek).map(|()| STRING)?,
            _ => json.known_number_bytes(peek).map(|_| NUMBER)?,
        };
        if self.0[path as usize].names_version && kind & (STRING | NUMBER) != 0 {
            let value = String::from_utf8_lossy(json.slice_to_current(start));
            shape.version = version_tag(self.name(path), value.trim_matches('"'));
        }
        if depth <= DEEPEST {
            shape.add(path, kind);
        }
        Ok(())
    }

    /// `on_leaf` sees each value that is neither an array nor an object.
    pub(super) fn of_value(
        &mut self,
        value: &Value,
        root: PathId,
        on_leaf: &mut dyn FnMut(PathId, &Value),
    ) -> Shape {
        let mut shape = Shape::default();
        let mut pending = vec![(value, root, 0)];
        while let Some((value, path, depth)) = pending.pop() {
            let kind = match value {
                Value::Null => NULL,
                Value::Bool(_) => BOOLEAN,
                Value::Number(_) => NUMBER,
                Value::String(_) => STRING,
                Value::Array(_) => ARRAY,
                Value::Object(_) => OBJECT,
            };
            shape.add(path, kind);
            let mut below = |key: &str, child| {
                pending.push((child, self.descend(path, key.as_bytes(), depth), depth + 1))
            };
            match value {
                Value::Array(_) | Value::Object(_) if depth >= DEEPEST => {}
                Value::Array(items) => items.iter().for_each(|item| below(ITEMS, item)),
                Value::Object(map) => map.iter().for_each(|(key, child)| below(key, child)),
                leaf => on_leaf(path, leaf),
            }
        }
        shape.settle();
        shape
    }

    /// Elements and attributes count as fields; XML has no types to tell apart.
    pub(super) fn of_xml(&mut self, text: &str) -> Option<Shape> {
        let mut reader = quick_xml::Reader::from_str(text);
        let (mut shape, mut open) = (Shape { fields: vec![(ROOT, OBJECT)], version: None }, vec![ROOT]);
        loop {
            let event = reader.read_event().ok()?;
            match &event {
                Event::Start(element) | Event::Empty(element) if open.len() < MAX_DEPTH => {
                    let path =
                        self.descend(*open.last()?, element.local_name().into_inner().as_bytes(), open.len());
                    shape.add(path, OBJECT);
                    for attribute in element.attributes().with_checks(false) {
                        let name = format!("@{}", attribute.ok()?.key.local_name().into_inner());
                        shape.add(self.descend(path, name.as_bytes(), open.len()), OBJECT);
                    }
                    open.extend(matches!(event, Event::Start(_)).then_some(path));
                }
                Event::Start(_) | Event::Empty(_) => return None,
                Event::End(_) => drop(open.pop()),
                Event::Eof => break,
                _ => {}
            }
        }
        shape.settle();
        (open.len() == 1).then_some(shape)
    }
}
