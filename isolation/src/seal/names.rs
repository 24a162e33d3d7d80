//! Answers a seal's name lookups. Each name gets an address of its own, by which the agent later
//! knows what the program meant to reach.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex},
};

use indexmap::IndexSet;
use insitu_process::unblock;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, ResourceRecord, TYPE, rdata::RData};
use tokio::net::UdpSocket;
use tokio_util::task::AbortOnDropHandle;

use super::{keeper::Keeper, overlay::Found};
use crate::{lock, relay::LOOPBACK};

pub(super) const DNS_PORT: u16 = 53;
/// 198.18.0.0/15 is set aside for tests.
const FIRST_ADDRESS: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const MAX_NAMES: usize = 65_000;
const SECONDS_TO_LIVE: u32 = 3600;

#[derive(Default)]
pub(super) struct Names {
    /// The domains that a resolver tries after a short name.
    search: Vec<String>,
    asked: Arc<Mutex<IndexSet<String>>>,
    _servers: Vec<AbortOnDropHandle<()>>,
}

impl Names {
    /// Listens, inside the seal, wherever its `resolv.conf` expects a name server.
    pub async fn serve(keeper: Arc<Keeper>) -> io::Result<Self> {
        let (search, sockets) = unblock(move || {
            let file = Found::under(&keeper.reach("/"), "/etc/resolv.conf".as_ref());
            let text = file.and_then(|it| std::fs::read_to_string(it.handle())).unwrap_or_default();
            let values = |key: &'static str| {
                let lines = text.lines().filter_map(move |line| line.trim().strip_prefix(key));
                lines.flat_map(str::split_whitespace)
            };
            let mut servers: IndexSet<IpAddr> = values("nameserver").flat_map(str::parse).collect();
            servers.extend(servers.is_empty().then_some(LOOPBACK));
            let listen = |server| {
                let address = SocketAddr::new(server, DNS_PORT);
                let socket = keeper.socket(address, true)?;
                rustix::net::bind(&socket, &address)?;
                io::Result::Ok(std::net::UdpSocket::from(socket))
            };
            let search = values("search").chain(values("domain")).map(plain).collect();
            (search, servers.into_iter().flat_map(listen).collect::<Vec<_>>())
        })
        .await;
        let asked = Arc::<Mutex<_>>::default();
        let serve = |socket| {
            let serving = tokio::spawn(answer_all(UdpSocket::from_std(socket)?, asked.clone()));
            Ok(AbortOnDropHandle::new(serving))
        };
        let _servers = sockets.into_iter().map(serve).collect::<io::Result<_>>()?;
        Ok(Self { search, asked, _servers })
    }

    /// The name for which this address was given out.
    pub fn name_of(&self, address: IpAddr) -> Option<String> {
        let IpAddr::V4(address) = address else { return None };
        let number = address.to_bits().checked_sub(FIRST_ADDRESS)?;
        lock(&self.asked).get_index(number as usize).map(|name| self.shortest(name))
    }

    /// The name without a search domain, in lower case.
    pub fn shortest(&self, name: &str) -> String {
        let name = plain(name);
        let short = self.search.iter().filter_map(|it| name.strip_suffix(it)?.strip_suffix('.'));
        short.min_by_key(|short| short.len()).unwrap_or(&name).into()
    }
}

fn plain(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

async fn answer_all(socket: UdpSocket, asked: Arc<Mutex<IndexSet<String>>>) {
    let mut query = [0; 1500];
    while let Ok((length, client)) = socket.recv_from(&mut query).await {
        if let Some(reply) = answer(&query[..length], &asked) {
            let _ = socket.send_to(&reply, client).await;
        }
    }
}

/// Any question but for an IPv4 address gets an empty answer.
fn answer(query: &[u8], asked: &Mutex<IndexSet<String>>) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok()?;
    let (question, mut reply) = (query.questions.first()?, Packet::new_reply(query.id()));
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());
    let mut asked = lock(asked);
    if question.qtype == QTYPE::TYPE(TYPE::A) && asked.len() < MAX_NAMES {
        let (number, _) = asked.insert_full(plain(&question.qname.to_string()));
        let address = RData::A(Ipv4Addr::from_bits(FIRST_ADDRESS + number as u32).into());
        let name = question.qname.clone();
        reply.answers.push(ResourceRecord::new(name, CLASS::IN, SECONDS_TO_LIVE, address));
    }
    reply.build_bytes_vec().ok()
}
