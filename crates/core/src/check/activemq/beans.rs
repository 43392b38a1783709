//! Spring's XML as beans with properties, whether written as ActiveMQ's own elements or as plain `<bean>`s.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use quick_xml::events::Event;
use roxmltree::{Document, Node, ParsingOptions};

use super::Site;
use crate::check::{Edit, Place, Placeholders, SourceFile};
use crate::{Error, Result};

const DEEPEST: usize = 128;

/// An element of a file, to point at or to change.
#[derive(Debug, Clone)]
pub(in crate::check) struct Element {
    pub(in crate::check) place: Place,
    range: Range<usize>,
    /// Such as `amq:`. `None` for one that cannot be replaced: others may refer to it, or it declares a namespace.
    prefix: Option<String>,
}

impl Element {
    pub(in crate::check) fn site(&self, queue: impl Into<String>) -> Site {
        Site { queue: queue.into(), place: Some(self.place.clone()) }
    }

    /// With one of ActiveMQ's elements, given without its `<`, or with nothing.
    pub(in crate::check) fn replace(&self, with: &str) -> Option<Edit> {
        let prefix = self.prefix.as_ref()?;
        let text = if with.is_empty() { String::new() } else { format!("<{prefix}{with}") };
        Some(Edit { file: self.place.file.clone(), range: self.range.clone(), text })
    }
}

#[derive(Debug, Clone)]
pub(in crate::check) struct Setting<T> {
    /// `None` for a placeholder.
    pub(in crate::check) value: Option<T>,
    pub(in crate::check) place: Place,
    /// Where a new value goes, and what must stand before and after it.
    slot: Option<(Range<usize>, String, &'static str)>,
}

impl<T: PartialEq> Setting<T> {
    pub(in crate::check) fn is(&self, value: T) -> bool {
        self.value == Some(value)
    }

    pub(in crate::check) fn site(&self, queue: impl Into<String>) -> Site {
        Site { queue: queue.into(), place: Some(self.place.clone()) }
    }

    pub(in crate::check) fn set(&self, value: impl std::fmt::Display) -> Option<Edit> {
        let (range, before, after) = self.slot.clone()?;
        Some(Edit { file: self.place.file.clone(), range, text: format!("{before}{value}{after}") })
    }
}

pub(super) fn parse(source: &SourceFile) -> Result<Document<'_>> {
    // The parser below calls itself for each level.
    let (mut events, mut depth) = (quick_xml::Reader::from_str(&source.text), 0_usize);
    while let Some(event) = events.read_event().ok().filter(|event| *event != Event::Eof) {
        depth = (depth + usize::from(matches!(event, Event::Start(_))))
            .saturating_sub(matches!(event, Event::End(_)).into());
        if depth > DEEPEST {
            let line = source.place(events.buffer_position() as usize).line;
            return Err(source.broken(line, format!("its elements are nested more than {DEEPEST} deep")));
        }
    }
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    Document::parse_with_options(&source.text, options).map_err(|error| {
        let is_cut =
            matches!(error, roxmltree::Error::UnclosedRootNode | roxmltree::Error::UnexpectedEndOfStream);
        let line =
            if is_cut { source.place(source.text.trim_end().len()).line } else { error.pos().row as usize };
        source.broken(line, format!("it is not well-formed XML: {error}"))
    })
}

/// The resources that `source` imports.
pub fn imports(source: &SourceFile, placeholders: &Placeholders) -> Result<Vec<String>> {
    let document = parse(source)?;
    let imports = document.descendants().filter(|node| node.tag_name().name() == "import");
    Ok(imports.filter_map(|import| Some(placeholders.fill(import.attribute("resource")?))).collect())
}

#[derive(Clone, Copy)]
pub(super) struct Bean<'a> {
    node: Node<'a, 'a>,
    source: &'a SourceFile,
}

impl<'a> Bean<'a> {
    fn is_plain(self) -> bool {
        self.node.tag_name().name() == "bean"
    }

