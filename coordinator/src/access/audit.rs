//! Writes down who asked for what, and how it ended.

use axum::response::Response;
use insitu_proto::access::AuditEntry;
use insitu_state::now_ms;
use insitu_store::{Entry, Store};
use tonic::{Code, Status};

use super::{Caller, caller::printable};

const LONGEST_OUTCOME: usize = 300;

/// An entry that is written even if its request is dropped: the action may have been taken.
pub(super) struct Pending<'a> {
    store: &'a Store,
    caller: &'a Caller,
    /// Until it is written.
    action: Option<&'a str>,
    at: u64,
    /// The subject, unless the handler names a better one.
    path: Option<String>,
}

impl<'a> Pending<'a> {
    pub fn new(
        store: &'a Store,
        caller: &'a Caller,
        action: &'a str,
        path: Option<String>,
    ) -> Self {
        Self { store, caller, action: Some(action), at: now_ms(), path }
    }

    /// A store that fails must not keep anybody from stopping a run. The process's log has the entry.
    pub async fn close(mut self, outcome: &str) {
        if let Some(stored) = self.write(outcome)
            && let Err(error) = stored.await
        {
            tracing::error!("the audit log has lost an entry: {error}");
        }
    }

    fn write(
        &mut self,
        outcome: &str,
    ) -> Option<impl Future<Output = Result<(), insitu_store::Error>> + use<>> {
        self.path.take().into_iter().for_each(|path| self.caller.concerns(path));
        let entry = AuditEntry {
            action: self.action.take()?.into(),
            at: self.at,
            by: self.caller.identity(),
            from: self.caller.peer.as_ref().map(|peer| peer.address.to_string()),
            subject: self.caller.subject.get().cloned(),
            outcome: printable(outcome, LONGEST_OUTCOME),
        };
        let AuditEntry { action, by, from, subject, outcome, .. } = &entry;
        tracing::info!(action, subject, by = by.to_string(), from, outcome, "audit");
        Some(self.store.record(Entry::Audit(entry)))
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        drop(self.write("interrupted"));
    }
}

pub(super) fn outcome(response: &Response) -> String {
    let code = response.status();
    match Status::from_header_map(response.headers()) {
        Some(status) if status.code() != Code::Ok => format!("failed: {}", status.message()),
        _ if code.is_client_error() || code.is_server_error() => format!("answered {code}"),
        _ => "done".into(),
    }
}
