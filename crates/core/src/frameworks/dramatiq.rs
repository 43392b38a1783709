//! Dramatiq keeps everything in the body. Its last failure is a nack, so the traceback is the one before.

use super::{Framework, FreshStart, PLAIN, Report, json_body, opens_with, owned};
use crate::Message;

pub(super) static FRAMEWORK: Framework = Framework {
    name: "Dramatiq",
    recognise: |view| {
        opens_with(view, "queue_name")
            && view.body().windows(12).take(512).any(|key| key == b"\"actor_name\"")
    },
    read: |view| {
        let message = json_body(view);
        let queue = message["queue_name"].as_str().map(|queue| queue.strip_suffix(".DQ").unwrap_or(queue));
        Report {
            origin: queue.map(|queue| queue.to_owned().into()),
            routing_key: queue.map(|queue| queue.to_owned().into()),
            message_type: owned(&message["actor_name"]),
            stack_trace: owned(&message["options"]["traceback"]),
            retries: message["options"]["retries"].as_u64(),
            ..Report::default()
        }
    },
    fresh_start: |view| {
        let mut message = json_body(view);
        let Some(options) = message.get_mut("options").and_then(|options| options.as_object_mut()) else {
            return Ok(FreshStart::default());
        };
        options.retain(|name, _| !["traceback", "requeue_timestamp", "eta"].contains(&name.as_str()));
        options.entry("retries").and_modify(|retries| *retries = 0.into());
        let warning = options
            .contains_key("max_age")
            .then_some("Dramatiq will fail it again if it is past its max_age");
        let replacement = Some(Message { body: message.to_string().into(), ..view.message.clone() });
        Ok(FreshStart { replacement, warning, ..FreshStart::default() })
    },
    ..PLAIN
};
