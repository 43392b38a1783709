//! The metric reference, from the registries that serve the metrics.

use crate::{hold_to, table};

fn section(command: &str, exposition: &str) -> String {
    let described =
        |prefix| exposition.lines().filter_map(move |line| line.strip_prefix(prefix)?.split_once(' '));
    let rows = described("# HELP ").zip(described("# TYPE ")).map(|((name, help), (_, kind))| {
        let ending = if kind == "counter" { "_total" } else { "" };
        vec![format!("`{name}{ending}`"), kind.into(), help.into()]
    });
    format!("\n## lazaret {command}\n{}", table(&["Metric", "Type", "Meaning"], rows))
}

#[test]
fn the_metric_reference_is_current() {
    let serve = section("serve", &lazaret::web::metric_descriptions().unwrap());
    hold_to("metrics.md", &(serve + &section("guard", &lazaret_proxy::Proxy::metric_descriptions())));
}
