//! A file that a command was asked to write.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use crate::exit::Failure;

pub struct OutputFile(PathBuf, File);

impl OutputFile {
    /// To be called before a run: an older report must not outlive a run that breaks, and a bad
    /// path should cost no run.
    pub fn create(path: &Path) -> Result<Self, Failure> {
        let file =
            fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| File::create(path));
        file.map(|file| Self(path.into(), file))
            .map_err(|error| Failure::input(format!("cannot write {}: {error}", path.display())))
    }

    pub fn write(mut self, text: &str) -> Result<(), Failure> {
        (self.1.write_all(text.as_bytes()))
            .map_err(|error| Failure::error(format!("cannot write {}: {error}", self.0.display())))
    }
}
