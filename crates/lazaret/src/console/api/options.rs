//! A route's fields, read off its command's own definition.

use std::any::TypeId;
use std::path::PathBuf;
use std::sync::LazyLock;

use clap::{Arg, ArgAction};
use foldhash::HashMap;
use serde_json::Value;

use super::routes::{Paging, ROUTES, Route};
use crate::console::Problem;
use crate::console::incoming::{Fields, pairs};

#[derive(Debug, Clone)]
pub(super) struct Field {
    pub(super) name: String,
    /// `None` for one that is given by its position.
    flag: Option<String>,
    /// As JSON Schema calls it.
    pub(super) kind: &'static str,
    pub(super) is_list: bool,
    pub(super) is_required: bool,
    pub(super) choices: Vec<String>,
    pub(super) help: String,
}

fn is<T: 'static>(argument: &Arg) -> bool {
    argument.get_value_parser().type_id() == TypeId::of::<T>()
}

impl Field {
    fn of(argument: &Arg) -> Self {
        let kind = match argument.get_action() {
            ArgAction::SetTrue => "boolean",
            _ if is::<u64>(argument) || is::<u32>(argument) || is::<usize>(argument) => "integer",
            _ if is::<i64>(argument)
                && argument.get_value_names().is_none_or(|names| names.iter().all(|name| name != "TIME")) =>
            {
                "integer"
            }
            _ if is::<f64>(argument) => "number",
            _ => "string",
        };
        let choices = argument.get_possible_values().into_iter().filter(|_| kind == "string");
        Self {
            name: argument.get_long().unwrap_or(argument.get_id().as_str()).replace('-', "_"),
            flag: argument.get_long().map(|long| format!("--{long}")),
            kind,
            is_list: matches!(argument.get_action(), ArgAction::Append),
            is_required: argument.is_required_set(),
            choices: choices.map(|choice| choice.get_name().into()).collect(),
            help: argument.get_help().map(ToString::to_string).unwrap_or_default(),
        }
    }

    /// One that the API itself acts on.
    fn own(name: &str, kind: &'static str, help: &str) -> Self {
        Self {
            name: name.into(),
            flag: Some(format!("--{}", name.replace('_', "-"))),
            kind,
            is_list: false,
            is_required: false,
            choices: Vec::new(),
            help: help.into(),
        }
    }
}

pub(super) struct Options {
    pub(super) summary: String,
    /// Those that a caller may give.
    pub(super) offered: Vec<Field>,
    /// With those that only the API may set.
    all: Vec<Field>,
}

