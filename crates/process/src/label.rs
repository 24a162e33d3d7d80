//! Labels that every descendant of a child carries.
//!
//! A label is stored as the soft `RLIMIT_LOCKS`, which Linux has not enforced since 2.4.25. Unlike a
//! process group or an environment variable, it survives `setsid`, `env -i` and programs that
//! overwrite their environment to set their title, as nginx and Redis do.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    num::ParseIntError,
    str::FromStr,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
};

use nix::{sys::signal::kill, unistd::Pid};
use procfs::process::{LimitValue, Process};

use crate::tree::Tree;

/// In decimal, a label is its owner followed by this many digits.
pub(crate) const SERIAL_DIGITS: u32 = 7;
const SERIALS: u64 = 10u64.pow(SERIAL_DIGITS);
const FIRST_OWNER: u64 = 100_000_000_000;
const OWNERS: u64 = 800_000_000_000;

/// Names one supervising process. Unlike a process id, it is not used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(u64);

impl Owner {
    pub fn this_process() -> Self {
        static RANDOM: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()));
        Self(FIRST_OWNER + *RANDOM % OWNERS)
    }

    /// Ends what this owner started, for when its watchdog died with it.
    pub async fn kill_leftovers(self) {
        Tree::AllOf(self).end().await;
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Owner {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

/// Whether both processes descend from children of one supervisor.
pub fn have_one_owner(one: u32, other: u32) -> bool {
    let [one, other] = [one, other].map(|id| Label::of(Pid::from_raw(id.cast_signed()))?.owner());
    one.is_some() && one == other
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Label(pub u64);

impl Label {
    pub fn next() -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Self(Owner::this_process().0 * SERIALS + SERIAL.fetch_add(1, Ordering::Relaxed) % SERIALS)
    }

    pub fn owner(self) -> Option<Owner> {
        let owner = self.0 / SERIALS;
        (FIRST_OWNER..FIRST_OWNER + OWNERS).contains(&owner).then_some(Owner(owner))
    }

    pub fn of(pid: Pid) -> Option<Self> {
        let (mut soft, mut hard) = (0, 0);
        let limits = Some((&mut soft, &mut hard));
        if rlimit::prlimit(pid.as_raw(), rlimit::Resource::LOCKS, None, limits).is_ok() {
            return Some(Self(soft));
        }
        // Root in a container may kill another user's process, yet not ask for its limits.
        kill(pid, None).ok()?;
        match Process::new(pid.as_raw()).ok()?.limits().ok()?.max_file_locks.soft_limit {
            LimitValue::Value(soft) => Some(Self(soft)),
            LimitValue::Unlimited => None,
        }
    }
}
