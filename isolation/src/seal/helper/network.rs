//! A seal's network has only loopback, on which every address is local. So a twin can listen where
//! the live program does, and nothing that is sent can leave.

use std::{fs, io};

use nix::libc;

use insitu_host::netlink::request;

const LOOPBACK_INDEX: u32 = 1;

pub(super) fn set_up() -> io::Result<()> {
    let up = libc::IFF_UP.cast_unsigned().to_ne_bytes();
    request(None, libc::RTM_NEWLINK, 0, &[&[0; 4], &LOOPBACK_INDEX.to_ne_bytes(), &up, &up])?;
    make_all_local(libc::AF_INET)?;
    // These fail on a machine without IPv6, or with a read-only /proc/sys, and most programs do without.
    let _ = make_all_local(libc::AF_INET6);
    let _ = fs::write("/proc/sys/net/ipv6/ip_nonlocal_bind", "1");
    let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    Ok(())
}

/// As `ip route add local default dev lo`.
fn make_all_local(family: i32) -> io::Result<()> {
    let (table, scope) = (libc::RT_TABLE_LOCAL, libc::RT_SCOPE_HOST);
    let route =
        [family as u8, 0, 0, 0, table, libc::RTPROT_BOOT, scope, libc::RTN_LOCAL, 0, 0, 0, 0];
    let device = [8u16.to_ne_bytes(), libc::RTA_OIF.to_ne_bytes()].concat();
    request(
        None,
        libc::RTM_NEWROUTE,
        libc::NLM_F_CREATE,
        &[&route, &device, &LOOPBACK_INDEX.to_ne_bytes()],
    )
    .map(drop)
}
