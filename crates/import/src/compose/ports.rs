//! A service's `ports`, in the short and the long form.

use std::{net::IpAddr, ops::RangeInclusive};

use crate::{Result, files::Files, tree::Node};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Port {
    pub ip: Option<IpAddr>,
    /// Without one, or with several, the engine chooses.
    pub published: Option<RangeInclusive<u16>>,
    pub target: u16,
    pub protocol: String,
}

impl Port {
    pub fn is_tcp(&self) -> bool {
        self.protocol == "tcp"
    }

    /// Its port on the engine's machine, if that is the same at each start.
    pub fn fixed(&self) -> Option<u16> {
        let range = self.published.as_ref().filter(|range| range.len() == 1 && self.is_tcp());
        range.map(|range| *range.start()).filter(|&port| port > 0)
    }

    /// `host:port` as seen from the engine's machine.
    pub fn authority(&self) -> Option<String> {
        let ip = match self.ip {
            Some(ip) if !ip.is_unspecified() => ip,
            Some(IpAddr::V6(_)) => std::net::Ipv6Addr::LOCALHOST.into(),
            _ => std::net::Ipv4Addr::LOCALHOST.into(),
        };
        Some(std::net::SocketAddr::new(ip, self.fixed()?).to_string())
    }

    pub fn short_form(&self) -> String {
        let ip = match self.ip {
            Some(IpAddr::V6(ip)) => format!("[{ip}]:"),
            Some(ip) => format!("{ip}:"),
            None => String::new(),
        };
        let published = match &self.published {
            Some(range) if range.len() == 1 => format!("{}:", range.start()),
            Some(range) => format!("{}-{}:", range.start(), range.end()),
            None => if ip.is_empty() { "" } else { ":" }.into(),
        };
        let protocol = if self.is_tcp() { String::new() } else { format!("/{}", self.protocol) };
        format!("{ip}{published}{}{protocol}", self.target)
    }
}

/// A range of targets becomes one port each.
pub fn parse(entry: &Node, files: &Files) -> Result<Vec<Port>> {
    let ports = expand(entry).ok_or_else(|| {
        entry.place.error(
            "this is not a port; write [[IP:]PUBLISHED:]TARGET[/PROTOCOL], or set its variable",
        )
    })?;
    files.spend(ports.len() * size_of::<Port>() * 4, &entry.place).map(|()| ports)
}

fn expand(entry: &Node) -> Option<Vec<Port>> {
    let (ip, published, targets, protocol) = match entry.text() {
        Some(text) => {
            let (mapping, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
            let mut fields = mapping.rsplitn(3, ':');
            let (targets, published) = (fields.next()?, fields.next());
            (fields.next(), published, targets, protocol)
        }
        None => (
            entry.text_at("host_ip"),
            entry.text_at("published"),
            entry.text_at("target")?,
            entry.text_at("protocol").unwrap_or("tcp"),
        ),
    };
    let given = |field: &&str| !field.is_empty();
    let ip = ip.filter(given).map(|ip| ip.trim_matches(['[', ']']).parse()).transpose().ok()?;
    let published = match published.filter(given) {
        Some(text) => Some(range(text)?),
        None => None,
    };
    let targets = range(targets).filter(|targets| !targets.contains(&0))?;
    let is_paired = targets.len() > 1;
    if is_paired && published.as_ref().is_some_and(|range| range.len() != targets.len()) {
        return None;
    }
    let mut in_turn = published.clone().into_iter().flatten();
    let port = |target| Port {
        ip,
        published: if is_paired { in_turn.next().map(|one| one..=one) } else { published.clone() },
        target,
        protocol: protocol.to_lowercase(),
    };
    Some(targets.map(port).collect())
}

fn range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|range| !range.is_empty())
}
