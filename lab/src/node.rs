//! One RabbitMQ node on loopback, with a folder and ports of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::process::run;
use crate::{Broker, Process, certificates, data_folder, free_port, install};

const START_WITHIN: Duration = Duration::from_secs(180);
const PLUGINS: &str =
    "[rabbitmq_management,rabbitmq_prometheus,rabbitmq_shovel,rabbitmq_auth_mechanism_ssl].";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Series {
    V3_13,
    V4_2,
    /// Or later: whatever the distribution's development suite has.
    V4_3,
}

impl Series {
    pub const ALL: [Self; 3] = [Self::V4_3, Self::V4_2, Self::V3_13];

    pub fn of(version: (u32, u32)) -> Self {
        match version {
            (3, _) => Self::V3_13,
            (4, ..=2) => Self::V4_2,
            _ => Self::V4_3,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::V3_13 => "3.13",
            Self::V4_2 => "4.2",
            Self::V4_3 => "4.3",
        }
    }

    /// Gives Erlang's `bin` and RabbitMQ's `sbin`.
    pub fn install(self) -> Result<[PathBuf; 2]> {
        let name = format!("rabbitmq-{}", self.name());
        if self != Self::V4_3 {
            let prefix = install::conda(&name, &[&format!("rabbitmq-server {}.*", self.name())])?;
            return Ok([prefix.join("bin"), prefix.join("lib/rabbitmq/sbin")]);
        }
        let releases = install::development_package(&name, "rabbitmq-server")?.join("usr/lib/rabbitmq/lib");
        let release = fs::read_dir(&releases)?.next().context("the package holds no release")??.path();
        Ok([install::conda("erlang-29", &["erlang 29.0.*"])?.join("bin"), release.join("sbin")])
    }
}

pub struct Node {
    server: Option<Process>,
    _port_mapper: Process,
    folder: TempDir,
    programs: [PathBuf; 2],
    pub(crate) environment: Vec<(&'static str, String)>,
    pub broker: Broker,
    pub tls_port: u16,
    pub https_port: u16,
}

impl Node {
    /// `settings` are added to its `rabbitmq.conf`.
    pub fn start(series: Series, settings: &str) -> Result<Self> {
        let mut node = Self::prepare(series, settings)?;
        node.boot()?;
        let found = Series::of(node.broker.version());
        ensure!(
            found == series,
            "wanted RabbitMQ {}, but the package has {:?}; see docs/development.md",
            series.name(),
            node.broker.version()
        );
        Ok(node)
    }

