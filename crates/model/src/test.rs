//! A test: what it covers and the steps that it takes.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::Duration,
};

use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Checker, Definition, Needs, Period, Rule,
    step::{
        Access, Action, Cell, ClientSettings, Generated, Pairs, Step, StepValidator, Tls, Ttcn3,
        check_variable_name, is_default,
    },
};

/// The variable that holds the test's tag, which is new in each run.
pub const TOKEN_VARIABLE: &str = "test.token";
/// What the main test component is called beside the parallel ones.
pub const MAIN_PART: &str = "main";

pub const DEFAULT_TIMEOUT: Period = Period::from_millis(30_000);

const MAX_RETRIES: u32 = 10;
const MAX_PARTS: usize = 64;
const MAX_CLEANUP: Duration = Duration::from_secs(5);
const DEFAULT_LINGER: Duration = Duration::from_secs(1);
const MAX_LINGER: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Test {
    /// One component, or a composition that is entered at the first.
    pub covers: Vec<String>,
    #[serde(default)]
    pub needs: Needs,
    /// For all steps, rows and retries together.
    #[serde(default = "default_timeout")]
    pub timeout: Period,
    /// Declares that no step writes, whatever its method.
    #[serde(default)]
    pub read_only: bool,
    /// It runs on a new duplicate of the first of `covers`, even if it only reads.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fresh: bool,
    /// Components that this test's traffic never gets to. Their gates refuse its tag.
    #[serde(default)]
    pub never_reaches: Vec<String>,
    /// A table: the steps run once for each row, with its values as variables.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parameters: Vec<Pairs<String, Cell>>,
    /// How often a read-only test that fails is tried again. A later pass is shown as flaky.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls: Tls,
    /// Test components that run beside `steps`, each on a node of its own choice.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub parallel: IndexMap<String, ParallelPart>,
    #[serde(default)]
    pub steps: Vec<Step>,
    /// Steps that run at the end, also after a failure.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub finally: Vec<Step>,
    /// Steps that run once at the end, and remove the test's data, also from live `stores`. Each that writes
    /// must name `{{ test.token }}`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cleanup: Vec<Step>,
    /// The last steps. They read the live system without the tag, and must not find the test's data.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub residue: Vec<Step>,
    /// How long its traffic must be quiet at gates behind live callers before its isolation is
    /// undone. The default is 1s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub linger: Option<Period>,
    /// Paths that the seal lets its programs really write to, or connect to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared: Vec<PathBuf>,
    /// Its programs may run on a node that allows neither namespaces nor Landlock.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unconfined: bool,
    /// Rules whose warnings `insitu check` leaves out for this test.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub silence: Vec<Rule>,
    /// The component whose model this came from. While that has a model, its tests replace this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated_from: Option<String>,
    /// The parts of a model that this was just generated from, each with a digest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub basis: Vec<(String, String)>,
    /// Taken from the components that its steps address, when the system is loaded.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    #[schemars(skip)]
    pub clients: IndexMap<String, ClientSettings>,
    /// What relative paths resolve against. The default is the file's folder.
    #[serde(default)]
    pub folder: PathBuf,
}

/// Whether a variable has a value before any step has run.
pub(crate) fn needs_no_step(name: &str) -> bool {
    name == TOKEN_VARIABLE || name.starts_with("secret.") || Generated::parse(name).is_some()
}

fn default_timeout() -> Period {
    DEFAULT_TIMEOUT
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ParallelPart {
    /// The node that it must run on. Without it, the planner chooses.
    #[serde(default)]
    pub node: Option<String>,
    #[serde(default)]
    pub needs: Needs,
    pub steps: Vec<Step>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub finally: Vec<Step>,
}

/// A component that steps address directly.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub component: &'a str,
    pub writes: bool,
    /// Whether every write there can carry the tag. If not, it may only enter a copy.
    pub tagged: bool,
    /// Whether a program writes there. A proxy can tag its traffic only if that is HTTP.
    pub by_program: bool,
    /// Whether `cleanup` writes there. That does not count for `writes`.
    pub is_cleaned: bool,
    /// Whether any step but those of `cleanup` and `residue` goes there.
    pub is_tested: bool,
}

/// A parallel test component, which is placed apart from the main one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TestPart<'a> {
    pub name: &'a str,
    pub needs: &'a Needs,
    /// The components that it talks to, and so should be near.
    pub near: Vec<&'a str>,
    /// The node that it must run on, if the test says.
    pub node: Option<&'a str>,
}

/// The steps of one test component, the main one included.
#[derive(Clone, Copy, Debug)]
pub struct Script<'a> {
    pub name: &'a str,
    pub steps: &'a [Step],
    pub finally: &'a [Step],
    /// Only the main one has these two.
    pub cleanup: &'a [Step],
    pub residue: &'a [Step],
}

