//! The TCP sockets of a network namespace.

use std::{
    fs, io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use nix::libc;
use rustix::net::netlink::SOCK_DIAG;

use crate::{is_local, netlink};

/// The kernel's numbers for TCP's states.
const FIN_WAIT2: u8 = 5;
const TIME_WAIT: u8 = 6;
const LISTEN: u8 = 10;
const CONNECTED: u32 = 0b1011_0111_1110;
/// For so long the end that closed first remembers a connection.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
/// With more, the kernel's filter would cost more than it saves.
const MAX_FILTERED_PORTS: usize = 256;

/// A network namespace, by a process in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Network(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Listener {
    pub address: SocketAddr,
    pub inode: u64,
    pub cgroup: Option<u64>,
}

/// One end of a connection. IPv4 addresses are not mapped into IPv6.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    /// It is 0 if no process holds it: no longer, or not yet.
    pub inode: u64,
    pub user: u32,
    /// Known since Linux 5.8, in this process's own namespace.
    pub cgroup: Option<u64>,
    /// Known for the minute in which it is remembered.
    pub closed_for: Option<Duration>,
}

pub struct Table {
    pub listeners: Vec<Listener>,
    pub connections: Vec<Connection>,
}

/// Which sockets to list. More may come.
#[derive(Clone, Copy, Default)]
pub struct Query<'a> {
    /// At either end. Without any, all ports.
    pub ports: &'a [u16],
    pub with_closed: bool,
}

impl From<Connection> for Listener {
    fn from(Connection { local, inode, cgroup, .. }: Connection) -> Self {
        Self { address: local, inode, cgroup }
    }
}

impl Listener {
    /// Whether a connection to this address of the machine gets to it.
    pub fn is_at(&self, ip: IpAddr, port: u16) -> bool {
        let own = self.address.ip().to_canonical();
        self.address.port() == port && (ip == own || (own.is_unspecified() && is_local(ip)))
    }
}

impl Network {
    pub fn own() -> Self {
        Self(std::process::id())
    }

    pub fn of(process: u32) -> Self {
        Self(process)
    }

    /// This process's own, unless the other is seen to be in another.
    pub fn containing(process: u32) -> Self {
        let [theirs, own] = [process, std::process::id()]
            .map(|it| fs::read_link(format!("/proc/{it}/ns/net")).ok());
        if theirs.is_none() || theirs == own { Self::own() } else { Self(process) }
    }

    pub fn listeners(self) -> Vec<Listener> {
        self.sockets(1 << LISTEN, &[]).into_iter().map(Listener::from).collect()
    }

    pub fn listeners_on(self, port: u16) -> Vec<Listener> {
        self.listeners().into_iter().filter(|it| it.address.port() == port).collect()
    }

    pub fn table(self, Query { ports, with_closed }: Query) -> Table {
        let closed = 1 << FIN_WAIT2 | 1 << TIME_WAIT;
        let states = 1 << LISTEN | if with_closed { CONNECTED } else { CONNECTED & !closed };
        let (listeners, mut connections): (Vec<_>, Vec<_>) =
            self.sockets(states, ports).into_iter().partition(|it| it.remote.port() == 0);
        for end in connections.iter_mut().flat_map(|it| [&mut it.local, &mut it.remote]) {
            *end = SocketAddr::new(end.ip().to_canonical(), end.port());
        }
        Table { listeners: listeners.into_iter().map(Listener::from).collect(), connections }
    }

    /// `states` has a bit for each wanted state.
    fn sockets(self, states: u32, ports: &[u16]) -> Vec<Connection> {
        // The tables in /proc cannot be filtered, but anyone may read those of another namespace.
        if let Some(Ok(own)) = (self == Self::own()).then(|| ask_kernel(states, ports)) {
            return own;
        }
        let tables =
            ["tcp", "tcp6"].map(|it| fs::read_to_string(format!("/proc/{}/net/{it}", self.0)));
        let lines = tables.iter().flatten().flat_map(|table| table.lines().skip(1));
        lines.filter_map(|line| read_line(line, states)).collect()
    }
}

fn closed_for(state: u8, inode: u64, timer: Duration) -> Option<Duration> {
    (inode == 0 && [FIN_WAIT2, TIME_WAIT].contains(&state))
        .then(|| REMEMBERED_FOR.saturating_sub(timer))
}

/// See sock_diag(7). The kernel walks its whole table for each request, and only the older kind of
/// request, a `struct inet_diag_req`, gets both IPv4 and IPv6 in one walk.
fn ask_kernel(states: u32, ports: &[u16]) -> io::Result<Vec<Connection>> {
    const TCPDIAG_GETSOCK: u16 = 18;
    let query: [&[u8]; 4] = [&[0; 52], &states.to_ne_bytes(), &[0; 4], &port_filter(ports)];
    let answers = netlink::request(Some(SOCK_DIAG), TCPDIAG_GETSOCK, libc::NLM_F_DUMP, &query)?;
    Ok(answers.iter().filter_map(|answer| read_answer(answer)).collect())
}

/// The attribute `INET_DIAG_REQ_BYTECODE`. Each operation has a code, and how far to jump if it holds
/// and if not. A jump to the program's end accepts the socket, and one past it rejects it.
fn port_filter(ports: &[u16]) -> Vec<u8> {
    const BYTECODE: u16 = 1;
    const JUMP: u8 = 1;
    const SOURCE_IS: u8 = 11;
    const DESTINATION_IS: u8 = 12;
    if ports.is_empty() || ports.len() > MAX_FILTERED_PORTS {
        return Vec::new();
    }
    let length = (4 + ports.len() * 24 + 4) as u16;
    let mut bytes = [length.to_ne_bytes(), BYTECODE.to_ne_bytes()].concat();
    let mut push = |code: u8, yes: u8, no: u16| {
        bytes.extend([[code, yes], no.to_ne_bytes()].concat());
        length - bytes.len() as u16
    };
    for (code, port) in ports.iter().flat_map(|&port| [(SOURCE_IS, port), (DESTINATION_IS, port)]) {
        push(code, 8, 12);
        let to_the_end = push(0, 0, port);
        push(JUMP, 4, to_the_end);
    }
    push(JUMP, 4, 8);
    bytes
}

