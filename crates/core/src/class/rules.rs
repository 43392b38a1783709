//! Grouping rules from the config file.

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::body::Decoder;
use crate::{Error, Failure, Result, View, json, text};

/// The letters that meet every given condition form one class, or one for each value of `by_*`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleSpec {
    /// The name of the class.
    pub name: String,
    /// The queue in which the letter failed.
    pub origin: Option<String>,
    /// Its reason, as `classes` shows it.
    pub reason: Option<String>,
    /// A regular expression for its message type.
    pub message_type: Option<String>,
    /// A regular expression for its exception's type.
    pub exception_type: Option<String>,
    /// A regular expression for its exception's message.
    pub exception_message: Option<String>,
    /// Makes one class for each value of this header.
    pub by_header: Option<String>,
    /// Makes one class for each value at this path in the decoded body, such as `customer.country`.
    pub by_field: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Rule {
    spec: RuleSpec,
    patterns: [Option<Regex>; 3],
}

impl Rule {
    pub fn new(spec: RuleSpec) -> Result<Self> {
        let compile = |pattern: &Option<String>| {
            pattern.as_deref().map(Regex::new).transpose().map_err(|cause| {
                let cause = cause.to_string();
                let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
                Error::input(format!("grouping rule {:?} has a bad regular expression: {cause}", spec.name))
            })
        };
        let patterns =
            [compile(&spec.message_type)?, compile(&spec.exception_type)?, compile(&spec.exception_message)?];
        Ok(Self { spec, patterns })
    }

    /// The name of the class that this rule puts the letter in.
    pub(super) fn apply(
        &self,
        view: &View<'_>,
        origin: Option<&str>,
        failure: &Failure<'_>,
    ) -> Option<String> {
        let RuleSpec { name, by_header, by_field, .. } = &self.spec;
        let equals = |wanted: &Option<String>, actual| wanted.is_none() || wanted.as_deref() == actual;
        let subjects = [&failure.message_type, &failure.exception_type, &failure.exception_message];
        let mut conditions = self
            .patterns
            .iter()
            .zip(subjects)
            .filter_map(|(pattern, subject)| Some((pattern.as_ref()?, subject)));
        if !equals(&self.spec.origin, origin)
            || !equals(&self.spec.reason, Some(failure.reason))
            || !conditions
                .all(|(pattern, subject)| subject.as_ref().is_some_and(|subject| pattern.is_match(subject)))
        {
            return None;
        }
        let header =
            by_header.as_ref().map(|header| (header, view.headers().get(header).map(json::from_field)));
        let field = by_field.as_ref().map(|path| {
            let pointer = format!("/{}", path.trim_start_matches('.').replace('.', "/"));
            (path, Decoder::default().decode(view).value.pointer(&pointer).cloned())
        });
        let part = |(key, value): (&String, Option<Value>)| {
            format!(", {key}={}", text::shorten(&value.unwrap_or_default().to_string(), 80))
        };
        Some(name.clone() + &header.into_iter().chain(field).map(part).collect::<String>())
    }
}
