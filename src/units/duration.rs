//! Durations in Go's syntax, such as `1h30m`.

use std::time::Duration;

/// Text that is not a duration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration such as 30s, 10m or 1h30m")]
pub struct DurationError(String);

/// Parses a duration. Negative ones are refused, since no setting has a use for them.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    match text.parse::<kube::core::Duration>() {
        // The parser reads an empty string or a lone sign as zero.
        Ok(parsed) if !parsed.is_negative() && text.contains(|c: char| c.is_ascii_digit()) => {
            // Go's own ceiling of about 292 years, which also keeps sums with a timestamp from overflowing.
            Some(Duration::from(parsed)).filter(|duration| i64::try_from(duration.as_nanos()).is_ok())
        }
        _ => None,
    }
    .ok_or_else(|| DurationError(text.to_owned()))
}

/// Parses a duration, or gives `None` for `Never`.
pub fn parse_duration_or_never(text: &str) -> Result<Option<Duration>, DurationError> {
    if text == "Never" { Ok(None) } else { parse_duration(text).map(Some) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_go_syntax() {
        for (text, millis) in [("0", 0), ("250ms", 250), ("1.5s", 1_500), ("1h30m0s", 5_400_000)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn refuses_everything_else() {
        for text in ["", "+", "5", "-5s", "1d", "Never", "9999999h", "99999999999999999999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn never_is_no_duration() {
        assert_eq!(parse_duration_or_never("Never"), Ok(None));
        assert_eq!(parse_duration_or_never("1m"), Ok(Some(Duration::from_secs(60))));
    }

    #[test]
    fn no_text_panics() {
        crate::fuzz::survives(&["720h", "1h30m15s", "1.5h", "Never", "300ms"], |text| {
            drop(parse_duration_or_never(text))
        });
    }
}
