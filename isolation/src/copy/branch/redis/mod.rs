//! Branches of Redis. A run keeps the keys in memory, as commands that each test's server is sent.

mod commands;
mod export;
mod large;

use std::{io, path::Path, time::Duration};

use async_trait::async_trait;
use insitu_process::Child;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo,
    RedisError, RedisResult, aio::MultiplexedConnection as Connection, cmd,
};

use self::{commands::Commands, export::Export};
use super::{
    BranchError, Content, Folder, Image, Launch, MOST_NAMES, Result, Source, program::Program,
};

const SERVER: &str = "redis-server";
const SOCKET: &str = "redis.sock";
const REPLY_LIMIT: Duration = Duration::from_secs(10);
const USUAL_DATABASES: u32 = 16;
const GRANT: &str = "give it `~* +@read +@connection +@transaction`";

pub(super) struct Keys {
    export: Export,
    /// With the path of its server. Absent for the node's.
    image: Option<(Image, String)>,
    /// Sent last, as they may take away the right to send more.
    users: Vec<Cmd>,
    /// The one login that is known to work, if the live users could not be read.
    only_login: Option<RedisConnectionInfo>,
}

pub(super) async fn fill(source: &Source<'_>) -> Result<Keys> {
    let (host, port) = (source.address.host(), source.address.port());
    let address = match source.address.is_tls() {
        true => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
        false => ConnectionAddr::Tcp(host, port),
    };
    let mut login = RedisConnectionInfo::default();
    if let Some(user) = &source.user {
        login = login.set_username(user).set_password("");
    }
    if let Some(password) = &source.password {
        login = login.set_password(password);
    }
    let mut live = connect(address, login.clone()).await?;
    let export = Export::read(&mut live, source).await?;
    let image = Image::of_store(source.address).await.and_then(|image| {
        let server = image.folder_with(&[SERVER])?.join(SERVER).to_str()?.into();
        Some((image, server))
    });
    Ok(match cmd("ACL").arg("LIST").query_async::<Vec<String>>(&mut live).await {
        Ok(listed) => Keys { export, image, users: same_users(&listed), only_login: None },
        Err(_) => Keys { export, image, users: own_user(source), only_login: Some(login) },
    })
}

/// Each line is `user NAME RULE...`, with hashes for passwords. The sender is `default`, so that is last.
fn same_users(listed: &[String]) -> Vec<Cmd> {
    let mut users: Vec<Vec<&str>> =
        listed.iter().map(|it| it.split(' ').skip(1).collect()).collect();
    users.sort_by_key(|words| words.first() == Some(&"default"));
    let users = users.iter().filter_map(|words| words.split_first());
    users
        .map(|(name, rules)| cmd("ACL").arg("SETUSER").arg(name).arg("reset").arg(rules).clone())
        .collect()
}

fn own_user(source: &Source<'_>) -> Vec<Cmd> {
    let name = source.user.as_deref().unwrap_or("default");
    let password = source.password.as_ref().map_or("nopass".into(), |it| format!(">{it}"));
    vec![cmd("ACL").arg(&["SETUSER", name, "on", &password, "~*", "&*", "+@all"]).clone()]
}

async fn connect(address: ConnectionAddr, login: RedisConnectionInfo) -> RedisResult<Connection> {
    let limits = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(REPLY_LIMIT))
        .set_response_timeout(Some(REPLY_LIMIT));
    let settings =
        address.into_connection_info()?.set_redis_settings(login.set_skip_set_lib_name());
    Client::open(settings)?.get_multiplexed_async_connection_with_config(&limits).await
}

fn socket_in(folder: &Folder) -> ConnectionAddr {
    ConnectionAddr::Unix(Path::new(&folder.alias()).join(SOCKET))
}

/// For errors of the live server.
impl From<RedisError> for BranchError {
    fn from(error: RedisError) -> Self {
        let cause = error.to_string();
        // In a pipeline or a transaction, each command has an error of its own.
        let first = error.clone().into_server_errors();
        let first = first.as_deref().and_then(|all| all.first()).map(|(_, first)| first.code());
        match first.or(error.code()) {
            Some("NOAUTH" | "WRONGPASS") => Self::Login(cause),
            Some("NOPERM") => Self::Denied { cause, remedy: GRANT },
            _ if error.kind() == redis::ErrorKind::AuthenticationFailed => Self::Login(cause),
            _ => Self::Unreadable(cause),
        }
    }
}

#[async_trait]
impl Content for Keys {
    async fn serve(&self, folder: &Folder, launch: Launch<'_>) -> Result<Child> {
        let (place, databases) = (folder.alias(), self.export.databases.max(USUAL_DATABASES));
        let (image, server) = self.image.clone().unwrap_or((Image::default(), SERVER.into()));
        let server = Program::new(server, image.around(folder.for_server()))
            .args(["--port", "0", "--save", "", "--dir", &place])
            .args(["--unixsocket", &format!("{place}/{SOCKET}")])
            .args(["--databases", &databases.to_string()]);
        let ping = || async {
            let mut connection = connect(socket_in(folder), Default::default()).await.ok()?;
            cmd("PING").exec_async(&mut connection).await.ok().map(|()| connection)
        };
        let (server, mut connection) =
            server.serve(launch, ping).await.map_err(|error| match error {
                BranchError::Process(insitu_process::Error::CannotStart { source, .. })
                    if source.kind() == io::ErrorKind::NotFound =>
                {
                    BranchError::NotInstalled {
                        wanted: format!("`{SERVER}`"),
                        package: SERVER.into(),
                    }
                }
                other => other,
            })?;
        let refused = |error: RedisError| {
            let first: String = error.to_string().chars().take(200).collect();
            BranchError::Load(format!("{first}; it needs the live server's version and modules"))
        };
        self.export.commands.send(&mut connection).await.map_err(refused)?;
        for user in &self.users {
            user.exec_async(&mut connection).await.map_err(refused)?;
        }
        Ok(server)
    }

    fn socket_name(&self) -> &'static str {
        SOCKET
    }

    fn omissions(&self) -> &[String] {
        &self.export.omissions
    }

    async fn refusal(&self, folder: &Folder, _: &Child) -> Option<&'static str> {
        let mut connection = connect(socket_in(folder), self.only_login.clone()?).await.ok()?;
        let counts: String = cmd("INFO").arg("all").query_async(&mut connection).await.ok()?;
        let is_refusal = |line: &str| {
            line.starts_with("errorstat_WRONGPASS:")
                || (line.starts_with("cmdstat_auth:") && !line.contains("failed_calls=0"))
        };
        counts.lines().any(is_refusal).then_some(
            "refused a login, and knows no user but the one under `login`; give that user \
             `+acl|list`, so that the live users are copied",
        )
    }
}
