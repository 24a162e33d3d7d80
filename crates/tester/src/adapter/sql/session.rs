//! One PostgreSQL connection. It uses only the message codec of `tokio-postgres`: drivers ask for
//! binary values, whereas the text form serves every type, also one from an extension.

use std::io;

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::{
    IsNull, Oid,
    message::{
        backend::{ErrorResponseBody, Message},
        frontend,
    },
};
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::Instant,
};

use super::values::{Rows, parameter};
use crate::{
    adapter::{Call, connect::Stream},
    error::StepError,
    reply::{BODY_LIMIT, too_large},
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Mode {
    /// In a read-only transaction, which is rolled back.
    ReadOnly,
    /// Each statement commits by itself.
    ReadWrite,
}

pub struct Session {
    stream: Stream,
    unread: BytesMut,
}

pub fn lost(error: io::Error) -> StepError {
    StepError::broken("lost the database", &error)
}

pub fn garbled(error: io::Error) -> StepError {
    StepError::inconc(format!("cannot read the database's answer: {error}"))
}

impl Session {
    pub fn new(stream: Stream) -> Self {
        Self { stream, unread: BytesMut::new() }
    }

    pub async fn send(
        &mut self,
        encode: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> Result<(), StepError> {
        let mut bytes = BytesMut::new();
        encode(&mut bytes)
            .map_err(|error| StepError::error(format!("cannot encode the statement: {error}")))?;
        self.stream.write_all(&bytes).await.map_err(lost)?;
        self.stream.flush().await.map_err(lost)
    }

    pub async fn read(&mut self) -> Result<Message, StepError> {
        loop {
            // Checked first, as the parser reserves the room that a message announces.
            if let [_, a, b, c, d, ..] = self.unread[..]
                && u32::from_be_bytes([a, b, c, d]) as usize > BODY_LIMIT
            {
                return Err(too_large("a row"));
            }
            if let Some(message) = Message::parse(&mut self.unread).map_err(garbled)? {
                return Ok(message);
            }
            self.unread.reserve(4096);
            if self.stream.read_buf(&mut self.unread).await.map_err(lost)? == 0 {
                return Err(StepError::fail("the database closed the connection"));
            }
        }
    }

    /// Returns the rows as JSON. After an error the session must be dropped.
    pub async fn run(
        &mut self,
        statement: &str,
        values: &[Value],
        mode: Mode,
        call: &Call<'_>,
    ) -> Result<Vec<u8>, StepError> {
        let has_list = values.iter().any(Value::is_array);
        let types = if has_list { self.parameter_types(statement, call).await? } else { vec![] };
        let texts = values.iter().enumerate().map(|(at, value)| parameter(value, types.get(at)));
        let texts: Vec<_> = texts.collect();
        // The server goes on with a query after its client has gone, unless it has a limit.
        let left = call.deadline.saturating_duration_since(Instant::now());
        let limit = left.as_millis().clamp(1, i32::MAX as u128);
        self.send(|out| {
            if mode == Mode::ReadOnly {
                // The server skips all up to the one Sync if this fails.
                execute("begin read only", &[], out)?;
                execute(&format!("set local statement_timeout = {limit}"), &[], out)?;
                // Business queues behind a function that waits for a table's lock.
                execute("set local lock_timeout = 1000", &[], out)?;
            }
            execute(statement, &texts, out)?;
            if mode == Mode::ReadOnly {
                // A rollback keeps a session's advisory locks. This gives no row.
                execute("select where pg_advisory_unlock_all() is null", &[], out)?;
                execute("rollback", &[], out)?;
            }
            frontend::sync(out);
            Ok(())
        })
        .await?;
        let mut rows = Rows::default();
        loop {
            match self.read().await? {
                Message::RowDescription(columns) => rows.describe(&columns)?,
                Message::DataRow(row) => rows.push(&row)?,
                Message::ErrorResponse(body) => return Err(ServerError::read(&body).judge(call)),
                Message::CopyInResponse(_) | Message::CopyOutResponse(_) => {
                    return Err(StepError::error("a step cannot COPY; use select or insert"));
                }
                Message::ReadyForQuery(_) => return Ok(rows.finish()),
                _ => {}
            }
        }
    }

    /// Only parses the statement.
    async fn parameter_types(
        &mut self,
        statement: &str,
        call: &Call<'_>,
    ) -> Result<Vec<Oid>, StepError> {
        self.send(|out| {
            frontend::parse("", statement, [], out)?;
            frontend::describe(b'S', "", out)?;
            frontend::sync(out);
            Ok(())
        })
        .await?;
        let mut types = Vec::new();
        loop {
            match self.read().await? {
                Message::ParameterDescription(body) => {
                    types = body.parameters().collect().map_err(garbled)?;
                }
                Message::ErrorResponse(body) => return Err(ServerError::read(&body).judge(call)),
                Message::ReadyForQuery(_) => return Ok(types),
                _ => {}
            }
        }
    }
}

/// In this form the server takes one statement only, so none can follow a `commit`.
fn execute(statement: &str, values: &[Option<String>], out: &mut BytesMut) -> io::Result<()> {
    frontend::parse("", statement, [], out)?;
    let write = |value: &Option<String>, out: &mut BytesMut| {
        out.extend_from_slice(value.as_deref().unwrap_or_default().as_bytes());
        Ok(if value.is_some() { IsNull::No } else { IsNull::Yes })
    };
    frontend::bind("", "", [], values, write, [], out)
        .map_err(|_| io::Error::other("it has too many values"))?;
    frontend::describe(b'P', "", out)?;
    frontend::execute("", 0, out)
}

/// Says goodbye if that does not block, which keeps errors out of the server's log.
impl Drop for Session {
    fn drop(&mut self) {
        let goodbye = |out: &mut BytesMut| {
            frontend::terminate(out);
            Ok(())
        };
        let _ = futures_util::FutureExt::now_or_never(self.send(goodbye));
    }
}

#[derive(Default)]
pub struct ServerError {
    code: String,
    message: String,
}

impl ServerError {
    pub fn read(body: &ErrorResponseBody) -> Self {
        let (mut error, mut fields) = (Self::default(), body.fields());
        while let Ok(Some(field)) = fields.next() {
            let text = String::from_utf8_lossy(field.value_bytes()).into();
            match field.type_() {
                b'C' => error.code = text,
                b'M' => error.message = text,
                _ => {}
            }
        }
        error
    }

    /// A missing table or a broken constraint is the system's fault. A mistyped statement is not.
    pub fn judge(self, call: &Call<'_>) -> StepError {
        let said = format!("the database said: {} (SQLSTATE {})", self.message, self.code);
        match self.code.as_str() {
            "25006" => StepError::error(format!(
                "{said}. If the statement is meant to write, add `writes: true`, and it runs on a copy"
            )),
            "28000" | "28P01" | "42501" => {
                StepError::error(format!("{said}; check the component's `login`"))
            }
            // Syntax, the number or types of values, and a GROUP BY.
            "42601" | "08P01" | "42P02" | "42P08" | "42P18" | "42702" | "42803" => {
                StepError::error(said)
            }
            // No connection is free, a lock was not granted, or a standby had to replay a change.
            "53300" | "55P03" | "40001" | "40P01" => StepError::inconc(said),
            "57014" if self.message.contains("statement timeout") => call.silence(),
            _ => StepError::fail(said),
        }
    }
}
