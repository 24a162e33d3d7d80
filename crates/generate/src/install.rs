//! Makes the tests of a system's models a part of it.

use std::sync::Arc;

use insitu_model::{Definition, Problem, System, Test};

use crate::{Suite, generate, in_model};

pub struct Completed {
    pub system: System,
    /// For each transition or purpose that got no test.
    pub gaps: Vec<Problem>,
    /// For each model whose tests a file holds in another form.
    pub outdated: Vec<Problem>,
}

/// Adds the tests of every model, so that all commands agree on what the system's tests are.
pub fn complete(system: System) -> Result<Completed, Vec<Problem>> {
    let suites = system.components.iter().filter_map(|(name, component)| {
        Some(generate(&system, name, component.model.as_ref()?, None))
    });
    let suites: Vec<Suite> = suites.collect::<Result<_, _>>()?;
    let gaps = |suite: &Suite| {
        Vec::from_iter(suite.gaps.iter().map(|gap| gap.to_problem(&suite.component)))
    };
    Ok(Completed {
        gaps: suites.iter().flat_map(gaps).collect(),
        outdated: suites.iter().filter_map(|suite| outdated(&system, suite)).collect(),
        system: if suites.is_empty() { system } else { install(&system, &suites)? },
    })
}

fn is_from(test: &Test, suite: &Suite) -> bool {
    test.generated_from.as_ref() == Some(&suite.component)
}

fn outdated(system: &Definition, suite: &Suite) -> Option<Problem> {
    let bare = |test: &Test| Test { folder: Default::default(), basis: Vec::new(), ..test.clone() };
    let mut written = system.tests.iter().filter(|(_, test)| is_from(test, suite)).peekable();
    let path = vec!["tests".into(), written.peek()?.0.clone()];
    let current = suite.tests.iter().map(|one| (&one.name, bare(&one.test)));
    let component = &suite.component;
    (!written.map(|(name, test)| (name, bare(test))).eq(current)).then(|| Problem {
        path,
        cause: format!("the tests in this file are not those that the model of {component} gives, which run in their place"),
        remedy: format!(
            "write it again with `insitu generate {component} -o FILE`; to keep an edited test, rename it and remove its `generated_from`"
        ),
        rule: None,
    })
}

/// The system with these suites in place of what was generated from their models before.
pub fn install(system: &Definition, suites: &[Suite]) -> Result<System, Vec<Problem>> {
    let mut whole = system.clone();
    whole.tests.retain(|_, test| !suites.iter().any(|suite| is_from(test, suite)));
    for suite in suites {
        for one in &suite.tests {
            let is_taken = whole.tests.insert(one.name.clone(), Arc::clone(&one.test)).is_some();
            // A random walk is the user's own test once it is written, and may be written again.
            if is_taken && is_from(&one.test, suite) {
                let cause = format!("another test has the name of the generated `{}`", one.name);
                return Err(vec![in_model(
                    &suite.component,
                    Problem::new(&[], cause, "rename that one"),
                )]);
            }
        }
    }
    let generated = Definition { tests: whole.tests.clone(), ..Definition::default() };
    System::new(whole).map_err(|problems| {
        problems.into_iter().take(1).map(|problem| trace_back(problem, &generated)).collect()
    })
}

/// A test that was just generated has no line, so a problem in it is shown at its transition.
pub fn trace_back(mut problem: Problem, system: &Definition) -> Problem {
    let test = problem.test().and_then(|name| system.tests.get(name));
    let Some(test) = test.filter(|test| !test.basis.is_empty()) else { return problem };
    problem.path = match &problem.path[2..] {
        [steps, index, ..] if steps == "steps" => {
            let step = index.parse().ok().and_then(|index: usize| test.steps.get(index));
            let name = step.and_then(|step| step.name.as_deref()).unwrap_or_default();
            problem.cause = format!("in the step `{name}`, {}", problem.cause);
            let transition = name.split(['(', ':']).next().unwrap_or_default().trim_end();
            vec!["transitions".into(), transition.into()]
        }
        setting => setting.to_vec(),
    };
    in_model(test.generated_from.as_deref().unwrap_or_default(), problem)
}
