//! The AMQP proxy that bounds retries.

/// The config file's `[guard]` table.
#[derive(Debug, Clone, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {}
