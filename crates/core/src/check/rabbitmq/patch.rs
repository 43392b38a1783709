//! Steps as changes to a definitions file, which leave the rest of its text as it is.

use std::collections::BTreeMap;

use lazaret_topology::OWN_PREFIX;
use serde_json::{Value, json};

use super::file::replace_bare;
use super::{DefinitionsFile, Step};
use crate::check::Edit;

/// A placeholder that stands outside any string is one only while its entry is being changed.
fn quoted(bare: &str) -> String {
    json!(bare).to_string()
}

impl DefinitionsFile<'_> {
    /// `plans` has each vhost's name and steps.
    pub fn edits(&self, plans: &[(String, Vec<Step>)]) -> Vec<Edit> {
        let mut entries: BTreeMap<(&'static str, String, String), Value> = BTreeMap::new();
        for (vhost, step) in
            plans.iter().flat_map(|(vhost, steps)| steps.iter().map(move |step| (vhost, step)))
        {
            let (list, name, fields) = match step {
                Step::SetPolicy { policy, .. } => ("policies", &policy.name, json!(policy)),
                Step::Declare { queue, arguments } => (
                    "queues",
                    queue,
                    json!({ "name": queue, "durable": true, "auto_delete": false, "arguments": arguments }),
                ),
                Step::Redeclare { queue, arguments } => ("queues", queue, json!({ "arguments": arguments })),
            };
            let entry = entries.entry((list, vhost.clone(), name.clone())).or_insert_with_key(|key| {
                let old = self.entries.get(key).and_then(|span| {
                    serde_json::from_str(&replace_bare(&self.source.text[span.clone()], quoted)).ok()
                });
                old.unwrap_or_else(|| {
                    if self.names_vhosts {
                        json!({ "name": name, "vhost": vhost })
                    } else {
                        json!({ "name": name })
                    }
                })
            });
            // It only takes arguments away. The others stay as they are written, placeholders included.
            if let Step::Redeclare { arguments, .. } = step
                && let Some(written) = entry.get_mut("arguments").and_then(Value::as_object_mut)
            {
                written.retain(|key, _| arguments.contains_key(key));
                continue;
            }
            // Of a policy that is not ours, only the limit ever changes.
            if let Step::SetPolicy { policy, .. } = step
                && !policy.name.starts_with(OWN_PREFIX)
                && let Some(limit) = policy.definition.get("delivery-limit")
                && let Some(written) = entry.pointer_mut("/definition/delivery-limit")
            {
                *written = limit.clone();
                continue;
            }
            for (key, value) in fields.as_object().into_iter().flatten() {
                entry[key] = value.clone();
            }
        }
        let (mut edits, mut added) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (key, entry) in entries {
            match self.entries.get(&key) {
                Some(span) => {
                    let mut text = entry.to_string();
                    replace_bare(&self.source.text[span.clone()], |bare| {
                        text = text.replace(&quoted(bare), bare);
                        String::new()
                    });
                    edits.push(self.source.edit(span.clone(), text));
                }
                None => added.entry(key.0).or_default().push(entry.to_string()),
            }
        }
        edits.extend(added.into_iter().map(|(list, entries)| self.addition(list, &entries)));
        edits
    }

    fn addition(&self, list: &str, entries: &[String]) -> Edit {
        let text = &self.source.text;
        let first_inside = |open: usize| text.len() - text[open + 1..].trim_start().len();
        let span = self.lists.get(list).cloned();
        if let Some(first) = span
            .clone()
            .filter(|span| text[span.clone()].starts_with('['))
            .map(|span| first_inside(span.start))
            && !text[first..].starts_with(']')
        {
            let lead = self.source.lead(first);
            return self
                .source
                .edit(first..first, entries.iter().flat_map(|entry| [entry, ",", lead]).collect::<String>());
        }
        let first_key = first_inside(text.find('{').unwrap_or(0));
        let lead = self.source.lead(first_key);
        let inner = if lead.is_empty() { String::new() } else { format!("{lead}  ") };
        let whole = format!("[{inner}{}{lead}]", entries.join(&format!(",{inner}")));
        match span {
            Some(span) => self.source.edit(span, whole),
            None => self.source.edit(first_key..first_key, format!("\"{list}\": {whole},{lead}")),
        }
    }
}
