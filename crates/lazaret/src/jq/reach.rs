//! Which fields of its input an expression can see, so that the others need not be made or sent.

use std::collections::BTreeSet;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::path::Part;

/// `None` unless it is sure: any form that is not known here may see the whole input.
pub(super) fn fields_seen_by(code: &str) -> Option<BTreeSet<String>> {
    let mut fields = BTreeSet::new();
    collect(&jaq_core::load::parse(code, |parser| parser.term())?, &mut fields).map(|()| fields)
}

fn collect(term: &Term<&str>, fields: &mut BTreeSet<String>) -> Option<()> {
    match term {
        Term::Num(_) | Term::Arr(None) | Term::Call("true" | "false" | "null", _) => Some(()),
        Term::Str(None, parts) => parts.iter().try_for_each(|part| match part {
            StrPart::Term(inner) => collect(inner, fields),
            _ => Some(()),
        }),
        // What follows a pipe sees only what comes out before it.
        Term::BinOp(first, BinaryOp::Pipe(None), _)
        | Term::Arr(Some(first))
        | Term::Neg(first)
        | Term::TryCatch(first, _) => collect(first, fields),
        Term::BinOp(
            left,
            BinaryOp::Comma
            | BinaryOp::Alt
            | BinaryOp::Or
            | BinaryOp::And
            | BinaryOp::Math(_)
            | BinaryOp::Cmp(_),
            right,
        ) => collect(left, fields).and_then(|()| collect(right, fields)),
        Term::Path(start, path) => {
            match (&**start, &path.0.first()?.0) {
                (Term::Id, Part::Index(Term::Str(None, name))) => match name[..] {
                    [StrPart::Str(name)] => _ = fields.insert(name.into()),
                    _ => return None,
                },
                (start, _) => collect(start, fields)?,
            }
            // An index is worked out from the input, and not from what it indexes.
            let indices = path.0.iter().flat_map(|(part, _)| match part {
                Part::Index(index) => [Some(index), None],
                Part::Range(from, to) => [from.as_ref(), to.as_ref()],
            });
            indices.flatten().try_for_each(|index| collect(index, fields))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_uses_of_fields_narrow_the_input() {
        let seen = |code| fields_seen_by(code).map(|fields| Vec::from_iter(fields).join(" "));
        for (code, fields) in [
            (r#".body.amount > 1 and .reason == "rejected""#, "body reason"),
            ("(.body | objects).amount == -7 // null", "body"),
            (".headers | keys | any(. == \"a\")", "headers"),
            (r#".body.items[.retries:.size]?, [."origin"], .body[.queue]"#, "body origin queue retries size"),
            (r#"try .body.a catch . == "\(.class)""#, "body class"),
        ] {
            assert_eq!(seen(code).as_deref(), Some(fields), "{code}");
        }
        for code in [
            ". | .body",
            "..",
            ".[]",
            ".[.reason]",
            r#"."bo\u0064y""#,
            r#".body == "\(.)""#,
            r#"@json "\(.id)""#,
            ".body[keys[0]]",
            "has(\"body\")",
            ".body = 1",
            ".id as $id | tostring",
            "def null: .; null",
        ] {
            assert_eq!(seen(code), None, "{code}");
        }
    }
}
