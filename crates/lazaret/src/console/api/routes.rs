//! Every operation of the API. Each is a command, whose options are its fields.

use crate::ops::access::Role::{self, Admin, Operator, Viewer};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::console) enum Paging {
    /// The command gives the whole list under this name.
    Whole(&'static str),
    /// The command gives the latest of this list, or those `--before` an id.
    Before(&'static str),
    /// The command prints letters, a line each, or those `--after` one.
    Letters,
}

#[derive(Debug, Clone, Copy)]
pub(in crate::console) struct Route {
    pub(in crate::console) name: &'static str,
    pub(in crate::console) is_get: bool,
    pub(in crate::console) path: &'static str,
    pub(in crate::console) role: Role,
    /// Its words, and any options that the route fixes.
    pub(in crate::console) command: &'static str,
    /// Options that it does not offer. Those that take a file are left out unless they are named below.
    pub(in crate::console) without: &'static [&'static str],
    /// Options whose file is sent as text.
    pub(in crate::console) uploads: &'static [&'static str],
    /// The option whose file is the answer, and that file's name.
    pub(in crate::console) download: Option<(&'static str, &'static str)>,
    pub(in crate::console) paging: Option<Paging>,
    pub(in crate::console) uses_broker: bool,
    pub(in crate::console) starts_job: bool,
    /// A second request would do it all again, so it takes an idempotency key.
    pub(in crate::console) must_not_repeat: bool,
    /// It takes `unmask`, which goes into the history.
    pub(in crate::console) unmasks: bool,
}

const fn get(name: &'static str, path: &'static str, command: &'static str) -> Route {
    Route {
        name,
        is_get: true,
        path,
        role: Viewer,
        command,
        without: &[],
        uploads: &[],
        download: None,
        paging: None,
        uses_broker: false,
        starts_job: false,
        must_not_repeat: false,
        unmasks: false,
    }
}

const fn post(name: &'static str, path: &'static str, command: &'static str, role: Role) -> Route {
    Route { is_get: false, role, ..get(name, path, command) }
}

impl Route {
    const fn once(self) -> Self {
        Self { must_not_repeat: true, ..self }
    }

    const fn on_broker(self) -> Self {
        Self { uses_broker: true, ..self }
    }

    const fn job(self) -> Self {
        Self { starts_job: true, ..self.on_broker().once() }
    }

    const fn paged(self, paging: Paging) -> Self {
        Self { paging: Some(paging), ..self }
    }

    const fn without(self, without: &'static [&'static str]) -> Self {
        Self { without, ..self }
    }

    const fn uploading(self, uploads: &'static [&'static str]) -> Self {
        Self { uploads, ..self }
    }

    const fn downloading(self, option: &'static str, name: &'static str) -> Self {
        Self { download: Some((option, name)), ..self }
    }

    const fn unmasking(self) -> Self {
        Self { unmasks: true, ..self }
    }

    pub(in crate::console) fn named(name: &str) -> Option<&'static Self> {
        ROUTES.iter().find(|route| route.name == name)
    }
}

#[rustfmt::skip]
pub(in crate::console) static ROUTES: &[Route] = &[
    get("queues", "/queues", "queues").on_broker().paged(Paging::Whole("queues")),
    post("peek", "/peek", "peek", Operator).on_broker().unmasking(),
    post("peek-export", "/peek/export", "peek", Operator).on_broker().downloading("output", "messages.jsonl"),
    post("protect", "/protect", "protect", Operator).on_broker(),
    post("unprotect", "/unprotect", "unprotect", Admin).on_broker(),
    post("capture", "/captures", "capture", Operator).job(),
    get("classes", "/classes", "classes").paged(Paging::Whole("classes")),
    post("compare", "/classes/compare", "classes", Operator).uploading(&["baseline"]),
    post("note", "/classes/{class}/note", "note", Operator),
    post("regroup", "/regroup", "regroup", Admin),
    get("letters", "/letters", "list").paged(Paging::Letters).without(&["all"]),
    get("letter", "/letters/{id}", "show").without(&["raw"]),
    post("unmask", "/letters/{id}/unmask", "show --unmask", Operator).without(&["raw"]),
    post("body", "/letters/{id}/body", "show --unmask --raw", Operator),
    post("replay", "/replays", "replay", Operator).job().uploading(&["plan"]).without(&["to_management"]),
    post("save-plan", "/replays/plan", "replay", Operator).on_broker().downloading("save_plan", "plan.json").without(&["to_management"]),
    post("restore", "/restores", "restore", Operator).job(),
    post("edit", "/edits", "edit", Operator).once().without(&["editor"]).unmasking(),
    post("settle", "/settle", "settle", Operator),
    post("archive", "/archive", "archive", Operator),
    post("prune", "/prune", "prune", Admin),
    post("export", "/export", "export", Operator).downloading("output", "letters").unmasking(),
    post("import", "/import", "import", Admin).uploading(&["file"]),
    get("jobs", "/jobs", "jobs list").paged(Paging::Before("jobs")),
    get("job", "/jobs/{job}", "jobs show"),
    post("pause", "/jobs/{job}/pause", "jobs pause", Operator),
    post("cancel", "/jobs/{job}/cancel", "jobs cancel", Operator),
    post("resume", "/jobs/{job}/resume", "jobs resume", Operator).job(),
    post("undo", "/jobs/{job}/undo", "jobs undo", Admin).on_broker(),
    get("vault", "/vault", "vault status"),
    post("verify", "/vault/verify", "vault verify", Admin),
    post("backup", "/vault/backup", "vault backup", Admin).downloading("file", "vault.db"),
    get("history", "/history", "history").paged(Paging::Before("history")),
    post("mark", "/marks", "mark", Operator),
    get("findings", "/findings", "check").on_broker().paged(Paging::Whole("findings")).without(&["fix", "set", "sarif", "client"]),
    post("check", "/check", "check", Viewer).on_broker().uploading(&["file"]).without(&["fix"]),
    post("patch", "/check/patch", "check --fix", Viewer).uploading(&["file"]).without(&["sarif", "all_vhosts", "queue"]),
    post("fix", "/fixes", "check --fix", Admin).job().without(&["set", "sarif", "all_vhosts", "queue", "broker_version", "client"]),
    get("rules", "/rules", "explain").without(&["rule"]),
    get("rule", "/rules/{rule}", "explain"),
    get("alerts", "/alerts", "alerts").paged(Paging::Whole("alerts")),
    post("silence", "/silences", "alerts silence", Operator),
    post("unsilence", "/silences/{id}/end", "alerts unsilence", Operator),
    post("test-alert", "/alerts/test", "alerts test", Operator),
    get("signals", "/signals", "signals").on_broker(),
    get("diagnose", "/diagnosis", "diagnose").on_broker().without(&["prometheus", "markdown", "for"]),
    post("diagnose-log", "/diagnosis", "diagnose", Operator).on_broker().uploading(&["log"]).without(&["prometheus", "markdown", "for"]),
    post("probe", "/probe", "probe", Admin).on_broker(),
    post("demo", "/demo", "demo", Admin).on_broker(),
    Route { role: Admin, ..get("tokens", "/tokens", "token list") },
    post("add-token", "/tokens", "token add", Admin),
    post("revoke", "/tokens/revoke", "token revoke", Admin),
];
