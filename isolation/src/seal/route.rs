//! Carries a sealed program's connections to the copy or proxy that stands in for a live address.

use std::{io, sync::Arc};

use insitu_model::Address;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::rustls;

use super::{
    authority::Authority,
    refusals::{Refusals, Refused},
};
use crate::{copy::Deliveries, relay::forward};

/// The first message of a PostgreSQL client that wants TLS.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

/// A host and port that sealed programs may connect to.
#[derive(Clone)]
pub(crate) struct Route {
    pub host: String,
    pub port: u16,
    /// Absent if connections are refused, which the test has declared.
    pub to: Option<Address>,
    pub tls: Tls,
    /// Watches what a worker takes from its queue.
    pub deliveries: Option<Arc<Deliveries>>,
}

/// Whether the seal ends TLS, since copies and tagging proxies speak without it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tls {
    Never,
    Always,
    /// If a PostgreSQL client asks for it.
    OnRequest,
}

impl Route {
    /// Whether the program could as well connect by itself.
    pub(super) fn is_direct(&self) -> bool {
        let leads_there = |to: &Address| to.host() == self.host && to.port() == self.port;
        self.tls == Tls::Never
            && self.deliveries.is_none()
            && self.to.as_ref().is_some_and(leads_there)
    }

    pub(super) async fn carry(
        &self,
        mut client: TcpStream,
        authority: Option<&Authority>,
        refusals: &Refusals,
    ) -> io::Result<()> {
        let wants_tls = match self.tls {
            Tls::OnRequest => agree_to_tls(&mut client).await?,
            other => other == Tls::Always,
        };
        let Some(authority) = authority.filter(|_| wants_tls) else {
            return self.forward(client).await;
        };
        let is_http = self.to.as_ref().is_some_and(Address::is_http);
        let accepted = authority.accept(client, &self.host, is_http).await;
        let client = accepted.inspect_err(|error| {
            let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
            if let Some(rustls::Error::AlertReceived(_) | rustls::Error::DecryptError) = cause {
                refusals.note(Refused::Certificate { host: self.host.clone() });
            }
        })?;
        self.forward(client).await
    }

    async fn forward(&self, client: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let Some(to) = &self.to else { return Ok(()) };
        let to = (to.host(), to.port());
        match &self.deliveries {
            Some(deliveries) => forward(deliveries.watch(client), to).await,
            None => forward(client, to).await,
        }
    }
}

async fn agree_to_tls(client: &mut TcpStream) -> io::Result<bool> {
    let mut first = [0; SSL_REQUEST.len()];
    client.peek(&mut first).await?;
    if first == SSL_REQUEST {
        client.read_exact(&mut first).await?;
        client.write_all(b"S").await?;
    }
    Ok(first == SSL_REQUEST)
}
