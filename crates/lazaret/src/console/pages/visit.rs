//! What a page is made with: who asks for what, the API, and links and forms that lead back here.

use std::sync::Arc;

use maud::{Markup, html};
use serde_json::{Value, json};

use crate::console::api::{Call, Reply, Route};
use crate::console::gate::Identity;
use crate::console::incoming::pairs;
use crate::console::{Console, Problem};
use crate::ops::document::merged;
use crate::ops::watch::View;

pub(super) const SELECTION: [&str; 13] = [
    "class", "origin", "queue", "reason", "state", "since", "until", "search", "where", "id", "after",
    "through", "all",
];

pub(super) struct Visit<'a> {
    pub(super) console: &'a Arc<Console>,
    pub(super) identity: &'a Identity,
    pub(super) path: &'a str,
    /// The query, or the form that was sent.
    pub(super) fields: Value,
    /// The variable part of the path.
    pub(super) subject: String,
}

pub(super) fn link(prefix: &str, path: &str, query: &Value) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs(query)).finish();
    format!("{prefix}{path}{}{query}", if query.is_empty() { "" } else { "?" })
}

/// Whether a redirect to it stays on this site.
pub(super) fn is_own_path(path: &str) -> bool {
    path.starts_with('/')
        && !path.starts_with("//")
        && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
}

pub(super) fn hidden(fields: &Value) -> Markup {
    html! { @for (name, value) in pairs(fields) { input type="hidden" name=(name) value=(value); } }
}

impl Visit<'_> {
    pub(super) fn url(&self, path: &str, query: Value) -> String {
        link(&self.console.settings().prefix, path, &query)
    }

    pub(super) fn at(&self, path: &str) -> String {
        self.url(path, Value::Null)
    }

    /// The page of one thing in a list.
    pub(super) fn item(&self, list: &str, id: &Value) -> String {
        self.at(&format!("/{list}/{}", super::parts::text(id)))
    }

    pub(super) fn queue_url(&self, broker: &Value, queue: &Value) -> String {
        self.url("/queue", json!({ "broker": broker, "queue": queue }))
    }

    /// This page, with some fields changed.
    pub(super) fn again(&self, changes: Value) -> String {
        self.url(self.path, merged(self.fields.clone(), changes))
    }

    pub(super) fn field(&self, name: &str) -> &str {
        self.fields[name].as_str().unwrap_or_default()
    }

    /// Those of the fields that are given.
    pub(super) fn only(&self, names: &[&str]) -> Value {
        names
            .iter()
            .filter(|name| !self.fields[**name].is_null())
            .map(|name| (*name, self.fields[*name].clone()))
            .collect()
    }

    pub(super) fn require(&self, operation: &str) -> Result<&'static Route, Problem> {
        let route = Route::named(operation)
            .ok_or_else(|| Problem::input(format!("there is no operation {operation}")))?;
        self.identity.require(route.role).map(|()| route)
    }

    pub(super) fn may(&self, operation: &str) -> bool {
        self.require(operation).is_ok()
    }

    pub(super) fn send(
        &self,
        operation: &str,
        fields: Value,
        idempotency_key: Option<&str>,
    ) -> Result<Reply, Problem> {
        let route = self.require(operation)?;
        let Value::Object(mut fields) = fields else {
            return Err(Problem::input("the fields cannot be read"));
        };
        fields.retain(|name, value| {
            !value.is_null() && !name.starts_with('_') && (route.uses_broker || name != "broker")
        });
        Call { route, identity: self.identity, fields, idempotency_key }.run(self.console)
    }

    /// Changes nothing: an operation that could is run dry.
    pub(super) fn ask(&self, operation: &str, fields: Value) -> Result<Value, Problem> {
        let is_get = Route::named(operation).is_some_and(|route| route.is_get);
        match self.send(
            operation,
            merged(fields, json!({ "dry_run": (!is_get).then_some(true), "unmask": null })),
            None,
        )? {
            Reply::Done(answer) => Ok(answer),
            _ => Err(Problem::input(format!("{operation} has no plan to show"))),
        }
    }

    /// The broker that is asked for, or else the first.
    pub(super) fn view(&self) -> Result<Arc<View>, Problem> {
        let mut views = self.console.service.views().into_iter();
        let found = views.find(|view| ["", &view.on.name].contains(&self.field("broker")));
        found.ok_or_else(|| Problem::input("no such broker is served; choose one on the overview"))
    }

    /// The name of the served broker that a letter came from.
    pub(super) fn broker_of(&self, letter: &Value) -> Option<String> {
        let key = format!("{}/{}", letter["address"].as_str()?, letter["vhost"].as_str()?);
        self.console.service.views().iter().find(|view| view.on.key == key).map(|view| view.on.name.clone())
    }

    /// A form for `operation`, if the reader may use it. Afterwards this page is shown again, unless there is more to see.
    pub(super) fn form(&self, operation: &str, fields: Value, inside: Markup) -> Markup {
        let back = (!self.path.starts_with("/do/")).then(|| link("", self.path, &self.fields));
        // So that a second click or a reload does nothing twice.
        let key = Route::named(operation)
            .filter(|route| route.must_not_repeat)
            .map(|_| format!("{:032x}", fastrand::u128(..)));
        let own = json!({ "_csrf": self.identity.csrf, "_key": key, "_then": back });
        html! {
            @if self.may(operation) {
                form method="post" action=(self.at(&format!("/do/{operation}"))) { (hidden(&merged(own, fields))) (inside) }
            }
        }
    }

    pub(super) fn button(&self, operation: &str, fields: Value, label: &str) -> Markup {
        self.form(operation, fields, html! { button { (label) } })
    }

    /// A link to the plan of `operation`, if the reader may use it.
    pub(super) fn offer(&self, operation: &str, fields: Value, label: &str, is_main: bool) -> Markup {
        let path = if ["replay", "edit"].contains(&operation) {
            format!("/{operation}")
        } else {
            format!("/plan/{operation}")
        };
        html! { @if self.may(operation) { a.button.main[is_main] href=(self.url(&path, fields)) { (label) } } }
    }

    /// A part of a page that waits for a broker, and so is fetched after the rest. It is a page of its own too.
    pub(super) fn later(&self, path: &str, query: Value, what: &str, is_at_once: bool) -> Markup {
        html! { div.later data-later=(if is_at_once { "now" } else { "asked" }) { a.button href=(self.url(path, query)) { (what) } } }
    }

    pub(super) fn pager(&self, answer: &Value) -> Markup {
        html! {
            nav.pager aria-label="Pages" {
                @if !self.fields["cursor"].is_null() { a.button href=(self.again(json!({ "cursor": null }))) { "First page" } }
                @if !answer["next_cursor"].is_null() { a.button rel="next" href=(self.again(json!({ "cursor": answer["next_cursor"] }))) { "Next page" } }
            }
        }
    }

    /// A choice of broker, where there are several.
    pub(super) fn broker_tabs(&self, chosen: &View) -> Markup {
        let views = self.console.service.views();
        html! {
            @if views.len() > 1 {
                nav.tabs aria-label="Brokers" {
                    @for view in &views {
                        a href=(self.url(self.path, json!({ "broker": view.on.name }))) aria-current=[(view.on.name == chosen.on.name).then_some("page")] { (view.on.name) }
                    }
                }
            }
        }
    }
}
