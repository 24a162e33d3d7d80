//! Branches of PostgreSQL. A run fills one server and stops it. Each test runs a copy of its files.

mod catalog;
mod cluster;
mod export;
mod live;
mod load;
mod programs;
mod roles;
mod sample;
mod session;

use std::path::PathBuf;

use async_trait::async_trait;
use insitu_process::{Child, unblock};

use self::{
    cluster::{Cluster, data_in},
    export::Exporter,
    live::{Database, Live},
    programs::Programs,
    roles::Roles,
    session::{Session, identifier},
};
use super::{
    BranchError, Content, Folder, Image, Launch, MOST_NAMES, Result, RunData, Source,
    folder::copy_tree, program::Program,
};

/// How `postgres_fdw` and `dblink` fail without a network, and without the live passwords.
const NO_CONNECTION: [&str; 2] = ["08001 ERROR:", "2F003 ERROR:"];

pub(super) struct Template {
    programs: Programs,
    data: PathBuf,
    /// The files of `template0`, to which no session can connect.
    constant: PathBuf,
    database: String,
    settings: Vec<String>,
    omissions: Vec<String>,
}

pub(super) async fn fill(
    source: &Source<'_>,
    data: &RunData,
    launch: Launch<'_>,
) -> Result<Template> {
    let live = Live::locate(source).await?;
    let mut session = live.connect("insitu").await?;
    let database = Database::read(&mut session).await?;
    let roles = Roles::read(&mut session, &live).await?;
    session.close().await;
    let programs = Programs::find(source.address, database.version, launch).await?;

    let (exported, folder) = (data.folder().await?, data.folder().await?);
    folder.give_to_server().await?;
    let cluster = Cluster { programs: &programs, folder: &folder, launch };
    let exporter = Exporter {
        live: &live,
        database: &database,
        settings: source.settings,
        programs: &programs,
        folder: &exported,
        launch,
    };
    let empty_server = async {
        cluster.create(&database, roles.authentication()).await?;
        let (server, mut session) = cluster.start("template1", &[]).await?;
        if live.database != "postgres" {
            session.run(format!("create database {}", identifier(&live.database))).await?;
        }
        let template0 = "select oid::text from pg_database where datname = 'template0'";
        let template0 = session.texts(template0).await?.concat();
        session.close().await;
        Result::<_>::Ok((server, template0))
    };
    let read = async { tokio::try_join!(exporter.export(), live.settings(&programs, launch)) };
    // A failed read does not cut `initdb` short, which would leave a System V segment behind.
    let (empty_server, read) = tokio::join!(empty_server, read);
    let ((export, settings), (server, template0)) = (read?, empty_server?);
    let mut omissions = load::load(cluster, &live.database, &roles, &export, &exported).await?;
    cluster::shut_down(server).await?;
    exported.remove().await;

    if programs.version != database.version {
        omissions.push(format!("runs PostgreSQL {}, not {}", programs.version, database.version));
    }
    let data = data_in(&folder);
    let constant = data.join("base").join(template0);
    Ok(Template { programs, data, constant, database: live.database, settings, omissions })
}

#[async_trait]
impl Content for Template {
    async fn serve(&self, folder: &Folder, launch: Launch<'_>) -> Result<Child> {
        let (from, to, constant) = (self.data.clone(), data_in(folder), self.constant.clone());
        // Tracked, so that it writes nothing after the run's data has been erased.
        let copying =
            launch.setup.cleanup_tasks.spawn(unblock(move || copy_tree(&from, &to, &constant)));
        copying.await.map_err(std::io::Error::from)??;
        let cluster = Cluster { programs: &self.programs, folder, launch };
        let (server, session) = cluster.start(&self.database, &self.settings).await?;
        session.close().await;
        Ok(server)
    }

    fn socket_name(&self) -> &'static str {
        cluster::SOCKET
    }

    fn omissions(&self) -> &[String] {
        &self.omissions
    }

    async fn refusal(&self, _: &Folder, server: &Child) -> Option<&'static str> {
        let log = server.output().stderr;
        let is_refusal = |line: &str| NO_CONNECTION.iter().any(|start| line.starts_with(start));
        String::from_utf8_lossy(&log).lines().any(is_refusal).then_some(
            "was asked to reach another server, as through a foreign table or dblink, which a branch \
             never does; replace that object in a `seed`",
        )
    }
}
