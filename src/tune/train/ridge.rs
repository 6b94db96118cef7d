//! Ridge regression. A matrix here has a column for each sample.

use candle_core::{Device, Tensor};
use nalgebra::{Cholesky, DMatrix, DVector, Dyn};

pub type Matrix = DMatrix<f64>;

/// `weight · x + bias`.
pub struct Affine {
    /// `[outputs, inputs]`.
    pub weight: Matrix,
    pub bias: DVector<f64>,
}

impl Affine {
    pub fn apply(&self, x: &Matrix) -> Matrix {
        shifted(&self.weight * x, &self.bias)
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self { weight: self.weight * factor, bias: self.bias * factor }
    }
}

fn shifted(mut x: Matrix, shift: &DVector<f64>) -> Matrix {
    x.column_iter_mut().for_each(|mut sample| sample += shift);
    x
}

/// The mean and the standard deviation of each input.
pub fn moments(x: &Matrix) -> (DVector<f64>, DVector<f64>) {
    (x.column_mean(), x.column_variance().map(|variance| variance.max(0.0).sqrt()))
}

/// `x · xᵀ`.
fn gram(x: &Matrix) -> Matrix {
    let product = Tensor::from_slice(x.as_slice(), (x.ncols(), x.nrows()), &Device::Cpu)
        .and_then(|samples| samples.t()?.matmul(&samples)?.flatten_all()?.to_vec1());
    Matrix::from_vec(x.nrows(), x.nrows(), product.expect("a matrix can be multiplied by its transpose"))
}

/// Samples and targets, ready to be fitted at any penalty. Inputs count alike whatever their scale.
pub struct Ridge {
    x: Matrix,
    x_mean: DVector<f64>,
    x_deviation: DVector<f64>,
    y: Matrix,
    y_mean: DVector<f64>,
    gram: Matrix,
}

impl Ridge {
    pub fn new(x: Matrix, y: Matrix) -> Self {
        let ((x_mean, deviation), y_mean) = (moments(&x), y.column_mean());
        // An input that never varies must not be blown up.
        let x_deviation = deviation.add_scalar(1e-3 * deviation.mean() + 1e-6);
        let mut x = shifted(x, &-&x_mean);
        x.column_iter_mut().for_each(|mut sample| sample.component_div_assign(&x_deviation));
        Self { gram: gram(&x), x, x_mean, x_deviation, y: shifted(y, &-&y_mean), y_mean }
    }

    /// The factor of the normal equations, and their `[inputs, outputs]` solution.
    fn solve(&self, penalty: f64) -> (Cholesky<f64, Dyn>, Matrix) {
        let inputs = self.gram.nrows();
        let factor = Cholesky::new(&self.gram + Matrix::from_diagonal_element(inputs, inputs, penalty))
            .expect("a Gram matrix of finite numbers plus a positive diagonal is positive definite");
        let solution = factor.solve(&(&self.x * self.y.transpose()));
        (factor, solution)
    }

    /// The map with the least squared error plus `penalty` times its squared weights.
    pub fn fit(&self, penalty: f64) -> Affine {
        let mut solution = self.solve(penalty).1;
        solution.column_iter_mut().for_each(|mut output| output.component_div_assign(&self.x_deviation));
        let weight = solution.transpose();
        Affine { bias: &self.y_mean - &weight * &self.x_mean, weight }
    }

    /// For each sample, what a fit to all the others predicts.
    pub fn leave_one_out(&self, penalty: f64) -> Matrix {
        let (factor, solution) = self.solve(penalty);
        let whitened = factor.l_dirty().solve_lower_triangular_unchecked(&self.x);
        let mut errors = &self.y - solution.transpose() * &self.x;
        for (mut error, sample) in errors.column_iter_mut().zip(whitened.column_iter()) {
            error /= 1.0 - sample.norm_squared() - 1.0 / self.x.ncols() as f64;
        }
        shifted(&self.y - errors, &self.y_mean)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaving_one_out_in_closed_form_equals_fitting_without_it() {
        let mut random = fastrand::Rng::with_seed(1);
        let x = Matrix::from_fn(3, 12, |input, _| random.f64() * 10f64.powi(input as i32) + 5.0);
        let y = Matrix::from_fn(2, 12, |output, sample| x[(output, sample)] - 3.0 + random.f64());
        // With next to no penalty, it does not matter that each fit scales its inputs anew.
        let predicted = Ridge::new(x.clone(), y.clone()).leave_one_out(1e-9);
        for sample in 0..12 {
            let others = Ridge::new(x.clone().remove_column(sample), y.clone().remove_column(sample));
            let gap = (others.fit(1e-9).apply(&x).column(sample) - predicted.column(sample)).norm();
            assert!(gap <= 1e-6, "{gap}");
            assert!((predicted.column(sample) - y.column(sample)).norm() <= 2.0);
        }
    }
}
