//! What healthy messages look like: examples of them, or a JSON Schema.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jsonschema::error::ValidationErrorKind;
use lazaret_core::body::Decoder;
use lazaret_core::class::{Claim, Comparison, Side};
use lazaret_core::{Error, Masker, Result};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::files;
use crate::ops::records::message_in;

const MOST_EXAMPLES: usize = 2000;

pub struct Baseline {
    /// Classes that have none of these top-level fields are about other messages, and are not compared.
    fields: BTreeSet<String>,
    kind: Kind,
}

enum Kind {
    Examples(Vec<Value>),
    Schema(jsonschema::Validator),
}

fn is_schema(value: &Value) -> bool {
    let describes_object = value["type"] == "object" || value["required"].is_array();
    value.get("$schema").is_some()
        || (describes_object && (value["properties"].is_object() || value["required"].is_array()))
}

fn keys(value: &Value) -> impl Iterator<Item = String> {
    value.as_object().into_iter().flat_map(|object| object.keys().cloned())
}

fn read_values(path: &Path) -> Result<Vec<Value>> {
    let text = files::read_text(path)?;
    let read = || {
        let stream = serde_json::Deserializer::from_str(&text).into_iter();
        let mut examples = stream.take(MOST_EXAMPLES).collect::<Result<Vec<&RawValue>, _>>()?;
        if let [only] = examples[..]
            && only.get().starts_with('[')
        {
            examples = serde_json::from_str(only.get())?;
        }
        examples
            .iter()
            .take(MOST_EXAMPLES)
            .map(|raw| serde_json::from_str(raw.get()))
            .collect::<Result<_, _>>()
    };
    read()
        .map_err(|cause: serde_json::Error| Error::input(format!("{} is not JSON: {cause}", path.display())))
}

impl Baseline {
    /// A schema, a file of examples (an array, one a line, or an export), or a folder of such files.
    pub fn load(path: &Path, decoder: &Decoder) -> Result<Self> {
        let mut paths: Vec<PathBuf> = vec![path.into()];
        if let Ok(folder) = path.read_dir() {
            let is_json = |path: &PathBuf| {
                path.extension().is_some_and(|ending| {
                    ["json", "jsonl"].iter().any(|json| ending.eq_ignore_ascii_case(json))
                })
            };
            paths = folder.flatten().map(|entry| entry.path()).filter(is_json).collect();
            paths.sort();
        }
        let mut values = paths
            .iter()
            .take(MOST_EXAMPLES)
            .map(|path| read_values(path))
            .collect::<Result<Vec<_>>>()?
            .concat();
        values.truncate(MOST_EXAMPLES);
        if let [schema] = &values[..]
            && is_schema(schema)
        {
            let validator = jsonschema::validator_for(schema).map_err(|cause| {
                Error::input(format!("{} is not a usable JSON Schema: {cause}", path.display()))
            })?;
            return Ok(Self { fields: keys(&schema["properties"]).collect(), kind: Kind::Schema(validator) });
        }
        let body =
            |value: Value| message_in(&value).map_or(value, |message| decoder.decode(&message.view()).value);
        let examples: Vec<_> =
            values.into_iter().map(body).filter(|body| body.is_object() || body.is_array()).collect();
        if examples.is_empty() {
            return Err(Error::input(format!(
                "{} holds no examples; give JSON objects of healthy messages, or a JSON Schema",
                path.display()
            )));
        }
        Ok(Self { fields: examples.iter().flat_map(keys).collect(), kind: Kind::Examples(examples) })
    }

    pub(super) fn claims(&self, bodies: &[Value], masker: &Masker) -> Vec<Claim> {
        let structured: Vec<_> = bodies.iter().filter(|body| body.is_object() || body.is_array()).collect();
        // One declared field says too little about which messages the baseline is for.
        let is_related = self.fields.len() < 2
            || structured.iter().copied().flat_map(keys).any(|key| self.fields.contains(&key));
        match &self.kind {
            _ if !is_related => Vec::new(),
            Kind::Schema(schema) => violations(schema, &structured),
            Kind::Examples(examples) => {
                let mut comparison = Comparison::default();
                structured.iter().for_each(|body| comparison.add(Side::Class, body, None));
                examples.iter().for_each(|body| comparison.add(Side::Others, body, None));
                let claims = Some(comparison.structure())
                    .filter(|claims| !claims.is_empty())
                    .unwrap_or_else(|| comparison.values(masker));
                claims.into_iter().map(|claim| Claim { against: "healthy".into(), ..claim }).collect()
            }
        }
    }
}

/// The rules that at least half of the bodies break.
fn violations(schema: &jsonschema::Validator, bodies: &[&Value]) -> Vec<Claim> {
    let mut counts: BTreeMap<(String, String), u64> = BTreeMap::new();
    for body in bodies {
        let describe = |error: jsonschema::ValidationError<'_>| {
            let segment =
                |part: &str| if part.parse::<usize>().is_ok() { "[]".into() } else { format!(".{part}") };
            let place: String = error.instance_path().as_str().split('/').skip(1).map(segment).collect();
            let field = |path: String| {
                Some(path.trim_start_matches('.')).filter(|path| !path.is_empty()).unwrap_or(".").to_owned()
            };
            match error.kind() {
                ValidationErrorKind::Required { property } => {
                    let field = field(format!("{place}.{}", property.as_str().unwrap_or_default()));
                    (format!("without `{field}`, which the schema requires"), field)
                }
                _ => {
                    let (field, keyword) =
                        (field(place), error.schema_path().as_str().rsplit('/').next().unwrap_or_default());
                    (format!("with `{field}` against the schema's `{keyword}`"), field)
                }
            }
        };
        schema
            .iter_errors(body)
            .map(describe)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .for_each(|broken| *counts.entry(broken).or_default() += 1);
    }
    let all = bodies.len() as u64;
    let common = counts.into_iter().filter(|(_, letters)| letters * 2 >= all).take(3);
    common
        .map(|((statement, field), letters)| Claim {
            field,
            statement,
            letters: [letters, all],
            others: [0, 0],
            against: "schema".into(),
            sampled: false,
        })
        .collect()
}
