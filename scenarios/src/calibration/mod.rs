//! Predictions against measurements, and fitting a machine to them.

mod compare;
mod fit;
mod parameters;
mod probe;
mod surrogate;
mod survey;
#[cfg(test)]
mod tests;
mod trust;

pub use compare::{Comparison, Pair, Run, compare};
pub use fit::{DEFAULT_BUDGET, Errors, Estimate, Fit, FitOptions, calibrate};
pub use trust::trust;

/// The upper one of two in the middle. `None` if there are no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
