//! Memory, and queries on a small vault and a large one.

use std::process::Command;

use anyhow::Result;
use lazaret_lab::Postgres;
use lazaret_lab::install::conda;

use super::{Bench, kill, measure, median, message_id, order};

impl Bench {
    fn typical(&self, mut command: impl FnMut() -> Command) -> Result<f64> {
        measure(&mut command())?;
        Ok(median((0..self.runs * 3).map(|_| Ok(measure(&mut command())?.time)).collect::<Result<_>>()?))
    }

    pub(super) fn capture_into_each(&self, letters: u64, server: &Postgres) -> Result<()> {
        let (orders, mut times): (Vec<_>, [Vec<_>; 2]) =
            ((0..letters).map(order).collect(), Default::default());
        for _ in 0..self.runs {
            let folder = self.new_vault();
            for (times, vault) in
                times.iter_mut().zip([folder.path().join("vault"), server.database().into()])
            {
                let vhost = self.shop("quorum");
                kill(&vhost, orders.iter().cloned());
                times.push(
                    measure(&mut self.lazaret(Some(&vhost), &vault, &["capture", "orders.dlq", "--yes"]))?
                        .time,
                );
            }
        }
        let [file, server] = times.map(|times| letters as f64 / median(times));
        println!(
            "\nCapture of {letters} letters, a second: SQLite {file:.0}, PostgreSQL {server:.0}, {:.0}%",
            100.0 * server / file
        );
        Ok(())
    }

    /// On SQLite, unless there is a `server`.
    pub(super) fn queries(&self, small: u64, large: u64, server: Option<&Postgres>) -> Result<()> {
        let tools = conda("search-tools", &["jq", "ripgrep"])?.join("bin");
        let (folder, wanted) = (self.new_vault(), message_id(small / 2));
        let queries: [&[&str]; 4] = [
            &["classes"],
            &["list"],
            &["list", "--origin", "orders", "--state", "captured"],
            &["show", &wanted],
        ];
        let mut times = Vec::new();
        for letters in [small, large] {
            let vault = server
                .map_or_else(|| folder.path().join(letters.to_string()), |server| server.database().into());
            let vhost = self.shop("quorum");
            let lazaret = |arguments: &[&str]| self.lazaret(Some(&vhost), &vault, arguments);
            kill(&vhost, (0..letters).map(order));
            let capture = measure(&mut lazaret(&["capture", "orders.dlq", "--yes"]))?;
            times.push(
                queries.iter().map(|query| self.typical(|| lazaret(query))).collect::<Result<Vec<_>>>()?,
            );

            let export = folder.path().join("export.jsonl").display().to_string();
            let exported = measure(&mut lazaret(&["export", "--output", &export, "--yes"]))?;
            let needle = format!("ord-{:09}", letters / 3);
            let tool = |name: &str, arguments: &[&str]| {
                let mut command = Command::new(tools.join(name));
                command.args(arguments).arg(&export);
                command
            };
            let search = self.typical(|| lazaret(&["list", "--search", &needle]))?;
            let ripgrep = self.typical(|| tool("rg", &["--ignore-case", "--fixed-strings", &needle]))?;
            let jq = measure(&mut tool("jq", &[&format!("select(.body | contains(\"{needle}\")) | .id")]))?
                .time
                .as_secs_f64();
            let replay = measure(&mut lazaret(&["replay", "--all", "--yes"]))?;

            println!("\n{letters} letters");
            for (name, measured) in [("capture", capture), ("replay", replay), ("export", exported)] {
                println!(
                    "  {name}: {:.2} s, at most {:.0} MB",
                    measured.time.as_secs_f64(),
                    measured.peak_megabytes
                );
            }
            println!(
                "  search {search:.3} s: {:.0} times as fast as jq ({jq:.2} s), {:.2} times ripgrep's time ({ripgrep:.3} s)",
                jq / search,
                search / ripgrep
            );
        }
        println!("\nAt {large} letters, against {small}");
        for (query, (few, many)) in queries.iter().zip(times[0].iter().zip(&times[1])) {
            println!(
                "  {}: {:.1} ms against {:.1} ms, {:.2} times",
                query.join(" "),
                many * 1e3,
                few * 1e3,
                many / few
            );
        }
        Ok(())
    }
}