/// A `struct inet_diag_msg`, and its attributes.
fn read_answer(answer: &[u8]) -> Option<Connection> {
    const CGROUP_ID: u16 = 21;
    let (&[family, state], mut attributes) = (answer.first_chunk()?, answer.get(72..)?);
    let number = |at: usize| Some(u32::from_ne_bytes(*answer.get(at..)?.first_chunk()?));
    let end = |port: usize, host: usize| {
        let host = match i32::from(family) {
            libc::AF_INET => IpAddr::from(*answer.get(host..)?.first_chunk::<4>()?),
            _ => IpAddr::from(*answer.get(host..)?.first_chunk::<16>()?),
        };
        Some(SocketAddr::new(host, u16::from_be_bytes(*answer.get(port..)?.first_chunk()?)))
    };
    let mut cgroup = None;
    while let [a, b, c, d, ref value @ ..] = *attributes {
        if u16::from_ne_bytes([c, d]) == CGROUP_ID {
            cgroup = value.first_chunk().copied().map(u64::from_ne_bytes);
        }
        let length = usize::from(u16::from_ne_bytes([a, b])).max(4).next_multiple_of(4);
        attributes = attributes.get(length..).unwrap_or_default();
    }
    let (inode, timer) = (number(68)?.into(), Duration::from_millis(number(52)?.into()));
    let closed_for = closed_for(state, inode, timer);
    Some(Connection {
        local: end(4, 8)?,
        remote: end(6, 24)?,
        inode,
        user: number(64)?,
        cgroup,
        closed_for,
    })
}

/// See the kernel's `Documentation/networking/proc_net_tcp.rst`.
fn read_line(line: &str, states: u32) -> Option<Connection> {
    let fields: Vec<_> = line.split_ascii_whitespace().collect();
    let [_, local, remote, state, _, timer, _, user, _, inode, ..] = fields[..] else {
        return None;
    };
    let state = u8::from_str_radix(state, 16).ok();
    let state = state.filter(|&it| states.checked_shr(it.into()).is_some_and(|it| it & 1 == 1))?;
    let end = |text: &str| {
        let (host, port) = text.split_once(':')?;
        let words = (0..host.len() / 8)
            .map(|at| u32::from_str_radix(host.get(at * 8..at * 8 + 8)?, 16).ok());
        let bytes: Vec<_> = words.flatten().flat_map(u32::to_ne_bytes).collect();
        let host = match bytes.first_chunk::<16>() {
            Some(&long) => IpAddr::from(long),
            None => IpAddr::from(*bytes.first_chunk::<4>()?),
        };
        Some(SocketAddr::new(host, u16::from_str_radix(port, 16).ok()?))
    };
    let ticks = u64::from_str_radix(timer.split_once(':')?.1, 16).ok()?;
    let timer = Duration::from_millis(ticks.saturating_mul(1000) / procfs::ticks_per_second());
    let (inode, user) = (inode.parse().ok()?, user.parse().ok()?);
    let closed_for = closed_for(state, inode, timer);
    Some(Connection {
        local: end(local)?,
        remote: end(remote)?,
        inode,
        user,
        cgroup: None,
        closed_for,
    })
}

#[cfg(test)]
mod tests {
    use std::{
        io::Read,
        net::{TcpListener, TcpStream},
        process::{Command, Stdio},
    };

    use super::*;

    #[test]
    fn one_request_lists_both_families() {
        let servers = ["127.0.0.1:0", "[::]:0"].map(|it| TcpListener::bind(it).unwrap());
        let addresses = servers.each_ref().map(|it| it.local_addr().unwrap());
        let found = ask_kernel(1 << LISTEN, &addresses.map(|it| it.port())).unwrap();
        assert!(addresses.iter().all(|&address| found.iter().any(|it| it.local == address)));
    }

    #[test]
    fn netlink_and_the_tables_in_proc_show_a_connection_while_it_is_open_and_afterwards() {
        let mut neighbour = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let [server, other] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [address, elsewhere] = [&server, &other].map(|it| it.local_addr().unwrap());
        let _unwanted = TcpStream::connect(elsewhere).unwrap();
        for network in [Network::own(), Network::of(neighbour.id())] {
            let client = TcpStream::connect(address).unwrap();
            let (mut accepted, from) = server.accept().unwrap();
            let find = |with_closed| {
                let all =
                    network.table(Query { ports: &[1, address.port()], with_closed }).connections;
                assert!(network != Network::own() || all.iter().all(|it| it.remote != elsewhere));
                all.into_iter().find(|it| (it.local, it.remote) == (from, address))
            };
            // A listing can skip a socket when others close meanwhile.
            let find = |with_closed| (0..5).find_map(|_| find(with_closed));
            let own = crate::open_in(&[std::process::id()]);
            assert!(own.contains(&find(false).unwrap().inode));
            assert!(own.contains(&network.listeners_on(address.port())[0].inode));

            drop(client);
            assert_eq!(accepted.read(&mut [0]).unwrap(), 0);
            drop(accepted);
            assert!(find(true).unwrap().closed_for.unwrap() < REMEMBERED_FOR / 2);
            assert_eq!(find(false), None);
        }
        drop(neighbour.stdin.take());
        neighbour.wait().unwrap();
    }
}
