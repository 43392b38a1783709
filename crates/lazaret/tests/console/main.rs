//! `serve`'s console and API, beside a real RabbitMQ 4.3.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests fail as tests do")]

mod access;
mod api;
mod browser;
mod replicas;
mod running;
#[path = "../support/mod.rs"]
mod support;

use lazaret_lab::{Broker, Vhost, block_on, free_port, message, wait_until};
use reqwest::header::HeaderMap;
use rustix::process::Signal;
use serde_json::{Value, json};
use support::{Cli, Running};

const TOKEN: &str = "the-admins-own";

struct Server {
    cli: Cli,
    running: Option<Running>,
    url: String,
    client: reqwest::Client,
}

#[derive(Debug)]
struct Answer {
    status: u16,
    headers: HeaderMap,
    text: String,
}

impl Answer {
    #[track_caller]
    fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(self.text.contains(text), "no {text:?} in {}", self.text);
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}

impl Server {
    fn start(cli: Cli, port: u16, url: String) -> Self {
        let tls = lazaret_net::TlsFiles {
            ca: Some(cli.path("ca.pem")).filter(|file| file.exists()),
            ..Default::default()
        };
        let client = reqwest::Client::builder().tls_backend_preconfigured(tls.client_config(true).unwrap());
        let client =
            client.redirect(reqwest::redirect::Policy::none()).pool_max_idle_per_host(0).build().unwrap();
        let mut running = cli.spawn(&format!("serve --listen {port} --yes > alerts 2> log"));
        wait_until("it serves", || {
            let log = std::fs::read_to_string(cli.path("log")).unwrap_or_default();
            assert!(!running.has_ended(), "{log}");
            log.contains("Watching") || log.contains("no receivers")
        });
        Self { cli, running: Some(running), url, client }
    }

    fn with_config(cli: Cli, config: &str) -> Self {
        let port = free_port();
        Self::start(cli.with_config(config), port, format!("http://127.0.0.1:{port}"))
    }

    fn for_vhost(vhost: &Vhost) -> Self {
        Self::with_config(Cli::new().with("LAZARET_TOKEN", TOKEN), &config_for(vhost))
    }

    fn log(&self) -> String {
        self.cli.read("log")
    }

    fn signal(&self, signal: Signal) {
        self.running.as_ref().unwrap().signal(signal);
    }

    fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl Into<reqwest::Body>,
    ) -> Answer {
        let request = self.client.request(method.parse().unwrap(), format!("{}{path}", self.url)).body(body);
        block_on(async {
            let response = headers
                .iter()
                .fold(request, |request, (name, value)| request.header(*name, *value))
                .send()
                .await
                .unwrap();
            Answer {
                status: response.status().as_u16(),
                headers: response.headers().clone(),
                text: response.text().await.unwrap(),
            }
        })
    }

    fn call(&self, token: &str, method: &str, path: &str, body: &Value) -> Answer {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.send(method, &format!("/api/v1{path}"), &[("authorization", &format!("Bearer {token}"))], body)
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.call(TOKEN, "GET", path, &Value::Null).is(200).json()
    }

    fn post(&self, path: &str, body: Value) -> Answer {
        self.call(TOKEN, "POST", path, &body)
    }

    fn token(&self, role: &str) -> String {
        self.post("/tokens", json!({ "name": role, "role": role })).is(200).json()["token"]
            .as_str()
            .unwrap()
            .into()
    }

    fn await_job(&self, started: Answer) -> Value {
        let path = format!("/jobs/{}", started.is(202).json()["job"]);
        lazaret_lab::wait_for("the job has ended", || {
            Some(self.get(&path)).filter(|job| job["state"] != "running")
        })
    }

    fn capture(&self) {
        assert_eq!(
            self.await_job(self.post("/captures", json!({ "queue": "dlq", "yes": true })))["state"],
            "done"
        );
    }
}

fn config_for(vhost: &Vhost) -> String {
    format!("[brokers.shop]\nurl = '{}'\nmanagement = '{}'\n", vhost.url(), vhost.broker.management)
}

/// `orders` has rejected so many messages into `dlq`. Each holds a password.
fn shop(dead: u64) -> Vhost {
    let vhost = Broker::from_environment().vhost();
    vhost.queue(
        "orders",
        "classic",
        json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dlq" }),
    );
    vhost.queue("dlq", "classic", json!({}));
    let body = |number| json!({ "order": format!("o-{number}"), "password": "hunter2" }).to_string();
    vhost.publish(
        (0..dead).map(|number| {
            message("", "orders", body(number), json!({ "headers": { "api-key": "k3y-k3y" } }))
        }),
    );
    vhost.reject("orders", dead);
    vhost.await_depth("dlq", dead);
    vhost
}
