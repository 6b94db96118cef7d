//! A lazy, forgiving view of someone else's JSON.
//!
//! A proxied body belongs to the provider, which alone may refuse it. So only the fields that are asked
//! for are decoded, a field of an unexpected type reads as absent, and neither depth nor an unpaired
//! surrogate is an error. Values stay slices of the text, which lets the proxy edit it in place.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// A string in which unpaired surrogates have become U+FFFD.
struct Text<'a>(Cow<'a, str>);

impl<'de> Deserialize<'de> for Text<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Lossy;
        impl<'de> Visitor<'de> for Lossy {
            type Value = Text<'de>;
            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a string")
            }
            fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
                Ok(Text(String::from_utf8_lossy(bytes)))
            }
            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
                Ok(Text(String::from_utf8_lossy(bytes).into_owned().into()))
            }
        }
        deserializer.deserialize_bytes(Lossy)
    }
}

/// The fields of an object in order, repeats included, each still as JSON text.
#[derive(Debug, Default)]
pub struct Object<'a>(pub Vec<(Cow<'a, str>, &'a str)>);

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Fields;
        impl<'de> Visitor<'de> for Fields {
            type Value = Object<'de>;
            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a JSON object")
            }
            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut fields = Vec::new();
                while let Some((name, value)) = map.next_entry::<Text, &RawValue>()? {
                    fields.push((name.0, value.get()));
                }
                Ok(Object(fields))
            }
        }
        deserializer.deserialize_map(Fields)
    }
}

/// The string that `json` spells, if it is one.
pub fn text(json: &str) -> Option<Cow<'_, str>> {
    json.starts_with('"').then(|| serde_json::from_str::<Text>(json).ok()).flatten().map(|text| text.0)
}

/// The members of `json` if it is an array of objects, and otherwise none.
pub fn objects(json: &str) -> Vec<Object<'_>> {
    if json.starts_with('[') { serde_json::from_str(json).unwrap_or_default() } else { Vec::new() }
}

impl<'a> Object<'a> {
    /// The fields of a request's body, or why it has none. The message quotes nothing from it.
    pub fn parse(body: &'a [u8]) -> Result<Self, String> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        serde_json::from_slice(body).map_err(|error| match error.is_data() {
            true => "the body must be a JSON object".into(),
            false => format!("the body is not JSON in UTF-8: {error}"),
        })
    }

    /// The fields of `json`, or none if it is not an object.
    pub fn of(json: &'a str) -> Self {
        serde_json::from_str(json).unwrap_or_default()
    }

    /// A field's JSON text, unless it is absent or null. The last of a repeated field counts.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().rfind(|(key, _)| key == name).map(|(_, value)| *value).filter(|value| *value != "null")
    }

    /// Whether a field holds something other than null, an empty string or an empty array.
    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| {
            value != "\"\"" && value.strip_prefix('[').is_none_or(|rest| rest.trim_start() != "]")
        })
    }

    /// A field that is a string.
    pub fn text(&self, name: &str) -> Option<Cow<'a, str>> {
        text(self.get(name)?)
    }

    /// A field that is a whole number.
    pub fn count(&self, name: &str) -> Option<u64> {
        self.get(name)?.parse::<u32>().ok().map(u64::from)
    }

    /// A field that is an object; empty if it is anything else.
    pub fn object(&self, name: &str) -> Self {
        self.get(name).map(Self::of).unwrap_or_default()
    }

    /// A field that is an array of objects; empty if it is anything else.
    pub fn objects(&self, name: &str) -> Vec<Self> {
        self.get(name).map(objects).unwrap_or_default()
    }
}

/// Runs `read` on a body: here if it is small, and otherwise where it cannot hold up other requests' streams.
pub async fn off_thread<T: Send + 'static>(body: Bytes, read: impl FnOnce(Bytes) -> T + Send + 'static) -> T {
    const SMALL_BYTES: usize = 512 * 1024;
    if body.len() <= SMALL_BYTES {
        return read(body);
    }
    tokio::task::spawn_blocking(|| read(body)).await.expect("reading a body does not panic")
}
