//! Holds a broker against the table of what each version does.

use lazaret_brokers::{Broker, Probed, Tuner};
use lazaret_core::{Error, Result};
use lazaret_topology::{Behaviour, OWN_PREFIX};
use serde::Serialize;

use crate::context::{Context, Stop};

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub measured: Probed,
    pub expected: Probed,
    pub agrees: bool,
}

pub fn tuner(broker: &dyn Broker) -> Result<&dyn Tuner> {
    broker.tuner().ok_or_else(|| {
        Error::input("`probe` needs a RabbitMQ; on ActiveMQ it is the client that counts deliveries")
    })
}

pub async fn probe(context: &Context, broker: &dyn Broker, stop: &Stop) -> Result<Report> {
    let (tuner, scratch) = (tuner(broker)?, format!("{OWN_PREFIX}probe.{:08x}", fastrand::u32(..)));
    let work = async {
        let measured = tokio::select! {
            measured = tuner.probe(&scratch) => measured,
            () = stop.requested() => Err(Error::refused("the probe was stopped")),
        };
        let removed = tuner.remove_scratch(&scratch).await;
        let (measured, expected) = (measured?, Behaviour::of(tuner.version()).into());
        removed.map(|()| Report { measured, expected, agrees: measured == expected })
    };
    let outcome = |report: &Report| if report.agrees { "as expected" } else { "not as expected" }.into();
    context.recorded("probe", &broker.describe(), work, outcome).await
}
