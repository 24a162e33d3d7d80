//! The system file of a trial. Every command in it passes through `hook.sh`.

use std::{path::Path, time::Duration};

use serde_json::{Map, Value, json};

use crate::{
    containers,
    scenario::{Blow, Lie, Mishap, Phase, Scenario, Strike, Victim},
    shape::{Place, Stage, Technique},
};

pub const AGENTS: [&str; 2] = ["main", "spare"];
/// Leaves room for the tester but not for a copy.
pub const SMALL_CAPACITY: &str = "--capacity memory=48Mi";

pub struct Layout<'a> {
    pub scenario: &'a Scenario,
    pub folder: &'a Path,
    pub max_hold: Duration,
    pub image: Option<&'a containers::Image>,
    /// The address of a twin's store.
    pub store: Option<String>,
}

/// The point in `hook.sh` at which a phase is caught, if it is caught there.
pub fn hook_point(scenario: &Scenario) -> Option<String> {
    let target = scenario.shape.stages[scenario.target].name;
    Some(match scenario.phase()? {
        Phase::CopyStart => "copy".into(),
        Phase::Seed => "seed".into(),
        Phase::BeforeWrite | Phase::AfterWrite => "tester".into(),
        Phase::Snapshot => format!("{target}-snapshot"),
        Phase::Restore => format!("{target}-restoring"),
        Phase::Restored | Phase::Released => format!("{target}-restored"),
        _ => return None,
    })
}

fn period(duration: Duration) -> String {
    format!("{}ms", duration.as_millis())
}

