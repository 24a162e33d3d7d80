//! What a person has chosen to plan, in the form that an address or a form carries.

use insitu_model::Selection;
use serde::Deserialize;

use crate::links;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    pub system: String,
    changed: Vec<String>,
    leave_out: Vec<String>,
    /// Each is a test and a node, with a tab between them, which no name can hold.
    pin: Vec<String>,
}

impl Choice {
    pub fn selection(&self) -> Selection {
        let pins = self.pin.iter().filter_map(|pin| pin.split_once('\t'));
        Selection {
            changed: self.changed.clone(),
            leave_out: self.leave_out.clone(),
            pins: pins.map(|(test, node)| (test.into(), node.into())).collect(),
            ..Selection::default()
        }
    }

    pub fn of(system: &str, selection: &Selection) -> Self {
        Self {
            system: system.into(),
            changed: selection.changed.clone(),
            leave_out: selection.leave_out.clone(),
            pin: selection.pins.iter().map(|(test, node)| format!("{test}\t{node}")).collect(),
        }
    }

    pub(crate) fn fields(&self) -> Vec<(&'static str, &str)> {
        let lists =
            [("changed", &self.changed), ("leave_out", &self.leave_out), ("pin", &self.pin)];
        let listed = lists
            .into_iter()
            .flat_map(|(name, values)| values.iter().map(move |value| (name, value.as_str())));
        [("system", self.system.as_str())].into_iter().chain(listed).collect()
    }

    /// The address of its plan.
    pub fn preview(&self) -> String {
        links::to("plan", self.fields())
    }
}

/// One press of a button on a plan, written as `leave-out TEST`, `unpin TEST` and so on.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum Edit {
    LeaveOut(String),
    PutBack(String),
    Pin { test: String, node: String },
    Unpin(String),
}

impl TryFrom<String> for Edit {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (verb, rest) = text.split_once(' ').unwrap_or_default();
        match (verb, rest.split_once('\t')) {
            ("leave-out", _) => Ok(Self::LeaveOut(rest.into())),
            ("put-back", _) => Ok(Self::PutBack(rest.into())),
            ("pin", Some((test, node))) => Ok(Self::Pin { test: test.into(), node: node.into() }),
            ("unpin", _) => Ok(Self::Unpin(rest.into())),
            _ => Err(format!("`{text}` is not an edit of a plan")),
        }
    }
}

impl Edit {
    pub fn apply(self, selection: &mut Selection) {
        match self {
            Self::LeaveOut(test) => selection.leave_out.push(test),
            Self::PutBack(test) => selection.leave_out.retain(|name| *name != test),
            Self::Pin { test, node } => drop(selection.pins.insert(test, node)),
            Self::Unpin(test) => drop(selection.pins.shift_remove(&test)),
        }
    }
}
