//! The console's sign-in links and sessions, by the hashes of their secrets.

use crate::Error;
use crate::Store;

impl Store {
    pub async fn add_session(
        &self,
        hash: &str,
        holder: &str,
        now: u64,
        life_ms: u64,
    ) -> Result<(), Error> {
        let mut transaction = self.pool.begin().await?;
        let expired = sqlx::query("DELETE FROM passes WHERE expires_at <= $1").bind(now as i64);
        expired.execute(&mut *transaction).await?;
        sqlx::query("INSERT INTO passes (hash, holder, expires_at) VALUES ($1, $2, $3)")
            .bind(hash)
            .bind(holder)
            .bind(now.saturating_add(life_ms) as i64)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    pub async fn session_holder(&self, hash: &str, now: u64) -> Result<Option<String>, Error> {
        let select =
            sqlx::query_scalar("SELECT holder FROM passes WHERE hash = $1 AND expires_at > $2");
        Ok(select.bind(hash).bind(now as i64).fetch_optional(&self.readers).await?)
    }

    /// Of several who try at once, one gets the holder's name.
    pub async fn take_session(&self, hash: &str, now: u64) -> Result<Option<String>, Error> {
        let delete = "DELETE FROM passes WHERE hash = $1 AND expires_at > $2 RETURNING holder";
        let taken = sqlx::query_scalar(delete).bind(hash).bind(now as i64);
        Ok(taken.fetch_all(&self.pool).await?.pop())
    }
}
