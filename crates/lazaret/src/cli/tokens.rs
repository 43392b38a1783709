//! `token`.

use std::time::Duration;

use clap::{Args, Subcommand};
use lazaret_core::{Error, Result};
use lazaret_vault::Credential;
use serde_json::json;

use super::Status;
use super::session::Session;
use super::terminal::{say, table, tell};
use crate::ops::access::{self, Grant, Role, TOKEN};
use crate::time::{local, parse_duration, rfc3339};

const LONGEST_NAME: usize = 100;

#[derive(Args)]
pub(super) struct TokenArgs {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// The tokens that are in force
    List,
    /// Make a token, and print it this once
    Add {
        /// Whom the history names for what it does
        name: String,
        #[arg(long, default_value = "viewer")]
        role: Role,
        /// How long it lasts, such as 90d [default: until it is revoked]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        expires: Option<Duration>,
    },
    /// End a token, and the sessions that it began
    Revoke { name: String },
    /// Print a link that signs you in to the console as an admin, once
    Link,
}

pub(super) async fn token(session: &Session, args: TokenArgs) -> Result<Status> {
    let (context, terminal) = (session.new_or_old_context()?, session.terminal);
    let tokens = context.vault().credentials(TOKEN)?;
    match args.action {
        Action::List => {
            let to_json = |token: &Credential| json!({ "name": token.name, "role": token.role, "created_at": rfc3339(token.created_at), "expires_at": token.expires_at.map(rfc3339) });
            let row = |token: &Credential| {
                [
                    token.name.clone(),
                    token.role.clone(),
                    local(token.created_at),
                    token.expires_at.map_or("never".into(), local),
                ]
            };
            terminal.answer(&json!({ "tokens": tokens.iter().map(to_json).collect::<Vec<_>>() }), || {
                match tokens.is_empty() {
                    true => say("There are no tokens. → lazaret token add NAME --role operator"),
                    false => table(["NAME", "ROLE", "MADE", "EXPIRES"], tokens.iter().map(row)),
                }
            });
        }
        Action::Add { name, role, expires } => {
            let name = name.trim();
            if !(1..=LONGEST_NAME).contains(&name.len()) {
                return Err(Error::input(format!("give the token a name of 1 to {LONGEST_NAME} bytes")));
            }
            if terminal.approve_harmless(format!("Would make token {name}, as {role}."))? {
                let issued = async {
                    Grant { kind: TOKEN, name, role, lasts: expires, parent: None }.issue(&context.vault())
                };
                let secret = context
                    .recorded("token", &format!("{name}, as {role}"), issued, |_| "made".into())
                    .await?;
                terminal.answer(&json!({ "name": name, "role": role, "token": secret }), || say(&secret));
                tell("Keep it now: only its hash is stored.");
            }
        }
        Action::Revoke { name } => {
            let unknown =
                || Error::input(format!("there is no token {name}; `lazaret token list` shows them"));
            let token = tokens.iter().find(|token| token.name == name).ok_or_else(unknown)?;
            if terminal.approve_harmless(format!("Would revoke token {name}."))? {
                context
                    .recorded(
                        "token",
                        &name,
                        async { Ok(context.vault().remove_credential(&token.hash)?) },
                        |_| "revoked".into(),
                    )
                    .await?;
                terminal.answer(&json!({ "revoked": name }), || say(format!("Token {name} is revoked.")));
            }
        }
        Action::Link if terminal.approve_harmless("Would make a sign-in link.".into())? => {
            let made = async { access::sign_in_link(&context.vault(), &context.actor) };
            let link = format!(
                "{}{}",
                session.config.console.usual_url(),
                context.recorded("token", "a sign-in link", made, |_| "made".into()).await?
            );
            terminal.answer(&json!({ "link": link }), || say(&link));
        }
        Action::Link => {}
    }
    Ok(Status::Done)
}
