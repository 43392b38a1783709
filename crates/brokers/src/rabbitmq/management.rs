//! The management API. Nothing here needs more than the `management` tag, except writing policies.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use lazaret_amqp::Endpoint;
use lazaret_core::{Error, ErrorKind, Result};
use lazaret_net::Node;
use lazaret_topology::{Behaviour, Definitions, QueueSpec, Topology};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::http::Http;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
/// The most that the API allows.
const PAGE_SIZE: &str = "500";
const QUEUE_COLUMNS: &str = "name,vhost,type,arguments,exclusive,consumers,policy,operator_policy,messages,\
    messages_ready,messages_unacknowledged,messages_dlx,message_bytes,message_bytes_ready,delivery_limit,\
    effective_policy_definition,message_stats,members,state";

/// A queue's statistics. They lag by some seconds, and are absent until the queue first reports.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Statistics {
    pub(super) messages: Option<u64>,
    pub(super) messages_ready: Option<u64>,
    pub(super) messages_unacknowledged: Option<u64>,
    pub(super) messages_dlx: Option<u64>,
    pub(super) message_bytes: Option<u64>,
    pub(super) message_bytes_ready: Option<u64>,
    /// A number or `"unlimited"`.
    pub(super) delivery_limit: Value,
    pub(super) effective_policy_definition: Value,
    pub(super) message_stats: Value,
    pub(super) policy: Option<String>,
    /// A quorum queue's nodes, as an array.
    pub(super) members: Value,
    /// `"down"` while its node is.
    pub(super) state: Value,
}

pub(super) struct Snapshot {
    pub(super) topology: Arc<Topology>,
    pub(super) statistics: HashMap<String, Statistics>,
}

#[derive(Clone)]
pub(super) struct Management {
    pub(super) http: Http,
    pub(super) vhost: String,
    pub(super) tags: Vec<String>,
    pub(super) has_statistics: bool,
}

pub(super) fn parse<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_value(value).map_err(|cause| {
        Error::unavailable(format!("the management API gave an answer that Lazaret cannot read: {cause}"))
    })
}

impl Management {
    /// Checks that it is the API of the cluster called `cluster_name`.
    pub(super) async fn connect(endpoint: &Endpoint, urls: Option<&str>, cluster_name: &str) -> Result<Self> {
        let (scheme, port) = if endpoint.secure { ("https", 15671) } else { ("http", 15672) };
        let usual = |node: &Node| format!("{scheme}://{}", Node { port, ..node.clone() });
        let login = (endpoint.user.clone(), endpoint.password.clone());
        let http = Http::new(urls, endpoint.nodes.iter().map(usual), login, &endpoint.tls)?;
        let mut management =
            Self { http, vhost: endpoint.vhost.clone(), tags: Vec::new(), has_statistics: true };
        management.identify(cluster_name).await?;
        Ok(management)
    }

    async fn identify(&mut self, cluster_name: &str) -> Result<()> {
        let columns = [("columns", "cluster_name,disable_stats")];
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
        self.tags = serde_json::from_value(who["tags"].clone()).unwrap_or_default();
        Ok(())
    }

    fn not_the_api(&self) -> Error {
        Error::unavailable(format!(
            "what answers at {} is not RabbitMQ's management API; check --management",
            self.http.address()
        ))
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
        let path: String =
            path.iter().map(|part| format!("/{}", utf8_percent_encode(part, ESCAPED))).collect();
        let build = |client: &Client, base: &str| {
            let request = client
                .request(method.clone(), format!("{}/api{path}", base.trim_end_matches("/api")))
                .query(query);
            body.into_iter().fold(request, |request, body| request.json(body))
        };
        let (status, bytes) = self.http.send(build).await.map_err(|failure| {
            Error::unavailable(format!(
                "cannot reach the management API at {}: {failure}; enable the rabbitmq_management plugin, or give its URL with --management",
                self.http.address()
            ))
        })?;
        self.interpret(status, &bytes, &path)
    }

    fn interpret(&self, status: StatusCode, bytes: &[u8], path: &str) -> Result<Option<Value>> {
        let answer = serde_json::from_slice::<Value>(bytes);
        let reason = answer
            .as_ref()
            .ok()
            .and_then(|answer| answer["reason"].as_str())
            .unwrap_or("no reason given")
            .trim();
        let user = &self.http.user;
        match status {
            StatusCode::NOT_FOUND => Ok(None),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN if self.tags.is_empty() => {
                Err(Error::unavailable(format!(
                    "the management API at {} refused user {user} ({reason}); check the password, and that the user has the management tag",
                    self.http.address()
                )))
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Error::refused(format!(
                "user {user} may not use /api{path} ({reason}); ask an administrator for the right"
            ))),
            _ if !status.is_success() => Err(Error::unavailable(format!(
                "the management API answered /api{path} with {status} ({reason})"
            ))),
            _ if bytes.is_empty() => Ok(Some(Value::Null)),
            _ => answer.map(Some).map_err(|_| self.not_the_api()),
        }
    }

