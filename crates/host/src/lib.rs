//! Reads this machine's processes, sockets and addresses. All of it blocks.

mod addresses;
mod connects;
mod locate;
pub mod netlink;
mod processes;
mod services;
mod sockets;

pub use addresses::{first_address, is_local, resolve};
pub use connects::{Connects, Traced};
pub use locate::{KnownServers, LocateError, in_pid_file, of_unit, servers_of};
pub use processes::{
    ProcessTable, ProcessUse, command_line, container_of, cpu_time, descendants, find_socket,
    name_of, newest_process, open_in, parent_of, private_share, processes, sockets_of, started,
    use_of,
};
pub use services::service_cgroups;
pub use sockets::{Connection, Listener, Network, Query, Table};
