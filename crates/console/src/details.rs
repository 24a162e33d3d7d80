//! The wording of a planned test's details, which all forms of the plan share.

use std::collections::HashSet;

use askama::{Template, filters::HtmlSafe};
use insitu_model::{Claim, ClaimKind, Difference, Plan, PlannedStep, PlannedTest, TestDetails};

use crate::words::{counted, plain, some_of};

const MAX_NAMED: usize = 30;

/// One labelled line about a test.
pub struct Note {
    pub heading: &'static str,
    pub text: String,
    /// A reviewer should not miss it.
    pub stands_out: bool,
}

/// Each test once, however many instances it runs against.
pub fn of_each_test(plan: &Plan) -> impl Iterator<Item = (&PlannedTest, &TestDetails)> {
    let mut seen = HashSet::new();
    let tests = plan.tests.iter().filter(move |test| seen.insert(&test.name));
    tests.filter_map(|test| Some((test, plan.details.get(&test.name)?)))
}

pub fn notes(details: &TestDetails) -> Vec<Note> {
    let mut notes = Vec::new();
    let mut add = |heading, text: String, stands_out| {
        notes.extend((!text.is_empty()).then_some(Note { heading, text, stands_out }));
    };
    let reach = &details.reach;
    add("Writes live", listed(&reach.live_writes, reach.more_live_writes), true);
    add("Passes through", some_of(&reach.forwarded_by, MAX_NAMED), false);
    add("Reads live", listed(&reach.live_reads, reach.more_live_reads), false);
    add("On a copy", some_of(&reach.copies, MAX_NAMED), false);
    add("On a stub", some_of(&reach.stubs, MAX_NAMED), false);
    for proved in &details.proved {
        add("Proved by a probe", claim(proved) + "; if not, it writes nothing", false);
    }
    add("Rehearsed first", rehearsal(details), false);
    for enforced in &details.enforced {
        add("Enforced by a gate", claim(enforced), false);
    }
    for declared in &details.declared {
        add(
            "Declared, not proved",
            claim(declared),
            matches!(declared.kind, ClaimKind::ReadOnly | ClaimKind::Cleanup),
        );
    }
    add("Since its last pass", differences(&details.differences), differs(details));
    notes
}

fn rehearsal(details: &TestDetails) -> String {
    let [twins, stubbed] =
        [&details.rehearsed_on, &details.stubbed_in_rehearsal].map(|it| some_of(it, MAX_NAMED));
    let stubs = if stubbed.is_empty() { stubbed } else { format!(", with a stub for {stubbed}") };
    match twins.is_empty() {
        true => twins,
        false => format!("on a twin of {twins}{stubs}; if a call lacks the tag, it writes nothing"),
    }
}

fn listed(names: &[String], more: usize) -> String {
    let (names, rest) = names.split_at(names.len().min(MAX_NAMED));
    let (names, more) = (names.join(", "), more + rest.len());
    if more == 0 { names } else { format!("{names} and {more} more") }
}

fn claim(Claim { kind, about, more }: &Claim) -> String {
    let about = listed(about, *more);
    match kind {
        ClaimKind::ReadsTag => format!("the tag is read by {about}"),
        ClaimKind::PassesTag => format!("the tag is passed on over {about}"),
        ClaimKind::Cleanup => format!("only the test's own data is removed by {about}"),
        ClaimKind::Stateless => format!("no state is kept by {about} (forwards_tag)"),
        ClaimKind::ReadOnly => format!("nothing is written by {about} (read_only)"),
        ClaimKind::ProgramAddress => {
            format!("the program of {about} sends only to the address that it is given")
        }
        ClaimKind::BuiltIn => format!(
            "the built-in test of {about} does no harm; it is the component's own responsibility, \
             and insitu does not isolate it"
        ),
        ClaimKind::TestAware => format!("tagged data is kept apart by {about} (test_aware)"),
        ClaimKind::SoleWriter => {
            format!("only requests through the gate change {about} (sole_writer)")
        }
        ClaimKind::Reads => format!("nothing is written over {about} (reads)"),
        ClaimKind::NeverReaches => format!("it does not get to {about} (never_reaches)"),
    }
}

fn differs(details: &TestDetails) -> bool {
    !matches!(details.differences[..], [] | [Difference::Unknown])
}

fn differences(all: &[Difference]) -> String {
    let each = all.iter().map(|difference| match difference {
        Difference::New => "a new test, which has not passed yet".into(),
        Difference::Unknown => "not known, as an earlier release kept no record".into(),
        Difference::Steps { changed, removed } => {
            let changed = (!changed.is_empty())
                .then(|| format!("new or changed: {}", plain(&some_of(changed, MAX_NAMED))));
            let removed = (*removed > 0).then(|| format!("{} removed", counted(*removed, "step")));
            Vec::from_iter(changed.into_iter().chain(removed)).join("; ")
        }
        Difference::Parameters => "its parameters changed".into(),
        Difference::Files => "its uploaded files changed".into(),
        Difference::Commands => "the commands of a block or a copy changed".into(),
        Difference::Settings => "its settings or the order of its steps changed".into(),
        Difference::Isolation { component, before, now } => {
            format!("the isolation of {component} was {before}, and is now {now}")
        }
    });
    let mut said: Vec<_> = each.take(MAX_NAMED).collect();
    said.extend((all.len() > MAX_NAMED).then(|| format!("{} more", all.len() - MAX_NAMED)));
    if said.is_empty() { "no change".into() } else { said.join("; ") }
}

/// The steps and rows, each with whether it may write to a live component.
pub fn lines(details: &TestDetails) -> impl Iterator<Item = (String, bool)> {
    let marks = details.steps.iter().map(PlannedStep::may_write_live);
    details.lines().zip(marks.chain(std::iter::repeat(false)))
}

#[derive(Template)]
#[template(path = "details.html")]
pub(crate) struct Section {
    lines: Vec<(String, bool)>,
    notes: Vec<Note>,
}

impl Section {
    pub fn new(details: &TestDetails) -> Self {
        Self { lines: lines(details).collect(), notes: notes(details) }
    }
}

impl HtmlSafe for Section {}

type Concern = (&'static str, fn(&TestDetails) -> bool);

const CONCERNS: [Concern; 3] = [
    ("New, or changed since the last pass", differs),
    ("Declared read_only, but could write", |details| {
        details.declared.iter().any(|claim| claim.kind == ClaimKind::ReadOnly)
    }),
    ("May write to live components", |details| {
        !details.reach.live_writes.is_empty()
            || details.steps.iter().any(PlannedStep::may_write_live)
    }),
];

/// Whether [`concerns`] is about this test.
pub fn is_of_concern(details: &TestDetails) -> bool {
    CONCERNS.iter().any(|(_, applies)| applies(details))
}

/// Which tests to read first, in a plan that may be long.
pub fn concerns(plan: &Plan) -> impl Iterator<Item = String> {
    CONCERNS.iter().filter_map(|(heading, applies)| {
        let tests = of_each_test(plan).filter(|(_, details)| applies(details));
        let names = some_of(tests.map(|(test, _)| &test.name), 12);
        (!names.is_empty()).then(|| format!("{heading}: {names}."))
    })
}
