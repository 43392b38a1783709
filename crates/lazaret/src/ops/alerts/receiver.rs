//! Where alerts go, and the format that each kind of receiver takes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use lazaret_core::text::{printable, shorten};
use lazaret_core::watch::MINUTE;
use lazaret_core::{Error, Result, now};
use lazaret_net::TlsFiles;
use reqwest::header::{AUTHORIZATION, HeaderValue, RETRY_AFTER};
use reqwest::{Client, StatusCode, Url};
use serde::Deserialize;
use serde_json::{Value, json};

use super::AlertReport;
use crate::time::rfc3339;

const PATIENCE: Duration = Duration::from_secs(10);
/// Alertmanager takes an alert for resolved at its `endsAt`, so that is kept this far ahead.
const ALERTMANAGER_LEASE: i64 = 10 * MINUTE;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Webhook,
    Slack,
    Alertmanager,
}

/// As in the config file.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReceiverEntry {
    /// The form in which it takes alerts.
    #[serde(rename = "type")]
    format: Format,
    /// The webhook's URL, or Alertmanager's base URL. Takes secrets.
    pub(crate) url: String,
    /// Sent as a bearer token. Takes secrets.
    pub(crate) token: Option<String>,
    /// A PEM file of the authorities to trust. Default: the system's.
    cacertfile: Option<PathBuf>,
}

/// Its URL is a secret, as Slack's are, and appears in no message.
#[derive(Clone)]
pub struct Receiver {
    pub name: String,
    pub format: Format,
    url: Url,
    token: Option<HeaderValue>,
    cacertfile: Option<PathBuf>,
}

#[derive(Debug)]
pub struct Failure {
    pub cause: String,
    /// It will never take this content, so trying again would only hold up later alerts.
    pub is_final: bool,
    pub retry_after: Option<Duration>,
}

fn slack_line(report: &AlertReport) -> String {
    // These three are all that Slack reads as links and mentions once `mrkdwn` is off.
    let line = printable(&shorten(&report.in_words(), 1500)).into_owned();
    line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn alertmanager_alert(report: &AlertReport) -> Value {
    let labels = [
        ("alertname", Some(report.alert)),
        ("severity", Some(report.severity)),
        ("broker", Some(&report.broker)),
        ("vhost", Some(&report.vhost)),
        ("queue", report.queue.as_deref()),
        ("class", report.class.as_deref()),
    ];
    let labels =
        labels.into_iter().filter_map(|(name, value)| Some((name, value.filter(|value| !value.is_empty())?)));
    json!({
        "labels": Value::from_iter(labels),
        "annotations": { "summary": report.title(), "description": report.summary, "next": report.next },
        "startsAt": report.fired_at,
        "endsAt": report.resolved_at.clone().unwrap_or_else(|| rfc3339(now() + ALERTMANAGER_LEASE)),
    })
}

impl Receiver {
    /// `folder` is the config file's.
    pub fn new(
        name: String,
        ReceiverEntry { format, url, token, cacertfile }: ReceiverEntry,
        folder: &Path,
    ) -> Result<Self> {
        let bad = |what: &str| Error::input(format!("receiver {name}: {what}"));
        let url = Url::parse(url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut url = url.ok_or_else(|| bad("its url cannot be read; write it as https://host/path"))?;
        if format == Format::Alertmanager {
            let base =
                url.path().trim_end_matches('/').trim_end_matches("/alerts").trim_end_matches("/api/v2");
            url.set_path(&format!("{base}/api/v2/alerts"));
        }
        let token = token.map(|token| HeaderValue::from_str(&format!("Bearer {}", token.trim())));
        let mut token =
            token.transpose().map_err(|_| bad("its token holds a character that a header cannot"))?;
        token.iter_mut().for_each(|token| token.set_sensitive(true));
        Ok(Self { name, format, url, token, cacertfile: cacertfile.map(|path| folder.join(path)) })
    }

    pub fn client(&self) -> Result<Client> {
        let bad = |cause: String| Error::input(format!("receiver {}: {cause}", self.name));
        let mut tls = TlsFiles::default();
        self.cacertfile.iter().for_each(|path| _ = tls.set("cacertfile", path.display().to_string()));
        let tls = tls.client_config(self.url.scheme() == "https").map_err(|cause| bad(cause.to_string()))?;
        // A redirect would turn the POST into a GET, and its answer would pass for a delivery.
        let client =
            Client::builder().tls_backend_preconfigured(tls).redirect(reqwest::redirect::Policy::none());
        client.timeout(PATIENCE).build().map_err(|cause| bad(cause.to_string()))
    }

    /// How many alerts go in one request.
    pub fn batch(&self) -> usize {
        match self.format {
            Format::Webhook => 1,
            Format::Slack => 20,
            Format::Alertmanager => 500,
        }
    }

    fn body(&self, reports: &[AlertReport]) -> Value {
        match self.format {
            Format::Webhook => json!(reports.first()),
            Format::Slack => {
                let text = reports.iter().map(slack_line).collect::<Vec<_>>().join("\n");
                json!({ "text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false })
            }
            Format::Alertmanager => reports.iter().map(alertmanager_alert).collect(),
        }
    }

    /// One attempt, with at most [`Receiver::batch`] of them.
    pub async fn send(&self, client: &Client, reports: &[AlertReport]) -> Result<(), Failure> {
        let request = client.post(self.url.clone()).json(&self.body(reports));
        let request = self.token.iter().fold(request, |request, token| request.header(AUTHORIZATION, token));
        let host = self.url.host_str().unwrap_or_default();
        let response = request.send().await.map_err(|cause| {
            let cause = cause.without_url();
            let root =
                std::iter::successors(Some(&cause as &dyn std::error::Error), |cause| cause.source()).last();
            let cause =
                format!("{host} cannot be reached ({})", root.map(ToString::to_string).unwrap_or_default());
            Failure { cause, is_final: false, retry_after: None }
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let seconds =
            response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
        Err(Failure {
            cause: format!("{host} answered {status}"),
            is_final: [
                StatusCode::BAD_REQUEST,
                StatusCode::PAYLOAD_TOO_LARGE,
                StatusCode::UNPROCESSABLE_ENTITY,
            ]
            .contains(&status),
            retry_after: seconds.map(Duration::from_secs),
        })
    }
}
