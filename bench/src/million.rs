//! Memory, growth and queries, up to a large vault.

use anyhow::Result;

use crate::commands::peer;
use crate::letters::{Letters, message_id, order_id};
use crate::measure::{Cost, cost, measure, repeat};
use crate::shop::{self, CAPTURE, REPLAY};
use crate::{Bench, Store};

const ROWS: [&str; 11] = [
    "capture",
    "classes",
    "list",
    "list, by origin and state",
    "show, by message id",
    "export",
    "list --search",
    "ripgrep over the export",
    "jq over the export",
    "replay",
    "a bare publisher",
];

impl Bench {
    /// Shows how the broker itself slows as its queue grows.
    fn publish_bare(&self, letters: u64) -> Cost {
        let (vhost, some) =
            (shop::open(&self.node.broker, "quorum"), Vec::from_iter(Letters::orders(10_000).all()));
        cost(|| vhost.publish(some.iter().cloned().cycle().take(letters as usize)))
    }

    fn time_vault_of(&self, letters: u64, store: Store) -> Result<[Cost; ROWS.len()]> {
        let (vhost, vault) = (shop::open(&self.node.broker, "quorum"), self.new_vault(store));
        let lazaret = |arguments: &[&str]| self.lazaret(Some(&vhost), &vault.place, arguments);
        let query = |arguments: &[&str]| repeat(self.runs * 3, || lazaret(arguments));
        let (export, needle) = (vault.folder.path().join("export.jsonl"), order_id(letters / 3));
        let (ripgrep, jq) = (peer("rg")?, peer("jq")?);
        shop::kill(&vhost, Letters::orders(letters).all());
        Ok([
            measure(&mut lazaret(CAPTURE))?,
            query(&["classes"])?,
            query(&["list"])?,
            query(&["list", "--origin", shop::WORK, "--state", "captured"])?,
            query(&["show", &message_id(letters / 2)])?,
            measure(&mut lazaret(&["export", "--output", &export.to_string_lossy(), "--yes"]))?,
            repeat(self.runs, || lazaret(&["list", "--search", &needle]))?,
            repeat(self.runs, || {
                ripgrep(&["--count", "--ignore-case", "--fixed-strings", &needle], &export)
            })?,
            measure(&mut jq(&[&format!("select(.body | contains(\"{needle}\")) | .id")], &export))?,
            measure(&mut lazaret(REPLAY))?,
            {
                drop(vhost);
                self.publish_bare(letters)
            },
        ])
    }

    pub(crate) fn large_vault(&self, letters: u64) -> Result<()> {
        for store in self.stores() {
            let sizes = [letters / 10, letters, letters * 10];
            let costs =
                sizes.iter().map(|size| self.time_vault_of(*size, store)).collect::<Result<Vec<_>>>()?;
            println!(
                "\n| {store:?}, seconds | {} | {} | {} | Last against middle | MB |",
                sizes[0], sizes[1], sizes[2]
            );
            for (row, name) in ROWS.into_iter().enumerate() {
                let [few, some, many] = [0, 1, 2].map(|size| costs[size][row].seconds);
                let megabytes = costs[2][row].megabytes;
                println!(
                    "| {name} | {few:.3} | {some:.3} | {many:.3} | {:.1} | {megabytes:.0} |",
                    many / some
                );
            }
        }
        Ok(())
    }
}
