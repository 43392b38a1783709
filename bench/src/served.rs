//! A running `lazaret serve`, and calls to it.

use std::process::{Child, Command, Stdio};

use anyhow::Result;
use lazaret_lab::{block_on, free_port, http, wait_until};
use serde_json::Value;

use crate::measure::{Cost, cost, peak_megabytes};

const TOKEN: &str = "bench";

/// Ends when dropped.
pub(crate) struct Served {
    server: Child,
    url: String,
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = (self.server.kill(), self.server.wait());
    }
}

impl Served {
    pub(crate) fn start(lazaret: impl Fn(&[&str]) -> Command) -> Result<Self> {
        let port = free_port().to_string();
        let mut serve = lazaret(&["serve", "--listen", &port]);
        let server = serve.env("LAZARET_TOKEN", TOKEN).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let served = Self { server, url: format!("http://127.0.0.1:{port}") };
        wait_until("it serves", || served.try_get("/").is_some());
        Ok(served)
    }

    fn try_get(&self, path: &str) -> Option<Value> {
        let request = http().get(format!("{}{path}", self.url)).bearer_auth(TOKEN);
        let page = block_on(async { request.send().await?.error_for_status()?.bytes().await }).ok()?;
        Some(if path.starts_with("/api") { serde_json::from_slice(&page).ok()? } else { Value::Null })
    }

    pub(crate) fn get(&self, path: &str) -> Value {
        self.try_get(path).unwrap_or_else(|| unreachable!("{path} failed"))
    }

    /// From the request to the end of the job that it starts.
    pub(crate) fn run_job(&self, path: &str, mut body: Value) -> Cost {
        body["yes"] = true.into();
        let request = http().post(format!("{}/api/v1/{path}", self.url)).bearer_auth(TOKEN).json(&body);
        let mut job = Value::Null;
        let cost = cost(|| {
            let started = block_on(async { request.send().await?.json::<Value>().await }).unwrap();
            wait_until("the job has ended", || {
                job = self.get(&format!("/api/v1/jobs/{}", started["job"]));
                job["state"] != "running"
            });
        });
        assert_eq!(job["state"], "done", "{job}");
        Cost { megabytes: peak_megabytes(self.server.id()).unwrap(), ..cost }
    }
}
