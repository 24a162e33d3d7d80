//! What is wrong with a model, and where in it.

use insitu_model::{Checker, Problem};

#[derive(Clone, Debug)]
pub struct Flaw {
    /// Keys from the model down.
    pub path: Vec<String>,
    pub cause: String,
    pub remedy: String,
}

fn split(message: &str) -> (&str, &str) {
    message.rsplit_once("; ").unwrap_or((message, "correct it"))
}

/// Reports an error of the form `cause; remedy` at `key`.
pub fn noted<T>(result: Result<T, String>, key: &str, checker: &mut Checker) -> Option<T> {
    let note = |message: String| {
        let (cause, remedy) = split(&message);
        checker.report_at(key, cause, remedy);
    };
    result.map_err(note).ok()
}

impl Flaw {
    /// `message` is `cause; remedy`.
    pub fn new(path: &[&str], message: &str) -> Self {
        let (cause, remedy) = split(message);
        let path = path.iter().map(|&key| key.into()).collect();
        Self { path, cause: cause.into(), remedy: remedy.into() }
    }

    pub fn into_problem(self, component: &str) -> Problem {
        let Self { path, cause, remedy } = self;
        in_model(component, Problem { path, cause, remedy, rule: None })
    }
}

/// Puts the way to the model before a problem's path.
pub fn in_model(component: &str, mut problem: Problem) -> Problem {
    problem.path.splice(..0, ["components", component, "model"].map(String::from));
    problem
}
