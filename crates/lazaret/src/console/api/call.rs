//! One call of one route, for the API and for the pages alike. It blocks until there is an answer.

use std::fs::File;
use std::sync::{Arc, OnceLock, mpsc};

use axum::http::StatusCode;
use bytes::Bytes;
use lazaret_vault::KeyState;
use serde_json::{Value, json};

use super::options::Options;
use super::routes::{Paging, Route};
use crate::cli::remote::{self, Caller, Transcript};
use crate::console::gate::Identity;
use crate::console::incoming::Fields;
use crate::console::{Console, Problem};
use crate::ops::access::{Role, digest};
use crate::ops::document::merged;

const USUAL_PAGE: u64 = 100;
const LARGEST_PAGE: u64 = 1000;

pub(in crate::console) enum Reply {
    /// `complete` in it says whether all was done.
    Done(Value),
    /// The job goes on by itself.
    Started(Value),
    File {
        name: &'static str,
        file: File,
        is_complete: bool,
        warnings: Vec<String>,
    },
    Bytes(Bytes),
}

pub(in crate::console) struct Call<'a> {
    pub(in crate::console) route: &'static Route,
    pub(in crate::console) identity: &'a Identity,
    pub(in crate::console) fields: Fields,
    pub(in crate::console) idempotency_key: Option<&'a str>,
}

enum Event {
    Began(i64),
    Ended(lazaret_core::Result<bool>, Transcript),
}

struct Page {
    size: usize,
    skip: usize,
}

fn is_set(fields: &Value, name: &str) -> bool {
    fields[name] == true || fields[name] == "true"
}

fn take_text(fields: &mut Fields, name: &str) -> Option<String> {
    fields
        .shift_remove(name)
        .filter(|value| !value.is_null())
        .map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into))
}

