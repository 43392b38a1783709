//! Who is asking, and whether the request may come from where it does.

use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use foldhash::{HashMap, HashSet};
use lazaret_vault::Vault;

use super::incoming::Incoming;
use super::{Console, Problem};
use crate::ops::access::{Grant, LINK, Role, SESSION, TOKEN, digest};

pub(super) const SESSION_COOKIE: &str = "lazaret_session";
pub(super) const SESSION_LASTS: Duration = Duration::from_secs(12 * 3600);
const MOST_GUESSES: usize = 20;
const GUESSES_COUNT_FOR: Duration = Duration::from_secs(60);
const MOST_GUESSERS: usize = 10_000;
/// Marks the parent of a session that `LAZARET_TOKEN` began.
const FROM_ENVIRONMENT: &str = "environment:";

#[derive(Debug, Clone)]
pub(super) struct Identity {
    pub(super) name: String,
    pub(super) role: Role,
    /// What a request that changes something must carry, where a cookie brought the identity.
    pub(super) csrf: Option<String>,
}

impl Identity {
    pub(super) fn require(&self, role: Role) -> Result<(), Problem> {
        match self.role >= role {
            true => Ok(()),
            false => Err(Problem::new(
                StatusCode::FORBIDDEN,
                format!(
                    "that takes the {role} role, and {} has the {} role; ask an admin",
                    self.name, self.role
                ),
            )),
        }
    }

    pub(super) fn require_csrf(&self, given: Option<&str>) -> Result<(), Problem> {
        match self
            .csrf
            .as_deref()
            .is_none_or(|wanted| given.is_some_and(|given| digest(given) == digest(wanted)))
        {
            true => Ok(()),
            false => Err(Problem::new(
                StatusCode::FORBIDDEN,
                "the request did not come from one of the console's own pages; load the page again",
            )),
        }
    }
}

/// Counts different wrong secrets, so that one script with a stale token locks nobody out.
#[derive(Default)]
pub(super) struct Guesses(Mutex<HashMap<IpAddr, (Instant, HashSet<String>)>>);

impl Guesses {
    /// Refuses once `peer` has guessed too often, and otherwise notes the hash of a `wrong` secret.
    fn admit(&self, peer: IpAddr, wrong: Option<String>) -> Result<(), Problem> {
        let mut guesses = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        guesses.retain(|_, (since, _)| since.elapsed() < GUESSES_COUNT_FOR);
        if guesses
            .get(&peer)
            .map_or(guesses.len() >= MOST_GUESSERS, |(_, secrets)| secrets.len() >= MOST_GUESSES)
        {
            return Err(Problem::new(
                StatusCode::TOO_MANY_REQUESTS,
                "too many wrong tokens came from this address; wait a minute",
            ));
        }
        wrong.map(|wrong| {
            guesses.entry(peer).or_insert_with(|| (Instant::now(), HashSet::default())).1.insert(wrong)
        });
        Ok(())
    }
}

fn unauthenticated(message: &str) -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, message)
}

impl Console {
    /// A page of another site can point a name of its own at this address, but it cannot have an address as its name.
    pub(super) fn check_host(&self, incoming: &Incoming) -> Result<(), Problem> {
        let authority =
            incoming.header("host").and_then(|host| host.parse::<axum::http::uri::Authority>().ok());
        let host = authority.as_ref().map_or("", |authority| authority.host());
        let mut names = self.settings().hosts.iter().map(String::as_str).chain(["localhost"]);
        match host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || names.any(|name| name.eq_ignore_ascii_case(host))
        {
            true => Ok(()),
            false => Err(Problem::new(
                StatusCode::FORBIDDEN,
                format!(
                    "the console does not answer to the name {host:?}; set console.public_url, or add it to console.hosts"
                ),
            )),
        }
    }

    /// Also covers signing in, which has no session to bind a token to.
    pub(super) fn check_site(&self, incoming: &Incoming) -> Result<(), Problem> {
        let is_own = |origin: &str| {
            origin.split_once("://").map(|(_, host)| host) == incoming.header("host")
                || format!("{origin}{}", self.settings().prefix) == self.url
        };
        let is_foreign = match incoming.header("sec-fetch-site") {
            Some(site) => site != "same-origin",
            None => incoming.header("origin").is_some_and(|origin| !is_own(origin)),
        };
        if is_foreign {
            Err(Problem::new(
                StatusCode::FORBIDDEN,
                "the request came from another site, and was not carried out",
            ))
        } else {
            Ok(())
        }
    }

