//! Stack traces from Java, .NET, Python, Ruby, PHP and JavaScript.

use std::borrow::Cow;

use memchr::{memmem, memrchr2};

const PYTHON: &str = "Traceback (most recent call last):";
const JAVA_CAUSE: &str = "\nCaused by: ";
const DOTNET_CAUSE: &str = "---> ";

const LIBRARY_PREFIXES: &[&str] = &[
    "java.",
    "javax.",
    "jakarta.",
    "jdk.",
    "sun.",
    "com.sun.",
    "kotlin.",
    "scala.",
    "org.springframework.",
    "org.apache.",
    "org.hibernate.",
    "com.fasterxml.",
    "tools.jackson.",
    "com.rabbitmq.",
    "io.micrometer.",
    "reactor.",
    "System.",
    "Microsoft.",
    "Newtonsoft.",
    "MassTransit.",
    "NServiceBus.",
    "Rebus.",
    "EasyNetQ.",
    "Wolverine.",
    "Symfony\\",
];
const LIBRARY_PARTS: &[&str] = &[
    "site-packages",
    "dist-packages",
    "/lib/python",
    "/gems/",
    "/vendor/",
    "node_modules",
    "node:",
    "$$",
    "$Proxy",
];

/// The part of a trace that is about the first thing that went wrong, or in Python the last.
fn innermost(trace: &str) -> &str {
    [PYTHON, JAVA_CAUSE, DOTNET_CAUSE]
        .into_iter()
        .find_map(|mark| trace.get(memmem::find_iter(trace.as_bytes(), mark).last()? + mark.len()..))
        .unwrap_or(trace)
}

/// The type and the message of the exception.
pub(crate) fn exception(trace: &str) -> Option<(&str, &str)> {
    let line =
        innermost(trace).lines().find(|line| !line.is_empty() && !line.starts_with(char::is_whitespace))?;
    let (kind, message) = line.split_once(": ").unwrap_or((line.trim_end(), ""));
    // .NET puts an error code between the two.
    let kind = kind.split_once(" (").map_or(kind, |(kind, _)| kind);
    let is_name = |character: char| character.is_alphanumeric() || "._$\\:`+<>".contains(character);
    kind.chars().all(is_name).then_some((kind, message.trim_end()))
}

fn file_name(path: &str) -> &str {
    memrchr2(b'/', b'\\', path.as_bytes()).and_then(|at| path.get(at + 1..)).unwrap_or(path)
}

fn frame(line: &str) -> Option<String> {
    let line = line.trim();
    let name: Cow<'_, str> = if let Some(call) = line.strip_prefix("at ") {
        // Java puts a module in front, and JavaScript has bare paths.
        file_name(call.split('(').next()?.trim()).into()
    } else if let Some(python) = line.strip_prefix("File \"") {
        format!("{}:{}", file_name(python.split('"').next()?), python.rsplit_once(", in ")?.1).into()
    } else if let Some(php) = line.strip_prefix('#') {
        php.split_once(": ")?.1.split('(').next()?.into()
    } else {
        let (place, method) = line.split_once(":in ")?;
        format!("{}:{}", file_name(place.split(':').next()?), method.trim_matches(['`', '\''])).into()
    };
    let is_library = LIBRARY_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || LIBRARY_PARTS.iter().any(|part| line.contains(part));
    // Digits number lambdas and lines, and change with every build.
    (!is_library).then(|| name.replace(|character: char| character.is_ascii_digit(), ""))
}

/// The innermost `count` frames of the application's own code.
pub(crate) fn application_frames(trace: &str, count: usize) -> Vec<String> {
    let inner = innermost(trace);
    if memmem::find(trace.as_bytes(), PYTHON.as_bytes()).is_some() {
        return inner.lines().rev().filter_map(frame).take(count).collect();
    }
    let frames = |text: &str| text.lines().filter_map(frame).take(count).collect::<Vec<_>>();
    // Java leaves out of a cause the frames that it shares with its wrapper.
    Some(frames(inner)).filter(|found| !found.is_empty()).unwrap_or_else(|| frames(trace))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_root_cause_and_the_applications_frames() {
        let java = "org.springframework.Wrapped: Listener threw\n\tat org.springframework.A.b(A.java:1)\n\
            Caused by: java.lang.NumberFormatException: For input: \"x\"\n\
            \tat java.base/java.lang.Integer.parseInt(Integer.java:6)\n\tat shop.Cart.lambda$sum$0(Cart.java:12)\n";
        let dotnet = "System.AggregateException: One ---> Npgsql.PgException (0x80004005): closed\n   \
            at Shop.Saver.Save(Order o) in C:\\src\\Saver.cs:line 4\n   at MassTransit.Pipe.Send()";
        let python = "Traceback (most recent call last):\n  File \"/app/jobs.py\", line 3, in run\n    pay(x)\n  \
            File \"/app/pay.py\", line 9, in pay\n    x['id']\n  File \"/v/site-packages/d.py\", line 1, in get\nKeyError: 'id'\n";
        let cases = [
            (java, ("java.lang.NumberFormatException", "For input: \"x\""), vec!["shop.Cart.lambda$sum$"]),
            (dotnet, ("Npgsql.PgException", "closed"), vec!["Shop.Saver.Save"]),
            (python, ("KeyError", "'id'"), vec!["pay.py:pay", "jobs.py:run"]),
        ];
        for (trace, thrown, frames) in cases {
            assert_eq!(exception(trace), Some(thrown));
            assert_eq!(application_frames(trace, 3), frames);
        }
    }
}
