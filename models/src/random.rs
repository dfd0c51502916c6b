//! Random values that depend on a seed and on what they are for, but not on the order of asking. So every
//! algorithm meets the same noise, and a comparison of two is fair.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use statrs::distribution::{ContinuousCDF, Exp, LogNormal, Normal, Pareto, Uniform};
use statrs::statistics::Distribution as _;

use crate::{Diagnostic, Time};

/// SplitMix64's finaliser: a fixed hash keeps results the same everywhere.
#[inline]
pub(crate) fn scramble(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb)
}

/// One throw, and the seed of any number of further ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Dice(u64);

#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Detours,
    Arrival,
    Background,
    Allocation,
}

impl Dice {
    pub fn new(seed: u64, purpose: Purpose) -> Dice {
        Dice(purpose as u64).of(seed)
    }

    /// The independent throw for one rank, link or call.
    #[inline]
    pub fn of(self, number: impl Into<u64>) -> Dice {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        Dice(scramble(scramble(self.0 ^ GOLDEN_RATIO).wrapping_add(GOLDEN_RATIO.wrapping_mul(number.into()))))
    }

    /// Strictly between 0 and 1.
    #[inline]
    pub fn fraction(self) -> f64 {
        ((self.0 >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }
}

/// A part of a whole, written `30%`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share(pub f64);

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Share, String> {
        match text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok()) {
            Some(percent @ 0.0..=100.0) => Ok(Share(percent / 100.0)),
            _ => Err(format!("`{}` is not a share from 0% to 100%", text.trim())),
        }
    }
}

/// What a [`Distribution`] can be of.
pub trait Quantity: FromStr<Err = String> {
    fn number(self) -> f64;
    fn from_number(number: f64) -> Self;
}

impl Quantity for Time {
    fn number(self) -> f64 {
        self.0 as f64
    }

    fn from_number(number: f64) -> Time {
        Time::from_ps(number)
    }
}

impl Quantity for Share {
    fn number(self) -> f64 {
        self.0
    }

    fn from_number(number: f64) -> Share {
        Share(number)
    }
}

/// A fixed value such as `10 us`, or a random one such as `exponential(10 us)`. It is never negative.
#[derive(Clone, Debug, PartialEq)]
pub struct Distribution<T> {
    shape: Shape,
    text: String,
    quantity: PhantomData<T>,
}

#[derive(Clone, Debug, PartialEq)]
enum Shape {
    Fixed(f64),
    Uniform(Uniform),
    Exponential(Exp),
    Normal(Normal),
    LogNormal(LogNormal),
    Pareto(Pareto),
}

/// Each with the way to write it.
const SHAPES: [(&str, &str); 5] = [
    ("uniform", "uniform(LEAST, MOST), with MOST above LEAST"),
    ("exponential", "exponential(MEAN), with MEAN above 0"),
    ("normal", "normal(MEAN, DEVIATION), with DEVIATION above 0"),
    ("lognormal", "lognormal(MEAN, DEVIATION), with both above 0"),
    ("pareto", "pareto(LEAST, SHAPE), with LEAST above 0 and a plain number above 1 for SHAPE"),
];

impl<T: Quantity> Distribution<T> {
    pub fn is_random(&self) -> bool {
        !matches!(self.shape, Shape::Fixed(_))
    }

    pub(crate) fn draw(&self, dice: Dice) -> T {
        let below = dice.fraction();
        let number = match &self.shape {
            Shape::Fixed(number) => *number,
            Shape::Uniform(shape) => shape.inverse_cdf(below),
            Shape::Exponential(shape) => shape.inverse_cdf(below),
            Shape::Normal(shape) => shape.inverse_cdf(below),
            Shape::LogNormal(shape) => shape.inverse_cdf(below),
            Shape::Pareto(shape) => shape.inverse_cdf(below),
        };
        T::from_number(number.max(0.0))
    }

    pub fn mean(&self) -> T {
        let mean = match &self.shape {
            Shape::Fixed(number) => Some(*number),
            Shape::Uniform(shape) => shape.mean(),
            Shape::Exponential(shape) => shape.mean(),
            Shape::Normal(shape) => shape.mean(),
            Shape::LogNormal(shape) => shape.mean(),
            Shape::Pareto(shape) => shape.mean(),
        };
        T::from_number(mean.expect("shapes without a mean are refused"))
    }

