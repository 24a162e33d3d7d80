//! Turns a walk into the steps of an ordinary test.

mod captures;
mod fill;

use std::time::Duration;

use insitu_model::{Invalid, Period, Problem, Rule, Test, invalid, step::Step};
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use self::{
    captures::Captures,
    fill::{Place, fill, hole},
};
use super::{
    expression::{EvalContext, Expression, Time},
    machine::{Machine, Move},
    value::Value,
    walk::Walk,
};

const TIME_PER_STEP: Duration = Duration::from_millis(250);
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// `blank` has the model's settings. Each step is named after its move.
pub fn render(machine: &Machine<'_>, blank: &Test, moves: &[Move]) -> Result<Test, Problem> {
    let problem = |index: usize, error: Invalid| {
        let name = machine.transitions[moves[index].transition].name;
        let problem = Problem::new(&["transitions", name, "steps"], error.cause, error.remedy);
        machine.locate(problem, &moves[..index], moves[index])
    };
    let (mut walk, mut captures, mut drafts) =
        (Walk::new(machine), Captures::default(), Vec::new());
    for (index, &by) in moves.iter().enumerate() {
        let Some(before) = walk.take(by)? else { continue };
        let moment = EvalContext { after: &walk.here.values, ..before.moment(by.choice) };
        let mut filler =
            Filler { machine, by, moment, captures: &mut captures, captured: Vec::new() };
        for step in &machine.transitions[by.transition].form.steps {
            drafts.push((index, filler.draft(step).map_err(|message| problem(index, message))?));
        }
    }
    let mut test = blank.clone();
    for (index, mut draft) in drafts {
        captures.drop_unused(&mut draft);
        let step = Step::deserialize(Json::Object(draft));
        test.steps.push(step.map_err(|error| {
            problem(index, Invalid::new(error.to_string(), "correct the step"))
        })?);
    }
    if captures.keeps_unused() && !test.silence.contains(&Rule::UnusedVariable) {
        test.silence.push(Rule::UnusedVariable);
    }
    test.timeout = machine.model.timeout.unwrap_or_else(|| time_for(&test));
    Ok(test)
}

fn time_for(test: &Test) -> Period {
    let (mut acting, mut waiting) = (Duration::ZERO, Duration::ZERO);
    test.walk(|step| {
        acting += TIME_PER_STEP * step.repeat.unwrap_or(1);
        let within = step.expect.as_ref().and_then(|expect| expect.within);
        let periods = [step.wait, step.eventually, step.after, step.timeout, within];
        waiting += periods.into_iter().flatten().max().map_or(Duration::ZERO, |period| *period);
    });
    let whole = (acting.max(*test.timeout) + waiting).min(MAX_TIMEOUT);
    Period::from_millis(whole.as_millis().next_multiple_of(1000) as u64)
}

/// Fills the steps of one move.
struct Filler<'a> {
    machine: &'a Machine<'a>,
    by: Move,
    moment: EvalContext<'a>,
    captures: &'a mut Captures,
    /// The transition's captures that its steps so far have made, by their places.
    captured: Vec<usize>,
}

impl Filler<'_> {
    fn draft(&mut self, step: &Step) -> Result<Map<String, Json>, Invalid> {
        let mut draft = Map::new();
        if let Ok(Json::Object(keys)) = serde_json::to_value(step) {
            draft = keys;
        }
        self.step(&mut draft)?;
        let own = step.name.as_ref().map_or(String::new(), |name| format!(": {name}"));
        draft.insert("name".into(), (self.machine.describe(self.by) + &own).into());
        Ok(draft)
    }

    /// A step's keys come in the order in which they take effect.
    fn step(&mut self, step: &mut Map<String, Json>) -> Result<(), Invalid> {
        for (key, value) in step {
            match (key.as_str(), value) {
                ("expect", expect) => self.fill(expect, Place::Expect, Time::After)?,
                ("capture", Json::Object(captures)) => self.capture(captures)?,
                (key @ ("alt" | "then"), Json::Array(steps)) => {
                    let (before, mut all) = (self.captured.clone(), Vec::new());
                    for step in steps.iter_mut().filter_map(Json::as_object_mut) {
                        if key == "alt" {
                            all.extend(std::mem::replace(&mut self.captured, before.clone()));
                        }
                        self.step(step)?;
                    }
                    self.captured.extend(all);
                }
                (_, action @ Json::Object(_)) => self.fill(action, Place::Action, Time::Before)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn capture(&mut self, captures: &mut Map<String, Json>) -> Result<(), Invalid> {
        captures
            .values_mut()
            .try_for_each(|source| self.fill(source, Place::Capture, Time::After))?;
        let own = &self.machine.transitions[self.by.transition].captures;
        for (name, source) in std::mem::take(captures) {
            let place = own.get_index_of(name.as_str()).unwrap_or_default();
            self.captured.push(place);
            captures.insert(self.captures.name(self.moment.captures + place, &name), source);
        }
        Ok(())
    }

    fn fill(&mut self, value: &mut Json, place: Place, time: Time) -> Result<(), Invalid> {
        fill(value, place, &mut |name| self.lookup(name, time))
    }

    fn lookup(&mut self, name: &str, time: Time) -> Result<Option<Json>, Invalid> {
        let machine = self.machine;
        let names = machine.names(self.by.transition, time);
        let named = match machine.transitions[self.by.transition].captures.get_full(name) {
            Some((place, ..)) if self.captured.contains(&place) => Some(Expression::Capture(place)),
            Some((.., Some(_))) if time == Time::After => {
                return Err(invalid!(
                    "`{name}` stands here for its new value, whose capture is still to come",
                    "check it in a later step, or name its old value under `let`"
                ));
            }
            Some((.., slot)) => slot.map(|slot| Expression::Slot(Time::Before, slot)),
            None => names.find(name),
        };
        if let Some(table) = names.table(name) {
            let row = |(label, slot): (&String, usize)| {
                Ok((label.clone(), self.json(name, &Expression::Slot(time, slot))?))
            };
            let rows: Result<Map<_, _>, Invalid> =
                table.labels.iter().zip(table.slots.clone()).map(row).collect();
            return rows.map(|rows| Some(rows.into()));
        }
        named.map(|named| self.json(name, &named)).transpose()
    }

    fn json(&mut self, name: &str, named: &Expression) -> Result<Json, Invalid> {
        match named.value(&self.moment) {
            Ok(Value::Captured(number)) => match self.captures.use_of(number) {
                Some(name) => Ok(hole(name).into()),
                None => Err(invalid!(
                    "`expect` reads `{name}`, which `set` takes from a capture that is still to come",
                    "check it in a later step"
                )),
            },
            Ok(known) => Ok(self.machine.constants.json(known)),
            Err(error) => Err(match error.into_message(&self.machine.constants) {
                Some(Invalid { cause, remedy }) => invalid!("in `{name}`, {cause}", "{remedy}"),
                None => invalid!("`{name}` does not fit in 64 bits", "limit it in `when`"),
            }),
        }
    }
}
