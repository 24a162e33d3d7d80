use indexmap::IndexSet;

use crate::{Error, Violation};

/// Numbers names in the order of their first mention.
#[derive(Debug, Default)]
pub(super) struct Names(IndexSet<String>);

impl Names {
    pub fn distinct<'a>(
        list: &str,
        names: impl Iterator<Item = &'a String>,
    ) -> Result<Self, Error> {
        let mut known = Self::default();
        for (position, name) in names.enumerate() {
            let first = known.add(name);
            if first != position {
                let cause = Violation::RepeatedName {
                    first: format!("{list}[{first}]"),
                    name: name.clone(),
                };
                return Err(cause.at(format!("{list}[{position}]")));
            }
        }
        Ok(known)
    }

    pub fn add(&mut self, name: &str) -> usize {
        self.index(name).unwrap_or_else(|| self.0.insert_full(name.to_owned()).0)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn index(&self, name: &str) -> Option<usize> {
        self.0.get_index_of(name)
    }

    pub fn name(&self, index: usize) -> &str {
        &self.0[index]
    }

    /// One value for each known name, the default where none is given. Other names are left out.
    pub fn arrange<'a, V: Clone + Default>(
        &self,
        values: impl Iterator<Item = (&'a String, V)>,
    ) -> Vec<V> {
        let mut arranged = vec![V::default(); self.len()];
        for (index, value) in values.filter_map(|(name, value)| Some((self.index(name)?, value))) {
            arranged[index] = value;
        }
        arranged
    }
}
