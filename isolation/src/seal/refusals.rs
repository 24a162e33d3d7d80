//! What a seal refused, and what to change in the system file for each.

use std::{path::PathBuf, sync::Mutex};

use indexmap::IndexSet;
use insitu_model::some_of;

use crate::lock;

const MOST_KEPT: usize = 32;
const MOST_NAMED: usize = 5;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Refused {
    /// With the live component that is there, if the file has one.
    Connection {
        address: String,
        component: Option<String>,
    },
    /// A declared peer's live address, on a machine that cannot lead it elsewhere.
    Unredirected {
        address: String,
    },
    UnixSocket(PathBuf),
    /// It has no password for the copy of the server whose socket this is.
    PeerLogin(PathBuf),
    Certificate {
        host: String,
    },
    Listening {
        port: u16,
    },
    Signal {
        process: i32,
    },
    /// The agent may not read a call's arguments.
    Unreadable,
    Copy {
        file: PathBuf,
        cause: String,
    },
    Room,
    Write(PathBuf),
    /// A write at or below this entry, whose owner or group is not the agent's.
    Foreign(PathBuf),
    /// Of a live folder, which an overlay without privilege cannot do.
    Rename(PathBuf),
    /// A twin has loaded this file.
    Newer(PathBuf),
}

/// Whose programs run in a seal.
#[derive(Clone, Default)]
pub(crate) enum Subject {
    Copy {
        component: String,
        calls: Vec<String>,
    },
    #[default]
    Test,
}

#[derive(Default)]
pub(super) struct Refusals {
    pub subject: Subject,
    noted: Mutex<IndexSet<Refused>>,
}

/// What a seal did to a test.
#[derive(Default)]
pub(crate) struct SealReport {
    /// The test did not meet the system as it is, whatever its verdict.
    pub refusal: Option<String>,
    /// Programs often do without such a thing, so it only explains a failure.
    pub doubt: Option<String>,
}

impl Refusals {
    pub fn of(subject: Subject) -> Self {
        Self { subject, noted: Mutex::default() }
    }

    pub fn note(&self, refused: Refused) {
        let mut noted = lock(&self.noted);
        let is_write = |it: &Refused| {
            matches!(it, Refused::Write(_) | Refused::Foreign(_) | Refused::Rename(_))
        };
        if noted.iter().filter(|it| is_write(it) == is_write(&refused)).count() < MOST_KEPT {
            noted.insert(refused);
        }
    }

    pub fn report(&self) -> SealReport {
        let noted = lock(&self.noted);
        let (who, place) = match &self.subject {
            Subject::Copy { component, .. } => {
                (format!("the copy of `{component}`"), "its `duplicate`")
            }
            Subject::Test => ("the test's program".into(), "the test"),
        };
        let (mut addresses, mut components, mut unknown) = (Vec::new(), IndexSet::new(), false);
        let (mut others, mut writes, mut foreign) = (Vec::new(), Vec::new(), Vec::new());
        let mut renamed = None;
        for refused in noted.iter() {
            match refused {
                Refused::Connection { address, component: Some(name) } => {
                    addresses.push(format!("{address} (the live `{name}`)"));
                    components.insert(name.as_str());
                }
                Refused::Connection { address, component: None } => {
                    addresses.push(address.clone());
                    unknown = true;
                }
                Refused::Write(path) => writes.push(path.display().to_string()),
                Refused::Foreign(path) => foreign.push(path.display().to_string()),
                Refused::Rename(folder) => renamed = Some(folder.display()),
                Refused::Newer(file) => others.push(format!(
                    "is another version: {} has changed since the live process started. Restart the component, or \
                     say `reloads: true` under `twin` if it reads the file again by itself",
                    file.display()
                )),
                Refused::Unredirected { address } => others.push(format!(
                    "tried to connect to the live address {address}, which this node cannot lead elsewhere: \
                     use `{{{{ address }}}}`, or `{{{{ address.NAME }}}}` for a copy's peer"
                )),
                Refused::UnixSocket(path) => others.push(format!(
                    "tried to connect to the live socket {}: have it use the component's `address`",
                    path.display()
                )),
                Refused::PeerLogin(path) => others.push(format!(
                    "gave no password at {}, and a branch asks for one if the role has one: set PGPASSWORD in its `env`",
                    path.display()
                )),
                Refused::Certificate { host } => others.push(format!(
                    "did not trust the sandbox's certificate for {host}: have it trust the file that SSL_CERT_FILE names, or turn its check off in `env`"
                )),
                Refused::Listening { port } => others
                    .push(format!("tried to listen on the live port {port}: give it a free one")),
                Refused::Signal { process } => {
                    others.push(format!("tried to signal the live process {process}"));
                }
                Refused::Unreadable => others.push(
                    "used the network as a user whom the agent may not trace: keep it from changing its user, or \
                     give the agent CAP_SYS_PTRACE"
                        .into(),
                ),
                Refused::Copy { file, cause } => {
                    others.push(format!("could not get a copy of {}: {cause}", file.display()));
                }
                Refused::Room => others.push(format!(
                    "filled the memory that its private files have: raise `needs.memory` in {place}"
                )),
            }
        }
        let connections = (!addresses.is_empty()).then(|| {
            let remedy = self.remedy(components, unknown);
            format!("was refused a connection to {}: {remedy}", some_of(&addresses, MOST_NAMED))
        });
        let doubt = (!writes.is_empty()).then(|| {
            format!(
                "the sandbox kept {who} from writing to {}: have it write in its own folder, or list the path under \
                 `shared` in {place} if it holds no live data",
                some_of(&writes, MOST_NAMED)
            )
        });
        let of_others = (!foreign.is_empty()).then(|| {
            format!(
                "{who} got no private copy of {}, which takes root if the owner or group is not the agent's: \
                 change those, or run the agent as root",
                some_of(&foreign, MOST_NAMED)
            )
        });
        let doubt = of_others.or(doubt);
        let doubt = doubt.or(renamed.map(|folder| {
            format!("{who} could not rename the folder {}: list the folder above it under a twin's `data`, or run the agent as root", folder)
        }));
        let first = connections.or(others.into_iter().next());
        SealReport { refusal: first.map(|event| format!("{who} {event}")), doubt }
    }

    fn remedy(&self, mut names: IndexSet<&str>, has_unknown: bool) -> String {
        names.extend(has_unknown.then_some("NAME"));
        let declare = if has_unknown {
            "add a component NAME with that `address` and a `duplicate`, or list the address under a \
             component's `also_at`. Then "
        } else {
            ""
        };
        let names: Vec<_> = names.into_iter().collect();
        match &self.subject {
            Subject::Copy { component, calls } => {
                let calls: Vec<_> = calls.iter().map(String::as_str).chain(names).collect();
                format!("{declare}give `{component}` the line `calls: [{}]`", calls.join(", "))
            }
            Subject::Test => format!(
                "{declare}bring it into the test's reach, with `calls: [{}]` on the component that the test \
                 enters, or with a step `at` it",
                names.join(", ")
            ),
        }
    }
}
