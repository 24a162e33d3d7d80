//! Checks a model's states and variables, and makes a machine of it.

use std::rc::Rc;

use indexmap::IndexSet;
use insitu_model::{Checker, Definition, Invalid, Model, Test, invalid, step::Json, suggest};

use crate::{
    compile_transition::Compiler,
    expression::{Locals, Names, Table, Time, Variable, Variables},
    kinds::{self, Kinds},
    machine::{Machine, STATE, Situation},
    value::{Constants, Value},
};

const MAX_VALUES: usize = 256;
const MAX_PURPOSES: usize = 1000;
const MAX_BOUND: u64 = 10_000_000;

/// The machine is whole only if nothing was reported. `blank` is a test with the model's settings.
pub fn compile<'m>(
    model: &'m Model,
    blank: &Test,
    system: &Definition,
    checker: &mut Checker,
) -> Machine<'m> {
    check_settings(model, checker);
    let mut states = IndexSet::new();
    for (index, state) in model.states.iter().enumerate() {
        let is_new = states.insert(state.as_str());
        let twice = || invalid!("`{state}` is listed twice", "keep one");
        let checked = check_label(state).and(is_new.then_some(()).ok_or_else(twice));
        checker.within("states", |checker| checker.accept(index, checked));
    }
    let only_state = ["start".into()];
    let mut machine = Machine {
        model,
        constants: Constants::of_states(if states.is_empty() {
            &only_state
        } else {
            &model.states
        }),
        variables: Variables::from([("state".into(), Variable::Single(STATE))]),
        kinds: Kinds::default(),
        start: Situation { values: vec![Value::Constant(0)], captures: 0 },
        transitions: Vec::new(),
        leaving: vec![Vec::new(); states.len().max(1)],
        anywhere: Vec::new(),
        observers: Vec::new(),
    };
    for (name, start) in model.variables.iter() {
        let declared = declare(name, &start.0, &mut machine);
        if checker.within("variables", |checker| checker.accept(name, declared)).is_none() {
            // Stop here, or each use of it would be reported as another error.
            return machine;
        }
    }
    let mut compiler = Compiler::new(&mut machine, &states, blank, system);
    let mut transitions = Vec::new();
    checker.within("transitions", |checker| {
        for (name, form) in &model.transitions {
            checker.accept(name, check_label(name));
            transitions.push(checker.within(name, |checker| compiler.compile(name, form, checker)));
            if checker.has_enough() {
                break;
            }
        }
    });
    machine.transitions = transitions;
    machine.kinds = Kinds::of(&machine);
    checker.within("transitions", |checker| kinds::check_transitions(&machine, checker));
    put_in_order(&mut machine);
    if !checker.has_enough() {
        machine.observers = find_observers(&machine, checker);
    }
    machine
}

/// These names go into those of tests and steps.
pub fn check_label(name: &str) -> Result<(), Invalid> {
    let in_name = |c: char| c.is_alphanumeric() || "-_. ".contains(c);
    if name.trim().is_empty() || name.len() > 90 || !name.chars().all(in_name) {
        return Err(invalid!(
            "{name:?} cannot be a name",
            "use up to 90 letters, digits, spaces, `-`, `_` and `.`"
        ));
    }
    Ok(())
}

/// The places of the transitions that `names`, which stand under `key`, refer to.
pub fn find_transitions(
    model: &Model,
    key: &str,
    names: &[String],
    checker: &mut Checker,
) -> Vec<usize> {
    let find = |(index, name): (usize, &String)| {
        let found = model.transitions.get_index_of(name);
        if found.is_none() && !checker.has_enough() {
            let remedy = suggest(name, model.transitions.keys().map(String::as_str));
            let cause = format!("no transition is named `{name}`");
            checker.within(key, |checker| checker.report_at(index, cause, remedy));
        }
        found
    };
    names.iter().enumerate().filter_map(find).collect()
}

fn check_settings(model: &Model, checker: &mut Checker) {
    if model.transitions.is_empty() {
        let remedy = "add them under `transitions`, each with its `steps`";
        checker.report_at("transitions", "the model has no transitions", remedy);
    }
    if !(1..=MAX_BOUND).contains(&model.bound) {
        checker.report_at("bound", "this is out of range", format!("use 1 to {MAX_BOUND}"));
    }
    if model.length == 0 {
        checker.report_at("length", "a test takes at least one transition", "use 1 or more");
    }
    if model.purposes.len() > MAX_PURPOSES {
        let cause = format!("a model has up to {MAX_PURPOSES} purposes");
        checker.report_at("purposes", cause, "remove some");
    }
}

fn declare(name: &str, start: &Json, machine: &mut Machine<'_>) -> Result<(), Invalid> {
    let Machine { variables, constants, start: Situation { values, .. }, .. } = machine;
    Names { variables, locals: &Locals::new(), time: Time::Before }.check_new(name)?;
    let first = values.len();
    let variable = match start {
        Json::Map(rows) if rows.is_empty() => {
            return Err(Invalid::new(
                "a table has fixed keys",
                "list each with the value that it starts with",
            ));
        }
        Json::Map(rows) => {
            let (mut keys, mut labels) = (Vec::new(), Vec::new());
            for (key, start) in rows.iter() {
                keys.push(constants.add(&Json::Text(key.clone()))?);
                labels.push(key.to_string());
                values.push(constants.add(start)?);
            }
            let slots = first..values.len();
            Variable::Table(Rc::new(Table { name: name.into(), slots, keys, labels }))
        }
        _ => {
            values.push(constants.add(start)?);
            Variable::Single(first)
        }
    };
    variables.insert(name.into(), variable);
    if values.len() > 1 + MAX_VALUES {
        return Err(invalid!(
            "variables and tables hold up to {MAX_VALUES} values in all",
            "model fewer"
        ));
    }
    Ok(())
}

fn put_in_order(machine: &mut Machine<'_>) {
    let mut order: Vec<usize> = (0..machine.transitions.len()).collect();
    if machine.model.seed != 0 {
        fastrand::Rng::with_seed(machine.model.seed).shuffle(&mut order);
    }
    for transition in order {
        let from = &machine.transitions[transition].from;
        machine.anywhere.extend(from.is_empty().then_some(transition));
        from.iter().for_each(|&state| machine.leaving[state].push(transition));
    }
}

fn find_observers(machine: &Machine<'_>, checker: &mut Checker) -> Vec<usize> {
    let observers = find_transitions(machine.model, "observe", &machine.model.observe, checker);
    for observer in observers.iter().map(|&index| &machine.transitions[index]) {
        let stays = observer.to.is_none_or(|to| observer.from == [to]);
        let remedy = if !stays || !observer.keeps_variables() {
            "give it no `to` or `set`, and let it capture no variable"
        } else if observer.writes() {
            "say `read_only: true` on its steps if they only read"
        } else {
            continue;
        };
        checker.report_at("observe", format!("`{}` does more than look", observer.name), remedy);
    }
    observers
}
