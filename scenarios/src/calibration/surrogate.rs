//! A stand-in for the simulator, on which the optimiser can take as many steps as it likes.
//!
//! A simulated time is a sum of costs along the critical path. While that path stays, the time is linear
//! in every latency and inverse rate, so one simulation for each parameter gives the whole function.

use levenberg_marquardt::{LeastSquaresProblem, LevenbergMarquardt};
use nalgebra::{DMatrix, DVector, Dyn, Owned};

use super::parameters::Parameter;

/// Residuals beyond this count less and less (Cauchy's loss), so outliers cannot pull the fit away.
const OUTLIER_SCALE: f64 = 0.12;
/// Of the walls that keep a shift within its bounds.
const STIFFNESS: f64 = 300.0;

/// One point near the shifts at which it was simulated.
#[derive(Clone, Debug)]
pub(super) struct Slope {
    pub nodes: u32,
    /// The logarithm of predicted over measured.
    pub residual: f64,
    /// For each parameter, the share of the time that is its cost.
    pub shares: Vec<f64>,
}

impl Slope {
    /// The residual after `steps` in the shifts, and its derivatives.
    fn after(&self, steps: &[f64]) -> (f64, Vec<f64>) {
        // Paths that tie each get the whole blame, so the shares can add up to more than one.
        let total = self.shares.iter().map(|share| share.max(0.0)).sum::<f64>().max(1.0);
        let both = || self.shares.iter().zip(steps);
        let growth = 1.0 + both().map(|(share, step)| share.max(0.0) / total * step.exp_m1()).sum::<f64>();
        let relief: f64 = both().map(|(share, step)| share.min(0.0) * step).sum();
        let derivatives =
            both().map(|(&share, step)| if share > 0.0 { share * step.exp() / growth } else { share });
        (self.residual + total * growth.ln() + relief, derivatives.collect())
    }
}

/// What is squared in place of a residual, and its derivative.
fn robust(residual: f64, scale: f64) -> (f64, f64) {
    let z = residual / scale;
    if z.abs() < 1e-6 {
        return (z, scale.recip());
    }
    let value = (z * z).ln_1p().sqrt().copysign(z);
    (value, z / (scale * (1.0 + z * z) * value))
}

/// What the fit makes least: the loss of the residuals, and the distance from the start.
pub(super) fn objective(parameters: &[Parameter], shifts: &[f64], residuals: &[f64]) -> f64 {
    let loss = residuals.iter().map(|&residual| robust(residual, OUTLIER_SCALE).0);
    let distance = parameters.iter().zip(shifts).map(|(parameter, shift)| shift / parameter.spread());
    loss.chain(distance).map(|term| term * term).sum()
}

pub(super) struct Surrogate<'a> {
    parameters: &'a [Parameter],
    slopes: Vec<&'a Slope>,
    /// Where the slopes were taken.
    origin: &'a [f64],
    /// How far from there they are believed.
    reach: f64,
    scale: f64,
    shifts: DVector<f64>,
}

impl<'a> Surrogate<'a> {
    pub fn new(parameters: &'a [Parameter], slopes: Vec<&'a Slope>, origin: &'a [f64], reach: f64) -> Self {
        let shifts = DVector::from_column_slice(origin);
        Surrogate { parameters, slopes, origin, reach, scale: OUTLIER_SCALE, shifts }
    }

    fn bounded(&self, position: usize) -> f64 {
        let ((least, most), origin) = (self.parameters[position].shifts, self.origin[position]);
        self.shifts[position].clamp(origin - self.reach, origin + self.reach).clamp(least, most)
    }

    /// One row for each point, then two for each parameter: its distance from the start, and its wall.
    fn system(&self) -> (DVector<f64>, DMatrix<f64>) {
        let (points, count) = (self.slopes.len(), self.parameters.len());
        let (mut values, mut jacobian) =
            (DVector::zeros(points + 2 * count), DMatrix::zeros(points + 2 * count, count));
        let steps: Vec<f64> = self
            .shifts
            .iter()
            .zip(self.origin)
            .map(|(shift, origin)| (shift - origin).clamp(-9.0, 9.0))
            .collect();
        for (row, slope) in self.slopes.iter().enumerate() {
            let (residual, derivatives) = slope.after(&steps);
            let (value, weight) = robust(residual, self.scale);
            values[row] = value;
            derivatives
                .iter()
                .enumerate()
                .for_each(|(column, derivative)| jacobian[(row, column)] = weight * derivative);
        }
        for (column, parameter) in self.parameters.iter().enumerate() {
            let (row, shift) = (points + 2 * column, self.shifts[column]);
            let beyond = shift - self.bounded(column);
            (values[row], jacobian[(row, column)]) = (shift / parameter.spread(), parameter.spread().recip());
            (values[row + 1], jacobian[(row + 1, column)]) =
                (STIFFNESS * beyond, if beyond == 0.0 { 0.0 } else { STIFFNESS });
        }
        (values, jacobian)
    }

    /// The best shifts. A wide loss goes first, lest a bad start make the good points look like outliers.
    pub fn solve(mut self) -> Vec<f64> {
        for scale in [2.5 * OUTLIER_SCALE, OUTLIER_SCALE] {
            self.scale = scale;
            self = LevenbergMarquardt::new().with_ftol(1e-5).with_patience(4).minimize(self).0;
        }
        (0..self.parameters.len()).map(|position| self.bounded(position)).collect()
    }

    /// The standard deviation of each shift.
    pub fn deviations(&self) -> Vec<f64> {
        let jacobian = self.system().1;
        let inverse = jacobian.tr_mul(&jacobian).cholesky().map(|factors| factors.inverse());
        let deviation = |(position, parameter): (usize, &Parameter)| {
            inverse.as_ref().map_or(parameter.spread(), |inverse| inverse[(position, position)].sqrt())
        };
        self.parameters.iter().enumerate().map(deviation).collect()
    }
}

impl LeastSquaresProblem<f64, Dyn, Dyn> for Surrogate<'_> {
    type ResidualStorage = Owned<f64, Dyn>;
    type JacobianStorage = Owned<f64, Dyn, Dyn>;
    type ParameterStorage = Owned<f64, Dyn>;

    fn set_params(&mut self, shifts: &DVector<f64>) {
        self.shifts.copy_from(shifts);
    }

    fn params(&self) -> DVector<f64> {
        self.shifts.clone()
    }

    fn residuals(&self) -> Option<DVector<f64>> {
        Some(self.system().0)
    }

    fn jacobian(&self) -> Option<DMatrix<f64>> {
        Some(self.system().1)
    }
}
