//! Times, sizes and rates as distinct types, written the way people write them.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Sub};
use std::str::FromStr;

use crate::document::serde_as_text;

const PS_PER_SECOND: f64 = 1e12;

/// Simulated time in picoseconds. Arithmetic saturates at [`Time::NEVER`], about 213 days.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub u64);

/// A size. `K`, `M` and `G` are powers of 1024, as in the benchmarks; `kB`, `MB` and `GB` are decimal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(pub u64);

/// Bytes per second in one direction.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Rate(pub f64);

impl Time {
    pub const ZERO: Time = Time(0);
    pub const NEVER: Time = Time(u64::MAX);

    pub const fn from_ns(nanoseconds: u64) -> Time {
        Time(nanoseconds.saturating_mul(1_000))
    }

    pub fn from_us(microseconds: f64) -> Time {
        Time::from_ps(microseconds * 1e6)
    }

    /// Rounds to the nearest picosecond.
    #[inline]
    pub fn from_ps(picoseconds: f64) -> Time {
        let rounded = picoseconds + 0.5;
        // Processors convert to signed integers several times faster.
        match rounded as i64 {
            signed if (0..i64::MAX).contains(&signed) => Time(signed.cast_unsigned()),
            _ => Time::from_extreme_ps(rounded),
        }
    }

    #[cold]
    #[inline(never)]
    fn from_extreme_ps(picoseconds: f64) -> Time {
        Time(picoseconds as u64)
    }

    /// How long `bytes` take, of which there are fewer than 2^63.
    #[inline]
    pub fn of_bytes(bytes: u64, ps_per_byte: f64) -> Time {
        Time::from_ps(bytes.cast_signed() as f64 * ps_per_byte)
    }

    pub fn as_us(self) -> f64 {
        self.0 as f64 / 1e6
    }

    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / PS_PER_SECOND
    }
}

impl Rate {
    pub const UNLIMITED: Rate = Rate(f64::INFINITY);

    pub fn from_gb_per_s(gigabytes: f64) -> Rate {
        Rate(gigabytes * 1e9)
    }

    pub fn as_gb_per_s(self) -> f64 {
        self.0 / 1e9
    }

    /// Zero for an unlimited rate.
    #[inline]
    pub fn ps_per_byte(self) -> f64 {
        PS_PER_SECOND / self.0
    }

    pub fn is_limited(self) -> bool {
        self.0.is_finite()
    }

    pub fn min(self, other: Rate) -> Rate {
        Rate(self.0.min(other.0))
    }
}

/// A rate that a machine file leaves out is never the bottleneck.
impl Default for Rate {
    fn default() -> Rate {
        Rate::UNLIMITED
    }
}

