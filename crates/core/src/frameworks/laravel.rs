use lazaret_amqp::{Table, TableBuilder};

use super::{Framework, FreshStart, PLAIN, Report, json_body, owned};
use crate::View;
use crate::message::field_count;

fn own_table<'a>(view: &View<'a>) -> Table<'a> {
    view.headers().get("laravel").and_then(|field| field.table()).unwrap_or_default()
}

pub(super) static FRAMEWORK: Framework = Framework {
    name: "Laravel",
    signs: &["laravel"],
    read: |view| Report {
        message_type: owned(&json_body(view)["displayName"]),
        retries: own_table(view).get("attempts").and_then(field_count),
        ..Report::default()
    },
    fresh_start: |view| {
        let mut table = TableBuilder::default();
        for entry in own_table(view).filter(|entry| entry.name != b"attempts") {
            table.field(entry.name, entry.field);
        }
        let mut fresh = FreshStart::default();
        fresh.set.table("laravel", table.int("attempts", 0).as_table());
        Ok(fresh)
    },
    ..PLAIN
};
