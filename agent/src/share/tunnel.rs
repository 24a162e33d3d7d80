//! Carries connections to a copy on another node through the coordinator.

use std::{
    error::Error,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use insitu_isolation::Caller;
use insitu_proto::{
    Link,
    v1::{TunnelData, TunnelStart},
};
use insitu_trial::{CopyPlace, Refusal};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
};
use tokio_stream::wrappers::ReceiverStream;

use super::RunningShare;
use crate::Agent;

type Failure = Box<dyn Error + Send + Sync>;

impl RunningShare {
    /// A local address whose connections come out at a copy on another node.
    pub(super) async fn tunnel_to(
        self: &Arc<Self>,
        agent: &Agent,
        copy: &CopyPlace,
    ) -> Result<SocketAddr, Refusal> {
        let mut tunnels = self.tunnels.lock().await;
        if let Some(socket) = tunnels.get(&copy.component) {
            return Ok(*socket);
        }
        let link =
            agent.link().ok_or_else(|| Refusal::inconc("the coordinator is out of reach"))?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(Refusal::error)?;
        let socket = listener.local_addr().map_err(Refusal::error)?;
        tunnels.insert(copy.component.clone(), socket);
        let CopyPlace { component, node, is_private, .. } = copy.clone();
        let start = TunnelStart { token: (&self.token).into(), component, node, answering: None };
        let share = self.clone();
        self.until_undone(async move {
            loop {
                let (connection, _) = listener.accept().await?;
                let (link, start) = (link.clone(), start.clone());
                share.until_undone(async move {
                    if is_private && Caller::of(&connection).await != Caller::Own {
                        return Err("only the agent's user may reach a branch".into());
                    }
                    carry(link, start, connection).await
                });
            }
        });
        Ok(socket)
    }

    /// A tunnel leads to this share's copies, and nowhere else on the node.
    pub fn answer_tunnel(&self, link: Link, start: TunnelStart) {
        if self.share.copies.values().any(|copy| copy.component == start.component) {
            let isolation = self.isolation.clone();
            self.until_undone(async move {
                let copy =
                    TcpStream::connect(isolation.copy_socket(&start.component).await?).await?;
                carry(link, start, copy).await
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
