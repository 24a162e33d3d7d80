//! Splits the traffic into sessions that are short enough to read.
//!
//! Requests with one credential belong together. So do a client's sessions that follow each other,
//! and its requests between them, such as a failed login.

use std::collections::HashMap;

use crate::{
    credentials::is_made_up,
    flows::Flows,
    request::{Slot, SlotKind},
    traffic::Exchange,
};

const MAX_REQUESTS: usize = 60;
const MAX_IDLE_MICROS: u64 = 60_000_000;
/// Of one client. Older ones go on only by their credentials.
const MAX_OPEN: usize = 64;

/// Positions in the recording.
pub type Session = Vec<usize>;

#[derive(Default)]
struct Visit {
    exchanges: Vec<usize>,
    /// The last position at which one of its credentials is accepted.
    busy_until: usize,
}

fn identifying(exchange: &Exchange) -> impl Iterator<Item = Slot> {
    exchange.request.slots().into_iter().filter(|slot| slot.identifies() && !is_made_up(slot))
}

fn issued_credentials(exchange: &Exchange) -> impl Iterator<Item = String> {
    exchange.reply.issued().into_iter().filter(|it| it.is_credential).map(|it| it.text)
}

fn visits(exchanges: &[Exchange]) -> Vec<Visit> {
    let mut last_accepted = HashMap::new();
    for (position, exchange) in
        exchanges.iter().enumerate().filter(|(_, it)| !it.reply.refuses_credentials())
    {
        last_accepted.extend(identifying(exchange).map(|slot| (slot.text, position)));
    }
    let (mut visits, mut by_credential) = (Vec::<Visit>::new(), HashMap::<String, usize>::new());
    let mut by_client = HashMap::<&str, Vec<usize>>::new();
    for (position, exchange) in exchanges.iter().enumerate() {
        let mut credentials = Vec::from_iter(identifying(exchange).map(|slot| slot.text));
        let own = credentials.iter().find_map(|it| by_credential.get(it)).copied();
        credentials.extend(issued_credentials(exchange));
        let busy_until = credentials.iter().filter_map(|it| last_accepted.get(it)).copied().max();
        let open = by_client.entry(&exchange.client).or_default();
        let is_recent = |&visit: &usize| {
            let last = visits[visit].exchanges.last().map_or(0, |&it| exchanges[it].began_micros);
            exchange.began_micros.saturating_sub(last) < MAX_IDLE_MICROS
        };
        let latest_first = || open.iter().rev().copied().filter(is_recent);
        let free = || latest_first().find(|&visit| visits[visit].busy_until < position);
        let any = || latest_first().next().filter(|_| busy_until.is_none());
        let index = own.or_else(free).or_else(any).unwrap_or(visits.len());
        if index == visits.len() {
            visits.push(Visit::default());
        }
        open.retain(|&visit| visit != index);
        open.drain(..open.len().saturating_sub(MAX_OPEN));
        open.push(index);
        visits[index].exchanges.push(position);
        visits[index].busy_until = visits[index].busy_until.max(busy_until.unwrap_or_default());
        by_credential.extend(credentials.into_iter().map(|it| (it, index)));
    }
    visits
}

/// It gets a credential without having one, or in return for a password.
fn is_login(exchange: &Exchange) -> bool {
    let has_password = exchange.request.slots().iter().any(|it| it.kind == SlotKind::Password);
    exchange.reply.is_success()
        && issued_credentials(exchange).next().is_some()
        && (has_password || identifying(exchange).next().is_none())
}

/// A login may need a form's token first.
fn with_its_origins(login: usize, exchanges: &[Exchange], flows: &Flows) -> Session {
    let origin = |slot: Slot| flows.origins_of(&slot, login).next().map(|it| it.exchange);
    let mut all = Vec::from_iter(identifying(&exchanges[login]).filter_map(origin).chain([login]));
    all.sort_unstable();
    all.dedup();
    all
}

/// One request, after the login from which it has its credential, or else the last one before it.
pub fn alone(position: usize, exchanges: &[Exchange], flows: &Flows) -> Session {
    let origin = |slot: Slot| flows.origins_of(&slot, position).next().map(|it| it.exchange);
    let own = identifying(&exchanges[position]).filter_map(origin);
    let login = own.chain((0..position).rev()).find(|&it| is_login(&exchanges[it]));
    let mut session = login.map(|it| with_its_origins(it, exchanges, flows)).unwrap_or_default();
    session.push(position);
    session
}

pub fn split(exchanges: &[Exchange], flows: &Flows) -> Vec<Session> {
    let logins: Vec<_> = exchanges.iter().map(is_login).collect();
    let any_login = (0..exchanges.len()).rfind(|&it| logins[it]);
    let needs_a_login = |&position: &usize| {
        let is_issued = |slot: Slot| flows.issuers.contains_key(&slot.role);
        !logins[position] && identifying(&exchanges[position]).any(is_issued)
    };
    let mut sessions = Vec::new();
    for visit in visits(exchanges) {
        let (mut rest, mut last_login) = (&visit.exchanges[..], any_login);
        while !rest.is_empty() {
            let at_a_login = || (MAX_REQUESTS * 3 / 4..=MAX_REQUESTS).rfind(|&it| logins[rest[it]]);
            let length = if rest.len() <= MAX_REQUESTS {
                rest.len()
            } else {
                at_a_login().unwrap_or(MAX_REQUESTS)
            };
            let own;
            (own, rest) = rest.split_at(length);
            let began_earlier = own.iter().take_while(|&&it| !logins[it]).any(needs_a_login);
            let borrowed = last_login
                .filter(|_| began_earlier)
                .map(|it| with_its_origins(it, exchanges, flows))
                .unwrap_or_default();
            sessions.push([&borrowed[..], own].concat());
            last_login = own.iter().copied().rfind(|&it| logins[it]).or(last_login);
        }
    }
    sessions
}
