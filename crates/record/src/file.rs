//! Writes the tests as a file that `include:` takes.

use indexmap::IndexMap;
use insitu_config::yaml::{one_line, scalar, test_keys};
use serde::Serialize;
use serde_json::Value;

use crate::coverage::Covered;

#[derive(Serialize)]
pub struct Suite {
    pub component: String,
    pub requests: usize,
    pub sessions: usize,
    /// How many of the sessions were played on a copy.
    pub tried: usize,
    pub covered: Covered,
    /// How many chosen sessions were left out, as a copy did not answer them alike each time.
    pub unstable: usize,
    /// The routes that have no step, as a copy answered otherwise than the live component had.
    pub diverged: Vec<String>,
    /// The values of the secrets that the tests name.
    #[serde(skip)]
    pub secrets: IndexMap<String, String>,
    #[serde(skip)]
    pub tests: Vec<Value>,
}

impl Suite {
    pub fn steps(&self) -> usize {
        self.tests.iter().filter_map(|test| test["steps"].as_array()).map(Vec::len).sum()
    }

    pub fn to_yaml(&self) -> String {
        let mut yaml = format!(
            "# Recorded from the traffic of {}. This file holds production values, so review it before you share it.\n",
            one_line(&self.component)
        );
        if !self.secrets.is_empty() {
            let names = Vec::from_iter(self.secrets.keys().map(String::as_str));
            yaml += &format!("# The agent needs these secrets: {}\n", names.join(", "));
        }
        yaml += "tests:";
        for (number, test) in (1..).zip(&self.tests) {
            yaml += &format!("\n  {}:\n", scalar(&format!("{}-recorded-{number}", self.component)));
            test.as_object().into_iter().for_each(|keys| test_keys(keys, &mut yaml));
        }
        yaml
    }
}
