//! JSON as Python writes it, with bare `NaN` and `Infinity`.
//!
//! `serde_json::Value` cannot hold those, so each is kept as a marked string and written back as it came.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::element::Scalar;
use crate::error::{Result, error};
use crate::limits;
use crate::shared::Identical;

const TOO_DEEP: &str = "too deep";
const MARK: &str = "\0bare number ";
const ESCAPED_MARK: &str = "\"\\u0000bare number ";

pub(crate) fn parse(bytes: &[u8]) -> Result<Value> {
    let malformed = |cause: &dyn fmt::Display| error!(InvalidMetadata, "not valid JSON: {cause}");
    let text = std::str::from_utf8(bytes).map_err(|cause| malformed(&cause))?;
    match json5::from_str(&without_integer_minus_zero(text)) {
        Ok(Document(value)) => Ok(value),
        Err(cause) if cause.to_string().starts_with(TOO_DEEP) => {
            limits::METADATA_NESTING.check(limits::METADATA_NESTING.max + 1).and(Err(malformed(&cause)))
        }
        Err(cause) => Err(malformed(&cause)),
    }
}

/// Python reads `-0` as the integer 0, and the parser here would make it the float -0.0.
fn without_integer_minus_zero(text: &str) -> Cow<'_, str> {
    let mut cleaned = Cow::Borrowed(text);
    let mut in_string = false;
    let mut is_escaped = false;
    for (position, byte) in text.bytes().enumerate() {
        let starts_a_value = || text[..position].trim_end().ends_with([':', ',', '[']);
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => in_string = !in_string,
            b'-' if !in_string && starts_a_value() => {
                let rest = text[position..].strip_prefix("-0");
                if rest.is_some_and(|rest| rest.trim_start().starts_with([',', ']', '}'])) {
                    cleaned.to_mut().replace_range(position..=position, " ");
                }
            }
            _ => {}
        }
    }
    cleaned
}

pub(crate) fn to_bytes(value: &Value) -> Vec<u8> {
    let text = format!("{value:#}\n");
    let mut parts = text.split(ESCAPED_MARK);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, rest| text + &rest.replacen('"', "", 1)).into_bytes()
}

/// A number in any of JSON's spellings, or a string such as `"NaN"` or `"-9999"`.
pub(crate) fn number(value: &Value) -> Option<Scalar> {
    match value {
        Value::Bool(truth) => Some(Scalar::Int((*truth).into())),
        Value::Number(number) => number.as_i128().map(Scalar::Int).or(number.as_f64().map(Scalar::Float)),
        Value::String(text) => text.trim_start_matches(MARK).parse().ok(),
        _ => None,
    }
}

/// Whether two values differ at most in how they spell numbers, or in a list around a single value.
pub(crate) fn says_the_same(a: &Value, b: &Value) -> bool {
    fn items(value: &Value) -> &[Value] {
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
    }
    if a.is_array() || b.is_array() {
        return items(a).len() == items(b).len() && items(a).iter().zip(items(b)).all(|(a, b)| says_the_same(a, b));
    }
    a == b || number(a).zip(number(b)).is_some_and(|(a, b)| a.compare(b).is_some_and(Ordering::is_eq))
}

/// Unlike `==`, it tells the order of keys and the sign of a zero.
impl Identical for Value {
    fn is_identical(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => {
                a == b && a.as_f64().map(f64::to_bits) == b.as_f64().map(f64::to_bits)
            }
            (Self::Array(a), Self::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.is_identical(b)),
            (Self::Object(a), Self::Object(b)) => a.is_identical(b),
            _ => self == other,
        }
    }
}

impl Identical for Map<String, Value> {
    fn is_identical(&self, other: &Self) -> bool {
        self.keys().eq(other.keys()) && self.values().zip(other.values()).all(|(a, b)| a.is_identical(b))
    }
}

/// A list of lengths. `what` names it in the error.
pub(crate) fn lengths(value: &Value, what: &str) -> Result<Vec<u64>> {
    let list = value.as_array().ok_or_else(|| error!(InvalidMetadata, "the {what} is missing or is not a list"))?;
    limits::RANK.check(list.len() as u64)?;
    list.iter().map(|item| length(item, what)).collect()
}

pub(crate) fn length(value: &Value, what: &str) -> Result<u64> {
    let found = if value.is_boolean() { None } else { number(value) };
    match found {
        Some(Scalar::Int(length @ 0..)) => limits::CELLS.check(length.try_into().unwrap_or(u64::MAX)),
        Some(Scalar::Float(length @ 0.0..)) if length.fract() == 0.0 => limits::CELLS.check(length as u64),
        _ => Err(error!(InvalidMetadata, "the {what} holds {value}, which is not a length")),
    }
}

/// The name and the configuration of a v3 extension, in its long or its short form.
pub(crate) fn named(value: &Value) -> (&str, &Value) {
    (value.as_str().or(value["name"].as_str()).unwrap_or_default(), &value["configuration"])
}

struct Document(Value);

impl<'de> de::Deserialize<'de> for Document {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Nested { depth: 0 }.deserialize(deserializer).map(Self)
    }
}

#[derive(Clone, Copy)]
struct Nested {
    depth: u64,
}

impl<'de> DeserializeSeed<'de> for Nested {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if self.depth > limits::METADATA_NESTING.max {
            return Err(de::Error::custom(TOO_DEEP));
        }
        deserializer.deserialize_any(Self { depth: self.depth + 1 })
    }
}

impl<'de> Visitor<'de> for Nested {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(float(number))
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Value, E> {
        Ok(truth.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| entries.next_entry_seed(std::marker::PhantomData::<String>, self).transpose()).collect()
    }
}

/// A number that is written as Python writes it, also if it is not finite.
pub(crate) fn float(number: f64) -> Value {
    if number.is_finite() { number.into() } else { format!("{MARK}{}", Scalar::Float(number)).into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_that_json_lacks_are_written_back_as_they_came() {
        let text = r#"{"z": [NaN, -Infinity, "NaN", 1e-300, -0.0, 18446744073709551615], "a": null}"#;
        let written = String::from_utf8(to_bytes(&parse(text.as_bytes()).unwrap())).unwrap();
        assert_eq!(written.split_whitespace().collect::<String>(), text.replace(' ', ""));
    }

    #[test]
    fn deep_nesting_and_trailing_text_are_refused() {
        assert!(parse(&[b'['; 1 << 20]).unwrap_err().to_string().contains("limit"));
        assert!(parse(b"{} {}").is_err());
    }
}