impl<'a> Script<'a> {
    /// Visits every step, also those within branches.
    pub fn walk(self, mut visit: impl FnMut(&'a Step)) {
        self.sections().iter().flat_map(|(_, steps)| *steps).for_each(|step| step.walk(&mut visit));
    }

    /// In the order in which they run, each under its key.
    pub fn sections(self) -> [(&'static str, &'a [Step]); 4] {
        let Self { steps, finally, cleanup, residue, .. } = self;
        [("steps", steps), ("finally", finally), ("cleanup", cleanup), ("residue", residue)]
    }
}

impl Test {
    /// The main test component, then the parallel ones.
    pub fn scripts(&self) -> impl Iterator<Item = Script<'_>> {
        let Self { steps, finally, cleanup, residue, .. } = self;
        let main = Script { name: MAIN_PART, steps, finally, cleanup, residue };
        let parallel = (self.parallel.iter()).map(|(name, part)| Script {
            name,
            steps: &part.steps,
            finally: &part.finally,
            cleanup: &[],
            residue: &[],
        });
        std::iter::once(main).chain(parallel)
    }

    /// Visits every step of every part.
    pub fn walk<'a>(&'a self, mut visit: impl FnMut(&'a Step)) {
        self.scripts().for_each(|script| script.walk(&mut visit));
    }

    /// Visits every step but those of `cleanup` and `residue`.
    pub fn walk_tested<'a>(&'a self, mut visit: impl FnMut(&'a Step)) {
        for script in self.scripts() {
            Script { cleanup: &[], residue: &[], ..script }.walk(&mut visit);
        }
    }

    /// Whether a gate could tell each of its writes by the token, if the tag were lost.
    pub fn marks_its_writes(&self) -> bool {
        !self.any_step(|step| step.writes() && !step.names_token())
    }

    pub fn linger(&self) -> Duration {
        self.linger.map_or(DEFAULT_LINGER, |period| *period)
    }

    fn any_step(&self, is_it: impl Fn(&Step) -> bool) -> bool {
        let mut found = false;
        self.walk(|step| found = found || is_it(step));
        found
    }

    /// The component that a step talks to, if it talks to one.
    pub fn target_of<'a>(&'a self, step: &'a Step) -> Option<&'a str> {
        step.action().filter(|action| action.has_target())?;
        step.at.as_deref().or(self.covers.first().map(String::as_str))
    }

    /// Whether it must be isolated. A `fresh` test counts as writing, as only that gets it a copy.
    pub fn writes(&self) -> bool {
        self.fresh || (!self.read_only && self.any_step(Step::writes))
    }

