//! Writing files whole or not at all, and never over an input.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use collsim_models::{Diagnostic, Result};
use tempfile::TempPath;

/// Replaces `path` in one step, unless it is one of `inputs`.
pub fn write_file(path: &Path, contents: &[u8], inputs: &[PathBuf]) -> Result<()> {
    put_in_place(stage(path, contents, inputs)?, path)
}

pub(crate) fn failure(cause: io::Error, path: &Path) -> Diagnostic {
    Diagnostic::error(format!("cannot write the file: {cause}")).in_file(path)
}

/// Writes a temporary file beside `path`, which is deleted if it is dropped.
fn stage(path: &Path, contents: &[u8], inputs: &[PathBuf]) -> Result<TempPath> {
    let is_input =
        |target: PathBuf| inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == target));
    if path.canonicalize().is_ok_and(is_input) {
        return Err(Diagnostic::error("this is an input, which is never overwritten")
            .in_file(path)
            .help("choose another --out"));
    }
    let write = || -> io::Result<TempPath> {
        // The rename would put a plain file in the place of a device such as /dev/null.
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("there is something other than a file by that name"));
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // Creating it by name gives it the usual permissions, where a temporary file is private.
        let mut file = tempfile::Builder::new().make_in(folder, |name| fs::File::create_new(name))?;
        file.as_file_mut().write_all(contents)?;
        // A network file system reports a full disk only now.
        file.as_file().sync_data()?;
        Ok(file.into_temp_path())
    };
    write().map_err(|cause| failure(cause, path))
}

fn put_in_place(staged: TempPath, path: &Path) -> Result<()> {
    staged.persist(path).map_err(|cause| failure(cause.error, path))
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

    /// Replaces no file unless all could be written.
    pub fn write_all(&self, files: &[(String, Vec<u8>)]) -> Result<()> {
        let stage = |(name, contents): &(String, Vec<u8>)| {
            let path = self.path.join(name);
            Ok((stage(&path, contents, &self.inputs)?, path))
        };
        let staged: Vec<_> = files.iter().map(stage).collect::<Result<_>>()?;
        staged.into_iter().try_for_each(|(staged, path)| put_in_place(staged, &path))
    }
}
