//! Finds a walk on which a purpose's events happen in their order.
//!
//! How many have happened, and what they remembered, are further slots of the situation. So the
//! search goes through the product of the model and the purpose.

use std::{collections::BTreeSet, ops::ControlFlow};

use indexmap::IndexMap;
use insitu_model::{Checker, Problem};

use crate::{
    compile::{check_label, find_transitions},
    expression::{EvalContext, Expression, Locals, Names, Time, Variable, Variables},
    machine::{FireError, Machine, Move, STATE, Situation},
    search::{End, Search},
    value::Value,
};

const MAX_EVENTS: usize = 64;

pub struct Purpose<'m> {
    pub name: &'m str,
    events: Vec<Event>,
    /// The slot of the number of events that have happened. Those of remembered values follow.
    progress: usize,
    slots: usize,
    reads: BTreeSet<usize>,
}

struct Event {
    /// By transition, as each has inputs of its own.
    forms: IndexMap<usize, Form>,
    is_next: bool,
    without: Vec<usize>,
    meanwhile: Option<Expression>,
}

struct Form {
    condition: Option<Expression>,
    remembered: Vec<(usize, Expression)>,
}

pub enum Outcome {
    Found(Vec<Move>),
    /// With the most events that any way got through.
    Missed(End, usize),
}

impl<'m> Purpose<'m> {
    pub fn compile(
        name: &'m str,
        events: &[insitu_model::Event],
        machine: &mut Machine<'_>,
        checker: &mut Checker,
    ) -> Self {
        checker.accept(name, check_label(name));
        let remembered: usize = events.iter().map(|event| event.remember.len()).sum();
        let progress = machine.start.values.len();
        let reads = BTreeSet::from([progress]);
        let mut purpose = Self { name, events: Vec::new(), progress, slots: progress + 1, reads };
        if events.is_empty() || events.len().max(remembered) > MAX_EVENTS {
            let cause = format!(
                "a purpose has 1 to {MAX_EVENTS} events, and remembers no more values than that"
            );
            checker.report_at(name, cause, "list them, as in `- eventually: TRANSITION`");
            return purpose;
        }
        let mut variables = machine.variables.clone();
        for (index, event) in events.iter().enumerate() {
            checker.within(name, |checker| {
                checker
                    .within(index, |checker| purpose.add(event, &mut variables, machine, checker));
            });
        }
        purpose
    }

    fn add(
        &mut self,
        event: &insitu_model::Event,
        variables: &mut Variables,
        machine: &mut Machine<'_>,
        checker: &mut Checker,
    ) {
        let Machine { model, transitions, constants, kinds, .. } = machine;
        let keys =
            [("after", &event.after), ("eventually", &event.eventually), ("next", &event.next)];
        let mut given = keys.into_iter().filter(|(_, names)| !names.is_empty());
        let (Some((key, named)), None) = (given.next(), given.next()) else {
            let remedy = "give exactly one of `after`, `eventually` and `next`, and start each event with `- `";
            return checker.report("an event names its transition once", remedy);
        };
        let is_next = key == "next";
        if is_next && (event.meanwhile.is_some() || !event.without.is_empty()) {
            let cause =
                "nothing happens on the way to `next`, so `without` and `while` have no meaning";
            checker.report_at(key, cause, "write `eventually`");
        }
        let mut parse = |locals: &Locals, time, text: &str| {
            let parsed = Names { variables, locals, time }.parse(text, constants)?;
            parsed.add_reads(&mut self.reads);
            kinds.check(&parsed, constants).map(|()| parsed)
        };
        let meanwhile = (event.meanwhile.as_ref())
            .and_then(|text| checker.accept("while", parse(&Locals::new(), Time::Before, text)));
        let mut forms = IndexMap::new();
        for transition in find_transitions(model, key, named, checker) {
            let locals = &transitions[transition].locals;
            let condition = (event.condition.as_ref())
                .and_then(|text| checker.accept("where", parse(locals, Time::Before, text)));
            let remembered =
                event.remember.iter().zip(self.slots..).filter_map(|((name, text), slot)| {
                    let is_new = Names { variables, locals, time: Time::After }.check_new(name);
                    let value =
                        is_new.and(parse(locals, Time::After, text.as_deref().unwrap_or("null")));
                    Some((slot, checker.within("remember", |checker| checker.accept(name, value))?))
                });
            forms.insert(transition, Form { condition, remembered: remembered.collect() });
        }
        for name in event.remember.keys() {
            variables.insert(name.clone(), Variable::Single(self.slots));
            self.slots += 1;
        }
        let without = find_transitions(model, "without", &event.without, checker);
        self.events.push(Event { forms, is_next, without, meanwhile });
    }

