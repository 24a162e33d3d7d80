//! Fills in a copy's settings, and keeps its secrets out of messages.

use std::{net::SocketAddr, path::Path};

use insitu_model::{Address, CopyVariable, SealKind, SecretError, Secrets, Template};

use super::{CopyOrder, Peer, live::LiveAddresses, ports::NamedPorts};
use crate::{Error, seal::Seal};

const TAIL_LINES: usize = 15;
const TAIL_BYTES: usize = 2000;

/// The values of the variables, as seen from where a program runs.
pub(super) struct Scope<'a> {
    pub order: &'a CopyOrder,
    pub own: SocketAddr,
    pub ports: &'a NamedPorts,
    pub peers: &'a [Peer],
    pub folder: &'a Path,
    /// A seal sees the program's connections, so its settings need not be searched for live addresses.
    pub is_sealed: bool,
    /// From inside a container, the address of the node.
    pub gateway: Option<std::net::IpAddr>,
}

impl<'a> Scope<'a> {
    pub fn new(
        order: &'a CopyOrder,
        own: SocketAddr,
        ports: &'a NamedPorts,
        peers: &'a [Peer],
    ) -> Self {
        Self { order, own, ports, peers, folder: &order.folder, is_sealed: false, gateway: None }
    }

    pub fn in_seal(self, seal: &Seal) -> Self {
        Self { is_sealed: seal.kind() != SealKind::Unconfined, ..self }
    }

    /// The arguments under `key`, unless they name a live address.
    pub fn arguments(&self, key: &str, templates: &[Template]) -> Result<Vec<String>, Error> {
        let arguments = templates.iter().map(|template| self.render(template));
        let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
        self.refuse_live(&format!("`{key}`"), &arguments.join(" "))?;
        Ok(arguments)
    }

    /// The declared environment, unless it names a live address.
    pub fn environment(&self) -> Result<Vec<(String, String)>, Error> {
        let render = |(name, template): (&String, &Template)| {
            let value = self.render(template)?;
            self.refuse_live(&format!("`env.{name}`"), &format!("{name} {value}"))?;
            Ok((name.clone(), value))
        };
        self.order.duplicate.env.iter().map(render).collect()
    }

    fn refuse_live(&self, setting: &str, text: &str) -> Result<(), Error> {
        if self.is_sealed {
            return Ok(());
        }
        let own = Address::local(self.own);
        let given = self.peers.iter().map(|peer| &peer.address).chain([&own]);
        match LiveAddresses::new(&self.order.live, given, self.gateway).named_in(text) {
            None => Ok(()),
            Some((live, address)) => Err(Error::NamesLiveAddress {
                component: self.order.component.clone(),
                setting: setting.to_owned(),
                live: live.clone(),
                address: address.clone().into(),
            }),
        }
    }

    fn render(&self, template: &Template) -> Result<String, Error> {
        template.render(|name| self.value(name))
    }

    fn value(&self, variable: &str) -> Result<String, Error> {
        let unknown =
            || self.order.cannot_start(format!("{{{{ {variable} }}}} has no value in this test"));
        let address = |name: Option<&str>| match name {
            None => Ok(self.order.address_at(self.own)),
            Some(name) => {
                let peer = self.peers.iter().find(|peer| peer.name == name);
                peer.map(|peer| peer.address.clone()).ok_or_else(unknown)
            }
        };
        match CopyVariable::parse(variable).ok_or_else(unknown)? {
            CopyVariable::Address(name) => Ok(address(name)?.to_string()),
            CopyVariable::Host(name) => Ok(address(name)?.host()),
            CopyVariable::Port(name) => match name.and_then(|name| self.ports.get(name)) {
                Some(port) => Ok(port.to_string()),
                None => Ok(address(name)?.port().to_string()),
            },
            CopyVariable::Folder => Ok(self.folder.to_string_lossy().into()),
            CopyVariable::Secret(name) => read_secret(name, &Secrets::default())
                .map_err(|error| self.order.cannot_start(error)),
        }
    }
}

pub(super) fn read_secret(name: &str, secrets: &Secrets) -> Result<String, SecretError> {
    secrets.get(name, &|variable| std::env::var(variable).ok())
}

impl CopyOrder {
    pub(super) fn mask(&self, text: &str) -> String {
        let secrets = &self.secrets;
        let of_login = self.login.variables().filter_map(CopyVariable::parse);
        for variable in self.duplicate.variables().chain(of_login) {
            if let CopyVariable::Secret(name) = variable {
                // One that cannot be read was never used.
                let _ = read_secret(name, secrets);
            }
        }
        secrets.mask(text).into()
    }

    /// Appends the last lines that a program printed to what became of it.
    pub(super) fn with_output(&self, event: impl std::fmt::Display, streams: &[&[u8]]) -> String {
        let mut message = event.to_string();
        for stream in streams {
            // Masked first: cutting could leave a part of a secret that no longer matches.
            let text = self.mask(String::from_utf8_lossy(stream).trim_end());
            let text = &text[text.ceil_char_boundary(text.len().saturating_sub(TAIL_BYTES))..];
            for line in text.lines().skip(text.lines().count().saturating_sub(TAIL_LINES)) {
                message.push_str("\n  | ");
                message.push_str(line);
            }
        }
        message
    }
}