    /// Its element's name, or its class without the package.
    pub(super) fn kind(self) -> &'a str {
        let class = self.node.attribute("class").filter(|_| self.is_plain());
        class.and_then(|class| class.rsplit('.').next()).unwrap_or(self.node.tag_name().name())
    }

    pub(super) fn is(self, kinds: &[&str]) -> bool {
        kinds.iter().any(|kind| kind.eq_ignore_ascii_case(self.kind()))
    }

    /// Whether its class is not ActiveMQ's own.
    pub(super) fn is_foreign(self) -> bool {
        self.is_plain()
            && !self.node.attribute("class").is_some_and(|class| class.starts_with("org.apache.activemq."))
    }

    /// Whether it only wraps a bean, as in `<connectionFactory><connectionFactory .../></connectionFactory>`.
    pub(super) fn is_property(self) -> bool {
        let is_root = self.node.parent_element().is_none_or(|parent| parent.tag_name().name() == "beans");
        !is_root && self.node.attributes().len() == 0
    }

    fn prefix(self) -> &'a str {
        let tag = &self.source.text[self.node.range()];
        let name = tag.split([' ', '\t', '\r', '\n', '/', '>']).next().unwrap_or_default();
        name.get(1..name.find(':').map_or(1, |colon| colon + 1)).unwrap_or_default()
    }

    pub(super) fn element(self) -> Element {
        let must_stay = self.is_plain()
            || self.node.attribute("id").is_some()
            || self.source.text[self.node.range()].contains("xmlns");
        let prefix = (!must_stay).then(|| self.prefix().to_owned());
        Element { place: self.source.place(self.node.range().start), range: self.node.range(), prefix }
    }

    fn children(self) -> impl Iterator<Item = Self> {
        self.node.children().filter(Node::is_element).map(move |node| Self { node, ..self })
    }

    /// The elements that set property `name`.
    fn holders(self, name: &str) -> impl Iterator<Item = Self> {
        self.children().filter(move |child| match child.node.tag_name().name() {
            "property" => child.node.attribute("name") == Some(name),
            tag => tag == name,
        })
    }

    fn text(self, name: &str) -> Option<(&'a str, Range<usize>)> {
        let attribute = |bean: Self, name: &str| {
            let found = bean.node.attributes().find(|attribute| attribute.name() == name)?;
            Some((found.value(), found.range_value()))
        };
        attribute(self, name).or_else(|| {
            let holder = self.holders(name).next()?;
            let text = || {
                holder
                    .node
                    .descendants()
                    .find(|node| node.is_text() && node.text().is_some_and(|text| !text.trim().is_empty()))
            };
            attribute(holder, "value").or_else(|| text().and_then(|text| Some((text.text()?, text.range()))))
        })
    }
}

pub(super) struct Beans<'a> {
    pub(super) all: Vec<Bean<'a>>,
    by_name: HashMap<&'a str, Bean<'a>>,
    placeholders: &'a Placeholders,
    pub(super) unjudged: RefCell<BTreeSet<String>>,
}

