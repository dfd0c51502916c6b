//! What Open MPI's `key = value` files have in common.

/// A carriage return is not among them, so it ends up in values.
pub const BLANKS: [char; 4] = [' ', '\t', '\x0b', '\x0c'];

/// The name that `text` starts with, which may be empty, and the rest.
pub fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c)).unwrap_or(text.len()))
}
