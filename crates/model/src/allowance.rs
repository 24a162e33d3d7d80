//! An agent's allow-lists, and what a part of a test needs of them.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Component, CopyKind, Script, Template, Test};

/// The planner's view of them. The agent enforces the lists themselves, which also have paths.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AllowLists {
    /// File names, and `docker:NAME`. Absent if any program may start.
    pub programs: Option<BTreeSet<String>>,
    /// Absent if any secret may be read.
    pub secrets: Option<BTreeSet<String>>,
}

/// As far as the file shows: a twin's program, for one, is known only on its node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Privileges {
    programs: BTreeSet<String>,
    secrets: BTreeSet<String>,
}

impl AllowLists {
    pub fn is_unlimited(&self) -> bool {
        self.programs.is_none() && self.secrets.is_none()
    }

    /// The first thing that is not allowed, with the option that would have to list it.
    pub fn refusal(&self, wanted: &Privileges) -> Option<(String, &'static str)> {
        let missing = |wanted: &BTreeSet<String>, allowed: &Option<BTreeSet<String>>| {
            wanted.difference(allowed.as_ref()?).next().cloned()
        };
        let program = missing(&wanted.programs, &self.programs).map(|it| (it, "--allow-programs"));
        program.or_else(|| Some((missing(&wanted.secrets, &self.secrets)?, "--allow-secrets")))
    }
}

impl Privileges {
    pub fn of_script(test: &Test, script: Script<'_>) -> Self {
        let mut wanted = Self::default();
        script.walk(|step| {
            wanted.add_program(step.exec.as_ref().and_then(|exec| exec.command.first()));
            step.templates(&mut |template| wanted.add_secrets(template.variables()));
            if let Some(client) = test.target_of(step).and_then(|name| test.clients.get(name)) {
                client.templates(&mut |template| wanted.add_secrets(template.variables()));
            }
        });
        wanted
    }

    pub fn of_copy(component: &Component) -> Self {
        let mut wanted = Self::default();
        let Some(duplicate) = &component.duplicate else { return wanted };
        wanted.add_program(duplicate.seed.first());
        wanted.add_secrets(duplicate.templates().flat_map(Template::variables));
        match duplicate.kind() {
            CopyKind::Process(command) => wanted.add_program(command.first()),
            CopyKind::Container(docker) => {
                let names = docker.image.iter().chain(&docker.container);
                wanted.programs.extend(names.map(|name| format!("docker:{name}")));
            }
            CopyKind::Branch(_) => {
                wanted.add_secrets(component.login.iter().flat_map(|it| it.variables()))
            }
            CopyKind::Stub(_) | CopyKind::Twin(_) => {}
        }
        wanted
    }

    fn add_program(&mut self, program: Option<&Template>) {
        let name = program.and_then(Template::literal).and_then(|path| path.rsplit('/').next());
        self.programs.extend(name.map(String::from));
    }

    fn add_secrets<'a>(&mut self, variables: impl Iterator<Item = &'a str>) {
        self.secrets
            .extend(variables.filter_map(|it| it.strip_prefix("secret.")).map(String::from));
    }
}
