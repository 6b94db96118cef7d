//! Readers for single settings, each of which says what would have been valid.

use std::time::Duration;

use jiff::civil::Date;
use jiff::{Span, SpanRelativeTo};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// A whole number of at least 1.
pub fn positive<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let value = i64::deserialize(deserializer)?;
    let valid = u32::try_from(value).ok().filter(|value| *value > 0);
    valid.ok_or_else(|| D::Error::custom(format!("{value} is not a whole number from 1 to {}", u32::MAX)))
}

/// A finite number of at least 0.
pub fn amount<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    match f64::deserialize(deserializer)? {
        value if value.is_finite() && value >= 0.0 => Ok(value),
        value => Err(D::Error::custom(format!("{value} is not a number of 0 or more"))),
    }
}

/// A number from 0 to 1.
pub fn fraction<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    match f64::deserialize(deserializer)? {
        value if (0.0..=1.0).contains(&value) => Ok(value),
        value => Err(D::Error::custom(format!("{value} is not a number from 0 to 1"))),
    }
}

/// A length of time above zero, with its unit.
pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    let parse = || {
        let span = value.as_str()?.trim().to_lowercase().parse::<Span>().ok()?;
        Duration::try_from(span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?).ok()
    };
    parse().filter(|duration| !duration.is_zero()).ok_or_else(|| {
        D::Error::custom(format!(
            r#"{value} is not a time above zero, such as "500ms", "120s", "5m" or "7d""#
        ))
    })
}

/// A day, as a TOML date or in quotes.
pub fn date<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Date, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    text.parse().map_err(|_| D::Error::custom(format!("{value} is not a date such as 2027-12-31")))
}

/// The readers above, for settings that may be left out.
pub mod optional {
    use super::*;

    macro_rules! optional {
        ($($name:ident: $type:ty),*) => {$(
            #[doc = concat!("As [`super::", stringify!($name), "`].")]
            pub fn $name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<$type>, D::Error> {
                super::$name(deserializer).map(Some)
            }
        )*};
    }

    optional!(positive: u32, amount: f64, fraction: f64, duration: Duration, date: Date);
}
