//! Reads a vhost's topology from the management API.

use std::fmt;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use lazaret_topology::{Behaviour, Definitions, QueueSpec, Topology, Version};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, from_value};
use ureq::Agent;

const PATIENCE: Duration = Duration::from_secs(30);
const LARGEST_ANSWER: u64 = 256 << 20;

pub(super) enum Trouble {
    /// It may pass.
    Away(String),
    /// The URL, the login or its rights are wrong.
    Refused(String),
}

impl From<serde_json::Error> for Trouble {
    fn from(cause: serde_json::Error) -> Self {
        Self::Refused(format!("the answer is not that of RabbitMQ's management API ({cause}); check its URL"))
    }
}

#[derive(Clone)]
pub(super) struct Management {
    base: String,
    authorization: String,
}

impl fmt::Debug for Management {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Management").finish_non_exhaustive()
    }
}

impl Management {
    pub(super) fn new(url: &str, user: &str, password: &str) -> Self {
        let base = url.trim().trim_end_matches('/').trim_end_matches("/api").into();
        Self {
            base,
            authorization: format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))),
        }
    }

    pub(super) async fn topology(&self, vhost: &str) -> Result<Topology, Trouble> {
        let (management, vhost) = (self.clone(), vhost.to_owned());
        let read = tokio::task::spawn_blocking(move || management.read(&vhost)).await;
        read.unwrap_or_else(|cause| Err(Trouble::Away(cause.to_string())))
    }

    fn read(&self, vhost: &str) -> Result<Topology, Trouble> {
        if !(self.base.starts_with("http://")
            || (cfg!(feature = "rustls") && self.base.starts_with("https://")))
        {
            return Err(Trouble::Refused(
                "write the management URL as http://host:15672, or enable the feature rustls for https://"
                    .into(),
            ));
        }
        let agent: Agent =
            Agent::config_builder().timeout_global(Some(PATIENCE)).max_redirects(0).build().into();
        let unseen = || {
            format!(
                "cannot see vhost {vhost} in the management API; check its URL, the login, and that the user has the management tag and a permission entry"
            )
        };
        let get = |path: &str| {
            let request =
                agent.get(format!("{}/api/{path}", self.base)).header("authorization", &self.authorization);
            match request
                .call()
                .and_then(|answer| answer.into_body().into_with_config().limit(LARGEST_ANSWER).read_to_vec())
            {
                Ok(bytes) => Ok(serde_json::from_slice::<Value>(&bytes)?),
                Err(ureq::Error::StatusCode(401 | 403 | 404)) => Err(Trouble::Refused(unseen())),
                Err(ureq::Error::BadUri(_) | ureq::Error::Http(_)) => {
                    Err(Trouble::Refused("the management URL cannot be read".into()))
                }
                Err(cause) => Err(Trouble::Away(format!("the management API does not answer: {cause}"))),
            }
        };
        let list = |kind: &str, query: &str| {
            let path = format!("{kind}/{}{query}", utf8_percent_encode(vhost, NON_ALPHANUMERIC));
            let mut items: Vec<Value> = from_value(get(&path)?)?;
            // A proxy that turns %2F into / gets the list for all vhosts.
            items.retain(|item| item["vhost"] == vhost);
            Ok::<Value, Trouble>(items.into())
        };
        let version =
            get("overview?columns=rabbitmq_version")?["rabbitmq_version"].as_str().and_then(Version::parse);
        let definitions = Definitions {
            queues: from_value(list("queues", &format!("?columns={}", QueueSpec::COLUMNS))?)?,
            exchanges: from_value(list("exchanges", "?disable_stats=true")?)?,
            bindings: from_value(list("bindings", "")?)?,
            policies: from_value(list("policies", "")?)?,
            operator_policies: from_value(list("operator-policies", "")?)?,
            default_queue_kind: None,
        };
        // Every vhost has exchanges, but a monitoring user without rights to it is shown empty lists.
        let version = version
            .filter(|_| !definitions.exchanges.is_empty())
            .ok_or_else(|| Trouble::Refused(unseen()))?;
        Ok(Topology::new(definitions, Behaviour::of(version)))
    }
}
