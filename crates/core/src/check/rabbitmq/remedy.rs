//! Fixes as changes to a vhost: what a policy can mend, and what only a new declaration can.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use lazaret_topology::{Arguments, Behaviour, Layer, Policy, Queue, QueueSpec, Settings, is_named_dead};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Scene, Vhost};
use crate::check::{Finding, Placeholders, RULES, Severity};
use crate::text::shell_word;

/// One fix can uncover another, as when a new dead-letter queue falls under a catch-all policy.
const MOST_ROUNDS: usize = 6;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "kebab-case")]
pub enum Step {
    /// `replaces` is the policy of the same name as it was.
    SetPolicy {
        queue: String,
        policy: Policy,
        replaces: Option<Box<Policy>>,
    },
    Declare {
        queue: String,
        arguments: Arguments,
    },
    /// Only a file can change so. A broker would have to delete the queue first.
    Redeclare {
        queue: String,
        arguments: Arguments,
    },
}

impl Step {
    pub(in crate::check) fn set_policy(queue: &Queue, policy: Policy) -> Self {
        let replaces = queue.policies.iter().find(|old| old.name == policy.name).cloned().map(Box::new);
        Self::SetPolicy { queue: queue.name.clone(), policy, replaces }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::SetPolicy { queue, policy, .. } => {
                format!("Set policy {}, for {queue} alone, to {}", policy.name, json!(policy.definition))
            }
            Self::Declare { queue, arguments } => format!("Declare queue {queue} with {}", json!(arguments)),
            Self::Redeclare { queue, arguments } => {
                format!("Declare queue {queue} anew with {}", json!(arguments))
            }
        }
    }
}

/// `verb` is `set_policy` or `set_operator_policy`.
pub fn policy_command(verb: &str, vhost: &str, policy: &Policy) -> String {
    let (definition, scope) =
        (json!(policy.definition).to_string(), policy.apply_to.as_deref().unwrap_or("all"));
    let [vhost, scope, name, pattern, definition] =
        [vhost, scope, &policy.name, &policy.pattern, &definition].map(shell_word);
    format!(
        "rabbitmqctl {verb} -p {vhost} --priority {} --apply-to {scope} {name} {pattern} {definition}",
        policy.priority
    )
}

impl Scene<'_> {
    pub(in crate::check) fn with_steps(&self, mut finding: Finding, steps: Vec<Step>) -> Finding {
        // Such a policy would match no real queue, or hide another without a copy of its keys. On a live broker, `${` is only text.
        let is_guess = |step: &Step| matches!(step, Step::SetPolicy { queue, .. } if self.has_open_pattern || Placeholders::is_open(queue));
        if self.vhost.observed.is_empty() && steps.iter().any(is_guess) {
            finding.fix += ". To get a policy for that, fill the placeholders in its name and in the policies' patterns with --set NAME=VALUE";
            return finding;
        }
        let command = |step: &Step| match step {
            Step::SetPolicy { policy, .. } => Some(policy_command("set_policy", &self.vhost.name, policy)),
            _ => None,
        };
        let paste = steps.iter().filter_map(command).collect();
        // `--fix` leaves advice alone, and nearly every queue has some.
        Finding {
            paste,
            steps: if self.keeps_steps && finding.is_serious() { steps } else { Vec::new() },
            ..finding
        }
    }

    /// As [`Scene::mend`], unless the queue may be a work queue behind a delay, which needs its limits.
    pub(in crate::check) fn mend_dead_letter_queue(
        &self,
        mut finding: Finding,
        queue: &Queue,
        change: (Layer, Value),
        is_mended: impl Fn(&Settings) -> bool,
    ) -> Finding {
        // A TTL that both have comes from a catch-all policy.
        let is_delay = |source: &Queue| {
            source.consumers == 0
                && source.settings.message_ttl.is_some_and(|ttl| Some(ttl) != queue.settings.message_ttl)
        };
        if !is_named_dead(&queue.name) && (queue.consumers > 0 || self.flows.sources(queue).all(is_delay)) {
            finding.fix += ". If it is a work queue, leave that, and give it a dead-letter queue";
            return finding;
        }
        self.mend(finding, queue, change, is_mended)
    }

    /// Adds the way to give `queue` these keys, where a null takes one away. `is_mended` judges the outcome.
    pub(in crate::check) fn mend(
        &self,
        mut finding: Finding,
        queue: &Queue,
        (layer, keys): (Layer, Value),
        is_mended: impl Fn(&Settings) -> bool,
    ) -> Finding {
        if self.is_frameworks(queue) {
            finding.fix += ". NServiceBus owns this queue's policy and refuses to start under another, so change it in the endpoint";
            return finding;
        }
        let policy = layer.over(queue, &keys);
        let works = |queue: &Queue, policy| is_mended(&queue.settings_under(policy, &self.behaviour));
        if works(queue, Some(&policy)) {
            return self.with_steps(finding, vec![Step::set_policy(queue, policy)]);
        }
        let (mut redeclared, mut pins) = (queue.clone(), Vec::new());
        for key in keys.as_object().into_iter().flat_map(Arguments::keys).map(|key| format!("x-{key}")) {
            pins.extend(Arc::make_mut(&mut redeclared.arguments).shift_remove(&key).map(|_| key));
        }
        if !works(&redeclared, Some(&policy)) {
            let name = queue.operator_policy.as_ref().map_or("", |policy| &policy.name);
            finding.fix += &format!(
                ". Operator policy {name} overrides any other, so an administrator must change that"
            );
            return finding;
        }
        let pins = pins.join(" and ");
        finding.fix += &format!(
            ". No policy can override the argument {pins}: empty the queue, delete it, and declare it without that"
        );
        let needs_policy = !works(&redeclared, queue.policies.first());
        let steps = [Step::Redeclare {
            queue: queue.name.clone(),
            arguments: Arc::unwrap_or_clone(redeclared.arguments),
        }];
        self.with_steps(
            finding,
            steps.into_iter().chain(needs_policy.then(|| Step::set_policy(queue, policy))).collect(),
        )
    }

    /// For a fix: how this version spells a limit that is never reached.
    pub(in crate::check) fn lifted(&self) -> (Layer, Value) {
        (Layer::Limit, json!({ "delivery-limit": self.behaviour.lifted_limit }))
    }
}

