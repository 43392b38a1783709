//! Each queue's role and settings, without the statistics that make a whole snapshot large.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use lazaret_core::Result;
use lazaret_core::watch::Profile;
use lazaret_topology::{Budget, Definitions, Fate, NoHeaders, OWN_PREFIX, Queue, Role, Topology};
use serde::de::DeserializeOwned;

use super::super::Rabbit;
use super::super::management::{Management, parse};
use crate::sensing::named_after;

const COLUMNS: &str = "name,vhost,type,arguments,exclusive,consumers,policy,operator_policy";

pub(super) fn is_lock(queue: &str) -> bool {
    queue.strip_prefix(OWN_PREFIX).is_some_and(|rest| rest.starts_with("lock."))
}

async fn all<T: DeserializeOwned>(
    management: &Management,
    kind: &str,
    query: &[(&str, &str)],
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    management.each_page(kind, query, |page| items.extend(page.into_iter().map(parse))).await?;
    items.into_iter().collect()
}

fn consumer_timeout(queue: &Queue) -> Option<i64> {
    let policies = queue.policies.first().into_iter().chain(&queue.operator_policy);
    let by_policy = policies.filter_map(|policy| policy.definition.get("consumer-timeout"));
    by_policy.chain(queue.arguments.get("x-consumer-timeout")).filter_map(|timeout| timeout.as_i64()).min()
}

pub(super) async fn profiles(rabbit: &Rabbit) -> Result<HashMap<String, Arc<Profile>>> {
    let management = &rabbit.management;
    let definitions = Definitions {
        exchanges: all(management, "exchanges", &[("disable_stats", "true")]).await?,
        queues: all(management, "queues", &[("columns", COLUMNS)]).await?,
        bindings: all(
            management,
            "bindings",
            &[("columns", "vhost,source,destination,destination_type,routing_key,arguments")],
        )
        .await?,
        policies: all(management, "policies", &[]).await?,
        operator_policies: all(management, "operator-policies", &[]).await?,
        default_queue_kind: None,
    };
    // Every vhost has exchanges, but a monitoring user without rights to it is shown empty lists.
    if definitions.exchanges.is_empty() {
        return Err(management.wrong_vhost());
    }
    let mut keys: HashMap<String, Vec<String>> = HashMap::default();
    for binding in definitions.bindings.iter().filter(|binding| !binding.source.is_empty()) {
        keys.entry(binding.destination.clone()).or_default().push(binding.routing_key.clone());
    }
    Ok(describe(&Topology::new(definitions, rabbit.behaviour), &keys))
}

/// `keys` are those that each queue is bound by, and so those that its dead letters carry.
fn describe(topology: &Topology, keys: &HashMap<String, Vec<String>>) -> HashMap<String, Arc<Profile>> {
    let has_role = |name: &str, role| topology.queue(name).is_some_and(|queue| queue.role == role);
    let mut targets: HashMap<&str, BTreeSet<&str>> = HashMap::default();
    // By dead-letter queue: the highest count that a letter brings with it.
    let mut carried: HashMap<&str, u64> = HashMap::default();
    for queue in topology.queues() {
        let own_keys = keys.get(&queue.name).into_iter().flatten().chain([&queue.name]);
        let own_keys: Vec<_> = own_keys.map(String::as_bytes).collect();
        let reached = topology.route_death(queue, &own_keys, &NoHeaders).queues;
        for target in
            reached.into_iter().filter(|target| *target != queue.name && has_role(target, Role::DeadLetter))
        {
            targets.entry(&queue.name).or_default().insert(target);
            let count = queue.settings.delivery_limit.filter(|_| topology.behaviour.carried_count_spends);
            let highest = carried.entry(target).or_default();
            *highest = count.map_or(0, |limit| limit.saturating_add(1)).max(*highest);
        }
    }
    for dead in topology
        .queues()
        .filter(|queue| queue.role == Role::DeadLetter && !carried.contains_key(&*queue.name))
    {
        if let Some(work) = named_after(&dead.name, |name| has_role(name, Role::Work)) {
            targets.entry(work).or_default().insert(&dead.name);
        }
    }
    let profile = |queue: &Queue| {
        let (name, limit) = (queue.name.as_str(), queue.settings.delivery_limit);
        let drops_at_limit = limit.is_some() && !topology.catches_deaths_of(queue);
        let budget = |limit: u64| Budget {
            limit,
            left: limit.saturating_sub(carried.get(name).copied().unwrap_or(0)),
            exact: false,
            then: Fate::Dropped,
        };
        Profile {
            name: name.into(),
            role: queue.role,
            dead_letters_to: targets.get(name).into_iter().flatten().map(|target| (*target).into()).collect(),
            delivery_limit: limit,
            drops_at_limit,
            nack_counts: topology.behaviour.nack_counts,
            arrival_budget: limit.filter(|_| queue.role == Role::DeadLetter && drops_at_limit).map(budget),
            message_ttl: queue.settings.message_ttl.and_then(|ttl| ttl.try_into().ok()),
            consumer_timeout: consumer_timeout(queue),
        }
    };
    topology.queues().map(|queue| (queue.name.clone(), profile(queue).into())).collect()
}
