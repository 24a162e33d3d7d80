//! The transitions and purposes that got no test, and why.

use insitu_model::Problem;
use serde::Serialize;

use crate::{
    goals::{Goals, Kind},
    in_model,
    machine::Machine,
    reachability::Reachability,
    search::End,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Gap {
    #[serde(flatten)]
    pub subject: Subject,
    /// The state, if the transition does fire from another.
    pub from: Option<String>,
    /// It is impossible. Otherwise the search came to its bound.
    pub proved: bool,
    pub reason: String,
    #[serde(skip)]
    remedy: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    Transition(String),
    Purpose(String),
}

/// The message for a search that hit its limit: why, and the remedy.
fn unfinished(machine: &Machine<'_>, sought: &str, end: End) -> (bool, String, &'static str) {
    let (why, remedy) = match end {
        End::Limit(why) => (why.into(), "give the variables narrower limits in `when`"),
        _ => (
            format!("the search ended at its bound of {} tries", machine.model.bound),
            "raise the model's `bound`, or give its variables limits in `when` so that the search can end",
        ),
    };
    (false, format!("no way was found to {sought}: {why}, so it may still be possible"), remedy)
}

fn situations(count: usize) -> String {
    match count {
        1 => "the one situation that can arise".into(),
        _ => format!("all {count} situations that can arise"),
    }
}

impl Gap {
    /// `met` tells of each goal whether a test meets it.
    pub(super) fn of_transitions(
        machine: &Machine<'_>,
        goals: &Goals,
        reachability: &Reachability,
        met: &[bool],
    ) -> Vec<Self> {
        let mut gaps = Vec::new();
        for (index, transition) in machine.transitions.iter().enumerate() {
            let required = goals.required_of(index);
            if required.clone().all(|goal| !met[goal]) {
                gaps.push(Self::of_transition(
                    machine,
                    reachability,
                    index,
                    &transition.from,
                    None,
                ));
                continue;
            }
            for goal in required.filter(|&goal| !met[goal]) {
                if let Kind::From(Some(state)) = goals.list[goal].kind {
                    let from = Some(machine.model.states[state].clone());
                    gaps.push(Self::of_transition(machine, reachability, index, &[state], from));
                }
            }
        }
        gaps
    }

    fn of_transition(
        machine: &Machine<'_>,
        reachability: &Reachability,
        transition: usize,
        states: &[usize],
        from: Option<String>,
    ) -> Self {
        let name = machine.transitions[transition].name;
        let place = from.as_ref().map_or(String::new(), |state| format!(" from `{state}`"));
        let never = format!("`{name}` can never fire{place}");
        let is_cut_off = states.iter().all(|&state| !reachability.connected_states[state]);
        let (proved, reason, remedy) = match (states.first(), reachability.end) {
            (Some(&state), _) if is_cut_off => {
                let state = &machine.model.states[state];
                let reason = format!("{never}: no transitions lead from the start to `{state}`");
                (true, reason, "add one with `to`, or remove this one")
            }
            (_, End::Exhausted(count)) => {
                let reason =
                    format!("{never}: `from` or `when` rules it out in {}", situations(count));
                (
                    true,
                    reason,
                    "correct these or the transitions that should lead here, or remove it",
                )
            }
            (_, end) => unfinished(machine, &format!("fire `{name}`{place}"), end),
        };
        Self { subject: Subject::Transition(name.into()), from, proved, reason, remedy }
    }

    /// `happened` is the most events that any way got through.
    pub(super) fn of_purpose(machine: &Machine<'_>, name: &str, end: End, happened: usize) -> Self {
        let event = happened + 1;
        let (proved, reason, remedy) = match end {
            End::Exhausted(count) => (
                true,
                format!(
                    "`{name}` can never be met: its event {event} is ruled out in {}",
                    situations(count)
                ),
                "correct the purpose or the model, as they contradict each other",
            ),
            _ => unfinished(machine, &format!("event {event} of `{name}`"), end),
        };
        Self { subject: Subject::Purpose(name.into()), from: None, proved, reason, remedy }
    }

    pub fn to_problem(&self, component: &str) -> Problem {
        let (section, name) = match &self.subject {
            Subject::Transition(name) => ("transitions", name),
            Subject::Purpose(name) => ("purposes", name),
        };
        in_model(component, Problem::new(&[section, name], &self.reason, self.remedy))
    }
}
