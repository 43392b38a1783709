//! Real clients in other languages, with nothing changed but the broker's address.

use lazaret_lab::{Process, guarded, wait_until};
use serde_json::json;

use super::proxy::Proxy;
use super::{healthy, own_limit, poison, work_queue};
use crate::{Shop, version};

/// The clients acknowledge a message that has failed this often.
const LOOP: usize = 30;

#[test]
fn spring_the_java_client_pika_and_amqplib_loop_without_the_proxy_and_stop_with_it() {
    // Before 4.3 a quorum queue stops the loop by itself.
    let (kind, arguments) =
        if version() >= (4, 3) { ("quorum", own_limit("quorum", 3)) } else { ("classic", json!({})) };
    let (shop, clients) =
        (Shop::new(), ["simple", "direct", "transacted", "batch", "java", "pika", "amqplib"]);
    for queue in clients.iter().flat_map(|client| [format!("{client}.without"), format!("{client}.with")]) {
        work_queue(&shop, &queue, kind, arguments.clone());
        poison(&shop, &queue, 8);
    }
    let (proxy, log) = (Proxy::start(&shop, "--limit 3 --backoff 5ms", ""), shop.cli.path("clients"));
    let (mut java, mut running) = (guarded::java().unwrap(), Vec::new());
    for (url, ending) in [(&shop.url(), "without"), (&proxy.url, "with")] {
        java.args(clients[..5].iter().flat_map(|client| [url.clone(), format!("{client}.{ending}")]));
        for (client, command) in [("pika", guarded::pika()), ("amqplib", guarded::amqplib())] {
            running.push(
                Process::spawn(command.unwrap().args([url, &format!("{client}.{ending}")]), &log).unwrap(),
            );
        }
    }
    running.push(Process::spawn(&java, &log).unwrap());
    let mut times = |queue: &str, body: &str| {
        let log = shop.cli.read("clients");
        assert!(!running.iter_mut().any(Process::has_ended), "{log}");
        log.matches(&format!("seen {queue} {body}\n")).count()
    };
    for client in clients {
        let (without, with) = (format!("{client}.without"), format!("{client}.with"));
        wait_until(&format!("{client} loops"), || times(&without, "poison") == LOOP);
        shop.await_poison_in(&format!("{with}.dlq"));
        wait_until("the healthy are processed", || healthy(8).iter().all(|body| times(&with, body) > 0));
        // A failure in company cannot be its last, so a batch can cost it one more.
        let attempts = times(&with, "poison");
        assert!(attempts == 4 || (client == "batch" && attempts == 5), "{client}: {attempts}");
        assert_eq!([without, with].map(|queue| shop.depth(&format!("{queue}.dlq"))), [0, 0], "{client}");
    }
}
