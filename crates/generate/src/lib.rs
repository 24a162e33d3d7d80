//! Generates tests from a component's model.
//!
//! The model is compiled to a state machine, a search finds a route to each goal, a tour joins the
//! routes into a few walks, and each walk is rendered as a test. Captured values stay symbolic
//! throughout.

mod basis;
mod compile;
mod compile_transition;
mod expression;
mod file;

mod gap;
mod goals;
mod install;
mod kinds;
mod machine;
mod purpose;
mod random;
mod reachability;
mod render;
mod search;
mod tour;
mod value;
mod walk;
mod writer;

use std::sync::Arc;

pub use file::is_as_generated;
pub use gap::{Gap, Subject};
use insitu_model::{Checker, Definition, Model, Problem, Test};

pub use install::{Completed, complete, install, trace_back};

use self::{purpose::Purpose, writer::Writer};

#[derive(Debug)]
pub struct Suite {
    pub component: String,
    pub tests: Vec<Generated>,
    pub gaps: Vec<Gap>,
    /// How many transitions the model has.
    pub transitions: usize,
    /// How many of them a test takes.
    pub covered: usize,
}

#[derive(Debug)]
pub struct Generated {
    pub name: String,
    /// The purposes that it is the test of. Two may come to the same steps.
    pub purposes: Vec<String>,
    /// The transitions that it takes, in order.
    pub path: Vec<String>,
    pub test: Arc<Test>,
}

/// Makes a path that starts at the component's model start at the top of the file.
fn in_model(component: &str, mut problem: Problem) -> Problem {
    problem.path.splice(..0, ["components", component, "model"].map(String::from));
    problem
}

impl Suite {
    pub fn steps(&self) -> usize {
        self.tests.iter().map(|one| one.test.steps.len()).sum()
    }
}

/// The tests of the purposes and of the tour. With `random`, walks of the same lengths from that
/// seed take their place.
pub fn generate(
    system: &Definition,
    component: &str,
    model: &Model,
    random: Option<u64>,
) -> Result<Suite, Vec<Problem>> {
    let folder = system.components.get(component).map(|own| own.folder.clone());
    let blank = model.test(component, &folder.unwrap_or_default(), Vec::new());
    let mut checker = Checker::default();
    let mut machine = compile::compile(model, &blank, system, &mut checker);
    let is_whole = machine.transitions.len() == model.transitions.len();
    let purposes: Vec<_> = checker.within("purposes", |checker| {
        let forms = model.purposes.iter().filter(|_| is_whole);
        forms.map(|(name, events)| Purpose::compile(name, events, &mut machine, checker)).collect()
    });
    let problems = checker.finish().into_iter().take(Checker::MAX_SHOWN);
    let problems: Vec<_> = problems.map(|problem| in_model(component, problem)).collect();
    if !problems.is_empty() {
        return Err(problems);
    }
    let mut writer = Writer::new(&machine, component, blank);
    (writer.write_all(&purposes))
        .and_then(|()| random.map_or(Ok(()), |seed| writer.replace_by_random(seed)))
        .map_err(|problem| vec![in_model(component, problem)])?;
    Ok(writer.finish())
}
