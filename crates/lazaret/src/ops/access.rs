//! Tokens, sign-in links and sessions. Only the hash of a secret is stored.

use std::fmt;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use lazaret_core::{Error, Result, now};
use lazaret_vault::{Credential, Vault};
use serde::{Deserialize, Serialize};

pub const TOKEN: &str = "token";
pub const LINK: &str = "link";
pub const SESSION: &str = "session";
const LINK_LASTS: Duration = Duration::from_secs(3600);

/// Each may do all that those before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Viewer,
    Operator,
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

impl Role {
    pub fn of(credential: &Credential) -> Option<Self> {
        Self::deserialize(serde_json::json!(credential.role)).ok()
    }
}

/// SHA-256, in Base64 for URLs.
pub fn digest(text: &str) -> String {
    URL_SAFE_NO_PAD.encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes()))
}

pub fn new_secret() -> Result<String> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes)
        .map_err(|_| Error::unavailable("the system gives no random numbers"))?;
    Ok(format!("lzr_{}", URL_SAFE_NO_PAD.encode(bytes)))
}

pub struct Grant<'a> {
    pub kind: &'a str,
    pub name: &'a str,
    pub role: Role,
    pub lasts: Option<Duration>,
    pub parent: Option<String>,
}

impl Grant<'_> {
    pub fn store(self, vault: &Vault, secret: &str) -> Result<()> {
        let Self { kind, name, role, lasts, parent } = self;
        let expires_at =
            lasts.map(|lasts| now().saturating_add(lasts.as_millis().try_into().unwrap_or(i64::MAX)));
        let credential = Credential {
            hash: digest(secret),
            kind: kind.into(),
            name: name.into(),
            role: role.to_string(),
            parent,
            created_at: now(),
            expires_at,
        };
        match vault.add_credential(&credential)? {
            true => Ok(()),
            false => Err(Error::refused(format!(
                "a token is called {name} already; revoke it, or choose another name"
            ))),
        }
    }

    /// Gives its secret.
    pub fn issue(self, vault: &Vault) -> Result<String> {
        let secret = new_secret()?;
        self.store(vault, &secret).map(|()| secret)
    }
}

/// The path of a link that signs an admin in, once and within the hour.
pub fn sign_in_link(vault: &Vault, name: &str) -> Result<String> {
    let secret =
        Grant { kind: LINK, name, role: Role::Admin, lasts: Some(LINK_LASTS), parent: None }.issue(vault)?;
    Ok(format!("/sign-in?link={secret}"))
}
