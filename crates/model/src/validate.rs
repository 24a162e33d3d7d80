//! The checks that turn a definition into a system.

use std::{collections::HashSet, sync::Arc};

use indexmap::IndexMap;

use crate::{Checker, Component, Definition, Problem, Technique, Test, suggest};

/// Which rules apply. Each level includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Strictness {
    /// What a system stored by an earlier version meets.
    Stored,
    File,
    Review,
}

/// Checks the whole definition, and returns the tests that its `built_in_test` keys stand for.
pub(crate) fn check(
    system: &Definition,
    strictness: Strictness,
) -> Result<IndexMap<String, Arc<Test>>, Vec<Problem>> {
    let mut checker = Checker::default();
    checker.is_for_stored_system = strictness == Strictness::Stored;
    let mut built_in_tests = IndexMap::new();
    checker.within("name", |checker| check_label(&system.name, checker));
    if system.components.is_empty() {
        let remedy = "list them under `components:`, each with its `address`";
        checker.report_at("components", "the system has no components", remedy);
    }
    checker.within("nodes", |checker| {
        system
            .nodes
            .keys()
            .for_each(|name| checker.within(name, |checker| check_label(name, checker)));
    });
    checker.within("components", |checker| {
        for (name, component) in &system.components {
            checker.within(name, |checker| {
                check_component(name, component, system, checker);
                if let Some(block) =
                    component.block.as_ref().filter(|_| strictness == Strictness::Review)
                {
                    checker
                        .within("block", |checker| block.validate_strictly(name, system, checker));
                }
                built_in_tests.extend(built_in_test(name, component, system, checker));
            });
        }
    });
    checker.within("tests", |checker| {
        for (name, test) in &system.tests {
            checker.within(name, |checker| check_test(name, test, system, checker));
        }
    });
    checker.within("monitors", |checker| {
        for (name, monitor) in &system.monitors {
            checker.within(name, |checker| {
                check_label(name, checker);
                monitor.validate(system, checker);
            });
        }
    });
    crate::reaction::validate(system, &mut checker);
    let problems = checker.finish();
    if problems.is_empty() { Ok(built_in_tests) } else { Err(problems) }
}

fn check_label(name: &str, checker: &mut Checker) {
    if name.trim().is_empty() || name.len() > 200 || name.contains(char::is_control) {
        checker.report(format!("{name:?} cannot be a name"), "use 1 to 200 printable characters");
    }
}

fn check_references(key: &str, names: &[String], system: &Definition, checker: &mut Checker) {
    let mut seen = HashSet::new();
    for (index, name) in names.iter().enumerate() {
        let (cause, remedy) = if checker.has_enough() {
            return;
        } else if !system.components.contains_key(name) {
            let known = system.components.keys().map(String::as_str);
            (format!("no component is named `{name}`"), suggest(name, known))
        } else if !seen.insert(name) {
            (format!("`{name}` is listed twice"), "keep one".into())
        } else {
            continue;
        };
        checker.within(key, |checker| checker.report_at(index, cause, remedy));
    }
}

fn check_component(name: &str, component: &Component, system: &Definition, checker: &mut Checker) {
    let in_name = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_' | '.');
    if !name.starts_with(char::is_alphanumeric) || name.len() > 100 || !name.chars().all(in_name) {
        let remedy =
            "use up to 100 letters, digits, `-`, `_` and `.`, starting with a letter or digit";
        checker.report(format!("{name:?} cannot name a component"), remedy);
    }
    if component.address.is_some() && !component.listed_instances.is_empty() {
        let remedy = "list every address under `instances`";
        checker.report_at("address", "`address` and `instances` are both given", remedy);
    }
    let mut addresses = HashSet::new();
    if let Some((_, twice)) = component.instances().find(|&instance| !addresses.insert(instance)) {
        checker.report_at("instances", format!("{twice} is listed twice"), "keep one");
    }
    if let Some(ready) = component.ready.as_ref().filter(|path| !path.starts_with('/')) {
        checker.report_at("ready", format!("`{ready}` is not a path"), "write one like /health");
    }
    for (key, names) in component.connections() {
        check_references(key, names, system, checker);
    }
    if let Some(both) = component.reads.iter().find(|read| component.calls.contains(read)) {
        let remedy = "keep it under `calls` if any request to it may write, else under `reads`";
        checker.report_at("reads", format!("`{both}` is under both `calls` and `reads`"), remedy);
    }
    if let Some(choice @ (Technique::ReadOnly | Technique::BuiltIn)) = component.isolation {
        let cause = format!("`{choice}` follows from the test, so a component cannot choose it");
        checker.report_at("isolation", cause, "use tag, block, duplicate or forward");
    }
    if let Some(probe) = &component.tag_probe {
        checker.within("tag_probe", |checker| probe.validate(component, checker));
    }
    checker.within("watch", |checker| component.watch.validate(component, checker));
    crate::step::ClientSettings::validate(component, checker);
    if let Some(login) = &component.login {
        checker.within("login", |checker| login.validate(component, checker));
    }
    if let Some(duplicate) = &component.duplicate {
        checker.within("duplicate", |checker| duplicate.validate(component, checker));
    }
    if let Some(observe) = &component.observe {
        checker.within("observe", |checker| observe.validate(component, checker));
    }
    if let Some(block) = &component.block {
        checker.within("block", |checker| block.validate(checker));
    }
}