    /// A greedy search for each event in turn is fast but can reach a dead end, so a full search is
    /// the fallback.
    pub fn find(&self, machine: &Machine<'_>) -> Result<Outcome, Problem> {
        let slots = machine.relevant(self.reads.clone());
        let whole = Search {
            machine,
            slots: &slots,
            context: [STATE, self.progress],
            bound: machine.model.bound,
        };
        let part = Search { bound: whole.bound / 4, ..whole };
        let mut start = machine.start.clone();
        start.values.push(Value::Number(0));
        start.values.resize(self.slots, Value::Null);

        let (mut way, mut here) = (Vec::new(), start.clone());
        while self.happened(&here) < self.events.len() {
            let wanted = self.happened(&here) + 1;
            match self.search(&part, &way, &mut here, wanted)? {
                Outcome::Found(piece) => way.extend(piece),
                Outcome::Missed(..) => {
                    return self.search(&whole, &[], &mut start, self.events.len());
                }
            }
        }
        Ok(Outcome::Found(way))
    }

    fn happened(&self, situation: &Situation) -> usize {
        if let Value::Number(count) = situation.values[self.progress] { count as usize } else { 0 }
    }

    /// Moves `here` to where `wanted` events have happened.
    fn search(
        &self,
        search: &Search<'_>,
        so_far: &[Move],
        here: &mut Situation,
        wanted: usize,
    ) -> Result<Outcome, Problem> {
        let (mut last, mut furthest) = (None, 0);
        let (ways, end) = search.run(so_far, here.clone(), |edge, before, after| {
            let onward = self.follow(search.machine, before, edge.by, after)?;
            if let [Some(ahead), _] = &onward {
                furthest = furthest.max(self.happened(ahead));
                if furthest == wanted {
                    last = Some(edge);
                    here.clone_from(ahead);
                    return Ok(ControlFlow::Break(()));
                }
            }
            Ok(ControlFlow::Continue(onward))
        })?;
        Ok(last.map_or(Outcome::Missed(end, furthest), |edge| Outcome::Found(ways.through(edge))))
    }

    /// Where a move leads if it is the awaited event, and where if it is only on the way to it.
    fn follow(
        &self,
        machine: &Machine<'_>,
        before: &Situation,
        by: Move,
        after: Situation,
    ) -> Result<[Option<Situation>; 2], FireError> {
        let index = self.happened(before);
        let event = &self.events[index];
        let moment = EvalContext { after: &after.values, ..before.moment(by.choice) };
        let halt =
            |key, error| machine.halt(&["purposes", self.name, &index.to_string(), key], error);
        let holds = |key, condition: &Option<Expression>| {
            condition
                .as_ref()
                .map_or(Ok(true), |it| it.holds(&moment).map_err(|error| halt(key, error)))
        };
        if !holds("while", &event.meanwhile)? {
            return Ok([None, None]);
        }
        let mut ahead = None;
        if let Some(form) = event.forms.get(&by.transition)
            && holds("where", &form.condition)?
        {
            let values = &mut ahead.insert(after.clone()).values;
            values[self.progress] = Value::Number(index as i64 + 1);
            for (slot, value) in &form.remembered {
                values[*slot] = value.value(&moment).map_err(|error| halt("remember", error))?;
            }
        }
        let may_pass = !event.is_next && !event.without.contains(&by.transition);
        Ok([ahead, may_pass.then_some(after)])
    }
}
