//! Each queue's role and settings, as a watcher needs them.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use lazaret_core::watch::Profile;
use lazaret_topology::{Budget, Fate, NoHeaders, Queue, Role, Topology, named_after};

pub(super) fn profiles(topology: &Topology) -> HashMap<String, Arc<Profile>> {
    let has_role = |name: &str, role| topology.queue(name).is_some_and(|queue| queue.role == role);
    let mut targets: HashMap<&str, BTreeSet<&str>> = HashMap::default();
    // By dead-letter queue: the highest count that a letter brings with it.
    let mut carried: HashMap<&str, u64> = HashMap::default();
    for queue in topology.queues() {
        // Its dead letters carry the keys that it is bound by.
        let own_keys =
            topology.entrances(queue).map(|(binding, _)| &binding.routing_key).chain([&queue.name]);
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
            max_length: queue.settings.max_length.filter(|_| carried.contains_key(name)),
            consumer_timeout: queue.settings.consumer_timeout.and_then(|timeout| timeout.try_into().ok()),
            has_no_timeouts: !topology.behaviour.times_out(queue.kind),
        }
    };
    topology.queues().map(|queue| (queue.name.clone(), profile(queue).into())).collect()
}