impl Call<'_> {
    pub(in crate::console) fn run(self, console: &Arc<Console>) -> Result<Reply, Problem> {
        self.identity.require(self.route.role)?;
        let options =
            Options::of(self.route).ok_or_else(|| Problem::unavailable("this route has no command"))?;
        options.check(&self.fields)?;
        let Some(key) = self.idempotency_key.filter(|_| self.route.must_not_repeat) else {
            return self.carry_out(console, options);
        };
        let mut sorted = json!(self.fields);
        sorted.sort_all_objects();
        let (key, request) = (
            digest(&json!([self.identity.name, key]).to_string()),
            digest(&format!("{} {sorted}", self.route.name)),
        );
        let (starts_job, is_dry) = (self.route.starts_job, is_set(&sorted, "dry_run"));
        let refused = |why| Err(Problem::new(StatusCode::CONFLICT, why));
        let claim = console.vault().claim_request(&key, &request)?;
        match claim {
            KeyState::Answered(answer) if starts_job => return Ok(Reply::Started(answer)),
            KeyState::Answered(answer) => return Ok(Reply::Done(answer)),
            KeyState::UnderWay => {
                return refused(
                    "a request with this idempotency key is under way, or was cut off; see the jobs",
                );
            }
            KeyState::Misused => {
                return refused("this idempotency key was used for another request; send a new one");
            }
            KeyState::Granted => {}
        }
        let reply = self.carry_out(console, options);
        let kept = match &reply {
            Ok(Reply::Started(answer)) => Some(answer.clone()),
            // The diffs quote bodies, which would outlive a prune here.
            Ok(Reply::Done(answer)) if !starts_job && !is_dry => {
                Some(merged(answer.clone(), json!({ "diffs": [] })))
            }
            _ => None,
        };
        console.vault().answer_request(&key, kept.as_ref())?;
        reply
    }

    /// Turns `limit` and `cursor` into the command's own options.
    fn page(&mut self) -> Result<Option<Page>, Problem> {
        let Some(paging) = self.route.paging else { return Ok(None) };
        let size = take_text(&mut self.fields, "limit").map_or(Some(USUAL_PAGE), |limit| {
            limit.parse().ok().filter(|limit| (1..=LARGEST_PAGE).contains(limit))
        });
        let size =
            size.ok_or_else(|| Problem::input(format!("limit takes a number from 1 to {LARGEST_PAGE}")))?;
        let (cursor, mut skip) = (take_text(&mut self.fields, "cursor"), 0);
        match paging {
            Paging::Whole(_) => {
                skip = cursor
                    .map_or(Ok(0), |cursor| cursor.parse())
                    .map_err(|_| Problem::input("that is no next_cursor of this list"))?
            }
            Paging::Before(_) => {
                self.fields.extend([("before".into(), json!(cursor)), ("limit".into(), json!(size + 1))])
            }
            Paging::Letters => {
                self.fields.extend([("after".into(), json!(cursor)), ("limit".into(), json!(size + 1))])
            }
        }
        Ok(Some(Page { size: size as usize, skip }))
    }

    fn carry_out(mut self, console: &Arc<Console>, options: &Options) -> Result<Reply, Problem> {
        let (route, page) = (self.route, self.page()?);
        let named = take_text(&mut self.fields, "broker");
        let broker = console.broker(named.as_deref());
        if self.fields.get("to_broker").and_then(Value::as_str).is_some_and(|other| other.contains("://")) {
            return Err(Problem::input("to_broker takes a name from the config file"));
        }
        let folder = (route.download.is_some() || !route.uploads.is_empty())
            .then(tempfile::tempdir)
            .transpose()
            .map_err(Problem::unavailable)?;
        let place = |name: &str| folder.as_ref().map(|folder| folder.path().join(name)).unwrap_or_default();
        for option in route.uploads {
            if let Some(text) = take_text(&mut self.fields, option) {
                std::fs::write(place(option), text).map_err(Problem::unavailable)?;
                self.fields.insert((*option).into(), json!(place(option)));
            }
        }
        self.fields.extend(route.download.map(|(option, name)| (option.into(), json!(place(name)))));
        let fields = Value::from(std::mem::take(&mut self.fields));
        let words = options.words(route, &fields)?;
        self.record_exposure(console, &fields)?;

        let (events, event) = mpsc::channel();
        let (began, served, server) = (events.clone(), Arc::new(OnceLock::new()), console.clone());
        let on_job = {
            let (served, server, broker) =
                (served.clone(), console.clone(), console.broker_name(named.as_deref()));
            move |job| {
                let vault = server.vault();
                // If this fails, so will the job, which can then be resumed by hand.
                if vault.is_shared()
                    && broker.as_ref().is_some_and(|broker| vault.serve_job(job, broker).is_ok())
                {
                    served.get_or_init(|| job);
                }
                let _ = began.send(Event::Began(job));
            }
        };
        let caller = Caller {
            actor: self.identity.name.as_str().into(),
            config: if self.identity.role == Role::Viewer {
                &console.viewers_config
            } else {
                &console.config
            }
            .clone(),
            vault: console.vault_path.clone(),
            broker,
            only_reads: route.is_get,
            stop: console.jobs.stop.clone(),
            on_job: Box::new(on_job),
        };
        let finish = move || async move {
            let (outcome, transcript) = remote::run(words, caller).await;
            if let Some(job) = served.get().filter(|_| server.jobs.stop.is_requested()) {
                let _ = server.vault().hand_over(*job);
            }
            let _ = events.send(Event::Ended(outcome, transcript));
        };
        match route.starts_job && !is_set(&fields, "dry_run") {
            true => console.jobs.detach(finish)?,
            false => tokio::runtime::Handle::current().block_on(finish()),
        }
        // The caller knows its files by their fields' names.
        let here = folder.as_ref().map(|folder| format!("{}/", folder.path().display()));
        let unplaced = |text: String| here.iter().fold(text, |text, here| text.replace(here, ""));
        let (is_complete, transcript) = match event
            .recv()
            .map_err(|_| Problem::unavailable("the command ended without an answer; see the server's log"))?
        {
            Event::Began(job) => return Ok(Reply::Started(json!({ "job": job, "state": "running" }))),
            Event::Ended(Ok(is_complete), transcript) => (is_complete, transcript),
            Event::Ended(Err(error), transcript) => {
                let mut problem = Problem { plan: transcript.unapproved, ..error.into() };
                if problem.status == StatusCode::BAD_REQUEST && route.is_get && route.path.ends_with('}') {
                    problem = Problem::new(StatusCode::NOT_FOUND, problem.message);
                }
                return Err(Problem { message: unplaced(problem.message), ..problem });
            }
        };
        if let Some((name, Ok(file))) = route.download.map(|(_, name)| (name, File::open(place(name)))) {
            let name = match name {
                "letters" if fields["format"] == "csv" => "letters.csv",
                "letters" => "letters.jsonl",
                name => name,
            };
            return Ok(Reply::File { name, file, is_complete, warnings: transcript.warnings });
        }
        if let Some(bytes) = transcript.bytes {
            return Ok(Reply::Bytes(bytes));
        }
        let answer = shape(route, page, is_complete, transcript);
        Ok(Reply::Done(if here.is_some() {
            serde_json::from_str(&unplaced(answer.to_string())).unwrap_or(answer)
        } else {
            answer
        }))
    }

    /// Before the values are read. `export` and `vault backup` write their own entries.
    fn record_exposure(&self, console: &Console, fields: &Value) -> Result<(), Problem> {
        let action = match self.route.name {
            "peek-export" => "export",
            _ if is_set(fields, "unmask") || self.route.command.contains("--unmask") => "unmask",
            _ => return Ok(()),
        };
        let subject = crate::console::incoming::pairs(fields)
            .filter(|(name, _)| ["id", "class", "queue"].contains(name))
            .map(|(_, value)| value);
        let detail = format!(
            "{} {}",
            self.route.command.split(' ').next().unwrap_or_default(),
            subject.collect::<Vec<_>>().join(", ")
        );
        let vault = console.vault();
        Ok(vault
            .end_entry(vault.begin_entry(&self.identity.name, action, detail.trim(), None)?, "allowed")?)
    }
}

