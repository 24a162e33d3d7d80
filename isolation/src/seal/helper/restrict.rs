//! Takes from a thread what a sealed program must not have.

use std::{io, os::fd::OwnedFd, path::PathBuf};

use landlock::{
    ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
    path_beneath_rules,
};
use rustix::{
    process::{Gid, Uid},
    thread::{
        CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs,
        set_thread_groups, set_thread_res_gid, set_thread_res_uid,
    },
};

use super::cannot;
use crate::seal::{
    protocol::{Account, Walls},
    trap,
};

/// What root keeps: enough to own files, change its user and listen on a low port.
const KEPT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::NET_BIND_SERVICE);

/// Returns the listener at which the agent is asked about the program's system calls.
pub(super) fn this_thread(
    walls: &Walls,
    account: Option<&Account>,
    traps_reads: bool,
) -> io::Result<OwnedFd> {
    // From here on, starting a program cannot bring back what is dropped below.
    set_no_new_privs(true)?;
    if let Walls::Landlock { writable } = walls {
        let status = write_only_in(writable).map_err(io::Error::other)?;
        if status == RulesetStatus::NotEnforced {
            return Err(io::Error::other("the kernel offers no Landlock"));
        }
    }
    let kept = capabilities(None)?.permitted & KEPT;
    let inheritable = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })?;
    if let Some(account) = account {
        change_user(account).map_err(cannot(format_args!("become the user {}", account.user)))?;
    }
    trap::install(matches!(walls, Walls::Landlock { .. }), traps_reads)
        .map_err(cannot("filter system calls"))
}

fn write_only_in(writable: &[PathBuf]) -> Result<RulesetStatus, RulesetError> {
    let writing = AccessFs::from_write(ABI::V3);
    let rules = Ruleset::default().handle_access(writing)?.scope(Scope::Signal)?.create()?;
    Ok(rules.add_rules(path_beneath_rules(writable, writing))?.restrict_self()?.ruleset)
}

fn change_user(account: &Account) -> rustix::io::Result<()> {
    let groups: Vec<_> = account.groups.iter().map(|&group| Gid::from_raw(group)).collect();
    let (user, group) = (Uid::from_raw(account.user), Gid::from_raw(account.group));
    set_thread_groups(&groups)?;
    set_thread_res_gid(group, group, group)?;
    set_thread_res_uid(user, user, user)
}
