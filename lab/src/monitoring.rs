//! A real Prometheus and Alertmanager, and a webhook's other end, all on loopback.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde_json::Value;
use tempfile::TempDir;

use crate::process::run;
use crate::{Process, block_on, free_port, install, wait_until};

fn prometheus_program() -> Result<PathBuf> {
    Ok(install::conda("prometheus", &["prometheus"])?.join("bin/prometheus"))
}

/// conda-forge's Prometheus comes without it.
fn promtool_program() -> Result<PathBuf> {
    Ok(install::development_package("promtool", "promtool")?.join("usr/bin/promtool"))
}

/// Gives the folder to run it in, and the program. Debian's build has the path of its templates compiled in,
/// so a copy gets a relative path of the same length, as conda does to relocate a program.
fn alertmanager() -> Result<(PathBuf, PathBuf)> {
    const PATHS: [&[u8]; 2] = [b"/usr/share/prometheus/", b"usr//share/prometheus/"];
    let root = install::development_package("alertmanager", "prometheus-alertmanager")?;
    let relocated = install::cached("alertmanager-relocated", |folder| {
        let mut bytes = std::fs::read(root.join("usr/bin/prometheus-alertmanager"))?;
        let mut from = 0;
        while let Some(found) = memchr::memmem::find(&bytes[from..], PATHS[0]) {
            from += found + PATHS[1].len();
            bytes[from - PATHS[1].len()..from].copy_from_slice(PATHS[1]);
        }
        Ok(File::options()
            .write(true)
            .create_new(true)
            .mode(0o755)
            .open(folder.join("alertmanager"))?
            .write_all(&bytes)?)
    })?;
    Ok((root, relocated.join("alertmanager")))
}

pub(crate) fn prepare() -> Result<()> {
    prometheus_program().and(promtool_program()).and(alertmanager()).map(drop)
}

/// The status and the body. `None` if nothing answers.
pub fn get(url: &str) -> Option<(u16, String)> {
    block_on(async {
        let response = crate::http().get(url).send().await.ok()?;
        Some((response.status().as_u16(), response.text().await.ok()?))
    })
}

#[track_caller]
pub fn promtool(folder: &Path, arguments: &[&str]) -> String {
    run(Command::new(promtool_program().unwrap()).current_dir(folder).args(arguments)).unwrap()
}

pub struct Server {
    _process: Process,
    _folder: TempDir,
    pub url: String,
}

impl Server {
    fn start(mut command: Command, config: &str, storage_option: &str) -> Self {
        let (folder, address) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
        let (root, output) = (folder.path().display(), folder.path().join("output"));
        std::fs::write(folder.path().join("config.yml"), config).unwrap();
        command.arg(format!("--config.file={root}/config.yml")).arg(format!("{storage_option}={root}/data"));
        let mut process =
            Process::spawn(command.arg(format!("--web.listen-address={address}")), &output).unwrap();
        let url = format!("http://{address}");
        wait_until("it is ready", || {
            assert!(!process.has_ended(), "{}", std::fs::read_to_string(&output).unwrap());
            get(&format!("{url}/-/ready")).is_some_and(|(status, _)| status == 200)
        });
        Self { _process: process, _folder: folder, url }
    }

    /// Scrapes `target` each second as the job `lazaret`, and evaluates `rules`.
    pub fn prometheus(target: &str, rules: &Path) -> Self {
        let config = serde_json::json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
            "rule_files": [rules],
            "scrape_configs": [{ "job_name": "lazaret", "static_configs": [{ "targets": [target] }] }],
        });
        Self::start(Command::new(prometheus_program().unwrap()), &config.to_string(), "--storage.tsdb.path")
    }

    pub fn alertmanager() -> Self {
        let (root, program) = alertmanager().unwrap();
        let mut command = Command::new(program);
        command.current_dir(root).arg("--cluster.listen-address=");
        Self::start(command, "route: {receiver: nobody}\nreceivers: [{name: nobody}]\n", "--storage.path")
    }

    pub fn json(&self, path: &str) -> Value {
        get(&format!("{}{path}", self.url))
            .and_then(|(_, body)| serde_json::from_str(&body).ok())
            .unwrap_or_default()
    }

    /// Prometheus's whole answer to an expression.
    pub fn query(&self, expression: &str) -> Value {
        let encoded = percent_encoding::utf8_percent_encode(expression, percent_encoding::NON_ALPHANUMERIC);
        self.json(&format!("/api/v1/query?query={encoded}"))
    }
}

#[derive(Debug, Clone)]
pub struct Post {
    /// The request line and the headers, in lower case.
    pub head: String,
    pub body: Value,
}

/// Takes POSTs for as long as the process lives.
pub struct Inbox {
    pub url: String,
    posts: Arc<Mutex<Vec<Post>>>,
}

impl Inbox {
    /// Answers the first requests with `refusals`, and keeps the later ones.
    pub fn start(refusals: &[u16]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let inbox = Self { url: format!("http://{}", listener.local_addr().unwrap()), posts: Arc::default() };
        let (posts, mut statuses) = (inbox.posts.clone(), Vec::from(refusals).into_iter());
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let mut reader = BufReader::new(&client);
                let lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let head = lines.collect::<Vec<_>>().join("\n").to_lowercase();
                let length =
                    head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let Ok(body) = serde_json::from_reader(reader.take(length.unwrap_or(0))) else { continue };
                let status = statuses.next().unwrap_or(200);
                posts.lock().unwrap().extend((status == 200).then_some(Post { head, body }));
                let _ =
                    write!(client, "HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
            }
        });
        inbox
    }

    pub fn posts(&self) -> Vec<Post> {
        self.posts.lock().unwrap().clone()
    }
}
