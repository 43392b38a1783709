//! What surrounds every page.

use std::sync::LazyLock;

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::ASSETS;
use super::visit::{Visit, hidden};
use crate::console::Console;

const MENU: [(&str, &str); 9] = [
    ("/", "Overview"),
    ("/classes", "Classes"),
    ("/letters", "Letters"),
    ("/queues", "Queues"),
    ("/alerts", "Alerts"),
    ("/findings", "Findings"),
    ("/jobs", "Jobs"),
    ("/history", "History"),
    ("/tokens", "Tokens"),
];

pub(super) struct Page {
    /// The entry of the menu that it belongs under.
    section: &'static str,
    title: String,
    /// Under the title, and beside it.
    about: Markup,
    actions: Markup,
    body: Markup,
}

impl Page {
    pub(super) fn new(section: &'static str, title: impl AsRef<str>, body: Markup) -> Self {
        let title = lazaret_core::text::printable(title.as_ref()).into();
        Self { section, title, about: html! {}, actions: html! {}, body }
    }

    pub(super) fn about(self, about: Markup) -> Self {
        Self { about, ..self }
    }

    pub(super) fn actions(self, actions: Markup) -> Self {
        Self { actions, ..self }
    }
}

fn asset(console: &Console, name: &str) -> String {
    static VERSION: LazyLock<u64> =
        LazyLock::new(|| xxh3_64(ASSETS.map(|(.., text)| text).concat().as_bytes()));
    format!("{}/assets/{name}?{:x}", console.settings().prefix, *VERSION)
}

fn document(console: &Console, status: StatusCode, title: &str, body: Markup) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title.replace('`', "")) " · Lazaret" }
                link rel="stylesheet" href=(asset(console, "console.css"));
                link rel="icon" href=(asset(console, "icon.svg"));
                script src=(asset(console, "console.js")) {}
            }
            (body)
        }
    };
    (status, Html(page.into_string())).into_response()
}

fn brand(console: &Console) -> Markup {
    html! { a.brand href={ (console.settings().prefix) "/" } { img src=(asset(console, "icon.svg")) alt="" width="22" height="22"; "Lazaret" } }
}

/// For somebody who has not signed in.
pub(super) fn outside(console: &Console, status: StatusCode, title: &str, content: Markup) -> Response {
    document(
        console,
        status,
        title,
        html! { body.outside { main.card { (brand(console)) h1 { (title) } (content) } } },
    )
}

impl Visit<'_> {
    pub(super) fn frame(&self, status: StatusCode, page: Page) -> Response {
        let firing = self
            .console
            .service
            .views()
            .iter()
            .flat_map(|view| &view.firing)
            .filter(|alert| !alert.silenced)
            .count();
        let body = html! {
            body {
                a.skip href="#main" { "Skip to the content" }
                aside {
                    (brand(self.console))
                    nav aria-label="Main" {
                        @for (path, name) in MENU.iter().filter(|(path, _)| *path != "/tokens" || self.may("tokens")) {
                            a href=(self.at(path)) aria-current=[(*path == page.section).then_some("page")] {
                                (name)
                                @if *path == "/alerts" { span #firing data-fresh { @if firing > 0 { span.count { (firing) } } } }
                            }
                        }
                    }
                    div.account {
                        span { (self.identity.name) small { (self.identity.role) } }
                        button #theme type="button" { "Theme" }
                        form method="post" action=(self.at("/sign-out")) { (hidden(&json!({ "_csrf": self.identity.csrf }))) button { "Sign out" } }
                    }
                }
                main #main tabindex="-1" {
                    p #offline .notice.bad role="status" hidden { "The server does not answer, so this page is out of date. Trying on." }
                    header #heading data-fresh {
                        div { h1 { (super::parts::coded(&page.title)) } div.about { (page.about) } }
                        div.actions { (page.actions) }
                    }
                    div #content { (page.body) }
                }
            }
        };
        document(self.console, status, &page.title, body)
    }
}