    /// The holder of a token or, for signing in, of a link, which is then spent. Also gives what a session of theirs hangs on.
    fn holder(
        &self,
        vault: &Vault,
        secret: &str,
        peer: IpAddr,
        takes_links: bool,
    ) -> Result<(Identity, Holding), Problem> {
        let hash = digest(secret);
        if let Some(found) = vault.credential(&hash)?
            && let Some(role) = Role::of(&found)
        {
            let identity = |name| Identity { name, role, csrf: None };
            if found.kind == TOKEN {
                return Ok((identity(format!("token {}", found.name)), Holding::Token(found)));
            }
            if found.kind == LINK && takes_links && vault.remove_credential(&hash)? {
                return Ok((identity(found.name), Holding::Link));
            }
        }
        // Ours cannot be guessed. This one is somebody's own choice.
        let is_admin = self.admin_token.as_ref() == Some(&hash);
        self.guesses.admit(peer, (!is_admin).then_some(hash))?;
        match is_admin {
            true => Ok((
                Identity { name: "LAZARET_TOKEN".into(), role: Role::Admin, csrf: None },
                Holding::Environment,
            )),
            false => Err(unauthenticated(
                "that token or link is wrong, revoked, used or expired; `lazaret token link` prints a new link",
            )),
        }
    }

    /// Salted by the session's secret, so that the vault holds nothing to guess `LAZARET_TOKEN` against.
    fn environment_parent(&self, session: &str) -> Option<String> {
        self.admin_token
            .as_ref()
            .map(|token| format!("{FROM_ENVIRONMENT}{}", digest(&format!("{session}{token}"))))
    }

    pub(super) fn identify(&self, incoming: &Incoming) -> Result<Identity, Problem> {
        let missing = || unauthenticated("sign in, or send a token as Authorization: Bearer TOKEN");
        if let Some(authorization) = incoming.header("authorization") {
            let (_, secret) = authorization
                .split_once(' ')
                .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
                .ok_or_else(missing)?;
            return self
                .holder(&self.vault(), secret.trim(), incoming.peer, false)
                .map(|(identity, _)| identity);
        }
        let secret = incoming.cookie(SESSION_COOKIE).ok_or_else(missing)?;
        let session = self
            .vault()
            .credential(&digest(secret))?
            .filter(|session| session.kind == SESSION)
            .ok_or_else(missing)?;
        if session.parent.as_ref().is_some_and(|parent| parent.starts_with(FROM_ENVIRONMENT))
            && session.parent != self.environment_parent(secret)
        {
            return Err(missing());
        }
        let role = Role::of(&session).ok_or_else(missing)?;
        Ok(Identity { name: session.name, role, csrf: Some(digest(&format!("csrf {secret}"))) })
    }

    /// Gives the secret of the new session.
    pub(super) fn sign_in(&self, secret: &str, peer: IpAddr) -> Result<String, Problem> {
        let (vault, session) = (self.vault(), crate::ops::access::new_secret()?);
        let (identity, holding) = self.holder(&vault, secret.trim(), peer, true)?;
        let (parent, ends) = match holding {
            Holding::Token(token) => (Some(token.hash), token.expires_at),
            Holding::Link => (None, None),
            Holding::Environment => (self.environment_parent(&session), None),
        };
        let left = ends.map(|ends| Duration::from_millis((ends - lazaret_core::now()).max(0).unsigned_abs()));
        let lasts = Some(left.map_or(SESSION_LASTS, |left| left.min(SESSION_LASTS)));
        Grant { kind: SESSION, name: &identity.name, role: identity.role, lasts, parent }
            .store(&vault, &session)?;
        Ok(session)
    }

    /// An empty `value` removes it.
    pub(super) fn cookie(&self, name: &str, value: &str, lasts: Duration) -> String {
        let (settings, seconds) = (self.settings(), if value.is_empty() { 0 } else { lasts.as_secs() });
        let path = if settings.prefix.is_empty() { "/" } else { &settings.prefix };
        format!(
            "{name}={value}; Path={path}; Max-Age={seconds}; HttpOnly; SameSite=Lax{}",
            if settings.is_secure() { "; Secure" } else { "" }
        )
    }
}

enum Holding {
    Token(lazaret_vault::Credential),
    Link,
    Environment,
}
