//! A broker that takes connections, and answers no publish.

use std::time::Duration;

use lazaret_lab::relay::{self, Direction};

use crate::{Shop, order};

#[test]
fn a_replay_whose_every_publish_breaks_gives_up_before_all_is_in_doubt() {
    const PUBLISH: &[u8] = &[0, 60, 0, 40];
    let shop = Shop::new();
    shop.kill_and_capture((0..100).map(order));
    let address = shop.broker.endpoint.address();
    let port = relay::start(&address, |direction, piece| {
        let is_publish = direction == Direction::ToServer && piece.windows(4).any(|window| window == PUBLISH);
        // Meanwhile the connection seems sound.
        is_publish.then(|| std::thread::sleep(Duration::from_millis(300))).is_none()
    });
    let url = shop.url().replace(&address, &format!("127.0.0.1:{port}"));
    let report = shop.cli.run(&format!("replay --all --broker {url} --yes --json")).json();
    assert_eq!(report["state"], "failed");
    assert!(shop.cli.count("waiting") > 50, "{report}");
}
