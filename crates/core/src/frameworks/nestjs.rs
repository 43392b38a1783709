use super::{Framework, PLAIN, Report, json_body, opens_with, owned};

pub(super) static FRAMEWORK: Framework = Framework {
    name: "NestJS",
    recognise: |view| opens_with(view, "pattern") && json_body(view).get("data").is_some(),
    read: |view| {
        let pattern = &json_body(view)["pattern"];
        Report {
            message_type: owned(pattern).or_else(|| Some(pattern.to_string().into())),
            ..Report::default()
        }
    },
    ..PLAIN
};
