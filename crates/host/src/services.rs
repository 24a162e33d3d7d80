//! The cgroups of systemd's services, by which any user can tell whose a socket is.

use std::collections::HashMap;

use walkdir::{DirEntryExt, WalkDir};

/// The second is where cgroup v2 is mounted beside v1.
const SLICES: [&str; 2] = ["/sys/fs/cgroup/system.slice", "/sys/fs/cgroup/unified/system.slice"];

/// The units, such as `nginx.service`, by the id of their cgroup, which is its folder's inode.
pub fn service_cgroups() -> HashMap<u64, String> {
    // The instances of a template have a slice of their own.
    let entries = SLICES.iter().flat_map(|slice| WalkDir::new(slice).max_depth(2)).flatten();
    let unit = |entry: walkdir::DirEntry| {
        let name = entry.file_name().to_str().filter(|name| name.ends_with(".service"))?;
        Some((entry.ino(), name.to_owned()))
    };
    entries.filter_map(unit).collect()
}
