//! What any vault must do for watchers.
#![allow(clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

mod places;

use lazaret_core::watch::{Alert, Finding, HOUR, Key, Kind, Period};
use lazaret_vault::{Observations, Watched};
use places::on_each;

fn watched() -> Watched {
    Watched { key: "mq/shop".into(), name: "prod".into(), vhost: "shop".into() }
}

#[test]
fn the_history_is_bounded_by_age_and_by_number() {
    on_each(|place| {
        let vault = place.open();
        let period =
            |from| Period { from, to: from + 1, redelivered: Some(7), depth: Some(0), ..Period::default() };
        let periods = (0..100).map(|from| ("orders".into(), period(from))).collect();
        vault.record_observations(&watched(), &Observations { periods, ..Observations::default() }).unwrap();
        let kept = |oldest, most| {
            vault.trim_history(oldest, most).and_then(|()| vault.periods("mq/shop", "orders", 0)).unwrap()
        };
        assert_eq!(kept(10, 1000).len(), 90);
        assert_eq!(kept(10, 2), [period(98), period(99)]);
        assert_eq!(kept(100, 1000), []);
    });
}

#[test]
fn each_receiver_is_owed_each_state_once() {
    on_each(|place| {
        let [vault, other] = [(); 2].map(|()| place.open());
        let claim = vault.claim("watch").unwrap();
        assert!(claim.is_some() && other.claim("watch").unwrap().is_none());
        let finding = Finding {
            key: Key::broker(Kind::BrokerUnreachable),
            since: 0,
            summary: String::new(),
            next: String::new(),
        };
        let record = |resolved_at| {
            let alerts = vec![Alert { finding: finding.clone(), fired_at: 1, resolved_at }];
            vault
                .record_observations(&watched(), &Observations { alerts, ..Observations::default() })
                .unwrap();
        };
        let owed = |receiver, now| {
            let owed = other.owed(receiver, now).unwrap();
            owed.iter().map(|owed| (owed.stored.alert.state(), owed.knows_firing)).collect::<Vec<_>>()
        };
        record(None);
        assert_eq!(owed("up", 1), [("firing", false)]);
        vault.note_delivered("up", &[(1, false)]).unwrap();
        assert_eq!(owed("up", 1), []);
        record(Some(2));
        assert_eq!((owed("down", 3), owed("down", 2 * HOUR)), (vec![("resolved", false)], vec![]));
        assert_eq!(owed("up", 2 * HOUR), [("resolved", true)]);
        vault.note_delivered("up", &[(1, true)]).unwrap();
        assert_eq!(owed("up", 3), []);

        record(None);
        assert_eq!(vault.end_unwatched_alerts("mq/shop", 4).unwrap().len(), 1);
        let ended = other.alerts(Some(0)).unwrap();
        assert_eq!(ended.iter().map(|stored| stored.is_unwatched).collect::<Vec<_>>(), [false, true]);
    });
}
