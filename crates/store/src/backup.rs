//! A backup is a store in one SQLite file, whichever database it was taken from.

use std::{fs, io::Read, path::Path};

use futures_util::TryStreamExt;
use insitu_state::Home;
use serde::Serialize;
use sqlx::{Any, AnyConnection, AssertSqlSafe, Executor, QueryBuilder, Row, any::AnyRow};

use crate::{Database, Postgres, Store, database::execute_built};
use crate::{Error, SERVER};

const ROWS_AT_ONCE: usize = 500;
const BYTES_AT_ONCE: usize = 4 << 20;
/// SQLite's `application_id`, at this place in the file. A copy of a live store lacks it, and with it
/// whatever was still in that store's log.
const MARK: [u8; 4] = *b"insi";
const MARK_AT: usize = 68;

/// Nothing that was under way in a backup is resumed, as a test or a rollback may have run
/// since. No process has this owner's lock, so its runs end.
const ABANDON_UNFINISHED: &str = "UPDATE runs SET owner = 'restored' WHERE verdict IS NULL;
                      DELETE FROM deliveries; DELETE FROM retests; DELETE FROM passes;";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Contents {
    pub runs: i64,
    pub systems: i64,
    /// The authority, tokens and nodes' certificates.
    pub credentials: i64,
}

impl Contents {
    async fn of(store: &mut AnyConnection) -> Result<Self, Error> {
        let count = "SELECT (SELECT COUNT(*) FROM runs),
                     (SELECT COUNT(*) FROM (SELECT name FROM systems UNION SELECT system FROM applied) AS known),
                     (SELECT COUNT(*) FROM access)";
        let (runs, systems, credentials) = sqlx::query_as(count).fetch_one(store).await?;
        Ok(Self { runs, systems, credentials })
    }

    fn is_empty(self) -> bool {
        self == Self { runs: 0, systems: 0, credentials: 0 }
    }
}

/// Copies one moment of the store, which may be in use, to a new file that only this user can read.
pub async fn back_up(
    home: &Home,
    postgres: Option<Postgres>,
    file: &Path,
) -> Result<Contents, Error> {
    let unwritable = |cause| Error::Unusable(format!("cannot write {}: {cause}", file.display()));
    if file.exists() {
        return Err(unwritable("it exists, and a backup replaces nothing".to_owned()));
    }
    if postgres.is_none() {
        crate::check_is_local(home)?;
    }
    let source = Store::prepare(home, postgres, SERVER).await?;
    let mut moment = source.database.view(&source.readers).await?;
    let contents = Contents::of(&mut moment).await?;
    if contents.is_empty() {
        return Err(Error::Unusable(format!(
            "{} holds nothing; run this where the coordinator runs, with its INSITU_HOME or its --store",
            source.database
        )));
    }
    let beside = file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let folder =
        tempfile::tempdir_in(beside).map_err(|error| unwritable(error.kind().to_string()))?;
    let draft = folder.path().join("backup");
    insitu_state::write_private(&draft, "")?;
    let copy = Store::migrated(&Database::File(draft.clone()), SERVER).await?;
    let mut filling = copy.pool.begin().await?;
    for table in tables(&mut filling).await? {
        table.copy(&mut moment, &mut filling).await?;
    }
    filling.commit().await?;
    // Beside SQLite, travelling files are only in the home.
    let files = home.files()?;
    for hash in copy.files_in_use().await? {
        if !copy.has_file(&hash).await? && files.has(&hash) {
            copy.put_file(&files, &hash).await?;
        }
    }
    copy.readers.close().await;
    copy.pool
        .execute(AssertSqlSafe(format!(
            "PRAGMA journal_mode = DELETE; PRAGMA application_id = {}",
            i32::from_be_bytes(MARK)
        )))
        .await?;
    copy.pool.close().await;
    fs::rename(draft, file).map_err(|error| unwritable(error.to_string()))?;
    fs::File::open(beside)
        .and_then(|folder| folder.sync_all())
        .map_err(insitu_state::Error::at(beside))?;
    Ok(contents)
}

