//! Which of a database's coordinators leads.
//!
//! The lead is an advisory lock of the one session through which a coordinator writes. Whoever has
//! lost the lock has lost that session, and so cannot write. PostgreSQL ends a silent session itself.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use sqlx::{AnyPool, AssertSqlSafe, Executor};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::{Store, database::within};

const LEASE: Duration = Duration::from_secs(3);
pub const HEARTBEAT: Duration = Duration::from_millis(250);

/// A coordinator's own knowledge that it leads. Once ended, it stays so.
#[derive(Default)]
pub struct Lease {
    /// The earliest that the database could end the session. A file needs no such bound.
    until: Mutex<Option<Instant>>,
    ended: CancellationToken,
}

impl Lease {
    /// It reads the clock, so it is right at once in a process that wakes from a pause.
    pub fn is_held(&self) -> bool {
        if self.until.lock().is_some_and(|until| until <= Instant::now()) {
            self.end();
        }
        !self.ended.is_cancelled()
    }

    pub fn end(&self) {
        self.ended.cancel();
    }

    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    /// Never returns once the lease has ended. Only a coordinator that led on would have to wait.
    pub async fn hold_or_halt(&self) {
        if !self.is_held() {
            std::future::pending().await
        }
    }

    /// Asks the database, and so tells an error of one statement from the end of the session.
    pub(crate) async fn confirm(&self, session: &AnyPool) {
        let Some(until) = *self.until.lock() else { return self.hold_or_halt().await };
        let asking = async {
            let mut session = session.acquire().await?;
            let asked = Instant::now();
            session.execute("SELECT 1").await.map(|_| asked)
        };
        match timeout_at(until, asking).await {
            Ok(Ok(asked)) if self.is_held() => {
                let mut until = self.until.lock();
                *until = (*until).max(Some(asked + LEASE));
            }
            _ => self.end(),
        }
        self.hold_or_halt().await;
    }
}

pub enum Election {
    Won { term: i64 },
    Lost { term: i64, leader: String },
}

impl Store {
    /// Prepares this store's session to hold the lock, and to lose it in time.
    pub async fn stand_for_election(&self) -> Result<(), Error> {
        let limits = [
            ("idle_session_timeout", LEASE),
            ("idle_in_transaction_session_timeout", LEASE),
            ("tcp_user_timeout", LEASE),
            // A statement that waits for somebody's lock fails, and leaves time for a heartbeat.
            ("lock_timeout", LEASE / 3),
            // One that is slow ends, with the lock, when its coordinator has hung up.
            ("client_connection_check_interval", HEARTBEAT),
        ];
        let limits = limits.map(|(name, limit)| format!("SET {name} = {};", limit.as_millis()));
        within(LEASE, self.pool.execute(AssertSqlSafe(limits.concat()))).await?;
        Ok(())
    }

    /// To be asked every [`HEARTBEAT`] until it is won.
    pub async fn try_to_lead(&self, address: &str) -> Result<Election, Error> {
        let asked = Instant::now();
        // The table's number keeps stores in different schemas of one database apart.
        let lock =
            "SELECT pg_try_advisory_lock('leader'::regclass::bigint), term, address FROM leader";
        let (has_lock, term, leader): (bool, _, _) =
            within(LEASE, sqlx::query_as(lock).fetch_one(&self.pool)).await?;
        if !has_lock {
            return Ok(Election::Lost { term, leader });
        }
        *self.lease.until.lock() = Some(asked + LEASE);
        let announce = "UPDATE leader SET term = term + 1, address = $1 RETURNING term";
        let term =
            within(LEASE, sqlx::query_scalar(announce).bind(address).fetch_one(&self.pool)).await?;
        tokio::spawn(renew(self.lease.clone(), self.pool.clone()));
        Ok(Election::Won { term })
    }

    /// Returns only if this coordinator still leads. To be asked before acting on a store's error.
    pub async fn confirm_lead(&self) {
        self.lease.confirm(&self.pool).await;
    }
}

async fn renew(lease: Arc<Lease>, session: AnyPool) {
    loop {
        sleep(HEARTBEAT).await;
        lease.confirm(&session).await;
    }
}
