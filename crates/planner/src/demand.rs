//! What one test asks of the nodes: its parts, their needs, and where each may run.

use insitu_model::{
    CPU, Component, CopyKind, MAIN_PART, MEMORY, Needs, Part, PlannedTest, Privileges, Resources,
    Role, SEALED_PROGRAMS, SealKind, Skipped, System, Technique,
};
use insitu_placement::Tester;

use crate::{
    Learned,
    connections::{Instance, live_instances},
    fleet::{Conditions, Fleet},
    reach::Isolation,
    select::Choice,
};

/// (millicores, bytes) for a part that declares and has shown no needs.
const STEPS_IN_AGENT: (u64, u64) = (20, 4 << 20);
const PROGRAM: (u64, u64) = (50, 32 << 20);
const BRANCH: (u64, u64) = (50, 128 << 20);

pub(crate) struct Demand {
    /// Without its nodes and wave yet.
    pub test: PlannedTest,
    /// One for each of the test's parts.
    pub items: Vec<Tester>,
    /// Of all parts together, by resource.
    pub total: Vec<u64>,
    pub urgent: bool,
}

/// The instances that a test runs against, each in turn. `None` is one run at the first address.
pub(crate) fn instances<'a>(
    system: &'a System,
    choice: &Choice,
    isolation: &Isolation,
) -> Vec<Option<Instance<'a>>> {
    if let [only] = &choice.test.covers[..]
        && isolation.techniques.get(only) != Some(&Technique::Duplicate)
        && let Some(component) =
            system.components.get(only).filter(|component| component.instances().count() > 1)
    {
        let is_wanted =
            |(_, at): &Instance| choice.only_at.is_empty() || choice.only_at.contains(at);
        return component.instances().filter(is_wanted).map(Some).collect();
    }
    vec![None]
}

struct PartRequest<'a> {
    role: Role,
    declared: &'a Needs,
    default: (u64, u64),
    conditions: Conditions<'a>,
    is_sealed: bool,
}

impl Demand {
    pub fn new<'a>(
        system: &'a System,
        fleet: &Fleet<'a>,
        choice: &Choice<'a>,
        isolation: &Isolation,
        instance: Option<Instance<'a>>,
        learned: Option<&Learned>,
        pin: Option<&'a str>,
    ) -> Result<Self, Box<Skipped>> {
        let mut wanted = part_requests(system, fleet, choice, isolation, instance);
        wanted.iter_mut().take(1).for_each(|tester| tester.conditions.pinned_to = pin);
        let mut parts: Vec<Part> = wanted.iter().map(|part| estimate(part, learned)).collect();
        compress_cpu(&mut parts, &wanted, fleet.most_cpu);
        let instance = instance.map(|(_, address)| address.clone());
        let mut items = Vec::with_capacity(parts.len());
        let mut total = vec![0u64; fleet.resources.len()];
        for (part, PartRequest { conditions, .. }) in parts.iter().zip(wanted) {
            if let Some(why) = fleet.why_nowhere(&conditions, &part.needs) {
                let reason = format!("no node can take {}: {why}", describe(&part.role));
                return Err(Box::new(Skipped { name: choice.name.into(), instance, reason }));
            }
            let needs = fleet.amounts(&part.needs);
            total.iter_mut().zip(&needs).for_each(|(sum, need)| *sum = sum.saturating_add(*need));
            items.push(fleet.item(conditions, needs));
        }
        let test = PlannedTest {
            name: choice.name.into(),
            instance,
            isolation: isolation.techniques.clone(),
            why: choice.why.clone(),
            parts,
            gates: isolation.gates.clone(),
            locks: isolation.locks.clone(),
            expected_ms: learned.map(|learned| learned.duration_ms),
            ..PlannedTest::default()
        };
        Ok(Self { test, items, total, urgent: choice.urgent })
    }
}

pub(crate) fn describe(role: &Role) -> String {
    match role {
        Role::Tester => "its tester".into(),
        Role::Parallel(name) => format!("its part {name}"),
        Role::Copy(component) => format!("the copy of {component}"),
    }
}

pub(crate) fn tester_conditions<'a>(
    system: &'a System,
    fleet: &Fleet<'a>,
    choice: &Choice<'a>,
    isolation: &Isolation,
    instance: Option<Instance<'a>>,
) -> Conditions<'a> {
    let mut parts = part_requests(system, fleet, choice, isolation, instance).into_iter();
    parts.next().map(|tester| tester.conditions).unwrap_or_default()
}