/// Fills an empty store from a backup, wholly or not at all.
pub async fn restore(
    home: &Home,
    postgres: Option<Postgres>,
    file: &Path,
) -> Result<Contents, Error> {
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::Unusable(format!("cannot restore {}: {cause}", file.display()))
    };
    let mut start = Vec::new();
    let read = fs::File::open(file)
        .and_then(|file| file.take((MARK_AT + MARK.len()) as u64).read_to_end(&mut start));
    read.map_err(|error| unusable(&error))?;
    if start.get(MARK_AT..) != Some(&MARK) {
        return Err(unusable(&"it is not a file from `insitu backup`"));
    }
    let in_use =
        |_| unusable(&"a coordinator serves from this INSITU_HOME; restore into a new one");
    let _no_coordinator = match postgres {
        None => Some(home.claim(SERVER).await.map_err(in_use)?),
        Some(_) => None,
    };
    // A backup of an older version is migrated, which must not change the file itself.
    let folder = tempfile::tempdir_in(home.path()).map_err(insitu_state::Error::at(home.path()))?;
    let draft = folder.path().join("backup");
    fs::copy(file, &draft).map_err(insitu_state::Error::at(&draft))?;

    let migrated =
        Store::migrated(&Database::File(draft), SERVER).await.map_err(|error| unusable(&error))?;
    let mut source = migrated.pool.acquire().await?;
    let contents = Contents::of(&mut source).await?;

    source.execute(ABANDON_UNFINISHED).await?;

    let Store { database, pool, .. } = Store::prepare(home, postgres, SERVER).await?;
    let mut filling = pool.begin().await?;
    if !Contents::of(&mut filling).await?.is_empty() {
        return Err(Error::NotEmpty(database.to_string()));
    }
    for table in tables(&mut source).await? {
        table.copy(&mut source, &mut filling).await?;
    }
    if database.is_shared() {
        filling
            .execute("SELECT setval(pg_get_serial_sequence('runs', 'id'), MAX(id)) FROM runs")
            .await?;
    }
    filling.commit().await?;
    pool.close().await;
    Ok(contents)
}

struct Table {
    name: String,
    /// Name and declared type.
    columns: Vec<(String, String)>,
}

/// From the SQLite side, in the order of their making: a table follows those that it refers to.
async fn tables(sqlite: &mut AnyConnection) -> Result<Vec<Table>, Error> {
    let select = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB '[a-z]*'
                  AND name NOT GLOB '*[^a-z_]*' AND name NOT GLOB 'sqlite_*' AND name <> 'leader' ORDER BY rowid";
    let names: Vec<String> = sqlx::query_scalar(select).fetch_all(&mut *sqlite).await?;
    let mut tables = Vec::new();
    for name in names {
        let select = "SELECT name, type FROM pragma_table_info($1) WHERE name NOT GLOB '*[^a-z_]*'";
        let columns = sqlx::query_as(select).bind(&name).fetch_all(&mut *sqlite).await?;
        tables.push(Table { name, columns });
    }
    Ok(tables)
}

enum Value {
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
    Number(Option<i64>),
}

impl Table {
    async fn copy(&self, from: &mut AnyConnection, to: &mut AnyConnection) -> Result<(), Error> {
        let name = &self.name;
        let columns = Vec::from_iter(self.columns.iter().map(|(name, _)| name.as_str())).join(", ");
        to.execute(AssertSqlSafe(format!("DELETE FROM {name}"))).await?;
        let mut rows =
            sqlx::query(AssertSqlSafe(format!("SELECT {columns} FROM {name}"))).fetch(from);
        let mut has_more = true;
        while has_more {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while has_more && batch.len() < ROWS_AT_ONCE && bytes < BYTES_AT_ONCE {
                match rows.try_next().await? {
                    Some(row) => batch.push(self.values(&row, &mut bytes)?),
                    None => has_more = false,
                }
            }
            if batch.is_empty() {
                break;
            }
            let mut insert = QueryBuilder::<Any>::new(format!("INSERT INTO {name} ({columns}) "));
            insert.push_values(batch, |mut row, values| {
                for value in values {
                    match value {
                        Value::Text(text) => row.push_bind(text),
                        Value::Bytes(bytes) => row.push_bind(bytes),
                        Value::Number(number) => row.push_bind(number),
                    };
                }
            });
            execute_built(to, &mut insert).await?;
        }
        Ok(())
    }

    fn values(&self, row: &AnyRow, bytes: &mut usize) -> Result<Vec<Value>, sqlx::Error> {
        let value = |(index, (_, kind)): (usize, &(String, String))| {
            let value = match kind.as_str() {
                "TEXT" => Value::Text(row.try_get(index)?),
                "BLOB" => Value::Bytes(row.try_get(index)?),
                _ => Value::Number(row.try_get(index)?),
            };
            *bytes += match &value {
                Value::Text(Some(text)) => text.len(),
                Value::Bytes(Some(content)) => content.len(),
                _ => 0,
            };
            Ok(value)
        };
        self.columns.iter().enumerate().map(value).collect()
    }
}
