//! The way to the live server, and what it says of itself.

use std::{collections::BTreeMap, env, net::SocketAddr, time::Duration};

use insitu_process::Confinement;
use percent_encoding::percent_decode_str;
use sqlx::postgres::PgConnectOptions;
use tokio::{net::TcpStream, time::timeout};

use super::{BranchError, Launch, Program, Programs, Result, Session, Source};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const OLDEST_VERSION: u32 = 12;
/// The driver reads these from the agent's environment, so the programs get them too.
const TLS_VARIABLES: [&str; 4] = ["PGSSLMODE", "PGSSLROOTCERT", "PGSSLCERT", "PGSSLKEY"];

/// The server's settings that change what a query does. Those of roles come with the roles.
const SETTINGS: &str = "
select coalesce(json_object_agg(name, setting), '{}') from pg_settings
where source in ('configuration file', 'command line', 'environment variable') and lower(name) in (
  'timezone', 'datestyle', 'intervalstyle', 'search_path', 'bytea_output',
  'default_text_search_config', 'default_transaction_isolation', 'standard_conforming_strings',
  'max_prepared_transactions', 'max_locks_per_transaction')";

/// Columns that only some versions have are read through JSON.
const DATABASE: &str = "
select current_setting('server_version_num')::int / 10000, pg_encoding_to_char(encoding)::text,
  datcollate::text, datctype::text, to_jsonb(d) ->> 'datlocprovider',
  coalesce(to_jsonb(d) ->> 'datlocale', to_jsonb(d) ->> 'daticulocale')
from pg_database d where datname = current_database()";

pub(super) struct Live {
    host: String,
    /// A name may lead to several servers, and a snapshot exists on one.
    socket: SocketAddr,
    pub database: String,
    pub user: String,
    pub password: Option<String>,
}

pub(super) struct Database {
    pub version: u32,
    pub encoding: String,
    /// The options with which `initdb` makes text sort as it does there.
    pub locale: Vec<String>,
}

impl Live {
    pub async fn locate(source: &Source<'_>) -> Result<Self> {
        let (address, host) = (source.address, source.address.host());
        let connected = timeout(CONNECT_LIMIT, TcpStream::connect((host.as_str(), address.port())));
        let socket = connected.await.map_err(Into::into).flatten().and_then(|it| it.peer_addr());
        let socket =
            socket.map_err(|error| BranchError::Unreadable(format!("{address}: {error}")))?;
        let user = source.user.clone().unwrap_or_else(|| "postgres".into());
        let database = match address.base_path().strip_prefix('/') {
            Some(name) => percent_decode_str(name).decode_utf8_lossy().into(),
            None => user.clone(),
        };
        Ok(Self { host, socket, database, user, password: source.password.clone() })
    }

    /// `name` is what the server lists the connection as.
    pub async fn connect(&self, name: &str) -> Result<Session> {
        // The password is always set, or the agent's own PGPASSWORD would be sent.
        let options = PgConnectOptions::new_without_pgpass()
            .host(&self.host)
            .hostaddr(self.socket.ip())
            .port(self.socket.port())
            .database(&self.database)
            .username(&self.user)
            .password(self.password.as_deref().unwrap_or_default())
            .application_name(name);
        Session::live(&options).await
    }

    pub fn client(&self, programs: &Programs, program: &str, name: &str) -> Program {
        let own = [
            ("PGHOST", self.host.clone()),
            ("PGHOSTADDR", self.socket.ip().to_string()),
            ("PGPORT", self.socket.port().to_string()),
            ("PGDATABASE", self.database.clone()),
            ("PGUSER", self.user.clone()),
            ("PGPASSWORD", self.password.clone().unwrap_or_default()),
            ("PGAPPNAME", name.into()),
        ];
        let tls = TLS_VARIABLES.into_iter().filter_map(|name| Some((name, env::var(name).ok()?)));
        let variables = own.into_iter().chain(tls).map(|(name, value)| (name.into(), value));
        programs.get(program, Confinement::default()).args(["--no-password"]).env(variables)
    }

    /// Asked through `psql`, as the driver sets a time zone and a date style of its own.
    pub async fn settings(&self, programs: &Programs, launch: Launch<'_>) -> Result<Vec<String>> {
        let psql = self.client(programs, "psql", "insitu").args(["-XAtqc", SETTINGS]);
        let settings: BTreeMap<String, String> = serde_json::from_str(&psql.run(launch).await?)
            .map_err(|error| BranchError::Unreadable(error.to_string()))?;
        Ok(settings.iter().map(|(name, value)| format!("{name}={value}")).collect())
    }
}

impl Database {
    pub async fn read(session: &mut Session) -> Result<Self> {
        type Row = (i32, String, String, String, Option<String>, Option<String>);
        let row = session.rows::<Row>(DATABASE).await?.pop();
        let Some((version, encoding, collate, ctype, provider, locale)) =
            row.filter(|row| row.0 >= OLDEST_VERSION.cast_signed())
        else {
            let cause = format!("a branch needs PostgreSQL {OLDEST_VERSION} or later");
            return Err(BranchError::Unreadable(cause));
        };
        let mut options = vec![format!("--lc-collate={collate}"), format!("--lc-ctype={ctype}")];
        let provider = match provider.as_deref() {
            Some("i") => Some("icu"),
            Some("b") => Some("builtin"),
            _ => None,
        };
        if let Some((provider, locale)) = provider.zip(locale) {
            options.push(format!("--locale-provider={provider}"));
            options.push(format!("--{provider}-locale={locale}"));
        }
        Ok(Self { version: version.cast_unsigned(), encoding, locale: options })
    }
}