impl Options {
    pub(super) fn of(route: &Route) -> Option<&'static Self> {
        static ALL: LazyLock<HashMap<&str, Options>> = LazyLock::new(|| {
            let root = crate::cli::definition();
            ROUTES.iter().filter_map(|route| Some((route.name, Options::read(&root, route)?))).collect()
        });
        ALL.get(route.name)
    }

    fn read(root: &clap::Command, route: &Route) -> Option<Self> {
        let (fixed, names): (Vec<_>, Vec<_>) =
            route.command.split(' ').partition(|word| word.starts_with("--"));
        let command = names.into_iter().try_fold(root, |command, name| command.find_subcommand(name))?;
        let (mut all, mut offered) = (Vec::new(), Vec::new());
        for argument in command.get_arguments() {
            let mut field = Field::of(argument);
            all.push(field.clone());
            let (name, is_upload) = (field.name.as_str(), route.uploads.contains(&field.name.as_str()));
            let is_paging = route.paging.is_some()
                && (name == "limit"
                    || (name == "before")
                    || (name == "after" && route.paging == Some(Paging::Letters)));
            let is_fixed = field.flag.as_ref().is_some_and(|flag| fixed.contains(&flag.as_str()));
            if !(is_paging
                || is_fixed
                || route.without.contains(&name)
                || (is::<PathBuf>(argument) && !is_upload))
            {
                if is_upload {
                    field.help = format!("The text of the file. {}", field.help);
                    // Without a file, these would act on the live broker.
                    field.is_required |= !route.uses_broker;
                }
                offered.push(field);
            }
        }
        let own = [
            (
                route.uses_broker,
                Field::own("broker", "string", "Its name in the config file, where there are several"),
            ),
            (
                route.paging.is_some(),
                Field::own("limit", "integer", "How many to a page: 100, and at most 1000"),
            ),
            (route.paging.is_some(), Field::own("cursor", "string", "The next_cursor of the page before")),
            (
                !route.is_get,
                Field::own("yes", "boolean", "Go ahead, where the command would show a plan and ask"),
            ),
            (!route.is_get, Field::own("dry_run", "boolean", "Give the plan, and change nothing")),
            (
                route.unmasks,
                Field::own(
                    "unmask",
                    "boolean",
                    "Show the values of sensitive fields, which goes into the history",
                ),
            ),
        ];
        let own: Vec<_> = own.into_iter().filter_map(|(applies, field)| applies.then_some(field)).collect();
        all.extend(own.iter().filter(|field| field.kind == "boolean").cloned());
        offered.extend(own);
        Some(Self { summary: command.get_about().map(ToString::to_string).unwrap_or_default(), offered, all })
    }

    pub(super) fn check(&self, fields: &Fields) -> Result<(), Problem> {
        let names = || self.offered.iter().map(|field| field.name.as_str());
        if let Some(unknown) = fields.keys().find(|name| !names().any(|known| known == *name)) {
            return Err(Problem::input(format!(
                "there is no field {unknown:?}; the fields are {}",
                names().collect::<Vec<_>>().join(", ")
            )));
        }
        for field in &self.offered {
            let problem = match fields.get(&field.name) {
                None | Some(Value::Null) if field.is_required => "is missing",
                Some(Value::Array(_)) if !field.is_list => "takes one value",
                Some(Value::Array(values))
                    if values.is_empty()
                        || values.iter().any(|value| !value.is_string() && !value.is_number()) =>
                {
                    "takes a list of one or more texts"
                }
                Some(Value::Object(_)) => "takes no object",
                _ => continue,
            };
            return Err(Problem::input(format!("{} {problem}", field.name)));
        }
        Ok(())
    }

    /// No shell reads these. A value is joined to its option or follows `--`, so none can pass for an option.
    pub(super) fn words(&self, route: &Route, fields: &Value) -> Result<Vec<String>, Problem> {
        let (mut words, mut positional) =
            (route.command.split(' ').map(String::from).collect::<Vec<_>>(), vec!["--".into()]);
        for field in &self.all {
            for (_, value) in pairs(fields).filter(|(name, _)| *name == field.name) {
                match (&field.flag, field.kind, value.as_str()) {
                    (None, ..) => positional.push(value),
                    (Some(flag), "boolean", "true") => words.push(flag.clone()),
                    (_, "boolean", "false") => {}
                    (_, "boolean", _) => {
                        return Err(Problem::input(format!("{} takes true or false", field.name)));
                    }
                    (Some(flag), ..) => words.push(format!("{flag}={value}")),
                }
            }
        }
        Ok([words, positional].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_a_route_but_those_for_the_servers_own_machine() {
        fn leaves(command: &clap::Command, path: &str) -> Vec<String> {
            let own = |sub: &clap::Command| leaves(sub, format!("{path} {}", sub.get_name()).trim());
            if command.has_subcommands() {
                command.get_subcommands().flat_map(own).collect()
            } else {
                vec![path.into()]
            }
        }
        assert!(ROUTES.iter().all(|route| Options::of(route).is_some()));
        let mut missing = leaves(&crate::cli::definition(), "");
        missing.retain(|leaf| ROUTES.iter().all(|route| route.command.split(" --").next() != Some(leaf)));
        missing.sort();
        assert_eq!(missing, ["guard", "serve", "token link", "vault copy", "watch"]);
    }
}
