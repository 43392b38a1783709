//! Pages and API lists on a small vault and a large one, at rest and beside a capture.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use anyhow::Result;
use lazaret_lab::Vhost;
use serde_json::json;

use crate::letters::Letters;
use crate::measure::{measure, median, timed};
use crate::served::Served;
use crate::shop::{self, CAPTURE, DEAD};
use crate::{Bench, Store};

const READERS: usize = 50;
const PATHS: &str = "/ /classes /classes/CLASS /letters /letters?class=CLASS&cursor=L5000 /letters/L5000 /queue?queue=orders \
                     /jobs /alerts /history /api/v1/classes /api/v1/letters /api/v1/jobs /api/v1/history";

struct Console {
    served: Served,
    vhost: Vhost,
    paths: Vec<String>,
    /// What each capture takes.
    batch: Letters,
}

impl Console {
    /// Each path's median time, over rounds for as long as `goes_on` says.
    fn time(&self, mut goes_on: impl FnMut() -> bool) -> Vec<f64> {
        let mut times = vec![Vec::new(); self.paths.len()];
        while times[0].is_empty() || goes_on() {
            for (path, times) in self.paths.iter().zip(&mut times) {
                times.push(timed(|| drop(self.served.get(path))));
            }
        }
        times.into_iter().map(median).collect()
    }

    /// Gives the capture's seconds. `beside` is told whether it is still running.
    fn capture<T: Send>(&self, beside: impl FnOnce(&(dyn Fn() -> bool + Sync)) -> T + Send) -> (f64, T) {
        shop::kill(&self.vhost, self.batch.all());
        let is_running = AtomicBool::new(true);
        std::thread::scope(|scope| {
            let other = scope.spawn(|| beside(&|| is_running.load(Ordering::Relaxed)));
            let seconds = self.served.run_job("captures", json!({ "queue": DEAD })).seconds;
            is_running.store(false, Ordering::Relaxed);
            (seconds, other.join().unwrap())
        })
    }

    fn readers(&self) {
        let (alone, ()) = self.capture(|_| {});
        let (read, pages) = self.capture(|is_running| {
            let (pages, started) = (AtomicU64::new(0), Instant::now());
            let read = |reader| {
                for path in self.paths.iter().cycle().skip(reader).take_while(|_| is_running()) {
                    self.served.get(path);
                    pages.fetch_add(1, Ordering::Relaxed);
                }
            };
            std::thread::scope(|scope| (0..READERS).for_each(|reader| _ = scope.spawn(move || read(reader))));
            pages.into_inner() as f64 / started.elapsed().as_secs_f64()
        });
        println!(
            "A capture of {}: {alone:.2} s alone, {read:.2} s beside {READERS} readers of {pages:.0} pages a second: {:.0}% of its rate",
            self.batch.count,
            alone / read * 100.0
        );
    }
}

impl Bench {
    pub(crate) fn console(&self, small: u64, large: u64) -> Result<()> {
        self.stores().try_for_each(|store| self.console_on(store, small, large))
    }

    fn console_on(&self, store: Store, small: u64, large: u64) -> Result<()> {
        let mut figures = Vec::new();
        println!("\nThe console on {store:?}");
        for letters in [small, large] {
            let (vhost, vault) = (shop::open(&self.node.broker, "classic"), self.new_vault(store));
            let lazaret = |arguments: &[&str]| self.lazaret(Some(&vhost), &vault.place, arguments);
            shop::kill(&vhost, Letters::orders(letters).all());
            measure(&mut lazaret(CAPTURE))?;
            let served = Served::start(lazaret)?;
            let class = served.get("/api/v1/classes")["classes"][1]["id"].take();
            let paths = PATHS.replace("CLASS", class.as_str().unwrap()).split(' ').map(Into::into).collect();
            let console = Console { served, vhost, paths, batch: Letters::orders(large / 10) };
            let mut rounds = 0..self.runs * 3;
            let at_rest = console.time(|| rounds.next().is_some());
            figures.push([at_rest, console.capture(|is_running| console.time(is_running)).1]);
            if letters == large {
                console.readers();
            }
        }
        println!("Milliseconds at {small} letters and at {large}: at rest, and beside a capture");
        for (index, name) in PATHS.split(' ').enumerate() {
            let compared = [0, 1].map(|load| {
                let [few, many] = [0, 1].map(|size| figures[size][load][index] * 1e3);
                format!("{few:6.1} {many:6.1} {:5.2} times", many / few)
            });
            println!("  {name:36}{}", compared.join("   "));
        }
        Ok(())
    }
}
