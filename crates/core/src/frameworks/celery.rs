//! Celery writes no failure on the message: only a task that rejects reaches a dead-letter queue.

use super::{Framework, FreshStart, PLAIN, Report, is_past, json_body, opens_with, owned};
use crate::{Message, View};

/// Protocol 1 has in the body what protocol 2 has in headers.
fn is_protocol_1(view: &View<'_>) -> bool {
    opens_with(view, "task") && json_body(view).get("kwargs").is_some()
}

pub(super) static FRAMEWORK: Framework = Framework {
    name: "Celery",
    recognise: |view| (view.text("task").is_some() && view.text("id").is_some()) || is_protocol_1(view),
    read: |view| match view.text("task") {
        Some(task) => {
            Report { message_type: Some(task), retries: view.count("retries"), ..Report::default() }
        }
        None => {
            let task = json_body(view);
            Report {
                message_type: owned(&task["task"]),
                retries: task["retries"].as_u64(),
                ..Report::default()
            }
        }
    },
    fresh_start: |view| {
        let mut fresh = FreshStart::default();
        let mut expires = view.text("expires");
        if view.text("task").is_some() {
            fresh.set.int("retries", 0);
        } else if let Some(task) = json_body(view).as_object_mut() {
            expires = task.get("expires").and_then(owned);
            task.insert("retries".into(), 0.into());
            let body = serde_json::to_vec(task).map_err(|_| "its Celery body cannot be written")?.into();
            fresh.replacement = Some(Message { body, ..view.message.clone() });
        }
        fresh.warning = is_past(expires).then_some("Celery will revoke it: its expires time has passed");
        Ok(fresh)
    },
    republishes: true,
    ..PLAIN
};
