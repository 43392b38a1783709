//! Audits a live broker or a file of settings.

mod file;
pub mod fix;
mod route;
pub mod sarif;

use std::collections::BTreeSet;

pub use file::check_file;
use foldhash::HashSet;
use lazaret_brokers::{Broker, Configuration};
use lazaret_core::check::activemq::{Client, Setup, Site, parse_release};
use lazaret_core::check::rabbitmq::{Step, Vhost, plan_fixes};
use lazaret_core::check::{Acceptance, Accepted, Finding, Placeholders, Report};
use lazaret_core::redelivery::ClientPolicy;
use lazaret_core::text::counted;
use lazaret_core::{Error, Result, Source, jms};
use lazaret_topology::{Behaviour, Version};
use lazaret_vault::Vault;
use serde::Serialize;

use crate::context::Context;

/// The latest deaths say what the clients do now.
const LETTERS_READ: usize = 2000;
const LARGEST_READ: u32 = 256 << 10;

#[derive(Default)]
pub struct Request {
    pub version: Option<String>,
    pub upgrade_to: Option<String>,
    pub placeholders: Placeholders,
    pub client_urls: Vec<String>,
    pub all_vhosts: bool,
    pub wants_fixes: bool,
    pub queue: Option<String>,
    /// False for an uploaded file, which must not read the server's own.
    pub follows_imports: bool,
    pub accepted: Vec<Acceptance>,
}

#[derive(Default)]
pub struct Audit {
    /// What was checked, and as which version.
    pub subject: String,
    pub report: Report,
    /// A vhost that was asked for could not be seen.
    pub is_partial: bool,
    /// By vhost. Only where fixes were asked for.
    pub plans: Vec<(String, Vec<Step>)>,
    /// For a file, as a unified diff.
    pub patch: Option<String>,
    pub route: Option<route::Route>,
}

/// An audit as programs get it.
#[derive(Serialize)]
pub struct Answer<'a> {
    checked: &'a str,
    findings: &'a [Finding],
    accepted: &'a [Accepted],
    ended_by_upgrade: &'a [Finding],
    not_judged: Vec<String>,
    patch: Option<&'a str>,
    route: Option<&'a route::Route>,
    #[serde(flatten)]
    fixed: Option<&'a fix::Report>,
}

impl Audit {
    pub fn passes(&self) -> bool {
        !self.is_partial && !self.report.findings.iter().any(Finding::is_serious)
    }

    /// `fixed` is the job that came before it.
    pub fn answer<'a>(&'a self, fixed: Option<&'a fix::Report>) -> Answer<'a> {
        Answer {
            checked: &self.subject,
            findings: &self.report.findings,
            accepted: &self.report.accepted,
            ended_by_upgrade: &self.report.ended,
            not_judged: self.report.unjudged(),
            patch: self.patch.as_deref(),
            route: self.route.as_ref(),
            fixed,
        }
    }
}

/// The version to judge by and, for an upgrade, the one before it.
fn versions<V: PartialOrd + Copy>(
    request: &Request,
    stated: Option<V>,
    parse: fn(&str) -> Option<V>,
    example: &str,
) -> Result<(Option<V>, Option<V>)> {
    let read = |flag: &str, text: &Option<String>| {
        let invalid = || Error::input(format!("{flag} takes a version such as {example}"));
        text.as_deref().map(|text| parse(text).ok_or_else(invalid)).transpose()
    };
    match (read("--broker-version", &request.version)?.or(stated), read("--upgrade-to", &request.upgrade_to)?)
    {
        (present, None) => Ok((present, None)),
        (None, Some(_)) => {
            Err(Error::input("the version to upgrade from is not known; give it with --broker-version"))
        }
        (present, target) if target < present => {
            Err(Error::input("--upgrade-to names an older version than the present one"))
        }
        (present, target) => Ok((target, present)),
    }
}