/// The steps that end the `loss` and `loop` findings that steps can end. `findings` are those of the vhost as it is.
pub fn plan_fixes(
    vhost: &Vhost,
    mut findings: Vec<Finding>,
    behaviour: Behaviour,
    is_file: bool,
    ignored: &dyn Fn(&Finding) -> bool,
) -> Vec<Step> {
    let serious_rules = RULES.iter().filter(|rule| rule.severities != [Severity::Advice]);
    let (mut vhost, mut plan) = (vhost.clone(), Vec::new());
    for _ in 0..MOST_ROUNDS {
        let is_possible = |step: &Step| is_file || !matches!(step, Step::Redeclare { .. });
        // Each policy is built on the one in force, so a queue takes one fix a round.
        let mut busy = HashSet::default();
        let steps: Vec<_> = findings
            .into_iter()
            .filter(|finding| finding.is_serious() && !finding.steps.is_empty() && !ignored(finding))
            .filter(|finding| finding.steps.iter().all(is_possible) && busy.insert(finding.queue.clone()))
            .flat_map(|finding| finding.steps)
            .collect();
        if steps.is_empty() {
            break;
        }
        vhost.apply(&steps);
        plan.extend(steps);
        findings = vhost.check_by(serious_rules.clone(), behaviour, true).findings;
    }
    plan
}

impl Vhost {
    fn apply(&mut self, steps: &[Step]) {
        let (mut policies, mut redeclared) = (HashMap::default(), HashMap::default());
        for step in steps {
            match step {
                Step::SetPolicy { policy, .. } => _ = policies.insert(&policy.name, policy),
                Step::Redeclare { queue, arguments } => _ = redeclared.insert(queue, arguments),
                Step::Declare { queue, arguments } => self.definitions.queues.push(QueueSpec {
                    name: queue.clone(),
                    arguments: arguments.clone().into(),
                    ..QueueSpec::default()
                }),
            }
        }
        self.definitions.policies.retain(|policy| !policies.contains_key(&policy.name));
        self.definitions.policies.extend(policies.into_values().cloned());
        for queue in &mut self.definitions.queues {
            if let Some(arguments) = redeclared.get(&queue.name).copied() {
                queue.arguments = arguments.clone().into();
            }
        }
    }
}
