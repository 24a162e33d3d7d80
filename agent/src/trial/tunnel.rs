//! Carries connections to a copy on another node through the coordinator.

use std::{error::Error, net::Ipv4Addr, sync::Arc};

use insitu_proto::{
    Link,
    v1::{Bridge, Refusal, TunnelData, TunnelStart},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
};
use tokio_stream::wrappers::ReceiverStream;

use super::Trial;
use crate::Agent;

type Failure = Box<dyn Error + Send + Sync>;

impl Trial {
    /// Opens a local port whose connections come out at a door on another node.
    pub(super) async fn bridge(
        self: &Arc<Self>,
        agent: &Agent,
        to: Bridge,
    ) -> Result<u16, Refusal> {
        let link =
            agent.link().ok_or_else(|| Refusal::inconc("the coordinator is out of reach"))?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(Refusal::error)?;
        let port = listener.local_addr().map_err(Refusal::error)?.port();
        let start = TunnelStart { token: self.token.clone(), to: Some(to), answering: None };
        let trial = self.clone();
        self.until_undone(async move {
            loop {
                let (connection, _) = listener.accept().await?;
                trial.until_undone(carry(link.clone(), start.clone(), connection));
            }
        });
        Ok(port)
    }

    /// A tunnel leads to this trial's doors, and nowhere else on the node.
    pub fn answer_tunnel(&self, link: Link, start: TunnelStart) {
        let asked = start.to.as_ref().map(|to| to.port);
        if let Some(port) =
            self.state.lock().door_ports.iter().copied().find(|&port| Some(port.into()) == asked)
        {
            self.until_undone(async move {
                carry(link, start, TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?).await
            });
        }
    }

    fn until_undone(&self, work: impl Future<Output = Result<(), Failure>> + Send + 'static) {
        let work = self.undone.clone().run_until_cancelled_owned(work);
        tokio::spawn(async {
            if let Some(Err(error)) = work.await {
                tracing::debug!("a tunnel closed: {error}");
            }
        });
    }
}

async fn carry(link: Link, start: TunnelStart, mut connection: TcpStream) -> Result<(), Failure> {
    connection.set_nodelay(true)?;
    let (sender, outgoing) = mpsc::channel(4);
    sender.send(TunnelData { start: Some(start), data: Vec::new() }).await?;
    let mut incoming = link.agents().tunnel(ReceiverStream::new(outgoing)).await?.into_inner();
    let (mut reader, mut writer) = connection.split();
    let send = async {
        let mut buffer = vec![0; 32 << 10];
        loop {
            let length = reader.read(&mut buffer).await?;
            sender.send(TunnelData { start: None, data: buffer[..length].to_vec() }).await?;
            if length == 0 {
                return Ok::<_, Failure>(());
            }
        }
    };
    let receive = async {
        while let Some(chunk) = incoming.message().await?.filter(|chunk| !chunk.data.is_empty()) {
            writer.write_all(&chunk.data).await?;
        }
        Ok(writer.shutdown().await?)
    };
    tokio::try_join!(send, receive)?;
    // Dropping the answer first could reset the stream while the last of what was sent is still queued.
    drop(sender);
    incoming.message().await?;
    Ok(())
}
