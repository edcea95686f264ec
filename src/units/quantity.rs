//! Kubernetes quantities as exact integers.

use std::{fmt, ops, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const NANOS: i128 = 1_000_000_000;
const NANOS_PER_MILLI: i128 = 1_000_000;
/// Kubernetes caps magnitudes at 2^63 - 1, which also keeps sums of quantities far from overflow.
const LARGEST: i128 = i64::MAX as i128 * NANOS;
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// An amount in billionths of its unit, which is Kubernetes' own precision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity such as 500m, 2 or 4Gi")]
pub struct QuantityError(String);

impl Quantity {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(NANOS);

    pub const fn whole(units: i64) -> Self {
        Self(units as i128 * NANOS)
    }

    pub const fn from_millis(millis: i64) -> Self {
        Self(millis as i128 * NANOS_PER_MILLI)
    }

    pub const fn from_nanos(nanos: i128) -> Self {
        Self(nanos)
    }

    pub const fn nanos(self) -> i128 {
        self.0
    }

    /// Whole units, rounded up as kube-scheduler does.
    pub fn units(self) -> i64 {
        self.rounded_up(NANOS)
    }

    /// Thousandths, rounded up as kube-scheduler does.
    pub fn millis(self) -> i64 {
        self.rounded_up(NANOS_PER_MILLI)
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / NANOS as f64
    }

    fn rounded_up(self, step: i128) -> i64 {
        (self.0 + step - 1).div_euclid(step).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// The spelling that people use for `resource`: binary suffixes for bytes, a decimal for dollars.
    pub fn display_as(self, resource: &str) -> String {
        if resource == "hourly-cost" {
            return self.as_f64().to_string();
        }
        let bytes =
            matches!(resource, "memory" | "ephemeral-storage" | "storage") || resource.starts_with("hugepages-");
        let exact = (1..=BINARY_SUFFIXES.len()).rev().map(|power| (power, NANOS << (10 * power)));
        match exact.into_iter().find(|(_, step)| bytes && self.0 != 0 && self.0 % step == 0) {
            Some((power, step)) => format!("{}{}", self.0 / step, BINARY_SUFFIXES[power - 1]),
            None => self.to_string(),
        }
    }
}

/// The powers of ten and of two that a suffix stands for.
fn scale(suffix: &str) -> Option<(i32, u32)> {
    if let Some(index) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((0, 10 * (index as u32 + 1)));
    }
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|known| *known == suffix);
    match decimal {
        Some(index) => Some((3 * index as i32 - 9, 0)),
        None => Some((suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into(), 0)),
    }
}

fn parse_nanos(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (number, suffix) =
        unsigned.split_at(unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.len() + fraction.len() == 0 {
        return None;
    }
    let fraction = fraction.trim_end_matches('0');
    let mut digits = whole.chars().chain(fraction.chars());
    let mantissa = digits.try_fold(0i128, |sum, c| sum.checked_mul(10)?.checked_add(c.to_digit(10)?.into()))?;
    let (tens, twos) = scale(suffix)?;
    let mantissa = mantissa.saturating_mul(1 << twos);
    let exponent = i64::from(tens) + 9 - fraction.len() as i64;
    let power = 10i128.saturating_pow(exponent.unsigned_abs().min(64) as u32);
    let nanos = if exponent >= 0 {
        mantissa.saturating_mul(power)
    } else {
        mantissa / power + i128::from(mantissa % power != 0)
    };
    Some(nanos.min(LARGEST) * if text.starts_with('-') { -1 } else { 1 })
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse_nanos(text.trim()).map(Self).ok_or_else(|| QuantityError(text.chars().take(40).collect()))
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            nanos if nanos % NANOS == 0 => write!(f, "{}", nanos / NANOS),
            nanos if nanos % NANOS_PER_MILLI == 0 => write!(f, "{}m", nanos / NANOS_PER_MILLI),
            nanos => write!(f, "{nanos}n"),
        }
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrNumber;

        impl de::Visitor<'_> for TextOrNumber {
            type Value = Quantity;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a quantity such as 500m, 2 or 4Gi")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
                Ok(Quantity::whole(number))
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
                Ok(Quantity::whole(number.try_into().unwrap_or(i64::MAX)))
            }

            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
                self.visit_str(&format!("{number:e}"))
            }
        }

        deserializer.deserialize_any(TextOrNumber)
    }
}

impl ops::Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl ops::Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl ops::AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl ops::SubAssign for Quantity {
    fn sub_assign(&mut self, other: Self) {
        self.0 -= other.0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn spellings_of_one_amount_are_equal() {
        for (left, right) in
            [("1Gi", "1024Mi"), ("0.5Gi", "536870912"), ("1000m", "1"), ("1e3", "1k"), ("+.5", "500m"), ("2E", "2e18")]
        {
            assert_eq!(quantity(left), quantity(right), "{left} and {right}");
        }
        assert_eq!(serde_json::from_str::<Quantity>("0.1").unwrap(), quantity("100m"));
    }

    #[test]
    fn extremes_round_up_or_saturate() {
        assert_eq!(quantity("1e-30").nanos(), 1);
        assert_eq!(quantity("0.0001").millis(), 1);
        assert_eq!(quantity("1e300").units(), i64::MAX);
        assert_eq!(quantity("-1500m").millis(), -1500);
    }

    #[test]
    fn malformed_text_is_refused() {
        for text in ["", "Gi", "1GB", "1 Gi", "1,5", "1.2.3", "--1", "1e", "1gi", "."] {
            assert!(text.parse::<Quantity>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn each_resource_has_its_usual_spelling() {
        assert_eq!(quantity("32768Mi").display_as("memory"), "32Gi");
        assert_eq!(quantity("1024").display_as("cpu"), "1024");
        assert_eq!(quantity("1.5").display_as("cpu"), "1500m");
        assert_eq!(quantity("480m").display_as("hourly-cost"), "0.48");
    }

    #[test]
    fn whatever_is_accepted_reads_back_the_same() {
        crate::fuzz::survives(&["1500m", "1.5Gi", "12e3", "-0.001", "7Ei", "3n"], |text| {
            if let Ok(amount) = text.parse::<Quantity>() {
                assert_eq!(amount.to_string().parse::<Quantity>().ok(), Some(amount));
                assert!(!amount.display_as("memory").is_empty() && (amount + amount).as_f64().is_finite());
            }
        });
    }
}