    pub(crate) fn prepare(series: Series, settings: &str) -> Result<Self> {
        let programs = series.install()?;
        let folder = data_folder()?;
        let root = folder.path().display().to_string();
        let [amqp, http, tls_port, https_port, distribution, mapper, metrics] = [(); 7].map(|()| free_port());
        certificates::write(folder.path())?;
        let tls = |prefix: &str| {
            format!(
                "{prefix}.cacertfile = {root}/ca.pem\n{prefix}.certfile = {root}/server.pem\n{prefix}.keyfile = {root}/server.key"
            )
        };
        let config = format!(
            "listeners.tcp.1 = 127.0.0.1:{amqp}\nlisteners.ssl.1 = 127.0.0.1:{tls_port}\n{}\n\
             ssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = false\nssl_cert_login_from = common_name\n\
             auth_mechanisms.1 = PLAIN\nauth_mechanisms.2 = EXTERNAL\n\
             management.tcp.ip = 127.0.0.1\nmanagement.tcp.port = {http}\n\
             management.ssl.ip = 127.0.0.1\nmanagement.ssl.port = {https_port}\n{}\n\
             prometheus.tcp.ip = 127.0.0.1\nprometheus.tcp.port = {metrics}\n\
             distribution.listener.interface = 127.0.0.1\ncluster_name = lab-{amqp}\n{settings}\n",
            tls("ssl_options"),
            tls("management.ssl"),
        );
        fs::write(folder.path().join("rabbitmq.conf"), config)?;
        fs::write(folder.path().join("plugins"), PLUGINS)?;
        let environment = vec![
            ("PATH", format!("{}:/usr/bin:/bin", programs[0].display())),
            ("HOME", root.clone()),
            ("LANG", "C.UTF-8".into()),
            ("ERL_EPMD_PORT", mapper.to_string()),
            ("ERL_EPMD_ADDRESS", "127.0.0.1".into()),
            ("RABBITMQ_NODENAME", format!("lab{amqp}@localhost")),
            ("RABBITMQ_DIST_PORT", distribution.to_string()),
            ("RABBITMQ_CONF_ENV_FILE", format!("{root}/none")),
            ("RABBITMQ_CONFIG_FILE", format!("{root}/rabbitmq.conf")),
            ("RABBITMQ_ADVANCED_CONFIG_FILE", format!("{root}/advanced.config")),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", format!("{root}/plugins")),
            ("RABBITMQ_MNESIA_BASE", format!("{root}/data")),
            ("RABBITMQ_LOG_BASE", format!("{root}/log")),
            // Without these, an idle node spins and takes the cores from the tests.
            ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "+sbwt none +sbwtdcpu none +sbwtdio none".into()),
            ("RABBITMQ_CTL_ERL_ARGS", "-kernel inet_dist_use_interface {127,0,0,1}".into()),
        ];
        let port_mapper = Process::spawn(
            Command::new(programs[0].join("epmd")).envs(environment.clone()),
            &folder.path().join("output"),
        )?;
        let broker =
            Broker::new(&format!("amqp://guest:guest@127.0.0.1:{amqp}"), &format!("http://127.0.0.1:{http}"));
        Ok(Self {
            server: None,
            _port_mapper: port_mapper,
            folder,
            programs,
            environment,
            broker,
            tls_port,
            https_port,
        })
    }

    pub(crate) fn variable(&self, name: &str) -> &str {
        &self.environment.iter().rfind(|(own, _)| *own == name).unwrap().1
    }

    pub fn name(&self) -> &str {
        self.variable("RABBITMQ_NODENAME")
    }

    /// Without a vhost.
    pub fn url(&self) -> String {
        format!("amqp://guest:guest@{}", self.broker.endpoint.address())
    }

    /// Holds `ca.pem`, `client.pem` and `client.key`.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs[1].join(program));
        command.envs(self.environment.clone()).current_dir(self.folder());
        command
    }

    pub fn boot(&mut self) -> Result<()> {
        let (output, deadline) = (self.folder().join("output"), Instant::now() + START_WITHIN);
        let mut server = Process::spawn(&self.command("rabbitmq-server"), &output)?;
        while !self.broker.is_up() {
            if server.has_ended() || Instant::now() > deadline {
                bail!("RabbitMQ did not start:\n{}", fs::read_to_string(output)?);
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        self.server = Some(server);
        Ok(())
    }

    /// As `kill -9`.
    pub fn kill(&mut self) {
        self.server = None;
    }

    pub fn control(&self, arguments: &[&str]) -> String {
        run(self.command("rabbitmqctl").args(arguments)).unwrap()
    }

    /// Applies `module function [arguments]` on the node. It takes milliseconds, where `rabbitmqctl` takes a second.
    pub fn apply(&self, call: &str) -> String {
        let mut erl_call = Command::new(self.programs[0].join("../lib/erlang/bin/erl_call"));
        let address = format!("127.0.0.1:{}", self.variable("RABBITMQ_DIST_PORT"));
        erl_call.args(["-address", &address, "-R", "-a", call]).env("HOME", self.folder());
        run(&mut erl_call).unwrap()
    }

    /// Runs a shell command in which `rabbitmqctl` is this node's.
    pub fn shell(&self, script: &str) -> String {
        let path = format!("{}:{}", self.programs[1].display(), self.environment[0].1);
        run(Command::new("sh").args(["-ec", script]).envs(self.environment.clone()).env("PATH", path))
            .unwrap()
    }
}
