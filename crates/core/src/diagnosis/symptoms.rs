//! What an exception's name and message say about its cause.

use std::sync::LazyLock;

use regex::Regex;

/// The reader and the bytes disagree about the format.
const DESERIALIZATION: &str = r"(?x)
    (?:Json|JSON|Xml|XML|Yaml|SAX)\w*(?:Parse|Mapping|Decode|Reader|Syntax|Processing|Serialization)\w*(?:Exception|Error)
  | \bJsonException | JSON::ParserError | XMLStreamException
  | (?:MismatchedInput|InvalidFormat|UnrecognizedProperty|InvalidTypeId|InvalidDefinition|StreamRead)Exception
  | (?:MessageConversion|MessageFormat|MessageDeserialization|Deserialization|Serialization|Unmarshal)(?:Exception|Error)
  | (?:InvalidClass|ClassNotFound|StreamCorrupted|OptionalData|InvalidProtocolBuffer|AvroType|AvroRuntime)Exception
  | \b(?:Unicode)?DecodeError | UnpicklingError | ContentDisallowed
  | cannot\ unmarshal | in\ JSON\ at\ position | is\ not\ valid\ JSON | Unexpected\ end\ of\ JSON
  | (?:[Cc]annot|[Cc]ould\ not|[Ff]ailed\ to|[Uu]nable\ to)\ deserialize | Failed\ to\ build\ body\ from";

/// Something that the handler depends on did not answer.
const DOWNSTREAM: &str = r"(?xi)
    timeout(?:exception|error) | timed\ out | deadline.?exceeded | unavailable | unreachable | deadlock | throttl
  | connect(?:ion)?.?(?:exception|error|refused|reset|closed|failure|pool) | ECONN | ETIMEDOUT | broken\ pipe
  | socket(?:exception|error) | unknownhost | noroutetohost | could\ not\ connect | failed\ to\ connect
  | sql(?:transient|recoverable) | cannotgetjdbc | dataaccessresource | operationalerror | optimisticlock
  | resourceaccessexception | httpservererror | httprequestexception | bad\ gateway | too\ many\ (?:requests|connections)
  | circuit.?breaker | callnotpermitted";

/// The handler read the message, and tripped over what was in it.
const SHAPE: &str = r"(?xi)
    nullpointer | nullreference | argumentnull | keyerror | keynotfound | typeerror | attributeerror | valueerror
  | indexerror | outofbounds | outofrange | numberformat | \bformatexception | classcast | invalidcast
  | illegalargument | \bargument(?:exception|error) | validation | constraintviolation | arithmetic | zerodivision
  | dividebyzero | datetimeparse | nosuchelement | nomethoderror";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Symptom {
    Deserialization,
    Downstream,
    Shape,
}

static PATTERNS: LazyLock<Vec<(Symptom, Regex)>> = LazyLock::new(|| {
    let all = [
        (Symptom::Deserialization, DESERIALIZATION),
        (Symptom::Downstream, DOWNSTREAM),
        (Symptom::Shape, SHAPE),
    ];
    all.into_iter().filter_map(|(symptom, pattern)| Some((symptom, Regex::new(pattern).ok()?))).collect()
});

/// The type decides where it can, since a message may quote anything.
pub(super) fn symptom(exception_type: Option<&str>, message: Option<&str>) -> Option<Symptom> {
    let of =
        |text: &str| PATTERNS.iter().find(|(_, pattern)| pattern.is_match(text)).map(|(symptom, _)| *symptom);
    exception_type.and_then(of).or_else(|| of(message?))
}

/// The words in a line of a log that show one.
pub fn deserialization_error(line: &str) -> Option<&str> {
    Some(PATTERNS.first()?.1.find(line)?.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_exceptions_of_several_languages() {
        let cases = [
            (
                "com.fasterxml.jackson.core.JsonParseException",
                "Unexpected character",
                Some(Symptom::Deserialization),
            ),
            ("json.decoder.JSONDecodeError", "Expecting value", Some(Symptom::Deserialization)),
            ("", "json: cannot unmarshal string into Go struct field", Some(Symptom::Deserialization)),
            ("java.net.ConnectException", "Connection refused", Some(Symptom::Downstream)),
            ("java.lang.IllegalStateException", "Read timed out", Some(Symptom::Downstream)),
            ("System.NullReferenceException", "", Some(Symptom::Shape)),
            ("KeyError", "'connection refused'", Some(Symptom::Shape)),
            ("java.lang.IllegalStateException", "no stock", None),
        ];
        for (kind, message, expected) in cases {
            assert_eq!(symptom(Some(kind), Some(message)), expected, "{kind}");
        }
    }
}
