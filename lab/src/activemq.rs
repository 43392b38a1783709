//! One ActiveMQ Classic broker on loopback, with Jolokia, and a Java application beside it.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};
use std::sync::Mutex;

use anyhow::{Result, bail};
use lazaret_openwire::schema::{CONSUMER_INFO, QUEUE};
use lazaret_openwire::{Connection, Event, Object};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, block_on, certificates, clients, data_folder, free_port, wait_for, wait_until};

/// Chooses the release for the tests.
pub const RELEASE_VARIABLE: &str = "LAZARET_TEST_ACTIVEMQ";
pub const RELEASES: [&str; 2] = ["6.3.3", "5.17.7"];
const LOGIN: &str = "lab:s3cret-pw";
const BROKER_BEAN: &str = "org.apache.activemq:type=Broker,brokerName=localhost";
/// As strict as the newest stock policy, and stricter: POST only, an origin, and no operation at all.
const READ_ONLY: &str = "<restrict><http><method>post</method></http><cors><strict-checking/></cors>\
    <commands><command>read</command><command>search</command></commands></restrict>";

pub struct ActiveMq {
    server: Option<Process>,
    client: Mutex<Option<(Child, BufReader<ChildStdout>)>>,
    folder: TempDir,
    release: String,
    options: Vec<String>,
    pub port: u16,
    pub tls_port: u16,
    pub jolokia: String,
}

impl Drop for ActiveMq {
    fn drop(&mut self) {
        if let Ok(Some((client, _))) = self.client.get_mut() {
            let _ = (client.kill(), client.wait());
        }
    }
}

impl ActiveMq {
    /// The release that the tests are run for.
    pub fn for_test(options: &[&str]) -> Self {
        Self::start(&Self::release(), options, Some(READ_ONLY)).unwrap()
    }

    pub fn release() -> String {
        std::env::var(RELEASE_VARIABLE).unwrap_or(RELEASES[0].into())
    }

    /// As `file` defines it, read anew at each boot.
    pub fn from_xml(file: &Path) -> Result<Self> {
        Self::start(&Self::release(), &[&format!("-Dxml={}", file.display())], Some(READ_ONLY))
    }

    /// `options` go to its JVM. Without a `policy`, Jolokia allows everything.
    pub fn start(release: &str, options: &[&str], policy: Option<&str>) -> Result<Self> {
        let libraries = clients::build("activemq", release)?.join("lib");
        let folder = data_folder()?;
        certificates::write(folder.path())?;
        let ([port, tls_port, web], policy_file) =
            ([(); 3].map(|()| free_port()), folder.path().join("policy.xml"));
        std::fs::write(&policy_file, policy.unwrap_or("<restrict/>"))?;
        let agent = format!(
            "-javaagent:{}/jolokia-agent-jvm-2.6.0-javaagent.jar=host=127.0.0.1,port={web},agentContext=/api/jolokia,discoveryEnabled=false,\
             user=lab,password=s3cret-pw,policyLocation=file://{}",
            libraries.display(),
            policy_file.display()
        );
        // The agent's server would otherwise hold each answer back for a delayed TCP ack.
        let own = [agent, "-Dsun.net.httpserver.nodelay=true".into()];
        let options = options.iter().map(|option| (*option).into()).chain(own).collect();
        let jolokia = format!("http://127.0.0.1:{web}/api/jolokia");
        let mut broker = Self {
            server: None,
            client: Mutex::default(),
            folder,
            release: release.into(),
            options,
            port,
            tls_port,
            jolokia,
        };
        broker.boot()?;
        Ok(broker)
    }

