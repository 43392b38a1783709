//! A relay that trips on the very bytes that carry a message, an ack or a confirm, and holds them back.
//! So a fault meets an operation at work, however fast or slow the machine is.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use lazaret_lab::relay;

use super::order::Order;
use super::tap::{Sight, Tap};

#[derive(Default)]
struct State {
    sights_until_trip: Option<usize>,
    /// Nothing passes meanwhile, on any connection.
    is_tripped: bool,
    must_cut: bool,
    acknowledged: BTreeSet<Order>,
    unanswered: BTreeSet<Order>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    /// Gives whether the bytes with these sights may pass.
    fn admit(&self, sights: &[Sight]) -> bool {
        let mut state = self.state.lock().unwrap();
        let trips = state.sights_until_trip.take_if(|left| *left <= sights.len()).is_some();
        state.sights_until_trip.iter_mut().for_each(|left| *left -= sights.len());
        if trips {
            state.is_tripped = true;
            self.changed.notify_all();
        }
        state = self.changed.wait_while(state, |state| state.is_tripped).unwrap();
        for sight in sights {
            match *sight {
                Sight::Acknowledged(order) => _ = state.acknowledged.insert(order),
                Sight::Published(order) => _ = state.unanswered.insert(order),
                Sight::Answered(order) => _ = state.unanswered.remove(&order),
                Sight::Delivered(_) | Sight::Commit => {}
            }
        }
        !(trips && std::mem::take(&mut state.must_cut))
    }
}

pub(super) struct Wire {
    shared: Arc<Shared>,
    pub(super) address: String,
}

impl Wire {
    pub(super) fn to(server: &str) -> Self {
        let shared = Arc::<Shared>::default();
        let own = shared.clone();
        let port = relay::start_each(server, move || {
            let (shared, tap) = (own.clone(), Mutex::<Tap>::default());
            move |direction, piece: &mut Vec<u8>| {
                let sights = tap.lock().unwrap().feed(direction, piece);
                shared.admit(&sights)
            }
        });
        Self { shared, address: format!("127.0.0.1:{port}") }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state.lock().unwrap()
    }

    pub(super) fn arm(&self, sights: usize) {
        let mut state = self.state();
        state.sights_until_trip = Some(sights.max(1));
        state.unanswered.clear();
    }

    /// Gives whether it has tripped. If not, it no longer will.
    pub(super) fn await_trip(&self, mut is_too_late: impl FnMut() -> bool) -> bool {
        let mut state = self.state();
        while !state.is_tripped && !is_too_late() {
            state = self.shared.changed.wait_timeout(state, Duration::from_millis(10)).unwrap().0;
        }
        state.sights_until_trip = None;
        state.is_tripped
    }

    pub(super) fn release(&self) {
        self.state().is_tripped = false;
        self.shared.changed.notify_all();
    }

    /// Drops the bytes that tripped it, with their connection.
    pub(super) fn cut(&self) {
        self.state().must_cut = true;
        self.release();
    }

    /// Those of `orders` for which the client has sent no ack, not even one that was lost.
    pub(super) fn unacknowledged(&self, orders: &[Order]) -> BTreeSet<Order> {
        let state = self.state();
        orders.iter().copied().filter(|order| !state.acknowledged.contains(order)).collect()
    }

    /// What has been passed to the broker since the wire was armed, and has had no answer.
    pub(super) fn unanswered(&self) -> BTreeSet<Order> {
        self.state().unanswered.clone()
    }
}
