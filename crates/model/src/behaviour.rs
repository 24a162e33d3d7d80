//! How a component behaves, as a state machine from which tests are generated.
//!
//! This is the form alone. Its names and expressions are checked when the tests are generated.

use std::path::Path;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    DEFAULT_TIMEOUT, Needs, Period, Rule, Test,
    step::{Cell, Pairs, Step, Tls, given},
};

/// Expressions by name. YAML reads the expression `null` as no value.
pub type Expressions = Pairs<String, Option<String>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Model {
    /// Each test starts in the first.
    pub states: Vec<String>,
    /// Each with the value that it starts with. Keys and values make a table.
    pub variables: Pairs<String, Cell>,
    pub transitions: IndexMap<String, Transition>,
    /// Transitions that only look. Tests take them after a write, to see what it did.
    pub observe: Vec<String>,
    /// Each is a sequence of events, and becomes a test.
    pub purposes: IndexMap<String, Vec<Event>>,
    /// The start is that of a new duplicate. Say false if it also holds at the live component.
    pub fresh: bool,
    /// Chooses among ways that are equally short. With 0 the file's order decides.
    pub seed: u64,
    /// How many transitions one search may try.
    pub bound: u64,
    /// After about this many transitions, the tour goes on in a new test.
    pub length: u32,
    /// For each test. The default grows with the number of its steps and the time that they may wait.
    pub timeout: Option<Period>,
    pub needs: Needs,
    pub never_reaches: Vec<String>,
    pub tls: Tls,
    /// Rules whose warnings `insitu check` leaves out for this model and its tests.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub silence: Vec<Rule>,
}

impl Default for Model {
    fn default() -> Self {
        Self {
            states: Vec::new(),
            variables: Pairs::default(),
            transitions: IndexMap::new(),
            observe: Vec::new(),
            purposes: IndexMap::new(),
            fresh: true,
            seed: 0,
            bound: 500_000,
            length: 40,
            timeout: None,
            needs: Needs::default(),
            never_reaches: Vec::new(),
            tls: Tls::default(),
            silence: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Transition {
    /// The states in which it can fire. The default is all of them.
    pub from: Vec<String>,
    /// The state that it leads to. The default is to stay.
    pub to: Option<String>,
    /// Inputs, each with the values to choose from.
    pub with: Pairs<String, Vec<Cell>>,
    /// Names for expressions over the inputs and the variables as they were before.
    #[serde(rename = "let")]
    pub named: Expressions,
    /// The guard: a condition such as `stock >= quantity`.
    #[serde(deserialize_with = "given")]
    pub when: Option<String>,
    /// Requests see the variables as they were before, and `expect` as `set` leaves them.
    pub steps: Vec<Step>,
    /// New values of variables, as expressions over the old ones.
    pub set: Expressions,
}

/// One thing that happens in a purpose. Exactly one of `after`, `eventually` and `next` is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Event {
    /// The same as `eventually`, for the start of a sentence.
    pub after: Vec<String>,
    /// One of these transitions fires, sooner or later.
    pub eventually: Vec<String>,
    /// One of these transitions fires at once.
    pub next: Vec<String>,
    /// A condition on its inputs, on the variables before it, and on what is remembered.
    #[serde(rename = "where", deserialize_with = "given")]
    pub condition: Option<String>,
    /// Values for later events, as expressions over its inputs and the variables after it.
    pub remember: Expressions,
    /// Transitions that do not fire on the way to it.
    pub without: Vec<String>,
    /// A condition that holds all the way to it.
    #[serde(rename = "while", deserialize_with = "given")]
    pub meanwhile: Option<String>,
}

impl Model {
    /// A test of `component` with this model's settings.
    pub fn test(&self, component: &str, folder: &Path, steps: Vec<Step>) -> Test {
        Test {
            shared: Vec::new(),
            unconfined: false,
            covers: vec![component.into()],
            needs: self.needs.clone(),
            timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT),
            read_only: false,
            fresh: self.fresh,
            never_reaches: self.never_reaches.clone(),
            parameters: Vec::new(),
            retries: 0,
            tls: self.tls.clone(),
            parallel: IndexMap::new(),
            steps,
            finally: Vec::new(),
            cleanup: Vec::new(),
            residue: Vec::new(),
            linger: None,
            silence: self.silence.clone(),
            generated_from: None,
            basis: Vec::new(),
            clients: IndexMap::new(),
            folder: folder.into(),
        }
    }
}
