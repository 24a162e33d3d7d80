//! What one import has read, how much it may still expand, and what it has to warn of.

use std::{
    cell::{Cell, RefCell},
    io,
    path::{Path, PathBuf},
    rc::Rc,
};

use indexmap::{IndexMap, IndexSet};
use insitu_config::{MAX_FILES, read_text};

use crate::{Location, Result};

/// Aliases, variables, `extends` and `envFrom` all repeat text, and can be nested.
const MAX_EXPANDED_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct Files {
    /// Kept because a pipe can be read only once.
    texts: RefCell<IndexMap<PathBuf, Rc<str>>>,
    spent: Cell<usize>,
    warnings: RefCell<IndexSet<String>>,
}

impl Files {
    pub fn read(&self, path: &Path) -> Result<Rc<str>> {
        self.try_read(path)?
            .map_err(|error| Location::of(path).error(format!("cannot read it: {error}")))
    }

    /// Absent if the file cannot be read as text.
    pub fn read_optional(&self, path: &Path) -> Result<Option<Rc<str>>> {
        self.try_read(path).map(io::Result::ok)
    }

    /// The outer error is for a limit of the whole import.
    fn try_read(&self, path: &Path) -> Result<io::Result<Rc<str>>> {
        let place = Location::of(path);
        let mut texts = self.texts.borrow_mut();
        if texts.len() >= MAX_FILES {
            return Err(place.error(format!("more than {MAX_FILES} files would be read")));
        }
        let text = match texts.get(path) {
            Some(text) => text.clone(),
            None => match read_text(path) {
                Ok(text) => text.into(),
                Err(error) => return Ok(Err(error)),
            },
        };
        texts.insert(path.into(), text.clone());
        self.spend(text.len(), &place).map(|()| Ok(text))
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.texts
            .borrow()
            .keys()
            .map(|path| path.strip_prefix(".").unwrap_or(path).into())
            .collect()
    }

    pub fn spend(&self, bytes: usize, place: &Location) -> Result<()> {
        self.spent.set(self.spent.get().saturating_add(bytes));
        if self.spent.get() > MAX_EXPANDED_BYTES {
            return Err(
                place.error("with aliases and variables expanded, the input passes 256 MiB")
            );
        }
        Ok(())
    }

    pub fn warn(&self, place: &Location, message: impl AsRef<str>) {
        self.warnings.borrow_mut().insert(format!("{place}: {}", message.as_ref()));
    }

    pub fn warnings(&self) -> Vec<String> {
        self.warnings.borrow().iter().cloned().collect()
    }
}
