//! HTTP to a broker's side door: RabbitMQ's management API, or Jolokia.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use lazaret_core::{Error, Result};
use lazaret_net::{Secret, TlsFiles};
use percent_encoding::percent_decode_str;
use reqwest::header::LOCATION;
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, StatusCode, Url};

/// RabbitMQ closes a connection after five idle seconds, and a request that crosses the close fails.
const REUSED_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Http {
    client: Client,
    /// Without their logins.
    bases: Vec<String>,
    /// The one that answered last is tried first, so that a frozen node costs one timeout and not one a request.
    first: Arc<AtomicUsize>,
    pub(crate) user: String,
    password: Secret,
    /// It logs in as the same user as the messaging connections do.
    pub(crate) is_brokers_user: bool,
}

/// The outer errors say only that a request failed, and may quote its URL.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

/// It follows no redirect, which would carry a login elsewhere, and turn a POST into a GET whose answer passes for its own.
pub fn http_client(tls: &TlsFiles, secure: bool) -> Result<ClientBuilder> {
    let tls = tls.client_config(secure).map_err(|cause| Error::input(cause.to_string()))?;
    Ok(Client::builder().tls_backend_preconfigured(tls).redirect(reqwest::redirect::Policy::none()))
}

/// A comma in a password is no separator.
pub(crate) fn split_urls(urls: &str) -> Vec<String> {
    urls.replace(", http", ",http").replace(",http", "\nhttp").lines().map(Into::into).collect()
}

/// The URL of `folder` below `base`, which people also give with it.
pub(crate) fn below(base: &str, folder: &str) -> String {
    match base.strip_suffix(folder).and_then(|rest| rest.strip_suffix('/')) {
        Some(rest) if !rest.ends_with('/') => base.into(),
        _ => format!("{base}/{folder}"),
    }
}

/// Where it sends the client, without what a sign-in service puts into the query.
fn redirection(response: &Response) -> Option<String> {
    let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection())?;
    let url = response.url().join(location.to_str().ok()?).ok()?;
    Some(format!("{}{}", url.origin().ascii_serialization(), url.path()))
}

/// `Response::bytes` holds all of it twice for a moment, and it can be many megabytes.
async fn body(mut response: Response) -> reqwest::Result<Bytes> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
    }
    Ok(body.into())
}

fn parse(text: &str) -> Result<Url> {
    let text = text.trim();
    let url = Url::parse(&if text.contains("://") { text.into() } else { format!("http://{text}") });
    url.ok().filter(|url| ["http", "https"].contains(&url.scheme())).ok_or_else(|| {
        Error::input("the management URL cannot be read; write it as http://host:port, with / ? # in a password percent-encoded")
    })
}

impl Http {
    /// `given` is what the user typed, and `usual` stands in for it. `login` is the broker's.
    pub(crate) fn new(
        given: Option<&str>,
        usual: impl Iterator<Item = String>,
        login: (String, Secret),
        tls: &TlsFiles,
    ) -> Result<Self> {
        let urls = given.map_or_else(|| usual.collect(), split_urls);
        let (mut own_login, mut bases) = (None, Vec::new());
        for url in urls {
            let mut url = parse(&url)?;
            let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
            if !url.username().is_empty() {
                own_login =
                    Some((decode(url.username()), Secret(decode(url.password().unwrap_or_default()))));
            }
            let _ = (url.set_username(""), url.set_password(None));
            // People paste the address of a page of the UI.
            url.set_fragment(None);
            url.set_query(None);
            bases.push(url.as_str().trim_end_matches('/').to_owned());
        }
        let secure = bases.iter().any(|base| base.starts_with("https"));
        let client = http_client(tls, secure)?
            .connect_timeout(Duration::from_secs(if given.is_some() { 5 } else { 2 }))
            .pool_idle_timeout(REUSED_WITHIN)
            .read_timeout(Duration::from_secs(60))
            .build()
            .map_err(|cause| Error::unavailable(format!("cannot set up HTTP: {}", root_cause(&cause))))?;
        let is_brokers_user = own_login.as_ref().is_none_or(|(user, _)| *user == login.0);
        let (user, password) = own_login.unwrap_or(login);
        Ok(Self { client, bases, first: Arc::default(), user, password, is_brokers_user })
    }

    pub(crate) fn address(&self) -> String {
        self.bases.join(", ")
    }

    /// The answer of the first base URL that gives one, or why the last gave none.
    pub(crate) async fn send(
        &self,
        build: impl Fn(&Client, &str) -> RequestBuilder,
    ) -> Result<(StatusCode, Bytes), String> {
        let mut failure = String::new();
        let in_turn = self.bases.iter().enumerate().cycle().skip(self.first.load(Ordering::Relaxed));
        for (index, base) in in_turn.take(self.bases.len()) {
            let answer = async {
                let request = build(&self.client, base).basic_auth(&self.user, Some(&self.password.0));
                let response = request.send().await.map_err(|cause| root_cause(&cause))?;
                if let Some(target) = redirection(&response) {
                    return Err(format!("it redirects to {target}, where Lazaret does not follow"));
                }
                Ok((response.status(), body(response).await.map_err(|cause| root_cause(&cause))?))
            };
            match answer.await {
                Ok(answer) => {
                    self.first.store(index, Ordering::Relaxed);
                    return Ok(answer);
                }
                Err(cause) => failure = cause,
            }
        }
        Err(failure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_people_type_them() {
        assert_eq!(
            split_urls("http://u:a,b@one, https://two,http://three"),
            ["http://u:a,b@one", "https://two", "http://three"]
        );
        assert_eq!(
            ["http://mq/prefix", "http://mq/prefix/api", "http://mq/myapi", "http://api"]
                .map(|base| below(base, "api")),
            ["http://mq/prefix/api", "http://mq/prefix/api", "http://mq/myapi/api", "http://api/api"]
        );
    }
}
