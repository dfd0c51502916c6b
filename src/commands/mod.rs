//! One file for each command.

pub mod calibrate;
pub mod compare;
pub mod completions;
pub mod explain;
pub mod job;
pub mod machine;
pub mod messages;
pub mod place;
pub mod rules;
pub mod run;
pub mod tune;
pub mod validate;