fn judge_rabbitmq(
    vhosts: &[Vhost],
    stated: Option<Version>,
    request: &Request,
    is_file: bool,
) -> Result<Audit> {
    let (version, before) = versions(request, stated, Version::parse, "4.3")?;
    let mut behaviour = version.map_or(Behaviour::LATEST, Behaviour::of);
    // A fix for an upgrade is made before it, and so must suit both versions.
    behaviour.lifted_limit = before.map_or(behaviour, Behaviour::of).lifted_limit;
    let mut audit = Audit::default();
    for vhost in vhosts {
        let mut report =
            if request.wants_fixes { vhost.check_for_fixes(behaviour) } else { vhost.check(behaviour) };
        let take_steps =
            |finding: &mut Finding| Finding { steps: std::mem::take(&mut finding.steps), ..finding.clone() };
        let serious = report.findings.iter_mut().filter(|finding| finding.is_serious());
        let to_fix = request.wants_fixes.then(|| serious.map(take_steps).collect());
        let report = match before {
            Some(before) => report.since(vhost.check(Behaviour::of(before))),
            None => report,
        };
        if let Some(to_fix) = to_fix {
            let shown: HashSet<_> = report.findings.iter().map(|finding| &finding.queue).collect();
            // A queue that a fix declares is not among these, and so is mended too.
            let names = vhost.definitions.queues.iter().map(|queue| &queue.name);
            let unchanged: HashSet<_> =
                names.filter(|name| before.is_some() && !shown.contains(name)).collect();
            let is_ignored = |finding: &Finding| {
                unchanged.contains(&finding.queue)
                    || request.accepted.iter().any(|accepted| accepted.covers(finding))
            };
            audit
                .plans
                .push((vhost.name.clone(), plan_fixes(vhost, to_fix, behaviour, is_file, &is_ignored)));
        }
        audit.report.absorb(report);
    }
    match version {
        None => audit.report.cannot_judge(
            format!(
                "the version, which the file does not state; {} is assumed, or pass --broker-version",
                behaviour.since
            ),
            None,
        ),
        Some(version) if !Behaviour::knows(version) => audit.report.cannot_judge(
            format!("RabbitMQ {version} itself, which is taken to behave as {} does", behaviour.since),
            None,
        ),
        Some(_) => {}
    }
    let queues = counted(vhosts.iter().map(|vhost| vhost.definitions.queues.len() as u64).sum(), "queue");
    let version = version.unwrap_or(behaviour.since);
    audit.subject = match before {
        Some(before) => format!("{queues}, for what changes from RabbitMQ {before} to {version}"),
        None => format!("{queues}, as RabbitMQ {version}"),
    };
    Ok(audit)
}

fn judge_activemq(mut setup: Setup, request: &Request, letters: &[Client]) -> Result<Report> {
    let (release, before) = versions(request, setup.release, parse_release, "5.18.3")?;
    request.client_urls.iter().for_each(|url| setup.add_client_url(url, None));
    setup.clients.extend_from_slice(letters);
    setup.release = release;
    let mut report = setup.check();
    if release.is_none() {
        report.cannot_judge(
            "the version, which the file does not state; the latest is assumed, or pass --broker-version",
            None,
        );
    }
    setup.release = before;
    Ok(if before.is_some() { report.since(setup.check()) } else { report })
}

/// The redelivery policy of each queue's clients, from the latest of its dead letters that `is_wanted` passes.
fn clients_in(vault: &Vault, is_wanted: impl Fn(&Source) -> bool) -> Result<Vec<Client>> {
    let mut rows = vault.sample(&vault.sampler()?, |_| true, LETTERS_READ)?;
    rows.retain(|row| {
        row.kind.source.vhost.is_empty() && row.size <= LARGEST_READ && is_wanted(&row.kind.source)
    });
    rows.sort_by_key(|row| std::cmp::Reverse(row.died_at));
    let (mut clients, mut known) = (Vec::new(), BTreeSet::new());
    for row in &rows {
        let Some(origin) = row.kind.origin.as_deref().filter(|origin| !known.contains(origin)) else {
            continue;
        };
        let letters = vault.load(&[row.id])?;
        if let Some(policy) = letters
            .iter()
            .find_map(|letter| ClientPolicy::from_cause(&letter.message.view().text(jms::CAUSE)?))
        {
            known.insert(origin);
            clients.push(Client {
                site: Site { queue: origin.into(), place: None },
                seen_in: "its dead letters",
                policy,
            });
        }
    }
    Ok(clients)
}

/// The vault adds what captured letters show of ActiveMQ's clients.
pub async fn check_live(broker: &dyn Broker, request: &Request, context: Option<&Context>) -> Result<Audit> {
    let configuration = broker.configuration(request.all_vhosts).await?;
    let route = request.queue.as_deref().map(|queue| route::Route::of(&configuration, queue)).transpose()?;
    let mut audit = match configuration {
        Configuration::RabbitMq { version, vhosts, hidden, unjudged } => {
            let mut audit = judge_rabbitmq(&vhosts, Some(version), request, false)?;
            audit.is_partial = !hidden.is_empty();
            hidden.into_iter().chain(unjudged).for_each(|what| audit.report.cannot_judge(what, None));
            Audit { subject: format!("{}: {}", broker.describe(), audit.subject), ..audit }
        }
        Configuration::ActiveMq(setup) => {
            let own = broker.source("").broker;
            let letters = context
                .map(|context| clients_in(&context.vault(), |source| source.broker == own))
                .transpose()?;
            let report = judge_activemq(*setup, request, &letters.unwrap_or_default())?;
            Audit { subject: broker.describe(), report, ..Audit::default() }
        }
    };
    audit.report.findings.retain(|finding| route.as_ref().is_none_or(|route| route.passes(&finding.queue)));
    Ok(Audit { report: audit.report.settle(&request.accepted), route, ..audit })
}
