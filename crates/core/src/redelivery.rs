//! An ActiveMQ client's redelivery policy, which the broker knows nothing of.

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RedeliveryPolicy {
    /// `None` is no end.
    pub most: Option<u64>,
    /// In milliseconds, like the other delays.
    first_delay: u64,
    delay: u64,
    longest_delay: Option<u64>,
    is_exponential: bool,
    multiplier: f64,
}

impl Default for RedeliveryPolicy {
    fn default() -> Self {
        Self {
            most: Some(6),
            first_delay: 1000,
            delay: 1000,
            longest_delay: None,
            is_exponential: false,
            multiplier: 5.0,
        }
    }
}

impl RedeliveryPolicy {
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
        let mut policy = Self::default();
        for (name, value) in settings {
            let value = value.trim();
            let bound = || value.parse::<i64>().map(|number| u64::try_from(number).ok()).map_err(|_| name);
            match name {
                "maximumRedeliveries" => policy.most = bound()?,
                "initialRedeliveryDelay" => policy.first_delay = bound()?.unwrap_or(0),
                "redeliveryDelay" => policy.delay = bound()?.unwrap_or(0),
                "maximumRedeliveryDelay" => policy.longest_delay = bound()?,
                "useExponentialBackOff" => {
                    policy.is_exponential = value.to_ascii_lowercase().parse().map_err(|_| name)?
                }
                "backOffMultiplier" => policy.multiplier = value.parse().map_err(|_| name)?,
                _ => {}
            }
        }
        Ok(policy)
    }

    /// From a dead letter's `dlqDeliveryFailureCause`.
    pub fn in_cause(cause: &str) -> Option<Self> {
        let settings = cause.split_once("RedeliveryPolicy {")?.1.split_once('}')?.0;
        Self::from_settings(settings.split(", ").filter_map(|setting| setting.split_once(" = "))).ok()
    }

    /// Milliseconds from the first failure until the client gives up. `None` if it never does.
    pub fn window(&self) -> Option<u64> {
        let (mut left, mut delay, mut total) = (self.most?, self.first_delay, 0_u64);
        // Delays stop changing, or overflow, long before this.
        for _ in 0..left.min(10_000) {
            (total, left) = (total.saturating_add(delay), left - 1);
            delay = match delay > 0 && self.is_exponential && self.multiplier > 1.0 {
                true => ((delay as f64 * self.multiplier) as u64)
                    .min(self.longest_delay.map_or(u64::MAX, |longest| longest.max(self.delay))),
                false => self.delay,
            };
        }
        Some(total.saturating_add(delay.saturating_mul(left)))
    }
}

/// How often a handler sees a message when the client redelivers it `client` times and the broker's plugin
/// `plugin` times. The two share one counter, so each of the plugin's rounds is one shorter.
pub fn stacked_attempts(client: u64, plugin: u64) -> u64 {
    let [client, plugin] = [client, plugin].map(u128::from);
    let longer = client.min(plugin + 1);
    (plugin + 1 + (longer.saturating_mul(2 * client + 1 - longer)) / 2).try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attempts_and_windows_are_those_measured() {
        let attempts = [(6, 0), (6, 1), (6, 3), (6, 8), (2, 5), (0, 4)]
            .map(|(client, plugin)| stacked_attempts(client, plugin));
        assert_eq!(attempts, [7, 13, 22, 30, 9, 5]);
        assert_eq!(RedeliveryPolicy::default().window(), Some(6000));
        let cause = "limit:RedeliveryPolicy {destination = null, maximumRedeliveries = 4, maximumRedeliveryDelay = 30000, useExponentialBackOff = true}, cause:null";
        assert_eq!(
            RedeliveryPolicy::in_cause(cause).and_then(|policy| policy.window()),
            Some(1000 + 5000 + 25_000 + 30_000)
        );
    }
}