    /// In the order of their first steps.
    pub fn entries<'a>(&'a self) -> Vec<Entry<'a>> {
        let mut entries: Vec<Entry<'_>> = Vec::with_capacity(1);
        let mut note = |step: &'a Step, is_tested: bool| {
            let Some(component) = self.target_of(step) else { return };
            let may_write = !self.read_only && step.writes();
            let (writes, is_cleaned) = (may_write && is_tested, may_write && !is_tested);
            let tagged = !writes || step.access() == Access::TaggedWrite;
            let by_program = writes && step.runs_program();
            match entries.iter_mut().find(|entry| entry.component == component) {
                Some(entry) => {
                    entry.writes |= writes;
                    entry.tagged &= tagged;
                    entry.by_program |= by_program;
                    entry.is_cleaned |= is_cleaned;
                    entry.is_tested |= is_tested;
                }
                None => entries.push(Entry {
                    component,
                    writes,
                    tagged,
                    by_program,
                    is_cleaned,
                    is_tested,
                }),
            }
        };
        self.walk_tested(|step| note(step, true));
        for step in self.cleanup.iter().chain(&self.residue) {
            step.walk(&mut |step| note(step, false));
        }
        entries
    }

    /// Files and folders, relative to `folder`, that are uploaded to the agent.
    pub fn files(&self) -> Vec<&Path> {
        let mut files: IndexSet<&Path> = self.tls.files().collect();
        self.walk(|step| files.extend(step.files()));
        files.into_iter().collect()
    }

    pub fn parts(&self) -> Vec<TestPart<'_>> {
        let parts = self.parallel.values().zip(self.scripts().skip(1)).map(|(part, script)| {
            let mut near = IndexSet::new();
            script.walk(|step| near.extend(self.target_of(step)));
            let near = near.into_iter().collect();
            TestPart { name: script.name, needs: &part.needs, near, node: part.node.as_deref() }
        });
        parts.collect()
    }

    /// What a node must be able to do to run this test. Only TTCN-3 needs more than the agent has.
    pub fn requires(&self) -> Vec<&'static str> {
        Vec::from_iter(self.needs_compiling().then_some(Ttcn3::NAME))
    }

    pub fn needs_compiling(&self) -> bool {
        self.any_step(|step| step.ttcn3.is_some())
    }

    /// Whether it starts other programs, which need more room than steps run inside the agent.
    pub fn starts_programs(&self) -> bool {
        self.any_step(Step::runs_program)
    }

    /// How long `finally` steps may go on past the timeout.
    pub fn cleanup_time(&self) -> Duration {
        let cleans_up = self.scripts().any(|script| !script.finally.is_empty());
        if cleans_up { MAX_CLEANUP.min(*self.timeout) } else { Duration::ZERO }
    }

    /// Checks the steps. The names in `covers` and `never_reaches` are checked with the system.
    pub(crate) fn validate(&self, system: &Definition, checker: &mut Checker) {
        checker.by_rule(Rule::NoVerdict, |checker| {
            if self.steps.is_empty() && self.parallel.is_empty() {
                checker.report_at("steps", "a test without steps checks nothing", "add a step");
            } else if !self.any_step(|step| step.action().is_none_or(Action::has_target)) {
                checker.report_at("steps", "no step talks to a component", "add one that does");
            }
        });
        if self.fresh && self.read_only {
            let cause = "a `fresh` test runs on a copy, and a `read_only` one on the live system";
            checker.report_at("fresh", cause, "keep one of them");
        }
        self.validate_retries(checker);
        crate::residue::validate(self, checker);
        if self.linger() > MAX_LINGER {
            checker.report_at(
                "linger",
                "it would keep copies and the run for too long",
                "use up to 5m",
            );
        }
        checker.within("parameters", |checker| self.validate_parameters(checker));
        checker.within("tls", |checker| {
            self.tls.validate(checker);
            let walk =
                StepValidator { variables: IndexSet::new(), ..self.validator(MAIN_PART, system) };
            self.tls.templates().for_each(|template| walk.template(template, &[], checker));
        });
        if self.parallel.len() > MAX_PARTS || self.parallel.contains_key(MAIN_PART) {
            let cause = format!("a test has up to {MAX_PARTS} parts, and `{MAIN_PART}` is its own");
            return checker.report_at("parallel", cause, "join or rename them");
        }
        for script in self.scripts() {
            let check = |checker: &mut Checker| {
                let mut walk = self.validator(script.name, system);
                walk.steps("steps", script.steps, checker);
                walk.steps("finally", script.finally, checker);
                // These run once, after all rows, and so have no variable of the steps.
                walk.variables = [TOKEN_VARIABLE].into();
                walk.steps("cleanup", script.cleanup, checker);
                walk.steps("residue", script.residue, checker);
            };
            if script.name == MAIN_PART {
                check(checker);
            } else {
                checker.within("parallel", |checker| checker.within(script.name, check));
            }
        }
    }

    /// Checks `steps` as a piece of a longer test, in which the variables `given` have values.
    pub fn validate_piece(&self, given: &[String], system: &Definition, checker: &mut Checker) {
        let mut walk = self.validator(MAIN_PART, system);
        walk.variables.extend(given.iter().map(String::as_str));
        walk.steps("steps", &self.steps, checker);
    }

    fn validator<'a>(&'a self, part: &str, system: &'a Definition) -> StepValidator<'a> {
        let (mut sent_by_others, mut synced_by_others) = (HashSet::new(), HashSet::new());
        for other in self.scripts().filter(|other| other.name != part) {
            other.walk(|step| {
                sent_by_others.extend(step.send.iter().flat_map(Pairs::keys).map(String::as_str));
                synced_by_others.extend(step.sync.as_deref());
            });
        }
        let columns = self.parameters.iter().take(1).flat_map(Pairs::keys).map(String::as_str);
        let variables = columns.chain([TOKEN_VARIABLE]).collect();
        StepValidator { system, test: self, sent_by_others, synced_by_others, variables }
    }

    fn validate_retries(&self, checker: &mut Checker) {
        let (cause, remedy) = match self.retries {
            0 => return,
            _ if self.writes() => ("a test that may write is never repeated", "remove `retries`"),
            _ if !self.parallel.is_empty() => {
                ("parallel parts cannot be tried again", "use `eventually` on their steps")
            }
            1..=MAX_RETRIES => return,
            _ => ("so many retries would hide any fault", "use up to 10"),
        };
        checker.report_at("retries", cause, remedy);
    }

    fn validate_parameters(&self, checker: &mut Checker) {
        let Some(first) = self.parameters.first() else { return };
        let columns: HashSet<&String> = first.keys().collect();
        checker
            .within(0, |checker| first.keys().for_each(|name| check_variable_name(name, checker)));
        for (index, row) in self.parameters.iter().enumerate() {
            if row.keys().collect::<HashSet<_>>() != columns {
                let cause = "this row has other names than the first";
                checker.report_at(index, cause, "give every row the same names");
            }
            row.values().for_each(|value| {
                value.0.templates(&mut |template| {
                    let is_known = |name: &&str| needs_no_step(name);
                    if let Some(name) = template.variables().find(|name| !is_known(name)) {
                        let cause = format!("`{name}` has no value before the steps run");
                        checker.by_rule(Rule::UndefinedVariable, |checker| {
                            checker.report_at(index, cause, "use it in a step");
                        });
                    }
                });
            });
        }
    }
}
