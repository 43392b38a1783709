//! ActiveMQ's two layers of retries: the client's `RedeliveryPolicy`, and the broker's redelivery plugin.

use crate::Millis;

/// A client's policy. The broker shows it nowhere but in a dead letter's `dlqDeliveryFailureCause`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ClientPolicy {
    /// `None` is endless.
    pub maximum_redeliveries: Option<u64>,
    pub initial_delay: Millis,
    pub delay: Millis,
    /// 1 without exponential back-off.
    pub multiplier: f64,
    pub maximum_delay: Option<Millis>,
}

impl Default for ClientPolicy {
    fn default() -> Self {
        Self {
            maximum_redeliveries: Some(6),
            initial_delay: 1000,
            delay: 1000,
            multiplier: 1.0,
            maximum_delay: None,
        }
    }
}

impl ClientPolicy {
    pub const SETTINGS: [&str; 6] = [
        "maximumRedeliveries",
        "initialRedeliveryDelay",
        "redeliveryDelay",
        "maximumRedeliveryDelay",
        "useExponentialBackOff",
        "backOffMultiplier",
    ];

    /// From Java's names and values. Fails with the name of one whose value cannot be read.
    pub fn from_settings<'t>(settings: impl Iterator<Item = (&'t str, &'t str)>) -> Result<Self, &'t str> {
        let (mut policy, mut backs_off, mut multiplier) = (Self::default(), false, 5.0_f64);
        for (name, value) in settings {
            let number = || value.trim().parse::<i64>().map_err(|_| name);
            match name {
                "maximumRedeliveries" => policy.maximum_redeliveries = number()?.try_into().ok(),
                "initialRedeliveryDelay" => policy.initial_delay = number()?.max(0),
                "redeliveryDelay" => policy.delay = number()?.max(0),
                "maximumRedeliveryDelay" => {
                    policy.maximum_delay = Some(number()?).filter(|delay| *delay >= 0)
                }
                "useExponentialBackOff" => {
                    backs_off = value.trim().to_ascii_lowercase().parse().map_err(|_| name)?
                }
                "backOffMultiplier" => multiplier = value.trim().parse().map_err(|_| name)?,
                _ => {}
            }
        }
        Ok(Self { multiplier: if backs_off { multiplier.max(1.0) } else { 1.0 }, ..policy })
    }

    pub fn from_cause(cause: &str) -> Option<Self> {
        let settings = cause.split_once("RedeliveryPolicy {")?.1.split_once('}')?.0;
        Self::from_settings(settings.split(", ").filter_map(|setting| setting.split_once(" = "))).ok()
    }

    /// From the first attempt to the last, without the handler's own time. `None` if it is endless.
    pub fn retry_time(&self) -> Option<Millis> {
        const MOST_STEPS: u64 = 64;
        let redeliveries = self.maximum_redeliveries?;
        let (mut total, mut delay) = (0.0, self.initial_delay as f64);
        for _ in 0..redeliveries.min(MOST_STEPS) {
            total += delay;
            delay = match delay > 0.0 && self.multiplier > 1.0 {
                true => (delay * self.multiplier)
                    .min(self.maximum_delay.map_or(f64::MAX, |most| most.max(self.delay) as f64)),
                false => self.delay as f64,
            };
        }
        Some((total + delay * redeliveries.saturating_sub(MOST_STEPS) as f64) as Millis)
    }
}

/// How often a handler runs under a client limit and a plugin limit. The layers share one counter, so each
/// round of the plugin starts higher, and the total is less than the product.
pub fn stacked_attempts(client: u64, plugin: u64) -> u64 {
    let (full, rounds) = (u128::from(client) + 1, u128::from(plugin) + 1);
    let shrinking = rounds.min(full);
    let in_shrinking = shrinking.saturating_mul(2 * full - shrinking + 1) / 2;
    u64::try_from(in_shrinking + (rounds - shrinking)).unwrap_or(u64::MAX)
}

/// The least and the most that the plugin's limit can be, from the `N` of a letter's `Delivery[N]`.
pub fn plugin_limits(client: u64, last_delivery: u64) -> [u64; 2] {
    match last_delivery.saturating_sub(1) {
        counter if counter > client => [counter; 2],
        _ => [1, client.max(1)],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attempts_are_those_measured_on_a_broker() {
        for (client, plugin, attempts) in
            [(6, 1, 13), (6, 3, 22), (6, 8, 30), (2, 5, 9), (0, 4, 5), (6, 0, 7)]
        {
            assert_eq!(stacked_attempts(client, plugin), attempts);
        }
        assert_eq!(stacked_attempts(u64::MAX, u64::MAX), u64::MAX);
    }

    #[test]
    fn reads_the_policy_out_of_a_cause() {
        let cause = "java.lang.Throwable: Delivery[4] exceeds redelivery policy limit:RedeliveryPolicy {destination = null, \
            collisionAvoidanceFactor = 0.15, maximumRedeliveries = 3, maximumRedeliveryDelay = 200, initialRedeliveryDelay = 10, \
            useCollisionAvoidance = false, useExponentialBackOff = true, backOffMultiplier = 5.0, redeliveryDelay = 10, \
            preDispatchCheck = true}, cause:null";
        assert_eq!(ClientPolicy::from_cause(cause).unwrap().retry_time(), Some(10 + 50 + 200));
        let endless = cause.replace("maximumRedeliveries = 3", "maximumRedeliveries = -1");
        assert_eq!(ClientPolicy::from_cause(&endless).unwrap().retry_time(), None);
        assert_eq!(ClientPolicy::from_cause("Message Expired. Expiration:1"), None);
    }
}