impl Layout<'_> {
    pub fn describe(&self, address: impl Fn(Place) -> String) -> Value {
        let stages = self.scenario.shape.stages;
        let mut components: Map<_, _> = (0..stages.len())
            .map(|index| (stages[index].name.into(), self.component(index, &address)))
            .collect();
        components.extend(self.store.iter().map(|address| {
            (
                "db".into(),
                json!({ "address": address, "login": { "user": "insitu" }, "duplicate": "branch" }),
            )
        }));
        json!({ "components": components, "tests": { "write": self.test() } })
    }

    /// Short only where insitu must give up on a paused process for the trial to end.
    fn patience(&self) -> Duration {
        let never_resumes = |strike: Strike| {
            strike.blow == Blow::Pause && matches!(strike.victim, Victim::Tester | Victim::Copy)
        };
        if self.scenario.strike().is_some_and(never_resumes) {
            self.max_hold
        } else {
            Duration::from_secs(30)
        }
    }

    fn hooked(&self, point: &str, command: &[&str]) -> Vec<String> {
        let hook = self.folder.join("hook.sh");
        ["sh", hook.to_str().unwrap(), point]
            .iter()
            .chain(command)
            .map(|&word| word.into())
            .collect()
    }

    fn component(&self, index: usize, address: impl Fn(Place) -> String) -> Value {
        let shape = self.scenario.shape;
        let (stage, callee) =
            (&shape.stages[index], shape.stages.get(index + 1).map(|next| next.name));
        let instance = |number| json!({ "node": AGENTS[number % shape.agents], "address": address((index, number)) });
        let (key, value) = match stage.technique {
            Technique::Tag => ("test_aware", json!(true)),
            Technique::Block => ("block", self.block(stage.name)),
            Technique::Copy | Technique::Container => {
                ("duplicate", self.duplicate(&stage.tested_name(), callee))
            }
            Technique::Twin => ("duplicate", self.twin(stage, &address((index + 1, 0)))),
        };
        json!({
            "instances": (0..stage.instances).map(instance).collect::<Vec<_>>(),
            "calls": Vec::from_iter(callee),
            "stores": Vec::from_iter((stage.technique == Technique::Twin).then_some("db")),
            "forwards_tag": stage.technique == Technique::Block,
            key: value,
        })
    }

    fn block(&self, name: &str) -> Value {
        // The state is emptied first, so a restore that is cut short or overlapped loses data.
        let restore = format!(
            ": >{name}.txt && sh $HERE/hook.sh {name}-restoring cp {name}.saved {name}.txt && exec sh $HERE/hook.sh {name}-restored"
        );
        let state = if self.scenario.lie == Some(Lie::State) {
            "hook.sh".into()
        } else {
            format!("{name}.txt")
        };
        json!({
            "sole_writer": true,
            "state": { "files": [state] },
            "max_hold": period(self.max_hold),
            "snapshot": self.hooked(&format!("{name}-snapshot"), &["cp", &format!("{name}.txt"), &format!("{name}.saved")]),
            "restore": self.hooked(&format!("{name}-restore"), &["sh", "-c", &restore]),
        })
    }

    fn duplicate(&self, name: &str, callee: Option<&str>) -> Value {
        let calls = callee.map(|callee| format!("--calls={{{{ address.{callee} }}}}"));
        let mut service = vec!["notes", "--name", name];
        service.extend(calls.as_deref());
        let mut duplicate = json!({
            "needs": { "memory": "64Mi" },
            "seed": self.hooked("seed", &[]),
            "shared": ["$HERE"],
            "start_within": period(self.patience() * 3),
        });
        if let Some(image) = self.image {
            duplicate["docker"] = image.copy_settings(&service);
        } else {
            let program = std::env::current_exe().unwrap();
            service.insert(0, program.to_str().unwrap());
            service.extend(["--port", "{{ port }}", "--watched-in", "$HERE"]);
            duplicate["command"] = json!(self.hooked("copy", &service));
        }
        duplicate
    }

    /// It has the live service's port, state file and callee, under a name by which the ledger knows it.
    fn twin(&self, stage: &Stage, callee: &str) -> Value {
        let (program, name) = (std::env::current_exe().unwrap(), stage.tested_name());
        let state = format!("--state=$HERE/{}.txt", stage.name);
        let service = [
            program.to_str().unwrap(),
            "notes",
            "--name",
            &name,
            "--port={{ port }}",
            &state,
            "--calls",
            callee,
            "--watched-in=$HERE",
        ];
        json!({
            "twin": { "command": self.hooked("copy", &service) },
            "seed": self.hooked("seed", &[]),
            "shared": ["$HERE"],
            "start_within": period(self.patience() * 3),
        })
    }

    /// Two writes, so that one which comes late or mingles with another run's shows.
    fn test(&self) -> Value {
        let (scenario, phase) = (self.scenario, self.scenario.phase());
        let stages = scenario.shape.stages;
        let chain: Vec<_> = stages.iter().map(|stage| stage.tested_name()).collect();
        let write = |words: &str, status: u16| {
            json!({
                "http": { "method": "POST", "path": "/notes", "body": format!("test {{{{ test.token }}}} {words}") },
                "expect": { "status": status, "json": { "$.chain": { "equals": chain } } },
            })
        };
        let waits_inside = matches!(phase, Some(Phase::WriteInside | Phase::TestDrain));
        let first = if scenario.has(Mishap::HangUpThenWrite) {
            format!("first @{}!", chain[scenario.target])
        } else if waits_inside {
            format!("first @{}", chain[scenario.target])
        } else {
            "first".into()
        };
        let mut steps = vec![
            write(&first, 200),
            write("last", if scenario.expects_wrongly { 201 } else { 200 }),
        ];
        if let Some(position) =
            [Phase::BeforeWrite, Phase::AfterWrite].iter().position(|&one| Some(one) == phase)
        {
            steps.insert(position, json!({ "exec": { "command": self.hooked("tester", &[]) } }));
        }
        let times_out =
            phase == Some(Phase::TestDrain) || scenario.mishap() == Some(Mishap::WriteOutlastsRun);
        json!({
            "covers": stages.iter().map(|stage| stage.name).collect::<Vec<_>>(),
            "timeout": period(if times_out { self.max_hold / 4 } else { self.patience() }),
            "shared": ["$HERE"],
            "steps": steps,
        })
    }
}
