//! Reads keys from the live server, in steps so short that its other clients do not notice them.

use std::collections::BTreeSet;

use insitu_model::{Branch, some_of};
use redis::{cmd, pipe};

use super::{BranchError, Commands, Connection, MOST_NAMES, Result, Source, large};

/// The server does nothing else during a step, so each has at most this many keys and bytes.
const STEP_KEYS: usize = 1000;
pub(super) const STEP_BYTES: usize = 1 << 20;
const MOST_DATABASES: u32 = 256;
const MOST_MATCHES: usize = 100_000;

type Key = Vec<u8>;

#[derive(Default)]
pub(super) struct Export {
    pub commands: Commands,
    /// One more than the highest number.
    pub databases: u32,
    pub omissions: Vec<String>,
    sampled: BTreeSet<u32>,
    shortened: Vec<String>,
}

impl Export {
    /// Reads the database that the address names, or else all.
    pub async fn read(live: &mut Connection, source: &Source<'_>) -> Result<Self> {
        let named = source.address.base_path().strip_prefix('/').map(str::parse::<u16>);
        let named = named.transpose().map_err(|_| BranchError::Invalid)?.map(u32::from);
        let mut export = Self::default();
        // Functions came with Redis 7, and the login may not be allowed to read them.
        if let Ok(functions) = cmd("FUNCTION").arg("DUMP").query_async::<Vec<u8>>(live).await {
            export.commands.push(cmd("FUNCTION").arg("RESTORE").arg(functions));
        }
        for database in named.map_or(0..MOST_DATABASES, |number| number..number + 1) {
            let select = cmd("SELECT").arg(database).clone();
            // A connection starts in 0, and some servers know no SELECT.
            if database > 0 {
                match select.exec_async(live).await {
                    Err(error) if named.is_none() && error.code() == Some("ERR") => break,
                    selected => selected?,
                }
            }
            export.commands.push(&select);
            export.databases = database + 1;
            if !export.read_database(live, source.settings).await? {
                export.sampled.insert(database);
            }
        }
        if !export.sampled.is_empty() {
            let numbers = some_of(export.sampled.iter().map(u32::to_string), MOST_NAMES);
            let omission =
                format!("sampled the keys of database {numbers} (`rows` and `keys` take more)");
            export.omissions.push(omission);
        }
        if !export.shortened.is_empty() {
            let keys = some_of(&export.shortened, MOST_NAMES);
            export.omissions.push(format!("lacks some or all of the large keys {keys}"));
        }
        Ok(export)
    }

    /// Returns whether it took every key.
    async fn read_database(&mut self, live: &mut Connection, settings: &Branch) -> Result<bool> {
        let mut wanted = BTreeSet::new();
        for pattern in &settings.keys {
            if pattern.contains(['*', '?', '[', '\\']) {
                wanted.extend(scan(live, pattern, MOST_MATCHES).await?.0);
            } else {
                wanted.insert(pattern.clone().into_bytes());
            }
        }
        let (first, is_all) = scan(live, "*", settings.rows()).await?;
        let others = &first - &wanted;
        // The wanted keys come first, in case the room runs out.
        let keys: Vec<Key> = wanted.into_iter().chain(others).collect();
        let mut large_keys = Vec::new();
        for keys in keys.chunks(STEP_KEYS) {
            let mut ask = pipe();
            for key in keys {
                ask.cmd("MEMORY").arg("USAGE").arg(key);
            }
            let sizes: Vec<Option<usize>> = ask.query_async(live).await?;
            let (mut step, mut bytes) = (Vec::new(), 0);
            for (key, size) in keys.iter().zip(sizes) {
                match size {
                    None => {}
                    Some(size) if size > STEP_BYTES => large_keys.push((key, size)),
                    Some(size) => {
                        if bytes + size > STEP_BYTES {
                            self.dump(live, &std::mem::take(&mut step)).await?;
                            bytes = 0;
                        }
                        if self.commands.room() == 0 {
                            return Ok(false);
                        }
                        step.push(key);
                        bytes += size;
                    }
                }
            }
            self.dump(live, &step).await?;
        }
        for (key, size) in large_keys {
            if !large::read(live, key, size, settings.rows(), &mut self.commands).await? {
                self.shortened.push(String::from_utf8_lossy(key).chars().take(100).collect());
            }
        }
        Ok(is_all)
    }

    /// Reads the keys in one transaction, and so as they were at one moment.
    async fn dump(&mut self, live: &mut Connection, keys: &[&Key]) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let mut ask = pipe();
        for key in keys {
            ask.atomic().cmd("PTTL").arg(key).cmd("DUMP").arg(key);
        }
        let values: Vec<(i64, Option<Vec<u8>>)> = ask.query_async(live).await?;
        for (key, (left_ms, value)) in keys.iter().zip(values) {
            // For PTTL, -1 is no expiry. For RESTORE, 0 is.
            let left_ms = if left_ms < 0 { 0 } else { left_ms.max(1) };
            if let Some(value) = value {
                self.commands.push(cmd("RESTORE").arg(key).arg(left_ms).arg(value));
            }
        }
        Ok(())
    }
}

/// At most `limit` keys, and whether those are all that match.
async fn scan(live: &mut Connection, pattern: &str, limit: usize) -> Result<(BTreeSet<Key>, bool)> {
    let (mut cursor, mut found) = (0_u64, BTreeSet::new());
    loop {
        let mut ask = cmd("SCAN");
        ask.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(STEP_KEYS);
        let (next, keys): (u64, Vec<Key>) = ask.query_async(live).await?;
        found.extend(keys);
        if found.len() > limit {
            return Ok((found.into_iter().take(limit).collect(), false));
        }
        if next == 0 {
            return Ok((found, true));
        }
        cursor = next;
    }
}
