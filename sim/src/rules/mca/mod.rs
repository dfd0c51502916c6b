//! Where MCA parameters are written down, and how their values are read.

pub(super) mod lexer;
mod param_file;
mod script;
pub mod value;

use collsim_models::Diagnostic;

pub use param_file::read_param_file;
pub use script::read_script;

/// An environment variable with this prefix sets the parameter that the rest names.
pub const ENV_PREFIX: &str = "OMPI_MCA_";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub name: String,
    pub value: String,
    pub line: usize,
}

/// What a parameter file or a script sets, in file order: of two assignments to a name, the last wins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignments {
    pub parameters: Vec<Assignment>,
    /// A script's variables, `OMPI_MCA_*` included, and a parameter file's `-x NAME=VALUE`.
    pub environment: Vec<Assignment>,
    pub diagnostics: Vec<Diagnostic>,
}
