//! A reviewer's edits: tests left out, testers pinned, and the check of a plan file.
//!
//! An edit only ever narrows the planner's choices. Isolation and needs are worked out afresh, so no
//! edit can waive them.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use insitu_model::{Address, AgreedTest, Plan, Selection, System, Technique, label, suggest};

use crate::Error;

pub(crate) struct Edits<'a> {
    system: &'a System,
    selection: &'a Selection,
    left_out: HashSet<&'a str>,
    /// By label.
    agreed: Option<HashMap<String, &'a AgreedTest>>,
}

impl<'a> Edits<'a> {
    pub fn new(system: &'a System, selection: &'a Selection) -> Result<Self, Error> {
        let in_file = || selection.agreed.iter().flatten();
        let mut named = (selection.leave_out.iter())
            .chain(selection.pins.keys())
            .chain(in_file().map(|test| &test.name));
        if let Some(name) = named.find(|name| system.test(name).is_none()) {
            let remedy = suggest(name, system.all_tests().map(|(name, _)| name.as_str()));
            return Err(Error::Unknown { kind: "test", name: name.clone(), remedy });
        }
        let mut left_out: HashSet<&str> = selection.leave_out.iter().map(String::as_str).collect();
        let mut agreed = None;
        if selection.agreed.is_some() {
            let kept: HashSet<&String> = in_file().map(|test| &test.name).collect();
            let names = system.all_tests().map(|(name, _)| name);
            left_out.extend(names.filter(|name| !kept.contains(name)).map(String::as_str));
            let by_label = agreed.insert(HashMap::new());
            for test in in_file() {
                let label = label(&test.name, test.instance.as_ref());
                if by_label.insert(label.clone(), test).is_some() {
                    return Err(Error::Refused(format!("it lists {label} twice; keep one")));
                }
            }
        }
        Ok(Self { system, selection, left_out, agreed })
    }

    pub fn leaves_out(&self, test: &str) -> bool {
        self.left_out.contains(test)
    }

    /// The node on which the test's tester must run.
    pub fn pin(&self, test: &str, instance: Option<&Address>) -> Option<&'a str> {
        let in_file = || self.agreed.as_ref()?.get(&label(test, instance))?.node.as_deref();
        self.selection.pins.get(test).map(String::as_str).or_else(in_file)
    }

    /// Refuses a fresh plan that differs from the file's in what runs, in its steps or in its isolation.
    pub fn check(&self, plan: &Plan) -> Result<(), Error> {
        let Some(mut unmatched) = self.agreed.clone() else { return Ok(()) };
        let refuse = |cause: String| Err(Error::Refused(cause));
        let nothing = IndexMap::new();
        let skipped =
            plan.skipped.iter().map(|test| (&test.name, &test.instance, Err(&test.reason)));
        let planned =
            plan.tests.iter().map(|test| (&test.name, &test.instance, Ok(test.isolation.to_map())));
        for (name, instance, fresh) in skipped.chain(planned) {
            let label = label(name, instance.as_ref());
            let agreed = unmatched.remove(&label).map(|test| &test.isolation);
            match (agreed, fresh.as_ref()) {
                (Some(agreed), fresh) if agreed == fresh.unwrap_or(&nothing) => {}
                (_, Err(reason)) => return refuse(format!("{label} cannot run: {reason}")),
                (None, Ok(_)) => {
                    return refuse(format!(
                        "it lacks {label}; keep all instances of a test, or leave out all"
                    ));
                }
                (Some(agreed), Ok(fresh)) => {
                    let [agreed, fresh] = [agreed, fresh].map(describe);
                    return refuse(format!(
                        "{label} needs the isolation {fresh}, but the file has {agreed}; \
                         isolation cannot be edited, so plan again"
                    ));
                }
            }
        }
        match unmatched.into_keys().min() {
            Some(label) => refuse(format!("its changes do not select {label}; remove that entry")),
            None => self.check_steps(plan),
        }
    }

    /// The file's fingerprint covers the system file, but not what the file showed to its reviewer.
    fn check_steps(&self, plan: &Plan) -> Result<(), Error> {
        let details = crate::details(self.system, plan);
        for test in self.selection.agreed.iter().flatten() {
            let (Some(agreed), Some(fresh)) = (&test.steps, details.get(&test.name)) else {
                continue;
            };
            let fresh: Vec<_> = fresh.lines().collect();
            let same = agreed.iter().zip(&fresh).take_while(|(a, b)| a == b).count();
            if same < agreed.len().max(fresh.len()) {
                let [agreed, fresh] = [agreed, &fresh].map(|lines| {
                    lines.get(same).map_or("nothing more".into(), |line| format!("`{line}`"))
                });
                return Err(Error::Refused(format!(
                    "{} has {fresh} where the file has {agreed}; steps cannot be edited, so plan again",
                    test.name
                )));
            }
        }
        Ok(())
    }
}

fn describe(isolation: &IndexMap<String, Technique>) -> String {
    let each: Vec<_> = isolation
        .iter()
        .map(|(component, technique)| format!("{component}: {technique}"))
        .collect();
    format!("{{{}}}", each.join(", "))
}
