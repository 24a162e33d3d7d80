//! What the names in an expression or a step stand for.

use std::rc::Rc;

use indexmap::IndexMap;
use insitu_model::{Invalid, invalid, suggest};

use super::{Expression, Table, Time, parse::WORDS};

#[derive(Clone)]
pub enum Variable {
    Single(usize),
    Table(Rc<Table>),
}

pub type Variables = IndexMap<String, Variable>;
/// A transition's inputs, its `let`, and those of its captures that are no variables.
pub type Locals = IndexMap<String, Expression>;

#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub variables: &'a Variables,
    pub locals: &'a Locals,
    pub time: Time,
}

impl<'a> Names<'a> {
    pub fn check_new(&self, name: &str) -> Result<(), Invalid> {
        let in_name = |c: char| c.is_alphanumeric() || c == '_';
        if !name.starts_with(char::is_alphabetic) || !name.chars().all(in_name) {
            Err(invalid!(
                "{name:?} cannot name a value",
                "use a letter, then letters, digits and `_`"
            ))
        } else if WORDS.contains(&name) || ["test", "secret", "env"].contains(&name) {
            Err(invalid!("`{name}` is a word of insitu's own", "choose another name"))
        } else if self.variables.contains_key(name) || self.locals.contains_key(name) {
            Err(invalid!("`{name}` already names a value", "choose another name"))
        } else {
            Ok(())
        }
    }

    pub fn table(&self, name: &str) -> Option<&'a Rc<Table>> {
        match self.variables.get(name)? {
            Variable::Table(table) => Some(table),
            Variable::Single(_) => None,
        }
    }

    /// `name` or `table.key`.
    pub fn find(&self, name: &str) -> Option<Expression> {
        let slot = match (name.split_once('.'), self.variables.get(name)) {
            (Some((name, key)), _) => {
                let table = self.table(name)?;
                table.slots.start + table.labels.iter().position(|label| label == key)?
            }
            (None, Some(Variable::Single(slot))) if !self.locals.contains_key(name) => *slot,
            _ => return self.locals.get(name).cloned(),
        };
        Some(Expression::Slot(self.time, slot))
    }

    /// Why [`Self::find`] finds nothing.
    pub(super) fn not_found_error(&self, name: &str) -> Invalid {
        if let Some((name, key)) = name.split_once('.')
            && let Some(table) = self.table(name)
        {
            let nearest = suggest(key, table.labels.iter().map(String::as_str));
            invalid!("`{name}` has no key `{key}`", "{nearest}")
        } else if self.table(name).is_some() {
            invalid!("`{name}` is a table", "write {name}.KEY, {name}[input] or sum({name})")
        } else {
            let known = self.locals.keys().chain(self.variables.keys()).map(String::as_str);
            let nearest = suggest(name, known);
            invalid!("nothing is named `{name}` (the text would be \"'{name}'\")", "{nearest}")
        }
    }
}
