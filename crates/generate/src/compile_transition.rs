//! Checks one transition, and resolves its names.

use indexmap::{IndexMap, IndexSet};
use insitu_model::{Checker, Definition, Invalid, Test, invalid, step::Action, suggest};

use crate::{
    expression::{Expression, Locals, Names, Time, Variable, Variables},
    machine::{Assignment, Machine, STATE, Transition},
    value::{Constants, Value},
};

type Form = insitu_model::Transition;

const MAX_CHOICES: usize = 256;

pub struct Compiler<'a> {
    variables: &'a Variables,
    constants: &'a mut Constants,
    states: &'a IndexSet<&'a str>,
    system: &'a Definition,
    /// Takes each transition's steps in turn, to have them checked like any others.
    piece: Test,
    /// What the holes of any transition's steps may name.
    holes: Vec<String>,
    slots: usize,
}

impl<'a> Compiler<'a> {
    pub fn new(
        machine: &'a mut Machine<'_>,
        states: &'a IndexSet<&'a str>,
        blank: &Test,
        system: &'a Definition,
    ) -> Self {
        let mut holes: Vec<String> = machine.variables.keys().cloned().collect();
        for (name, variable) in &machine.variables {
            if let Variable::Table(table) = variable {
                holes.extend(table.labels.iter().map(|key| format!("{name}.{key}")));
            }
        }
        Self {
            variables: &machine.variables,
            constants: &mut machine.constants,
            states,
            system,
            piece: blank.clone(),
            holes,
            slots: machine.start.values.len(),
        }
    }

    pub fn compile<'m>(
        &mut self,
        name: &'m str,
        form: &'m Form,
        checker: &mut Checker,
    ) -> Transition<'m> {
        let mut from: Vec<usize> = (form.from.iter().enumerate())
            .filter_map(|(index, state)| {
                checker.within("from", |checker| self.state(state, &index.to_string(), checker))
            })
            .collect();
        from.sort_unstable();
        from.dedup();
        let to = form.to.as_ref().and_then(|state| self.state(state, "to", checker));

        let mut locals = Locals::new();
        let choices = checker.within("with", |checker| self.inputs(form, &mut locals, checker));
        for (name, text) in form.named.iter() {
            let value =
                self.names(&locals).check_new(name).and_then(|()| self.parse(&locals, text));
            let value = checker.within("let", |checker| checker.accept(name, value));
            locals.insert(name.clone(), value.unwrap_or(Expression::Value(Value::Null)));
        }
        let guard = (form.when.is_some())
            .then(|| checker.accept("when", self.parse(&locals, &form.when)))
            .flatten();
        self.check_steps(form, &locals, checker);
        let captures = self.captures(form, &mut locals, checker);
        let assignments =
            checker.within("set", |checker| self.assignments(form, &locals, &captures, checker));

        let expressions = guard.iter().chain(assignments.iter().map(|one| &one.value));
        let cost = 1 + self.slots / 24 + expressions.map(Expression::size).sum::<usize>() / 100;
        let cost = cost as u64;
        Transition { name, form, from, to, locals, choices, guard, assignments, captures, cost }
    }

    fn names<'l>(&self, locals: &'l Locals) -> Names<'l>
    where
        'a: 'l,
    {
        Names { variables: self.variables, locals, time: Time::Before }
    }

    fn parse(&mut self, locals: &Locals, text: &Option<String>) -> Result<Expression, Invalid> {
        self.names(locals).parse(text.as_deref().unwrap_or("null"), self.constants)
    }

    fn state(&self, name: &str, key: &str, checker: &mut Checker) -> Option<usize> {
        let found = self.states.get_index_of(name);
        if found.is_none() && !checker.has_enough() {
            let remedy = match self.states.len() {
                0 => "list the states under `states`".into(),
                _ => suggest(name, self.states.iter().copied()),
            };
            checker.report_at(key, format!("no state is named `{name}`"), remedy);
        }
        found
    }

    fn inputs(&mut self, form: &Form, locals: &mut Locals, checker: &mut Checker) -> usize {
        let mut choices = 1;
        for (name, values) in form.with.iter() {
            let values = self.names(locals).check_new(name).and_then(|()| match values.len() {
                0 => Err(Invalid::new(
                    "there is no value to choose",
                    "list some, as in [1, 2] or [null]",
                )),
                count if count * choices > MAX_CHOICES => Err(invalid!(
                    "the inputs combine in more than {MAX_CHOICES} ways",
                    "keep the values that make a difference"
                )),
                _ => values.iter().map(|value| self.constants.add(&value.0)).collect(),
            });
            let values: Vec<Value> = checker.accept(name, values).unwrap_or(vec![Value::Null]);
            let stride = choices;
            choices *= values.len();
            locals.insert(name.clone(), Expression::Input { values: values.into(), stride });
        }
        choices
    }

    fn check_steps(&mut self, form: &Form, locals: &Locals, checker: &mut Checker) {
        self.piece.steps.clone_from(&form.steps);
        let mut talks = false;
        self.piece.walk(|step| talks |= step.action().is_some_and(Action::has_target));
        let shared = self.holes.len();
        self.holes.extend(locals.keys().cloned());
        self.piece.validate_piece(&self.holes, self.system, checker);
        self.holes.truncate(shared);
        if !talks {
            let remedy = "give it `steps` with a request, and what to `expect`";
            checker.report_at("steps", "no step of this transition talks to a component", remedy);
        }
    }

    fn captures<'m>(
        &self,
        form: &'m Form,
        locals: &mut Locals,
        checker: &mut Checker,
    ) -> IndexMap<&'m str, Option<usize>> {
        let mut names = IndexSet::new();
        for step in &form.steps {
            step.walk(&mut |step| names.extend(step.capture.keys().map(String::as_str)));
        }
        let capture = |(index, name): (usize, &'m str)| match self.variables.get(name) {
            Some(&Variable::Single(slot)) if slot != STATE => (name, Some(slot)),
            taken => {
                if locals.insert(name.into(), Expression::Capture(index)).is_some()
                    || taken.is_some()
                {
                    let cause =
                        format!("a step captures `{name}`, which is no variable of one value");
                    checker.report_at(
                        "steps",
                        cause,
                        "capture another name, and use that in `set`",
                    );
                }
                (name, None)
            }
        };
        names.into_iter().enumerate().map(capture).collect()
    }

    fn assignments<'m>(
        &mut self,
        form: &'m Form,
        locals: &Locals,
        captures: &IndexMap<&str, Option<usize>>,
        checker: &mut Checker,
    ) -> Vec<Assignment<'m>> {
        let mut assign = |key: &'m str, text| {
            let target = self.names(locals).parse(key, self.constants)?;
            if key == "state" {
                Err(Invalid::new("only `to` changes the state", "write `to:` beside `set`"))
            } else if locals.contains_key(key) || target.slots().is_empty() {
                Err(invalid!("`{key}` is no variable", "list it under `variables`"))
            } else if captures.contains_key(key) {
                Err(invalid!("`{key}` is both captured and set", "keep one of them"))
            } else {
                Ok(Assignment { key, target, value: self.parse(locals, text)? })
            }
        };
        form.set.iter().filter_map(|(key, text)| checker.accept(key, assign(key, text))).collect()
    }
}