fn built_in_test(
    name: &str,
    component: &Component,
    system: &Definition,
    checker: &mut Checker,
) -> Option<(String, Arc<Test>)> {
    let built_in = component.built_in_test.as_ref()?;
    let test_name = format!("{name}-built-in");
    checker.within("built_in_test", |checker| {
        if built_in.http.is_some() != built_in.command.is_empty() {
            checker.report(
                "a built-in test is of one kind",
                "give exactly one of `http` and `command`",
            );
            return None;
        }
        if system.tests.contains_key(&test_name) {
            checker
                .report(format!("its name, `{test_name}`, is taken by a test"), "rename that test");
        }
        let made = built_in.to_test(name, component);
        let test = made.map_err(|error| checker.report(error.to_string(), "correct it")).ok()?;
        check_test(&test_name, &test, system, checker);
        Some((test_name, Arc::new(test)))
    })
}

fn check_test(name: &str, test: &Test, system: &Definition, checker: &mut Checker) {
    check_label(name, checker);
    if test.covers.is_empty() {
        checker.report_at("covers", "the test covers nothing", "name the component that it enters");
    }
    check_references("covers", &test.covers, system, checker);
    check_references("never_reaches", &test.never_reaches, system, checker);
    let entries = test.entries();
    let is_used = |name: &&String| {
        test.covers.contains(name) || entries.iter().any(|entry| entry.component == *name)
    };
    if let Some(used) = test.never_reaches.iter().find(is_used) {
        let cause = format!("the test covers or addresses `{used}`, so it does reach it");
        checker.report_at("never_reaches", cause, "remove it from one of the two");
    }
    for entry in &entries {
        let component = system.components.get(entry.component);
        if component.is_some_and(|component| component.first_address().is_none())
            && !test.starts_programs()
        {
            let cause = format!("the test enters at `{}`, which has no address", entry.component);
            checker.report_at("covers", cause, "give that component an `address`");
        }
    }
    if let Some(stray) = first_unreachable(test, system) {
        let cause = format!(
            "no chain of `calls`, `reads`, `stores` or `consumes` leads from where the test enters to `{stray}`"
        );
        checker.report_at(
            "covers",
            cause,
            "list the entered component first, and declare what each one calls",
        );
    }
    if test.timeout.is_zero() {
        checker.report_at("timeout", "no test ends in no time", "write one like 10s");
    }
    test.validate(system, checker);
}

/// The first covered component that the test's traffic cannot reach.
fn first_unreachable<'a>(test: &'a Test, system: &'a Definition) -> Option<&'a String> {
    let mut waiting: std::collections::VecDeque<&str> =
        test.entries().iter().filter(|it| it.is_tested).map(|it| it.component).collect();
    if waiting.is_empty() || !waiting.iter().all(|name| system.components.contains_key(*name)) {
        return None;
    }
    let mut seen: HashSet<&str> = waiting.iter().copied().collect();
    let mut wanted = test.covers.iter().filter(|name| system.components.contains_key(*name));
    wanted.find(|name| {
        while !seen.contains(name.as_str()) {
            if waiting.is_empty() {
                let takes_from_seen =
                    |it: &Component| it.consumes.iter().any(|queue| seen.contains(&**queue));
                let workers = system.components.iter().filter(|(_, it)| takes_from_seen(it));
                let workers: Vec<_> = workers.map(|(name, _)| name.as_str()).collect();
                waiting.extend(workers.into_iter().filter(|name| seen.insert(name)));
            }
            let Some(next) = waiting.pop_front() else { return true };
            let dependencies =
                system.components.get(next).into_iter().flat_map(Component::dependencies);
            waiting.extend(dependencies.map(String::as_str).filter(|name| seen.insert(name)));
        }
        false
    })
}
