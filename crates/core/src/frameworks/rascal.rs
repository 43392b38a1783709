use lazaret_amqp::{Field, Table, TableBuilder};

use super::{Framework, FreshStart, PLAIN, Report};
use crate::View;
use crate::message::{field_count, field_text};

fn own_table<'a>(view: &View<'a>) -> Table<'a> {
    view.headers().get("rascal").and_then(Field::table).unwrap_or_default()
}

/// Rascal sets `recovery.<queue>.republished` by path, so a queue name with dots nests further.
fn republished(table: Table<'_>, depth: usize) -> Option<u64> {
    let mut nested = table.filter_map(|entry| entry.field.table()).filter(|_| depth < 16);
    table
        .get("republished")
        .and_then(field_count)
        .or_else(|| nested.find_map(|table| republished(table, depth + 1)))
}

pub(super) static FRAMEWORK: Framework = Framework {
    name: "Rascal",
    signs: &["rascal"],
    read: |view| {
        let rascal = own_table(view);
        let error = rascal.get("error").and_then(Field::table).unwrap_or_default();
        Report {
            origin: rascal.get("originalQueue").and_then(field_text),
            exchange: rascal.get("originalExchange").and_then(field_text),
            routing_key: rascal.get("originalRoutingKey").and_then(field_text),
            exception_type: error.get("code").and_then(field_text),
            exception_message: error.get("message").and_then(field_text),
            retries: republished(rascal, 0).or_else(|| rascal.get("redeliveries").and_then(field_count)),
            ..Report::default()
        }
    },
    // With `x-death` gone, a leftover `recovery` table makes Rascal dead-letter the message at once.
    fresh_start: |view| {
        let mut kept = TableBuilder::default();
        for entry in own_table(view).filter(|entry| !matches!(entry.name, b"recovery" | b"error")) {
            kept.field(entry.name, entry.field);
        }
        let mut fresh = FreshStart::default();
        fresh.set.table("rascal", kept.as_table());
        Ok(fresh)
    },
    ..PLAIN
};
