//! Travelling files in the database, so that they outlast the folder of the coordinator that got them.

use std::{collections::BTreeSet, io, time::Duration};

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use insitu_proto::v1;
use insitu_state::FileStore;
use prost::Message;

use crate::Error;
use crate::Store;
use insitu_state::now_ms;

impl Store {
    /// Whether the content is here. Asking counts as use, and so keeps it from being swept.
    pub async fn has_file(&self, hash: &str) -> Result<bool, Error> {
        const DAY_MS: i64 = 24 * 60 * 60 * 1000;
        let select = sqlx::query_scalar("SELECT used_at FROM files WHERE hash = $1").bind(hash);
        let Some(used_at): Option<i64> = select.fetch_optional(&self.readers).await? else {
            return Ok(false);
        };
        if used_at + DAY_MS < now_ms() as i64 {
            self.note_use(hash).await?;
        }
        Ok(true)
    }

    async fn note_use(&self, hash: &str) -> Result<(), Error> {
        let upsert = "INSERT INTO files (hash, used_at) VALUES ($1, $2)
                      ON CONFLICT (hash) DO UPDATE SET used_at = excluded.used_at";
        sqlx::query(upsert).bind(hash).bind(now_ms() as i64).execute(&self.pool).await?;
        Ok(())
    }

    /// Piece by piece, so that other writes get their turn.
    pub async fn put_file(&self, folder: &FileStore, hash: &str) -> Result<(), Error> {
        let (mut chunks, mut position) = (folder.read(hash).await?, 0i64);
        let unreadable = insitu_state::Error::at(hash.as_ref());
        while let Some(chunk) = chunks.try_next().await.map_err(&unreadable)? {
            let insert = "INSERT INTO file_chunks (hash, position, content) VALUES ($1, $2, $3)
                          ON CONFLICT DO NOTHING";
            sqlx::query(insert)
                .bind(hash)
                .bind(position)
                .bind(&chunk[..])
                .execute(&self.pool)
                .await?;
            position += chunk.len() as i64;
        }
        self.note_use(hash).await
    }

    pub async fn fetch_file(&self, folder: &FileStore, hash: &str) -> Result<(), Error> {
        let chunks = stream::try_unfold(0i64, |position| async move {
            let select = "SELECT content FROM file_chunks WHERE hash = $1 AND position = $2";
            let select = sqlx::query_scalar(select).bind(hash).bind(position);
            let chunk: Option<Vec<u8>> =
                select.fetch_optional(&self.readers).await.map_err(io::Error::other)?;
            Ok(chunk.map(|chunk| {
                let next = position + chunk.len() as i64;
                (Bytes::from(chunk), next)
            }))
        });
        Ok(folder.receive(hash, chunks).await?)
    }

    /// Those that a stored system names: it may run at any time.
    pub async fn files_in_use(&self) -> Result<BTreeSet<String>, Error> {
        let select = "SELECT submission FROM applied UNION ALL
                      SELECT submission FROM submissions WHERE hash IN (
                          SELECT submission FROM systems UNION
                          SELECT submission FROM run_plans WHERE run IN (SELECT id FROM runs WHERE verdict IS NULL))";
        let systems: Vec<Vec<u8>> = sqlx::query_scalar(select).fetch_all(&self.readers).await?;
        let systems = systems.iter().filter_map(|system| v1::Submission::decode(&system[..]).ok());
        let lists = systems.flat_map(|system| {
            system.test_files.into_values().chain(system.copy_files.into_values())
        });
        Ok(lists.flat_map(|list| list.files).map(|file| file.hash).collect())
    }

    pub async fn sweep_files(&self, unused_for: Duration) -> Result<(), Error> {
        let earliest = now_ms().saturating_sub(unused_for.as_millis() as u64) as i64;
        let delete = sqlx::query_scalar("DELETE FROM files WHERE used_at < $1 RETURNING hash");
        let swept: Vec<String> = delete.bind(earliest).fetch_all(&self.pool).await?;
        for hash in swept {
            sqlx::query("DELETE FROM file_chunks WHERE hash = $1")
                .bind(hash)
                .execute(&self.pool)
                .await?;
        }
        Ok(())
    }

    /// What uploads that were cut short have left. Only for a time when none goes on.
    pub async fn drop_partial_files(&self) -> Result<(), Error> {
        let delete = "DELETE FROM file_chunks WHERE hash NOT IN (SELECT hash FROM files)";
        sqlx::query(delete).execute(&self.pool).await?;
        Ok(())
    }
}
