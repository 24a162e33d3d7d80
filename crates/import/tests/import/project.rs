//! A folder of files to import, and the loaded result.

use std::{fs, path::PathBuf};

use insitu_import::{Error, GateSettings, Imported, Request, import};
use insitu_model::{System, step::Step};
use tempfile::TempDir;

#[derive(Default)]
pub struct Options<'a> {
    /// The default is the folder.
    pub from: &'a [&'a str],
    pub shell: &'a [(&'a str, &'a str)],
    pub project: Option<&'a str>,
    pub profiles: &'a [String],
    pub gates: Option<&'a [String]>,
}

/// Its folder is named `My Shop`.
pub struct Project(TempDir);

impl Project {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        for (name, text) in files {
            let path = project.path(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("My Shop").join(name)
    }

    pub fn try_import(&self, options: &Options<'_>) -> Result<Imported, Error> {
        let from = if options.from.is_empty() { &[""] } else { options.from };
        let variable = |name: &str| options.shell.iter().find(|(key, _)| *key == name);
        import(&Request {
            paths: &from.iter().map(|name| self.path(name)).collect::<Vec<_>>(),
            environment: &|name| variable(name).map(|(_, value)| value.to_string()),
            project: options.project,
            profiles: options.profiles,
            namespace: "default",
            gates: options.gates.map(|services| GateSettings {
                services,
                folder: "/state/gates".into(),
                user: "1000:1000".into(),
            }),
        })
    }

    /// Also checks what holds for every import: it loads, it only reads, and it guesses nothing.
    #[track_caller]
    pub fn import(&self, options: &Options<'_>) -> Derived {
        let imported = self.try_import(options).unwrap_or_else(|error| panic!("{error}"));
        let system = load(&imported.system);
        assert!(system.tests.values().all(|test| !test.writes()));
        for component in system.components.values() {
            assert!(component.reads.is_empty() && component.stores.is_empty());
            assert!(!component.test_aware && !component.forwards_tag && component.block.is_none());
        }
        Derived { imported, system }
    }

    #[track_caller]
    pub fn error(&self) -> String {
        self.try_import(&Options::default()).unwrap_err().to_string()
    }
}

#[track_caller]
pub fn load(text: &str) -> System {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let loaded = insitu_config::load(file.path()).unwrap_or_else(|error| panic!("{error}\n{text}"));
    assert_eq!(
        insitu_lint::review(&loaded.system, &loaded.sources).unwrap().findings,
        [],
        "{text}"
    );
    loaded.system
}

#[track_caller]
pub fn derive(files: &[(&str, &str)]) -> Derived {
    Project::new(files).import(&Options::default())
}

#[track_caller]
pub fn compose(text: &str) -> Derived {
    derive(&[("compose.yaml", text)])
}

pub struct Derived {
    pub imported: Imported,
    pub system: System,
}

impl Derived {
    pub fn names(&self) -> String {
        Vec::from_iter(self.system.components.keys().map(String::as_str)).join(" ")
    }

    /// Sorted, and joined by spaces.
    #[track_caller]
    pub fn calls(&self, name: &str) -> String {
        let mut calls = self.system.components[name].calls.clone();
        calls.sort();
        calls.join(" ")
    }

    #[track_caller]
    pub fn address(&self, name: &str) -> String {
        self.system.components[name].address.iter().map(ToString::to_string).collect()
    }

    /// The name of a component's test, and its step.
    #[track_caller]
    pub fn test(&self, component: &str) -> (&str, &Step) {
        let (name, test) =
            self.system.tests.iter().find(|(_, it)| it.covers == [component]).unwrap();
        (name, &test.steps[0])
    }

    #[track_caller]
    pub fn action(&self, component: &str) -> String {
        self.test(component).1.action().unwrap().to_string()
    }

    pub fn warnings(&self) -> String {
        self.imported.warnings.join("\n")
    }
}

#[track_caller]
pub fn assert_mentions(text: impl AsRef<str>, parts: &[&str]) {
    let missing: Vec<_> = parts.iter().filter(|part| !text.as_ref().contains(**part)).collect();
    assert!(missing.is_empty(), "{missing:?} not in:\n{}", text.as_ref());
}
