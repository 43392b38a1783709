//! Changes to a broker's configuration.

use lazaret_brokers::{Broker, Change};
use lazaret_core::Result;

use crate::context::{Context, Observer};

pub async fn apply(
    context: &Context,
    broker: &dyn Broker,
    action: &str,
    change: &Change,
    observer: &dyn Observer,
) -> Result<()> {
    observer.note("Waiting for the broker to confirm; its statistics take a few seconds.");
    let detail = format!("{} ({})", change.summary, broker.describe());
    context.recorded(action, &detail, broker.apply(change), |()| "done and confirmed".into()).await
}