fn part_requests<'a>(
    system: &'a System,
    fleet: &Fleet<'a>,
    choice: &Choice<'a>,
    isolation: &Isolation,
    instance: Option<Instance<'a>>,
) -> Vec<PartRequest<'a>> {
    let test = choice.test;
    let is_sealed = system.seals_programs_of(choice.name);
    let needs_seal = is_sealed && !test.unconfined;
    let whereabouts =
        |component: &'a Component| match instance.or_else(|| component.instances().next()) {
            Some((node, address)) => (node, address.is_loopback()),
            None => (component.node.as_deref(), false),
        };
    let tester_conditions = |near: &mut dyn Iterator<Item = &str>,
                             entered: &mut dyn Iterator<Item = &str>| {
        let place = |name: &str| system.components.get(name).map(whereabouts);
        let live =
            entered.filter(|&name| isolation.techniques.get(name) != Some(&Technique::Duplicate));
        Conditions {
            targets: near.filter_map(|name| fleet.number(place(name)?.0?)).collect(),
            same_host: (live.filter_map(place).filter(|&(_, loopback)| loopback))
                .filter_map(|(node, _)| {
                    Some((fleet.agent(node?)?, "where the address is loopback"))
                })
                .collect(),
            abilities: test
                .requires()
                .into_iter()
                .chain(needs_seal.then_some(SEALED_PROGRAMS))
                .collect(),
            ..Conditions::default()
        }
    };

    let default = if test.starts_programs() { PROGRAM } else { STEPS_IN_AGENT };
    let entered = &mut test.entries().into_iter().map(|entry| entry.component);
    let mut conditions = tester_conditions(&mut test.covers.iter().map(String::as_str), entered);
    if test.starts_programs() && system.is_built_in(choice.name) {
        conditions.only_on =
            test.covers.first().and_then(|name| whereabouts(system.components.get(name)?).0);
    }
    let mut wanted = vec![PartRequest {
        role: Role::Tester,
        declared: &test.needs,
        default,
        conditions,
        is_sealed,
    }];
    for part in test.parts() {
        let conditions =
            tester_conditions(&mut part.near.iter().copied(), &mut part.near.iter().copied());
        let conditions = Conditions { only_on: part.node, ..conditions };
        wanted.push(PartRequest {
            role: Role::Parallel(part.name.into()),
            declared: part.needs,
            is_sealed,
            default,
            conditions,
        });
    }
    for (name, component) in
        isolation.copies.iter().filter_map(|&index| system.components.get_index(index))
    {
        let Some(duplicate) = &component.duplicate else { continue };
        let first = component.instances().next();
        let node = first.map_or(component.node.as_deref(), |(node, _)| node);
        // A program that is not uploaded, or a running container, exists only on the component's
        // node.
        let is_portable =
            duplicate.is_stub() || !(duplicate.files.is_empty() || duplicate.is_twin());
        let is_tied = !is_portable || first.is_some_and(|(_, address)| address.is_loopback());
        let conditions = Conditions {
            targets: node.and_then(|node| fleet.number(node)).into_iter().collect(),
            abilities: duplicate.requires(),
            same_host: Vec::from_iter(
                node.filter(|_| is_tied)
                    .and_then(|node| fleet.agent(node))
                    .map(|agent| (agent, "which has what the copy needs")),
            ),
            ..Conditions::default()
        };
        let default = match duplicate.kind() {
            CopyKind::Stub(_) => STEPS_IN_AGENT,
            CopyKind::Branch(_) => BRANCH,
            _ => PROGRAM,
        };
        wanted.push(PartRequest {
            role: Role::Copy(name.clone()),
            declared: &duplicate.needs,
            is_sealed: duplicate.is_sealed(),
            default,
            conditions,
        });
    }
    for part in wanted.iter_mut().filter(|_| fleet.has_allow_lists) {
        let script = |name: &str| test.scripts().find(|script| script.name == name);
        let privileges = match &part.role {
            Role::Tester => script(MAIN_PART).map(|it| Privileges::of_script(test, it)),
            Role::Parallel(name) => script(name).map(|it| Privileges::of_script(test, it)),
            Role::Copy(name) => system.components.get(name).map(Privileges::of_copy),
        };
        part.conditions.privileges = privileges.unwrap_or_default();
    }
    let technique = |name: &str| isolation.techniques.get(name).copied();
    for part in wanted.iter_mut().filter(|_| !fleet.attempts.is_empty()) {
        let addresses = live_instances(system, test, &part.role, &technique, instance).into_iter();
        let tried = addresses.filter_map(|(_, at)| fleet.attempts.get_key_value(&at.authority()));
        part.conditions.connects_to = tried.collect();
    }
    wanted
}

/// Declared amounts are used as given. The others are the measured peaks, or else the defaults.
fn estimate(wanted: &PartRequest, learned: Option<&Learned>) -> Part {
    let peaks =
        learned.and_then(|learned| learned.peaks.iter().find(|(role, _)| *role == wanted.role));
    let mut part = Part {
        role: wanted.role.clone(),
        node: String::new(),
        needs: Resources::clone(wanted.declared),
        learned: Vec::new(),
        // Until it has a node.
        seal: wanted.is_sealed.then_some(SealKind::Unconfined),
    };
    for (resource, default) in [(CPU, wanted.default.0), (MEMORY, wanted.default.1)] {
        if part.needs.get(resource).is_none() {
            let peak = peaks.and_then(|(_, peaks)| peaks.get(resource)).filter(|&peak| peak > 0);
            part.needs.set(resource, peak.unwrap_or(default));
            part.learned.extend(peak.map(|_| resource.to_owned()));
        }
    }
    if part.needs.get(CPU) == Some(0) {
        part.needs.set(CPU, 1);
    }
    part
}

/// With less CPU a test is only slower, so amounts that nobody declared shrink until it fits a node.
fn compress_cpu(parts: &mut [Part], wanted: &[PartRequest], most: u64) {
    let cpu = |part: &Part| part.needs.get(CPU).unwrap_or(0);
    let declared: u64 =
        wanted.iter().filter_map(|part| part.declared.get(CPU)).fold(0, u64::saturating_add);
    let mut flexible: Vec<_> = parts
        .iter_mut()
        .zip(wanted)
        .filter(|(_, wanted)| wanted.declared.get(CPU).is_none())
        .map(|(part, _)| part)
        .collect();
    let asked = flexible.iter().map(|part| cpu(part)).fold(0, u64::saturating_add);
    let left = most.saturating_sub(declared);
    if asked > left {
        for part in &mut flexible {
            part.needs.set(CPU, (cpu(part).saturating_mul(left) / asked).max(1));
        }
    }
}
