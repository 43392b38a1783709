//! In headless Chromium.

use lazaret_lab::{ActiveMq, Broker, Incident, browser, free_port, message};
use serde_json::{Value, json};

use crate::support::{Cli, Ran};
use crate::{Server, config_for, shop};

const MARKUP: &str = "<img src=x onerror=alert(1)><b>\"&.dlq";

#[test]
fn an_incident_is_handled_from_the_alert_to_the_history() {
    let (broker, legacy) = (Broker::from_environment(), ActiveMq::for_test(&[]));
    Cli::new()
        .with("LAZARET_BROKER", broker.vhost().url().rsplit_once('/').unwrap().0)
        .with("LAZARET_MANAGEMENT", &broker.management)
        .ok("demo");
    let shop = broker.vhost_named("lazaret-demo");
    let incident = Incident::stage(&shop, &legacy);
    shop.queue(MARKUP, "classic", json!({}));
    let body = json!({ MARKUP: MARKUP, "password": "hunter2" }).to_string();
    shop.publish([message(
        "",
        MARKUP,
        body,
        json!({ "message_id": MARKUP, "headers": { MARKUP: MARKUP, "x-exception-message": MARKUP } }),
    )]);

    let server = Server::with_config(Cli::new(), &incident.config);
    let log = server.cli.read("log");
    let link = log.split_whitespace().find(|word| word.contains("/sign-in?link=")).unwrap();
    Ran::from(browser::script("incident.cjs").unwrap().args([link, MARKUP]).output().unwrap()).exits(0);
    let processed = incident.mended.processed();
    assert_eq!(processed.len(), 2600);
    assert!(
        processed
            .iter()
            .all(|order| serde_json::from_slice::<Value>(&order.body).unwrap()["customer_id"] == "unknown")
    );
}

#[test]
fn people_sign_in_through_a_real_provider_under_a_path_prefix() {
    let (shop, [port, provider]) = (shop(0), [free_port(), free_port()]);
    let url = format!("http://127.0.0.1:{port}/tools/lazaret");
    let settings = format!(
        "[console]\npublic_url = '{url}/'\n[console.oidc]\nissuer = 'http://127.0.0.1:{provider}'\nclient_id = 'lazaret'\n\
         client_secret = 's3cret +/:'\nroles = {{ support = 'viewer', on-call = 'operator' }}\n"
    );
    let server = Server::start(Cli::new().with_config(&(config_for(&shop) + &settings)), port, url.clone());
    assert!(!server.cli.read("log").contains("link="));
    server.send("GET", "/sign-in/start", &[], "").is(503).says("check console.oidc");
    Ran::from(browser::script("provider.cjs").unwrap().args([&provider.to_string(), &url]).output().unwrap())
        .exits(0);
}
