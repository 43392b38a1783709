//! Keeps one vhost's topology current.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lazaret_amqp::Endpoint;
use lazaret_brokers::guarding::{Porter, Surveyor};
use lazaret_core::Error;
use lazaret_topology::Topology;
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{sleep, timeout};

use crate::shared::{Shared, lock};

const ROUTINE: Duration = Duration::from_secs(10);
const LEAST_FRESHNESS: Duration = Duration::from_secs(1);
const LEAST_REST: Duration = Duration::from_millis(20);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(120);
/// The table of vhosts, and the task that surveys this one.
const OWN_REFERENCES: usize = 2;

#[derive(Clone, Default)]
pub(crate) struct Survey {
    /// The last that could be read.
    pub(crate) topology: Option<Arc<Topology>>,
    /// Of the last reading that has ended.
    pub(crate) began: Option<Instant>,
    pub(crate) failure: Option<Error>,
    /// A consumer that starts later than this waits for a new reading.
    pub(crate) fresh_until: Option<Instant>,
    /// A consumer has waited in vain for the reading that is under way, so others need not.
    pub(crate) is_overdue: bool,
}

impl Survey {
    pub(crate) fn is_since(&self, moment: Instant) -> bool {
        self.began.is_some_and(|began| began >= moment)
    }
}

pub(crate) struct Vhost {
    pub(crate) name: String,
    pub(crate) survey: watch::Sender<Survey>,
    pub(crate) porter: Mutex<Porter>,
    /// The dead-letter exchanges that it may not publish to, and has warned of.
    pub(crate) barred: std::sync::Mutex<BTreeSet<String>>,
    wanted: Notify,
}

impl Vhost {
    pub(crate) fn start(shared: &Arc<Shared>, name: &str) -> Arc<Self> {
        let endpoint = Endpoint { vhost: name.into(), ..shared.endpoint.clone() };
        let surveyor = Surveyor::new(endpoint.clone(), shared.management.clone());
        let porter = Porter::new(endpoint).into();
        let vhost = Arc::new(Self {
            name: name.into(),
            survey: Default::default(),
            porter,
            barred: Default::default(),
            wanted: Notify::new(),
        });
        shared.control.spawn(vhost.clone().keep_current(shared.clone(), surveyor));
        vhost
    }

    pub(crate) fn ask_for_survey(&self) {
        self.wanted.notify_one();
    }

    /// The outcome of a reading that began at `moment` or later.
    pub(crate) async fn survey_since(&self, moment: Instant) -> Survey {
        let mut surveys = self.survey.subscribe();
        if !surveys.borrow().is_since(moment) {
            self.ask_for_survey();
        }
        surveys
            .wait_for(|survey| survey.is_since(moment))
            .await
            .map(|survey| survey.clone())
            .unwrap_or_default()
    }

    async fn keep_current(self: Arc<Self>, shared: Arc<Shared>, mut surveyor: Surveyor) {
        let mut routine = ROUTINE;
        loop {
            let is_wanted = timeout(routine, self.wanted.notified()).await.is_ok();
            if !is_wanted && Arc::strong_count(&self) <= OWN_REFERENCES {
                continue;
            }
            let began = Instant::now();
            let late = |_| Err(Error::unavailable("the management API does not answer"));
            let outcome = timeout(PATIENCE, surveyor.survey()).await.unwrap_or_else(late);
            let (name, was_failing) = (&self.name, self.survey.borrow().failure.is_some());
            match &outcome {
                Err(error) if !was_failing => shared.tell(format!(
                    "Warning: cannot read vhost {name}, so the guard forwards and leaves its messages alone: {error}."
                )),
                Ok(_) if was_failing => shared.tell(format!("Vhost {name} can be read again, and is guarded.")),
                _ => {}
            }
            lock(&shared.metrics.vhosts).insert(name.clone(), outcome.is_ok());
            // The API gets as much rest as it had work, and a large vhost is read less often.
            let rest = if outcome.is_ok() { began.elapsed().max(LEAST_REST) } else { REST_AFTER_FAILURE };
            routine = if outcome.is_ok() { ROUTINE.max(rest * 20) } else { REST_AFTER_FAILURE };
            self.survey.send_modify(|survey| {
                let topology = outcome.clone().ok().or(survey.topology.take());
                let fresh_until = Some(began + LEAST_FRESHNESS.max(rest * 30));
                *survey = Survey {
                    topology,
                    began: Some(began),
                    failure: outcome.err(),
                    fresh_until,
                    is_overdue: false,
                };
                shared.note_change();
            });
            sleep(rest).await;
        }
    }
}
