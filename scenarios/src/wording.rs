//! Phrases and errors that several commands share.

use collsim_models::Diagnostic;

/// `1 node`, `2 nodes`, `3 switches`.
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count if noun.ends_with("ch") => format!("{count} {noun}es"),
        count => format!("{count} {noun}s"),
    }
}

/// `needs` is the start of the sentence, such as `times need`.
pub fn no_machine(needs: &str) -> Diagnostic {
    Diagnostic::error(format!("{needs} a machine"))
        .help("give --machine; `collsim machine list` shows the presets")
}

/// Follows the errors that reading a library's files has turned up.
pub fn faulty_files(help: &str) -> Diagnostic {
    Diagnostic::error("the library would not use its configuration as written").help(help)
}
