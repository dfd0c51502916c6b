//! Tables, plots and pages from collsim results.
