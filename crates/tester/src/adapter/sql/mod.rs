//! The `sql` step, for PostgreSQL.

mod login;
mod session;
mod values;

use std::{collections::HashMap, sync::Mutex};

use insitu_model::step::{Sql, number::write};
use serde_json::Value;

use self::session::{Mode, Session};
use super::{Adapter, Call, Peer, Sent};
use crate::{error::StepError, lock, reply::Reply};

#[derive(Default)]
pub struct SqlAdapter {
    /// A step takes one out, and returns it only after a whole answer.
    sessions: Mutex<HashMap<(Peer, Mode), Session>>,
}

impl Adapter for SqlAdapter {
    type Action = Sql;

    async fn exchange(&self, sql: &Sql, call: &Call<'_>) -> Result<Reply, StepError> {
        call.in_time(self.run(sql, call)).await
    }

    fn describe(&self, sql: &Sql, call: &Call<'_>) -> Result<Sent, StepError> {
        let values = (1..).zip(parameters(sql, call)?);
        Ok(Sent {
            summary: format!("sql {} at {}", sql.query.text().trim(), call.target()?),
            detail: values
                .map(|(number, value)| format!("${number} = {}\n", write(&value)))
                .collect(),
        })
    }

    fn reset(&self) {
        lock(&self.sessions).clear();
    }
}

impl SqlAdapter {
    async fn run(&self, sql: &Sql, call: &Call<'_>) -> Result<Reply, StepError> {
        let is_declared_read = call.step.read_only || call.scope.context.job.test.read_only;
        // A poll would repeat whatever a function writes.
        let may_write = call.is_at_copy() && !is_declared_read && !call.is_polled;
        let mode = if may_write { Mode::ReadWrite } else { Mode::ReadOnly };
        let values = parameters(sql, call)?;
        let key = (call.peer()?, mode);
        let kept = lock(&self.sessions).remove(&key);
        let mut session = match kept {
            Some(session) => session,
            None => Box::pin(login::open(call)).await?,
        };
        call.sending();
        let body = session.run(sql.query.text(), &values, mode, call).await?.into();
        lock(&self.sessions).insert(key, session);
        Ok(Reply { body, elapsed: call.started.elapsed(), is_evidence: true, ..Reply::default() })
    }
}

fn parameters(sql: &Sql, call: &Call<'_>) -> Result<Vec<Value>, StepError> {
    sql.params.iter().map(|value| call.scope.json(value)).collect()
}