fn shape(route: &Route, page: Option<Page>, is_complete: bool, mut transcript: Transcript) -> Value {
    let (mut answer, list) = match route.paging {
        Some(Paging::Letters) => (json!({ "letters": transcript.answers }), "letters"),
        Some(Paging::Whole(list) | Paging::Before(list)) => {
            (transcript.answers.pop().unwrap_or_default(), list)
        }
        None => (transcript.answers.pop().unwrap_or_default(), ""),
    };
    // SARIF allows no further fields.
    if answer.get("$schema").is_some() {
        return answer;
    }
    if let Some(Page { size, skip }) = page
        && let Value::Array(all) = answer[list].take()
    {
        let (total, items) = (all.len(), all.into_iter().skip(skip).take(size).collect::<Vec<_>>());
        let is_whole = matches!(route.paging, Some(Paging::Whole(_)));
        let last_id =
            items.last().map(|last| last["id"].as_str().map_or_else(|| last["id"].to_string(), Into::into));
        let next = (total > skip.saturating_add(size))
            .then(|| if is_whole { Some((skip + size).to_string()) } else { last_id });
        (answer[list], answer["next_cursor"]) = (items.into(), json!(next.flatten()));
        if is_whole {
            answer["total"] = total.into();
        }
    }
    let known = answer["warnings"].as_array().cloned().unwrap_or_default();
    let new = transcript.warnings.into_iter().map(Value::from).filter(|warning| !known.contains(warning));
    answer["warnings"] = known.iter().cloned().chain(new).collect();
    answer["complete"] = is_complete.into();
    answer
}