impl Add for Time {
    type Output = Time;
    #[inline]
    fn add(self, other: Time) -> Time {
        Time(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Time {
    #[inline]
    fn add_assign(&mut self, other: Time) {
        *self = *self + other;
    }
}

impl Sub for Time {
    type Output = Time;
    #[inline]
    fn sub(self, other: Time) -> Time {
        Time(self.0.saturating_sub(other.0))
    }
}

impl Mul<u64> for Time {
    type Output = Time;
    #[inline]
    fn mul(self, factor: u64) -> Time {
        Time(self.0.saturating_mul(factor))
    }
}

impl Div<u64> for Time {
    type Output = Time;
    fn div(self, parts: u64) -> Time {
        Time(self.0 / parts)
    }
}

impl Sum for Time {
    fn sum<I: Iterator<Item = Time>>(times: I) -> Time {
        times.fold(Time::ZERO, Add::add)
    }
}

impl Mul<f64> for Rate {
    type Output = Rate;
    fn mul(self, factor: f64) -> Rate {
        Rate(self.0 * factor)
    }
}

impl Div<Rate> for Bytes {
    type Output = Time;
    fn div(self, rate: Rate) -> Time {
        Time::from_ps(self.0 as f64 / (rate.0 / PS_PER_SECOND))
    }
}

impl Div<Time> for Bytes {
    type Output = Rate;
    fn div(self, time: Time) -> Rate {
        Rate(self.0 as f64 / time.as_seconds())
    }
}

/// Splits `1.5 us` into its non-negative number and its unit.
fn number_and_unit<'t>(text: &'t str, example: &str) -> Result<(f64, &'t str), String> {
    let text = text.trim();
    let number = text.trim_end_matches(|c: char| c.is_alphabetic() || c == '/');
    match number.trim().replace('_', "").parse::<f64>() {
        Ok(value) if value.is_finite() && value >= 0.0 => Ok((value, &text[number.len()..])),
        Ok(_) => Err(format!("`{text}` must be finite and not negative")),
        Err(_) => Err(format!("`{text}` is not a quantity such as {example}")),
    }
}

/// The value of a unit prefix: `k` is 1000 and `Ki` is 1024.
fn prefix_value(prefix: &str) -> Option<f64> {
    let prefix = prefix.to_ascii_lowercase();
    let (letter, base) = prefix.strip_suffix('i').map_or((&*prefix, 1000.0), |letter| (letter, 1024.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == letter)?;
    (power > 0 || prefix.is_empty()).then(|| f64::powi(base, power as i32))
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Time, String> {
        let (value, unit) = number_and_unit(text, "`1.5 us`")?;
        let scale = match &*unit.to_lowercase() {
            "ps" => 1.0,
            "ns" => 1e3,
            "us" | "µs" | "μs" => 1e6,
            "ms" => 1e9,
            "s" => 1e12,
            "" if value == 0.0 => 0.0,
            _ => return Err(format!("`{text}` needs a unit of time: ps, ns, us, ms or s")),
        };
        match Time::from_ps(value * scale) {
            Time::NEVER => Err(format!("`{text}` is longer than the 213 days that can be simulated")),
            time => Ok(time),
        }
    }
}

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Bytes, String> {
        const EXACT_LIMIT: f64 = (1u64 << 53) as f64;
        let (value, unit) = number_and_unit(text, "`64K` or `4 MiB`")?;
        let scale = match unit.strip_suffix(['B', 'b']) {
            Some(prefix) => prefix_value(prefix),
            None if unit.len() == 1 => prefix_value(&format!("{unit}i")),
            None => prefix_value(unit),
        };
        let scale = scale.ok_or_else(|| format!("`{text}` needs a unit of size such as B, K, MiB or GB"))?;
        let bytes = value * scale;
        if bytes >= EXACT_LIMIT {
            Err(format!("`{text}` is larger than the limit of 8 PiB"))
        } else if (bytes - bytes.round()).abs() > 1e-3 {
            Err(format!("`{text}` is not a whole number of bytes"))
        } else {
            Ok(Bytes(bytes.round() as u64))
        }
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Rate, String> {
        if text.trim().eq_ignore_ascii_case("unlimited") {
            return Ok(Rate::UNLIMITED);
        }
        let (value, unit) = number_and_unit(text, "`200 Gb/s` or `25 GB/s`")?;
        // Only the case of the `b` tells bits from bytes, so it is the one letter whose case counts.
        let scale =
            unit.strip_suffix("/s").or_else(|| unit.strip_suffix("ps")).and_then(|amount| {
                match amount.strip_suffix("bit").or_else(|| amount.strip_suffix('b')) {
                    Some(prefix) => Some(prefix_value(prefix)? / 8.0),
                    None => prefix_value(amount.strip_suffix('B')?),
                }
            });
        match scale.map(|scale| value * scale) {
            None => Err(format!("`{text}` needs a unit of rate such as Gb/s (bits) or GB/s (bytes)")),
            Some(rate) if rate < 1.0 => Err(format!("`{text}` must be at least 1 B/s")),
            Some(rate) => Ok(Rate(rate)),
        }
    }
}

/// Writes `value` in the largest unit that keeps it at 1 or more. A format precision limits the
/// decimals; without one the text parses back to the same value.
fn write_scaled(f: &mut fmt::Formatter<'_>, value: f64, step: f64, units: &[&str]) -> fmt::Result {
    let power = (1..units.len()).take_while(|&power| value >= step.powi(power as i32)).count();
    let scaled = value / step.powi(power as i32);
    let rounded = f.precision().map_or(scaled, |decimals| {
        let shift = 10f64.powi(decimals as i32);
        (scaled * shift).round() / shift
    });
    write!(f, "{rounded} {}", units[power])
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_scaled(f, self.0 as f64, 1000.0, &["ps", "ns", "us", "ms", "s"])
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
        // Unless rounding was asked for, 8191 stays `8191 B`: thresholds must be told apart.
        let whole_units = if f.precision().is_some() { 4 } else { self.0.trailing_zeros().min(40) / 10 };
        write_scaled(f, self.0 as f64, 1024.0, &UNITS[..=whole_units as usize])
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_limited() {
            return f.write_str("unlimited");
        }
        write_scaled(f, self.0, 1000.0, &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"])
    }
}

serde_as_text!(Time, Bytes, Rate);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_units_as_people_write_them() {
        assert_eq!("1.5 us".parse(), Ok(Time(1_500_000)));
        assert_eq!("0.5ns".parse(), Ok(Time(500)));
        assert_eq!("2 µs".parse(), Ok(Time(2_000_000)));
        assert_eq!("64k".parse(), Ok(Bytes(65_536)));
        assert_eq!("1.5 MiB".parse(), Ok(Bytes(1_572_864)));
        assert_eq!("2 GB".parse(), Ok(Bytes(2_000_000_000)));
        assert_eq!("200 Gb/s".parse(), Ok(Rate(25e9)));
        assert_eq!("200Gbit/s".parse(), Ok(Rate(25e9)));
        assert_eq!("100 Mbps".parse(), Ok(Rate(12.5e6)));
        assert_eq!("1 GiB/s".parse(), Ok(Rate(1_073_741_824.0)));
    }

    #[test]
    fn refuses_what_is_not_a_quantity() {
        for text in ["", "5", "-1 us", "NaN us", "1e30 s", "1,5 us", "3 GB/s"] {
            assert!(text.parse::<Time>().is_err(), "{text}");
        }
        for text in ["0.5", "-8", "1e30", "8 us", "4 iB"] {
            assert!(text.parse::<Bytes>().is_err(), "{text}");
        }
        for text in ["0 GB/s", "200", "200 G", "inf GB/s"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_byte_lasts_20_ps_at_400_gigabits() {
        assert_eq!(Bytes(1) / Rate(50e9), Time(20));
        assert_eq!(Bytes(1 << 30) / Rate::UNLIMITED, Time::ZERO);
    }

    proptest! {
        #[test]
        fn text_round_trips(value in 0u64..1 << 40, shift in 0u32..12) {
            prop_assert_eq!(Time(value).to_string().parse(), Ok(Time(value)));
            prop_assert_eq!(Bytes(value << shift).to_string().parse(), Ok(Bytes(value << shift)));
        }

        #[test]
        fn whatever_parses_prints_as_something_that_parses(text in "[-0-9.e_ ]{0,6}[kKMGiBbµus/p]{0,5}") {
            if let Ok(rate) = text.parse::<Rate>() {
                prop_assert!(rate.to_string().parse::<Rate>().is_ok());
            }
            if let Ok(bytes) = text.parse::<Bytes>() {
                prop_assert_eq!(bytes.to_string().parse(), Ok(bytes));
            }
        }
    }
}
