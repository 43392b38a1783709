//! Pages and API lists on a small vault and a large one, at rest and beside a capture.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use anyhow::Result;
use lazaret_lab::{Process, Vhost, block_on, free_port, http, wait_until};
use serde_json::{Value, json};

use super::{Bench, kill, measure, median, order, timed};

const TOKEN: &str = "bench";
const READERS: usize = 50;

struct Served {
    url: String,
    vhost: Vhost,
    /// Letters that each capture takes.
    batch: u64,
}

impl Served {
    fn try_get(&self, path: &str) -> Option<Value> {
        let request = http().get(format!("{}{path}", self.url)).bearer_auth(TOKEN);
        let page = block_on(async { request.send().await?.error_for_status()?.bytes().await }).ok()?;
        Some(if path.starts_with("/api") { serde_json::from_slice(&page).ok()? } else { Value::Null })
    }

    fn get(&self, path: &str) -> Value {
        self.try_get(path).unwrap_or_else(|| unreachable!("{path} failed"))
    }

    /// Each path's median time, over rounds for as long as `goes_on` says.
    fn time(&self, paths: &[String], mut goes_on: impl FnMut() -> bool) -> Vec<f64> {
        let mut times = vec![Vec::new(); paths.len()];
        while times[0].is_empty() || goes_on() {
            paths.iter().zip(&mut times).for_each(|(path, times)| times.push(timed(|| drop(self.get(path)))));
        }
        times.into_iter().map(median).collect()
    }

    /// Gives the capture's seconds. `beside` is told whether it is still running.
    fn capture<T: Send>(&self, beside: impl FnOnce(&(dyn Fn() -> bool + Sync)) -> T + Send) -> (f64, T) {
        kill(&self.vhost, (0..self.batch).map(order));
        let request = http()
            .post(format!("{}/api/v1/captures", self.url))
            .bearer_auth(TOKEN)
            .json(&json!({ "queue": "orders.dlq", "yes": true }));
        let job = block_on(async { request.send().await?.json::<Value>().await }).unwrap()["job"].take();
        let (path, is_running) = (format!("/api/v1/jobs/{job}"), AtomicBool::new(true));
        let outcome = std::thread::scope(|scope| {
            let other = scope.spawn(|| beside(&|| is_running.load(Ordering::Relaxed)));
            wait_until("the queue is empty", || self.vhost.depth("orders.dlq") == 0);
            is_running.store(false, Ordering::Relaxed);
            other.join().unwrap()
        });
        wait_until("the job is done", || self.get(&path)["state"] == "done");
        let [started, ended] = ["started_at", "ended_at"]
            .map(|end| self.get(&path)[end].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
        (ended.duration_since(started).as_secs_f64(), outcome)
    }
}

impl Bench {
    pub(super) fn console(&self, small: u64, large: u64) -> Result<()> {
        let (folder, mut figures, mut names) = (self.new_vault(), Vec::new(), Vec::new());
        for letters in [small, large] {
            let (vhost, vault, port) =
                (self.shop("quorum"), folder.path().join(letters.to_string()), free_port());
            kill(&vhost, (0..letters).map(order));
            measure(&mut self.lazaret(Some(&vhost), &vault, &["capture", "orders.dlq", "--yes"]))?;
            let mut serve = self.lazaret(Some(&vhost), &vault, &["serve", "--listen", &port.to_string()]);
            let _server = Process::spawn(serve.env("LAZARET_TOKEN", TOKEN), &folder.path().join("log"))?;
            let served = Served { url: format!("http://127.0.0.1:{port}"), vhost, batch: large / 10 };
            wait_until("it serves", || served.try_get("/").is_some());
            let class = served.get("/api/v1/classes")["classes"][1]["id"].take();
            let paths = "/ /classes /classes/CLASS /letters /letters?class=CLASS&cursor=L5000 /letters/L5000 /queue?queue=orders /jobs /alerts /history \
                         /api/v1/classes /api/v1/letters /api/v1/jobs /api/v1/history";
            names = paths.split_whitespace().collect();
            let paths: Vec<_> =
                names.iter().map(|path| path.replace("CLASS", class.as_str().unwrap())).collect();
            let mut rounds = 0..self.runs * 3;
            let at_rest = served.time(&paths, || rounds.next().is_some());
            figures.push([at_rest, served.capture(|is_running| served.time(&paths, is_running)).1]);
            if letters == large {
                self.readers(&served, &paths);
            }
        }
        println!("\nMilliseconds at {small} letters and at {large}: at rest, and beside a capture");
        for (index, name) in names.iter().enumerate() {
            let compared = [0, 1].map(|load| {
                let [few, many] = [0, 1].map(|size| figures[size][load][index] * 1e3);
                format!("{few:6.1} {many:6.1} {:5.2} times", many / few)
            });
            println!("  {name:36}{}", compared.join("   "));
        }
        Ok(())
    }

    fn readers(&self, served: &Served, paths: &[String]) {
        let (alone, ()) = served.capture(|_| {});
        let (read, pages) = served.capture(|is_running| {
            let (pages, started) = (AtomicU64::new(0), Instant::now());
            let read = |reader| {
                paths
                    .iter()
                    .cycle()
                    .skip(reader)
                    .take_while(|_| is_running())
                    .for_each(|path| _ = (served.get(path), pages.fetch_add(1, Ordering::Relaxed)))
            };
            std::thread::scope(|scope| (0..READERS).for_each(|reader| _ = scope.spawn(move || read(reader))));
            pages.into_inner() as f64 / started.elapsed().as_secs_f64()
        });
        println!(
            "A capture of {}: {alone:.2} s alone, {read:.2} s beside {READERS} readers of {pages:.0} pages a second: {:.0}% of its rate",
            served.batch,
            alone / read * 100.0
        );
    }
}