impl<'a> Beans<'a> {
    pub(super) fn new(files: &'a [(&'a SourceFile, Document<'a>)], placeholders: &'a Placeholders) -> Self {
        let elements = files.iter().flat_map(|(source, document)| {
            document.descendants().filter(Node::is_element).map(|node| Bean { node, source })
        });
        let all: Vec<_> = elements.collect();
        let names = |bean: &Bean<'a>| {
            let (bean, names) = (*bean, bean.node.attribute("name").filter(|_| bean.is_plain()));
            names
                .into_iter()
                .flat_map(|names| names.split([',', ';', ' ']))
                .chain(bean.node.attribute("id"))
                .map(move |name| (name, bean))
        };
        Self {
            by_name: all.iter().flat_map(names).collect(),
            all,
            placeholders,
            unjudged: RefCell::default(),
        }
    }

    pub(super) fn cannot_judge(&self, bean: Bean<'_>, what: &str) {
        self.unjudged.borrow_mut().insert(format!("{what} ({})", bean.element().place));
    }

    /// The bean and those that it inherits properties from.
    fn lineage(&self, bean: Bean<'a>) -> impl Iterator<Item = Bean<'a>> {
        std::iter::successors(Some(bean), |bean| self.by_name.get(bean.node.attribute("parent")?).copied())
            .take(DEEPEST)
    }

    /// The beans that `bean` holds or refers to as its property `name`. `None` if one of them is in no file that was read.
    pub(super) fn parts(&self, bean: Bean<'a>, name: &str) -> Option<Vec<Bean<'a>>> {
        let (mut parts, mut references, mut pending) = (Vec::new(), Vec::new(), Vec::new());
        for bean in self.lineage(bean) {
            references.extend(bean.node.attributes().filter_map(|attribute| {
                match attribute.name().strip_prefix(name)? {
                    "-ref" => Some(attribute.value()),
                    "" => Some(attribute.value().trim_start_matches('#')),
                    _ => None,
                }
            }));
            pending.extend(bean.holders(name));
            if !references.is_empty() || !pending.is_empty() {
                break;
            }
        }
        let mut seen = HashSet::default();
        while !(pending.is_empty() && references.is_empty()) {
            let mut found = Vec::new();
            for holder in std::mem::take(&mut pending) {
                references.extend(holder.node.attribute("ref"));
                found.extend(holder.children());
            }
            for reference in
                std::mem::take(&mut references).into_iter().filter(|reference| seen.insert(*reference))
            {
                let target = self.by_name.get(&*self.placeholders.fill(reference));
                if target.is_none() {
                    self.cannot_judge(bean, &format!("{name}, as no file that was read defines {reference}"));
                }
                found.push(*target?);
            }
            for part in found {
                match part.node.tag_name().name() {
                    "list" | "set" | "array" => pending.push(part),
                    "ref" => references.extend(part.node.attribute("bean").or(part.node.attribute("local"))),
                    _ => parts.push(part),
                }
            }
        }
        Some(parts)
    }

    /// Follows one property after another.
    pub(super) fn below(&self, bean: Bean<'a>, path: &[&str]) -> Option<Vec<Bean<'a>>> {
        path.iter().try_fold(vec![bean], |beans, name| {
            Some(beans.into_iter().map(|bean| self.parts(bean, name)).collect::<Option<Vec<_>>>()?.concat())
        })
    }

    /// With its placeholders filled as far as they can be.
    pub(super) fn text(&self, bean: Bean<'a>, name: &str) -> Option<String> {
        self.lineage(bean)
            .find_map(|bean| bean.text(name))
            .map(|(text, _)| self.placeholders.fill(text.trim()))
    }

    fn setting<T>(
        &self,
        bean: Option<Bean<'a>>,
        place: &Place,
        name: &str,
        default: T,
        parse: fn(&str) -> Option<T>,
    ) -> Result<Setting<T>> {
        let stated = bean
            .into_iter()
            .flat_map(|bean| self.lineage(bean))
            .find_map(|bean| Some((bean, bean.text(name)?)));
        let Some((bean, (text, range))) = stated else {
            let slot = bean.filter(|bean| !bean.is_plain()).map(|bean| {
                let at = bean.node.range().start + 1 + bean.prefix().len() + bean.kind().len();
                (at..at, format!(" {name}=\""), "\"")
            });
            let place = bean.map_or_else(|| place.clone(), |bean| bean.element().place);
            return Ok(Setting { value: Some(default), place, slot });
        };
        let (text, place) = (self.placeholders.fill(text.trim()), bean.source.place(range.start));
        let value = parse(&text.to_ascii_lowercase());
        if Placeholders::is_open(&text) {
            self.unjudged.borrow_mut().insert(format!(
                "{name}, which is {text}; give a placeholder's value with --set NAME=VALUE ({place})"
            ));
        } else if value.is_none() {
            return Err(Error::input(format!(
                "{}, line {}: {name} cannot be {text:?}; the broker would not start",
                place.file, place.line
            )));
        }
        Ok(Setting { value, place, slot: Some((range, String::new(), "")) })
    }

    /// Without a `bean`, the default, which is then said to stand at `place`.
    pub(super) fn flag(
        &self,
        bean: Option<Bean<'a>>,
        place: &Place,
        name: &str,
        default: bool,
    ) -> Result<Setting<bool>> {
        self.setting(bean, place, name, default, |text| match text {
            "true" | "on" | "yes" | "1" => Some(true),
            "false" | "off" | "no" | "0" => Some(false),
            _ => None,
        })
    }

    pub(super) fn number(
        &self,
        bean: Option<Bean<'a>>,
        place: &Place,
        name: &str,
        default: i64,
    ) -> Result<Setting<i64>> {
        self.setting(bean, place, name, default, |text| text.parse().ok())
    }
}
