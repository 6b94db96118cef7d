use proptest::prelude::*;
use serde_json::Value;

use super::{body, seeded};
use crate::protocol::{Dialect, json::Json, limits, python_repr, round};

fn spelled(text: &str, dialect: Dialect) -> Option<String> {
    Json::parse(text.as_bytes(), dialect).ok().map(|value| value.to_string())
}

/// The right side is what Python 3.11 prints for `json.dumps(json.loads(left), ensure_ascii=False)`.
#[test]
fn values_are_spelled_as_python_spells_them() {
    let cases = [
        (r#" { "b":1,"a" :[ ],"b":{ }} "#, r#"{"b": {}, "a": []}"#),
        ("[true,false,null,-0,-0.0,0e0]", "[true, false, null, 0, -0.0, 0.0]"),
        ("[1.50,1E5,0.0001,0.00001,15e-8]", "[1.5, 100000.0, 0.0001, 1e-05, 1.5e-07]"),
        ("[9999999999999998.0,1e16,1.25e100,5e-324]", "[9999999999999998.0, 1e+16, 1.25e+100, 5e-324]"),
        ("[1e999,-1e999,1e-999]", "[Infinity, -Infinity, 0.0]"),
        ("-123456789012345678901234567890", "-123456789012345678901234567890"),
        (r#""\/\u00e9\ud83d\ude42\u007f\u001F\b\f\n\r\t\"\\""#, "\"/é🙂\x7f\\u001f\\b\\f\\n\\r\\t\\\"\\\\\""),
    ];
    for (sent, read) in cases {
        assert_eq!(spelled(sent, Dialect::Jev).as_deref(), Some(read));
    }
}

#[test]
fn what_is_not_json_is_refused() {
    let cases = ["", "[1,]", "{\"a\":1,}", "{1:2}", "01", "1.", ".5", "+1", "1e", "-", "nul", "[1] 2", "'a'"];
    for text in cases.into_iter().chain(["\"\n\"", r#""\x""#, r#""\u+123""#, r#""\u12é""#, "\"a", "\"\\"]) {
        assert_eq!(spelled(text, Dialect::Jev), None, "{text}");
    }
}

#[test]
fn the_dialects_differ_where_python_is_stricter_or_laxer() {
    let halves = r#""a\ud83d b\ude42\ud83d\u0041""#;
    assert_eq!(spelled(halves, Dialect::Jev).unwrap(), "\"a\u{fffd} b\u{fffd}\u{fffd}A\"");
    assert_eq!(spelled(halves, Dialect::Laya), None);
    assert_eq!(spelled("[NaN,-Infinity]", Dialect::Jev), None);
    assert_eq!(spelled("[NaN,-Infinity]", Dialect::Laya).unwrap(), "[NaN, -Infinity]");
    assert_eq!(spelled("\u{feff}1", Dialect::Jev).unwrap(), "1");
    assert_eq!(Json::parse(b"\xff\xfe1\0", Dialect::Laya), Ok(Json::Integer(1)));
    assert!(Json::parse(b"\xff\xfe1\0", Dialect::Jev).unwrap_err().message.contains("UTF-8"));
}

#[test]
fn nesting_is_refused_just_past_its_limit() {
    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    assert!(spelled(&nested(limits::DEPTH), Dialect::Jev).is_some());
    assert!(spelled(&nested(limits::DEPTH + 1), Dialect::Jev).is_none());
}

#[test]
fn strings_are_quoted_and_fractions_rounded_as_python_does() {
    assert_eq!(python_repr("it's"), r#""it's""#);
    assert_eq!(python_repr("'\"\\\n\0"), r#"'\'"\\\n\x00'"#);
    assert_eq!(python_repr("é e\u{301}\u{a0}\u{200b}🙂"), "'é e\u{301}\\xa0\\u200b🙂'");
    assert_eq!([0.03125, 0.09375, 0.00005, 0.00015].map(round), [0.0312, 0.0938, 0.0001, 0.0001]);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_reader_agrees_with_serde_json(body in body()) {
        match (Json::parse(&body, Dialect::Jev), serde_json::from_slice::<Value>(&body)) {
            (Ok(ours), Ok(theirs)) => {
                // Only an integer's `-0` reads differently, as it does in Python.
                let same = serde_json::from_str::<Value>(&ours.to_string()).unwrap() == theirs;
                prop_assert!(same || body.windows(2).any(|pair| pair == b"-0"));
            }
            (Ok(_), Err(error)) => {
                let allowed = ["surrogate", "hex escape", "out of range"];
                prop_assert!(allowed.iter().any(|cause| error.to_string().contains(cause)), "{error}");
            }
            (Err(error), theirs) => prop_assert!(theirs.is_err(), "{error}"),
        }
    }
}