    /// `None` if the arguments do not suit the shape.
    fn shape(name: &str, arguments: &[&str]) -> Result<Option<Shape>, String> {
        let number = |text: &str| text.parse().map(T::number);
        Ok(match (name, arguments) {
            ("uniform", [least, most]) => {
                Uniform::new(number(least)?, number(most)?).ok().map(Shape::Uniform)
            }
            ("exponential", [mean]) => {
                let rate = Some(number(mean)?.recip()).filter(|rate| rate.is_finite());
                rate.and_then(|rate| Exp::new(rate).ok()).map(Shape::Exponential)
            }
            ("normal", [mean, deviation]) => {
                Normal::new(number(mean)?, number(deviation)?).ok().map(Shape::Normal)
            }
            ("lognormal", [mean, deviation]) => {
                let (mean, deviation) = (number(mean)?, number(deviation)?);
                let variance = (deviation / mean).powi(2).ln_1p();
                let shape = LogNormal::new(mean.ln() - variance / 2.0, variance.sqrt()).ok();
                shape.filter(|_| variance.is_finite()).map(Shape::LogNormal)
            }
            ("pareto", [least, shape]) => {
                let shape =
                    shape.trim().parse::<f64>().ok().filter(|shape| *shape > 1.0 && shape.is_finite());
                let least = number(least)?;
                shape.and_then(|shape| Pareto::new(least, shape).ok()).map(Shape::Pareto)
            }
            _ => None,
        })
    }
}

impl<T: Quantity> FromStr for Distribution<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let shape = match text.strip_suffix(')').and_then(|call| call.split_once('(')) {
            None => Shape::Fixed(text.parse::<T>()?.number()),
            Some((name, arguments)) => {
                let name = name.trim().to_lowercase();
                let unknown = || Diagnostic::unknown("distribution", &name, &SHAPES.map(|(name, _)| name));
                let known = SHAPES.iter().find(|(known, _)| *known == name);
                let (_, usage) = known.ok_or_else(|| unknown().to_string())?;
                Self::shape(&name, &Vec::from_iter(arguments.split(',')))?
                    .ok_or_else(|| format!("`{text}` must be {usage}"))?
            }
        };
        Ok(Distribution { shape, text: text.into(), quantity: PhantomData })
    }
}

impl<T> fmt::Display for Distribution<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// In microseconds.
    fn mean_and_deviation(text: &str) -> [f64; 2] {
        let (distribution, dice): (Distribution<Time>, _) =
            (text.parse().unwrap(), Dice::new(0, Purpose::Arrival));
        let draws: Vec<f64> = (0..100_000u32).map(|rank| distribution.draw(dice.of(rank)).as_us()).collect();
        let mean = draws.iter().sum::<f64>() / 1e5;
        [mean, (draws.iter().map(|draw| (draw - mean).powi(2)).sum::<f64>() / 1e5).sqrt()]
    }

    #[test]
    fn draws_have_the_moments_of_their_distribution() {
        for (text, expected) in [
            ("uniform(2 us, 14 us)", [8.0, 12f64.sqrt()]),
            ("Exponential(10us)", [10.0, 10.0]),
            ("normal(50 us, 5 us)", [50.0, 5.0]),
            ("lognormal(10 us, 4 us)", [10.0, 4.0]),
            // The mean is 8 · 9/8, and the variance 8² · 9 / (8² · 7).
            ("pareto(8 us, 9)", [9.0, (9f64 / 7.0).sqrt()]),
        ] {
            for (drawn, expected) in mean_and_deviation(text).into_iter().zip(expected) {
                assert!((drawn / expected - 1.0).abs() < 0.02, "{text}: {drawn} for {expected}");
            }
        }
    }

    #[test]
    fn impossible_distributions_are_refused() {
        for text in
            ["uniform(2us, 1us)", "exponential(0)", "normal(1us)", "lognormal(0, 1us)", "pareto(1us, 1)", "5"]
        {
            assert!(text.parse::<Distribution<Time>>().is_err(), "{text}");
        }
        assert!("gauss(1us, 1us)".parse::<Distribution<Time>>().unwrap_err().contains("choose from uniform"));
    }

    proptest! {
        #[test]
        fn whatever_parses_can_be_drawn_from(
            text in "(uniform|exponential|normal|lognormal|pareto)\\([0-9]{1,2}(e-?[0-9]{1,3})?%(,[0-9]{1,2}(e-?[0-9]{1,3})?%?)?\\)",
            seed: u64,
        ) {
            if let Ok(distribution) = text.parse::<Distribution<Share>>() {
                prop_assert!(distribution.draw(Dice::new(seed, Purpose::Background)).0 >= 0.0);
                prop_assert!(distribution.mean().0 >= 0.0);
            }
        }
    }
}
