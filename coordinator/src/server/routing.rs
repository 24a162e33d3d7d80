//! What becomes of a new connection: the leader serves it, and a standby passes it on.
//!
//! A standby passes bytes, so TLS runs from the client to the leader, and any coordinator will do.

use std::io;

use axum::Router;
use tokio::{net::TcpStream, sync::watch};

use super::port::Incoming;
use crate::access::Tls;

#[derive(Clone)]
pub(super) enum Routing {
    Wait,
    /// To the leader at this address.
    Forward(String),
    Serve(Tls, Router),
}

/// A connection that comes during an election waits for its result.
pub(super) async fn receive(
    incoming: Incoming,
    mut routing: watch::Receiver<Routing>,
) -> io::Result<()> {
    loop {
        let present = routing.borrow_and_update().clone();
        let leader = async {
            match &present {
                Routing::Forward(address) => TcpStream::connect(address).await.ok(),
                _ => None,
            }
        };
        if let Routing::Serve(tls, router) = &present {
            return incoming.serve(tls.clone(), router.clone()).await;
        }
        tokio::select! {
            Some(leader) = leader => return forward(incoming, leader, routing).await,
            changed = routing.changed() => changed.map_err(io::Error::other)?,
        }
    }
}

async fn forward(
    incoming: Incoming,
    mut leader: TcpStream,
    mut routing: watch::Receiver<Routing>,
) -> io::Result<()> {
    let Incoming { stream: mut client, is_plain, .. } = incoming;
    if is_plain && !leader.peer_addr()?.ip().is_loopback() {
        return Err(io::Error::other("the leader is reached with TLS only"));
    }
    leader.set_nodelay(true)?;
    tokio::spawn(async move {
        tokio::select! {
            _ = tokio::io::copy_bidirectional(&mut client, &mut leader) => {}
            // A deposed leader may never close its end.
            _ = routing.changed() => {}
        }
    });
    Ok(())
}
