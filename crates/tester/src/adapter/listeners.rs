//! The subscriptions and streams that a test has open, each with the task that fills its queue.

use std::{collections::HashMap, sync::Mutex};

use tokio_util::task::AbortOnDropHandle;

use super::Call;
use crate::{error::StepError, inbox::Inbox, lock};

/// By the component, and by the topic or path.
#[derive(Default)]
pub struct Listeners(Mutex<HashMap<(String, String), Listener>>);

struct Listener {
    inbox: Inbox,
    _task: AbortOnDropHandle<()>,
}

impl Listeners {
    /// If there is no such queue yet, `open` subscribes. It returns the work of filling the queue,
    /// which ends with the reason why no more will come.
    pub async fn inbox<Opened, Filling>(
        &self,
        topic: &str,
        call: &Call<'_>,
        open: impl FnOnce(Inbox) -> Opened,
    ) -> Result<Inbox, StepError>
    where
        Opened: Future<Output = Result<Filling, StepError>>,
        Filling: Future<Output = StepError> + Send + 'static,
    {
        let key = (call.component().to_owned(), topic.to_owned());
        if let Some(known) = lock(&self.0).get(&key) {
            return Ok(known.inbox.clone());
        }
        let inbox = Inbox::default();
        let (filling, filled) = (Box::pin(call.in_time(open(inbox.clone()))).await?, inbox.clone());
        let _task =
            AbortOnDropHandle::new(tokio::spawn(async move { filled.close(filling.await) }));
        Ok(lock(&self.0).entry(key).or_insert(Listener { inbox, _task }).inbox.clone())
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }
}
