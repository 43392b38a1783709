//! Who may use the console and the API, and which of their requests have been answered.

use lazaret_core::{Millis, now};
use serde_json::Value;

use crate::{Result, Vault};

const KEYS_KEPT_FOR: Millis = 24 * 3_600_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Credential {
    /// Of its secret, which is stored nowhere.
    pub hash: String,
    pub kind: String,
    pub name: String,
    pub role: String,
    pub parent: Option<String>,
    pub created_at: Millis,
    pub expires_at: Option<Millis>,
}

/// What is known of an idempotency key.
#[derive(Debug, PartialEq)]
pub enum KeyState {
    /// It is new, and now the caller's.
    Granted,
    UnderWay,
    Answered(Value),
    /// It was used for another request.
    Misused,
}

impl Vault {
    /// False if a token has that name already.
    pub fn add_credential(&self, credential: &Credential) -> Result<bool> {
        let Credential { hash, kind, name, role, parent, created_at, expires_at } = credential;
        self.write(|| {
            self.execute("DELETE FROM credentials WHERE expires_at < ?", [now()])?;
            let statement = "INSERT INTO credentials VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING";
            Ok(self.execute(statement, (hash, kind, name, role, parent, created_at, expires_at))? == 1)
        })
    }

    pub fn credential(&self, hash: &str) -> Result<Option<Credential>> {
        Ok(self.credentials_where("hash", hash)?.pop())
    }

    pub fn credentials(&self, kind: &str) -> Result<Vec<Credential>> {
        self.credentials_where("kind", kind)
    }

    fn credentials_where(&self, column: &str, value: &str) -> Result<Vec<Credential>> {
        let query = format!(
            "SELECT * FROM credentials WHERE {column} = ? AND (expires_at IS NULL OR expires_at >= ?) ORDER BY name"
        );
        self.rows(&query, (value, now()), |row| {
            let (hash, kind, name, role, parent, created_at, expires_at) = row.try_into()?;
            Ok(Credential { hash, kind, name, role, parent, created_at, expires_at })
        })
    }

    /// With the sessions that it began. False if it was gone already.
    pub fn remove_credential(&self, hash: &str) -> Result<bool> {
        Ok(self.execute("DELETE FROM credentials WHERE hash = ?1 OR parent = ?1", [hash])? > 0)
    }

    /// `digest` tells the request from any other.
    pub fn claim_request(&self, key: &str, digest: &str) -> Result<KeyState> {
        self.write(|| {
            self.execute("DELETE FROM requests WHERE at < ?", [now() - KEYS_KEPT_FOR])?;
            let known = self
                .rows("SELECT digest, answer FROM requests WHERE key = ?", [key], |row| {
                    <(String, Option<String>)>::try_from(row)
                })?
                .pop();
            Ok(match known {
                Some((own, _)) if own != digest => KeyState::Misused,
                Some((_, Some(answer))) => KeyState::Answered(serde_json::from_str(&answer)?),
                Some(_) => KeyState::UnderWay,
                None => self
                    .execute("INSERT INTO requests VALUES (?, ?, ?, NULL)", (key, digest, now()))
                    .map(|_| KeyState::Granted)?,
            })
        })
    }

    /// Without an `answer` nothing was changed, and the key is free again.
    pub fn answer_request(&self, key: &str, answer: Option<&Value>) -> Result<()> {
        match answer {
            Some(answer) => {
                self.execute("UPDATE requests SET answer = ? WHERE key = ?", (answer.to_string(), key))
            }
            None => self.execute("DELETE FROM requests WHERE key = ?", [key]),
        }
        .map(drop)
    }
}
