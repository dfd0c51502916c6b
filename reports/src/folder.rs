//! Writing files whole or not at all, and never over an input.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use collsim_models::{Diagnostic, Result};

/// Replaces `path` in one step, unless it is one of `inputs`.
pub fn write_file(path: &Path, contents: &[u8], inputs: &[PathBuf]) -> Result<()> {
    let is_input =
        |target: PathBuf| inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == target));
    if path.canonicalize().is_ok_and(is_input) {
        return Err(Diagnostic::error("this is an input, which is never overwritten")
            .in_file(path)
            .help("choose another --out"));
    }
    let replace = || -> io::Result<()> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // Creating it by name gives it the usual permissions, where a temporary file is private.
        let mut file = tempfile::Builder::new().make_in(folder, |name| fs::File::create_new(name))?;
        file.write_all(contents)?;
        file.persist(path)?;
        Ok(())
    };
    replace().map_err(|cause| Diagnostic::error(format!("cannot write the file: {cause}")).in_file(path))
}

/// The folder of `--out`.
pub struct OutputFolder {
    path: PathBuf,
    inputs: Vec<PathBuf>,
}

impl OutputFolder {
    /// Creates it if need be. Do this before a long run, so that a bad path is found at once.
    pub fn create(path: &Path, inputs: Vec<PathBuf>) -> Result<OutputFolder> {
        fs::create_dir_all(path)
            .map_err(|cause| Diagnostic::error(format!("cannot create the folder: {cause}")).in_file(path))?;
        Ok(OutputFolder { path: path.into(), inputs })
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        write_file(&self.path.join(name), contents.as_ref(), &self.inputs)
    }
}