    pub(super) async fn get(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Option<Value>> {
        self.request(Method::GET, path, query, None).await
    }

    /// Every item of one of the vhost's lists, page by page where the API has pages.
    async fn list(&self, kind: &str, query: &[(&str, &str)]) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        self.each_page(kind, query, |page| items.extend(page)).await.map(|()| items)
    }

    pub(super) async fn each_page(
        &self,
        kind: &str,
        query: &[(&str, &str)],
        mut take: impl FnMut(Vec<Value>),
    ) -> Result<()> {
        // No URL can name a vhost called `.` or `..`, so those are picked out of the list for all vhosts.
        let is_nameable = !matches!(self.vhost.as_str(), "." | "..");
        let path = if is_nameable { vec![kind, &self.vhost] } else { vec![kind] };
        for page in 1_u64.. {
            let number = page.to_string();
            let paging = [("page", number.as_str()), ("page_size", PAGE_SIZE)];
            let paging = if ["queues", "exchanges"].contains(&kind) { &paging[..] } else { &[] };
            let mut answer = match self.get(&path, &[paging, query].concat()).await {
                Ok(Some(answer)) => answer,
                Err(error) if error.kind != ErrorKind::Refused => return Err(error),
                _ => return Err(self.wrong_vhost()),
            };
            let pages = answer["page_count"].as_u64().unwrap_or(0);
            let listed = answer.get_mut("items").map(Value::take).unwrap_or(answer);
            let Value::Array(mut items) = listed else { return Err(self.wrong_vhost()) };
            let listed = items.len();
            // A consumer names its vhost only through its queue.
            items.retain(|item| item["vhost"] == *self.vhost || item["queue"]["vhost"] == *self.vhost);
            if is_nameable && items.len() < listed {
                return Err(self.wrong_vhost());
            }
            take(items);
            if page >= pages {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn wrong_vhost(&self) -> Error {
        let (vhost, user) = (&self.vhost, &self.http.user);
        // The broker has let this very user into the vhost, so rights cannot be the cause.
        match vhost.contains('/') && self.http.is_brokers_user {
            true => Error::unavailable(format!(
                "the management API does not show vhost {vhost}, which the broker has; most likely a proxy in front of it \
                 turns %2F into /. Make the proxy pass paths unchanged, or go past it with --management"
            )),
            false => Error::refused(format!(
                "cannot see vhost {vhost} in the management API; give user {user} a permission entry for it"
            )),
        }
    }

    pub(super) async fn snapshot(&self, behaviour: Behaviour) -> Result<Snapshot> {
        let (definitions, statistics) = self.definitions().await?;
        Ok(Snapshot { topology: Topology::new(definitions, behaviour).into(), statistics })
    }

    pub(super) async fn definitions(&self) -> Result<(Definitions, HashMap<String, Statistics>)> {
        let columns = [("columns", QUEUE_COLUMNS), ("enable_queue_totals", "true")];
        let (exchanges, mut queues, bindings, policies, operator_policies) = tokio::try_join!(
            self.list("exchanges", &[("disable_stats", "true")]),
            self.list("queues", &columns),
            self.list("bindings", &[]),
            self.list("policies", &[]),
            self.list("operator-policies", &[]),
        )?;
        // Every vhost has exchanges, but a monitoring user without rights to it is shown empty lists.
        if exchanges.is_empty() {
            return Err(self.wrong_vhost());
        }
        if !self.has_statistics {
            // The totals then come from asking each queue, and the list leaves out one that fails to answer.
            let answered: BTreeSet<String> = queues.iter().map(|queue| queue["name"].to_string()).collect();
            let all = self.list("queues", &columns[..1]).await?;
            queues.extend(all.into_iter().filter(|queue| !answered.contains(&queue["name"].to_string())));
        }
        let specs: Vec<QueueSpec> = queues.iter().cloned().map(parse).collect::<Result<_>>()?;
        let statistics = specs
            .iter()
            .zip(queues)
            .map(|(spec, queue)| Ok((spec.name.clone(), parse(queue)?)))
            .collect::<Result<_>>()?;
        let definitions = Definitions {
            queues: specs,
            exchanges: parse(exchanges.into())?,
            bindings: parse(bindings.into())?,
            policies: parse(policies.into())?,
            operator_policies: parse(operator_policies.into())?,
            default_queue_kind: None,
        };
        Ok((definitions, statistics))
    }

    /// By a search of the list, since a queue's own URL fails for some legal names.
    pub(super) async fn statistics(&self, queue: &str) -> Result<Statistics> {
        let pattern = lazaret_topology::exact_pattern(queue);
        // The API cannot search for a name beyond ASCII.
        let search = [("name", if queue.is_ascii() { pattern.as_str() } else { "." }), ("use_regex", "true")];
        let found = self
            .list(
                "queues",
                &[&[("columns", QUEUE_COLUMNS), ("enable_queue_totals", "true")], &search[..]].concat(),
            )
            .await?;
        found.into_iter().find(|item| item["name"] == queue).map_or_else(|| Ok(Statistics::default()), parse)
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
