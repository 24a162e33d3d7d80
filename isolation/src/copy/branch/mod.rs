//! A copy that is a private server, filled from the live store.
//!
//! A run reads each store once, into a [`Content`]. Each test starts its own server from that.

mod error;
mod folder;
mod image;
mod postgres;
mod program;
mod redis;
mod run_data;

use std::{net::SocketAddr, sync::Arc};

use async_trait::async_trait;
use insitu_model::{Address, Branch, CopyVariable, Secrets, StoreKind, Template};
use insitu_process::Child;
use tokio::{net::TcpStream, time::Instant};

pub(crate) use self::run_data::RunData;
use self::{
    error::{BranchError, Result},
    folder::Folder,
    image::Image,
};
use super::{CopyOrder, CopyReport, Driver, Launch, process::stop_child, settings::read_secret};
use crate::{
    Error,
    caller::PrivateSocket,
    relay::{LOOPBACK, Server},
    upstream::Upstream,
};

/// How many tables or keys a message names.
const MOST_NAMES: usize = 10;

/// What a run has read from one live store.
#[async_trait]
trait Content: Send + Sync {
    /// Starts a server with this content in an empty folder, and waits until it answers.
    async fn serve(&self, folder: &Folder, launch: Launch<'_>) -> Result<Child>;

    /// The server's Unix socket in its folder.
    fn socket_name(&self) -> &'static str;

    /// How it differs from the live store. Each follows "the branch of NAME" in a message.
    fn omissions(&self) -> &[String];

    /// What the server refused that the live store might have done.
    async fn refusal(&self, folder: &Folder, server: &Child) -> Option<&'static str>;
}

/// The live store, and what to take from it.
struct Source<'a> {
    address: &'a Address,
    user: Option<String>,
    password: Option<String>,
    settings: &'a Branch,
}

impl<'a> Source<'a> {
    fn new(order: &'a CopyOrder, settings: &'a Branch) -> Result<Self> {
        let secret = |variable: &str| match CopyVariable::parse(variable) {
            Some(CopyVariable::Secret(name)) => Ok(read_secret(name, &Secrets::default())?),
            _ => Err(BranchError::Invalid),
        };
        let render =
            |text: &Option<Template>| text.as_ref().map(|it| it.render(secret)).transpose();
        Ok(Self {
            address: order.original().ok_or(BranchError::Invalid)?,
            user: render(&order.login.user)?,
            password: render(&order.login.password)?,
            settings,
        })
    }
}

struct BranchCopy {
    server: Child,
    socket: Arc<PrivateSocket>,
    /// For the seed. The test comes through the copy's listener.
    relay: Server,
    folder: Folder,
    content: Arc<dyn Content>,
}

pub(super) async fn start(settings: &Branch, launch: Launch<'_>) -> Result<Box<dyn Driver>, Error> {
    let (order, data) = (launch.order, launch.setup.run_data()?);
    let started = launch.deadline.meet("ready", BranchCopy::start(settings, &data, launch)).await;
    match started.map_err(|late| order.cannot_start(format!("it {late}")))? {
        Ok(copy) => Ok(Box::new(copy)),
        Err(busy @ BranchError::Busy) => {
            Err(Error::StoreBusy { component: order.component.clone(), cause: busy.to_string() })
        }
        Err(error) => Err(order.cannot_start(error)),
    }
}

async fn read(settings: &Branch, data: &RunData, launch: Launch<'_>) -> Result<Arc<dyn Content>> {
    let (source, began) = (Source::new(launch.order, settings)?, Instant::now());
    let content: Arc<dyn Content> = match StoreKind::at(source.address) {
        Some(StoreKind::Postgres) => Arc::new(postgres::fill(&source, data, launch).await?),
        Some(StoreKind::Redis) => Arc::new(redis::fill(&source).await?),
        None => return Err(BranchError::Invalid),
    };
    let (component, ms) = (&launch.order.component, began.elapsed().as_millis());
    tracing::info!(component, ms, "copied a live store");
    Ok(content)
}

impl BranchCopy {
    async fn start(settings: &Branch, data: &RunData, launch: Launch<'_>) -> Result<Self> {
        let component = &launch.order.component;
        let slot = data.content_of(component);
        let content = slot.get_or_try_init(|| read(settings, data, launch)).await?.clone();

        let (began, folder) = (Instant::now(), data.folder().await?);
        folder.give_to_server().await?;
        let server = content.serve(&folder, launch).await?;
        let socket = Arc::new(folder.socket(content.socket_name()));
        let relayed = socket.clone();
        let relay = Server::start(LOOPBACK, move |client: TcpStream| {
            let socket = relayed.clone();
            async move {
                socket.admit(&client).await?;
                Upstream::Private(socket).forward(client).await
            }
        });
        let relay = relay.await?;
        tracing::info!(component, ms = began.elapsed().as_millis(), "started a branch");
        Ok(Self { server, socket, relay, folder, content })
    }
}

#[async_trait]
impl Driver for BranchCopy {
    fn socket(&self) -> SocketAddr {
        self.relay.socket
    }

    fn upstream(&self) -> Option<Upstream> {
        Some(Upstream::Private(self.socket.clone()))
    }

    async fn ended(&self) {
        self.server.gone().await;
    }

    async fn stop(mut self: Box<Self>, order: &CopyOrder) -> CopyReport {
        let refusal = self.content.refusal(&self.folder, &self.server).await.map(String::from);
        let stranger = self.socket.refused().map(|user| {
            format!(
                "refused a connection from the user {user}; only the agent's user, and programs that \
                 the agent starts, may reach a branch"
            )
        });
        let ended = stop_child(&mut self.server, order).await;
        self.folder.remove().await;
        let omissions = self.content.omissions().to_vec();
        CopyReport { fault: ended.fault.or(stranger).or(refusal), omissions, ..ended }
    }
}
