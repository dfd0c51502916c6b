//! Scenario files and sweeps for collsim.