    /// Holds `ca.pem`, and the journals in `kahadb`.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn url(&self) -> String {
        format!("tcp://{LOGIN}@127.0.0.1:{}", self.port)
    }

    pub fn tls_url(&self) -> String {
        format!("ssl://{LOGIN}@localhost:{}?cacertfile={}/ca.pem", self.tls_port, self.folder().display())
    }

    pub fn connect(&self) -> Option<Connection> {
        block_on(Connection::open(&self.url().parse().unwrap(), None)).ok()
    }

    pub fn boot(&mut self) -> Result<()> {
        let (mut java, output) = (clients::java("activemq", &self.release)?, self.folder().join("output"));
        java.current_dir(self.folder())
            .args(&self.options)
            .arg(if self.options.iter().any(|option| option.starts_with("-Dxml=")) {
                "XmlBroker"
            } else {
                "LabBroker"
            })
            .arg(self.folder())
            .args([self.port, self.tls_port].map(|port| port.to_string()));
        let mut server = Process::spawn(&java, &output)?;
        let has_jolokia = || block_on(async { crate::http().get(&self.jolokia).send().await }).is_ok();
        wait_until("ActiveMQ is up", || server.has_ended() || (self.connect().is_some() && has_jolokia()));
        if server.has_ended() {
            bail!("ActiveMQ did not start:\n{}", std::fs::read_to_string(output)?);
        }
        self.server = Some(server);
        Ok(())
    }

    /// A dead letter is counted before it is on disk. A commit waits for all that was written before it.
    pub fn await_journal(&self) {
        self.send("journalled", 1, "");
    }

    /// As `kill -9`.
    pub fn kill(&mut self) {
        self.server = None;
    }

    /// Gives a command to the Java application, and returns what it prints.
    pub fn java(&self, words: &[&str]) -> Vec<String> {
        let mut client = self.client.lock().unwrap();
        let (process, answers) = client.get_or_insert_with(|| {
            let mut java = clients::java("activemq", &self.release).unwrap();
            java.args(["LabClient", &format!("tcp://127.0.0.1:{}", self.port)]);
            let mut process =
                java.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
            let answers = BufReader::new(process.stdout.take().unwrap());
            (process, answers)
        });
        writeln!(process.stdin.as_ref().unwrap(), "{}", words.join("\t")).unwrap();
        let mut lines = Vec::new();
        for line in answers.lines().map(Result::unwrap) {
            if line == "done" {
                return lines;
            }
            lines.push(line);
        }
        panic!("the Java client failed at {words:?}:\n{}", lines.join("\n"));
    }

    /// `#` in `body` becomes each message's number.
    pub fn send(&self, destination: &str, count: u64, body: &str) {
        self.java(&["send", destination, &count.to_string(), body, "0"]);
    }

    /// Sends them, and has a transacted consumer roll them back into the shared dead-letter queue.
    pub fn send_and_fail(&self, queue: &str, count: u64, body: &str) {
        let before = self.depth("ActiveMQ.DLQ");
        self.send(queue, count, body);
        self.java(&["roll-back", queue, &count.to_string(), "0"]);
        self.await_depth("ActiveMQ.DLQ", before + count);
    }

    /// Takes one message and hands the connection to `then`, which decides how that ends.
    pub fn take_one(&self, queue: &str, then: impl FnOnce(Connection, i64, Object)) {
        let mut connection = self.connect().unwrap();
        let info = Object::new(CONSUMER_INFO)
            .with("destination", Object::destination(QUEUE, queue))
            .with("prefetch", 1);
        let consumer = block_on(connection.consume(info)).unwrap();
        let next = |connection: &mut Connection| {
            block_on(async { tokio::time::timeout(crate::DEADLINE, connection.event()).await })
                .unwrap()
                .unwrap()
        };
        let message = wait_for("a message comes", || {
            if let Event::Dispatch { message, .. } = next(&mut connection) { message } else { None }
        });
        then(connection, consumer, message);
    }

    pub fn ask_jolokia(&self, queue: &str, request: Value) -> Value {
        let bean = format!("{BROKER_BEAN},destinationType=Queue,destinationName={queue}");
        self.ask_bean(&bean, request)["value"].take()
    }

    /// Asks the broker's own bean, and expects success.
    pub fn manage(&self, request: Value) -> Value {
        let mut answer = self.ask_bean(BROKER_BEAN, request);
        assert_eq!(answer["status"], 200, "{answer}");
        answer["value"].take()
    }

    fn ask_bean(&self, bean: &str, mut request: Value) -> Value {
        request["mbean"] = bean.into();
        let request = crate::http()
            .post(format!("{}/", self.jolokia))
            .basic_auth("lab", Some("s3cret-pw"))
            .header("Origin", "http://localhost")
            .json(&request);
        block_on(async { request.send().await?.json::<Value>().await }).unwrap()
    }

    /// `None` if there is no such queue.
    pub fn attribute(&self, queue: &str, name: &str) -> Option<u64> {
        self.ask_jolokia(queue, json!({ "type": "read", "attribute": name })).as_u64()
    }

    pub fn depth(&self, queue: &str) -> u64 {
        self.attribute(queue, "QueueSize").unwrap_or(0)
    }

    #[track_caller]
    pub fn await_depth(&self, queue: &str, depth: u64) {
        wait_until(&format!("{queue} holds {depth}"), || self.depth(queue) == depth);
    }
}
