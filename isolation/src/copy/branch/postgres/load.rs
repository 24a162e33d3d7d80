//! Puts what was exported into a new server.

use insitu_model::some_of;

use super::{
    BranchError, Cluster, Folder, MOST_NAMES, Result, Session, export::Export, roles::Roles,
};

/// Rows go in before indexes, foreign keys and triggers exist, so their order does not matter and
/// no trigger fires. Adding the keys then checks the sample. Returns what had to be left out.
pub(super) async fn load(
    cluster: Cluster<'_>,
    database: &str,
    roles: &Roles,
    export: &Export,
    exported: &Folder,
) -> Result<Vec<String>> {
    let mut session = cluster.connect(database).await?;
    session.run(roles.create.join(";")).await?;
    restore(cluster, database, (export, exported), "pre-data").await?;
    for (_, copy, file) in &export.data.tables {
        session.copy_in(copy, file).await?;
    }
    for statement in &export.data.statements {
        session.run(statement).await?;
    }
    restore(cluster, database, (export, exported), "post-data").await?;
    let empty = refresh(&mut session, export.data.populated_views.clone()).await;
    // Coarse statistics are enough to keep a test's queries off the worst plans.
    session.run("set default_statistics_target = 10").await?;
    for (name, ..) in &export.data.tables {
        session.run(format!("analyze {name}")).await?;
    }
    session.run(roles.configure.join(";")).await?;
    session.close().await;

    let mut omissions = export.data.omissions.clone();
    if !empty.is_empty() {
        omissions.push(format!("could not refresh {}", some_of(empty, MOST_NAMES)));
    }
    Ok(omissions)
}

async fn restore(
    cluster: Cluster<'_>,
    database: &str,
    (export, exported): (&Export, &Folder),
    section: &str,
) -> Result<()> {
    // An empty name stands for PGDATABASE, which unlike this option is never read as settings.
    let restore = cluster.client("pg_restore", database).with(exported).args([
        "--dbname=",
        "--exit-on-error",
        "--no-tablespaces",
        &format!("--section={section}"),
        &export.schema,
    ]);
    restore.run(cluster.launch).await.map(drop).map_err(|error| match error {
        BranchError::Program(told) if told.contains("extension control file") => BranchError::Load(
            format!("install the live database's extensions on this node; {told}"),
        ),
        other => other,
    })
}

/// A view may read another, so it goes round until none succeeds. Returns those that are left.
async fn refresh(session: &mut Session, mut views: Vec<String>) -> Vec<String> {
    loop {
        let mut left = Vec::new();
        for view in &views {
            if session.run(format!("refresh materialized view {view}")).await.is_err() {
                left.push(view.clone());
            }
        }
        if left.len() == views.len() {
            return left;
        }
        views = left;
    }
}
