//! The management API. Nothing here needs more than the `management` tag, except writing policies.

mod lists;
mod statistics;

use bytes::Bytes;
use lazaret_amqp::Endpoint;
use lazaret_core::{Error, Result};
use lazaret_net::Node;
pub(super) use lists::Snapshot;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, Method, StatusCode};
use serde_json::Value;
pub(super) use statistics::Statistics;

use crate::http::{Http, below};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');

#[derive(Clone)]
pub(super) struct Management {
    pub(super) http: Http,
    pub(super) vhost: String,
    /// The broker has let this very user into the vhost, so that rights cannot be what hides it.
    is_admitted: bool,
    tags: Vec<String>,
    pub(super) has_statistics: bool,
    /// With `management.rates_mode = none` channels count nothing, for the Prometheus endpoint neither.
    pub(super) has_rates_off: bool,
}

impl Management {
    /// Checks that it is the API of the cluster called `cluster_name`.
    pub(super) async fn connect(endpoint: &Endpoint, urls: Option<&str>, cluster_name: &str) -> Result<Self> {
        let (scheme, port) = if endpoint.secure { ("https", 15671) } else { ("http", 15672) };
        let usual = |node: &Node| format!("{scheme}://{}", Node { port, ..node.clone() });
        let login = (endpoint.user.clone(), endpoint.password.clone());
        let http = Http::new(urls, endpoint.nodes.iter().map(usual), login, &endpoint.tls)?;
        let mut management = Self {
            is_admitted: http.is_brokers_user,
            http,
            vhost: endpoint.vhost.clone(),
            tags: Vec::new(),
            has_statistics: true,
            has_rates_off: false,
        };
        management.identify(cluster_name).await?;
        Ok(management)
    }

    /// Nothing is known of the user's rights there.
    pub(super) fn for_other_vhost(&self, vhost: String) -> Self {
        Self { vhost, is_admitted: false, ..self.clone() }
    }

    async fn identify(&mut self, cluster_name: &str) -> Result<()> {
        let columns = [("columns", "cluster_name,disable_stats,rates_mode")];
        let (who, overview) =
            tokio::try_join!(self.get(&["whoami"], &[]), self.get(&["overview"], &columns))?;
        let (who, overview) = (who.unwrap_or_default(), overview.unwrap_or_default());
        match overview["cluster_name"].as_str() {
            Some(name) if name == cluster_name => {}
            Some(name) => {
                return Err(Error::input(format!(
                    "the management API at {} belongs to {name}, but the broker is {cluster_name}; give its own with --management. \
                     If both are nodes of one cluster, name it with `rabbitmqctl set_cluster_name`",
                    self.http.address()
                )));
            }
            None => return Err(self.not_the_api()),
        }
        self.has_statistics = overview["disable_stats"] != true;
        self.has_rates_off = self.has_statistics && overview["rates_mode"] == "none";
        self.tags = serde_json::from_value(who["tags"].clone()).unwrap_or_default();
        Ok(())
    }

    fn not_the_api(&self) -> Error {
        Error::unavailable(format!(
            "what answers at {} is not RabbitMQ's management API; check --management",
            self.http.address()
        ))
    }

    /// Whether a queue without counters has had no traffic.
    pub(super) fn counts_traffic(&self) -> bool {
        self.has_statistics && !self.has_rates_off
    }

    /// Why it does not.
    pub(super) fn why_uncounted(&self) -> &'static str {
        match self.has_rates_off {
            true => "the broker's management.rates_mode is none",
            false => "the broker's statistics are turned off",
        }
    }

    pub(super) fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }

    pub(super) fn may_write_policies(&self) -> bool {
        self.has_tag("policymaker") || self.has_tag("administrator")
    }

    pub(super) fn may_monitor(&self) -> bool {
        self.has_tag("monitoring") || self.has_tag("administrator")
    }

    /// `None` for 404. A 401 or 403 is a refusal.
    pub(super) async fn request(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Option<Value>> {
        let read = |bytes: Bytes| match bytes.is_empty() {
            true => Ok(Value::Null),
            false => serde_json::from_slice(&bytes).map_err(|_| self.not_the_api()),
        };
        self.fetch(method, path, query, body).await?.map(read).transpose()
    }

    async fn fetch(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Option<Bytes>> {
        let path: String =
            path.iter().map(|part| format!("/{}", utf8_percent_encode(part, ESCAPED))).collect();
        let build = |client: &Client, base: &str| {
            let request = client.request(method.clone(), below(base, "api") + &path).query(query);
            body.into_iter().fold(request, |request, body| request.json(body))
        };
        let (status, bytes) = self.http.send(build).await.map_err(|failure| {
            Error::unavailable(format!(
                "cannot reach the management API at {}: {failure}; enable the rabbitmq_management plugin, or give its URL with --management",
                self.http.address()
            ))
        })?;
        if status.is_success() {
            Ok(Some(bytes))
        } else {
            self.check_absent(status, &bytes, &path).map(|()| None)
        }
    }

    /// For an answer that is no success. Fails unless it only says that there is no such thing.
    fn check_absent(&self, status: StatusCode, bytes: &[u8], path: &str) -> Result<()> {
        let answer: Value = serde_json::from_slice(bytes).unwrap_or_default();
        let reason = answer["reason"].as_str().unwrap_or("no reason given").trim();
        let user = &self.http.user;
        match status {
            StatusCode::NOT_FOUND => Ok(()),
            // The list has shrunk since the page before.
            StatusCode::BAD_REQUEST if answer["error"] == "page_out_of_range" => Ok(()),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN if self.tags.is_empty() => {
                Err(Error::unavailable(format!(
                    "the management API at {} refused user {user} ({reason}); check the password, and that the user has the management tag",
                    self.http.address()
                )))
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Error::refused(format!(
                "user {user} may not use /api{path} ({reason}); ask an administrator for the right"
            ))),
            _ => Err(Error::unavailable(format!(
                "the management API answered /api{path} with {status} ({reason})"
            ))),
        }
    }

    pub(super) async fn get(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Option<Value>> {
        self.request(Method::GET, path, query, None).await
    }

    /// Writes the policy, or deletes it if there is no `body`.
    pub(super) async fn set_policy(&self, name: &str, body: Option<&Value>) -> Result<()> {
        let method = if body.is_some() { Method::PUT } else { Method::DELETE };
        match self.request(method, &["policies", &self.vhost, name], &[], body).await? {
            None if body.is_some() => Err(self.wrong_vhost()),
            _ => Ok(()),
        }
    }
}
