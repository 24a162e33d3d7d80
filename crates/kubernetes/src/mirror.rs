//! A local copy of all objects of one kind in one namespace.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::TryStreamExt;
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, ListParams, WatchEvent, WatchParams},
};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::objects::{Kind, Object};

const PAGE: u32 = 200;
const WATCH_SECONDS: u32 = 240;
/// The server ends each watch in time, so a longer silence means a dead connection.
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);
const ONE_REQUEST: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) enum State {
    #[default]
    Unread,
    /// By name.
    Current(BTreeMap<String, Object>),
    Forbidden,
    Lost(String),
}

#[derive(Default)]
pub(crate) struct Mirror(Mutex<State>);

enum Break {
    Refused(Box<kube::core::Status>),
    Failed(String),
}

impl From<kube::Error> for Break {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::Failed(other.to_string()),
        }
    }
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, kube::Error>>,
) -> Result<T, Break> {
    Ok(timeout(limit, call).await.map_err(|_| Break::Failed("no answer".into()))??)
}

impl Mirror {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lists anew after every break, so that nothing which happened meanwhile is missed.
    pub async fn keep_up(&self, api: Api<DynamicObject>, kind: Kind, changed: &Notify) {
        let (mut pause, mut denials) = (FIRST_PAUSE, 0u32);
        loop {
            let Err(cause) = self.list_and_watch(&api, kind, changed, &mut pause).await;
            let is_denied = matches!(&cause, Break::Refused(status) if status.code == 403);
            denials = if is_denied { denials.saturating_add(1) } else { 0 };
            let next = match cause {
                Break::Refused(status) if status.code == 410 => {
                    tracing::info!("the watch of {kind}s has expired, so they are listed again");
                    State::Unread
                }
                // A server that is starting refuses everyone for a moment.
                Break::Refused(status) if denials > 3 => {
                    if !matches!(*self.state(), State::Forbidden) {
                        tracing::warn!("changes to {kind}s go unnoticed: {}", status.message);
                    }
                    State::Forbidden
                }
                Break::Refused(status) => State::Lost(status.message),
                Break::Failed(cause) => State::Lost(cause),
            };
            *self.state() = next;
            changed.notify_one();
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn list_and_watch(
        &self,
        api: &Api<DynamicObject>,
        kind: Kind,
        changed: &Notify,
        pause: &mut Duration,
    ) -> Result<std::convert::Infallible, Break> {
        let mut version = self.list(api, kind).await?;
        changed.notify_one();
        let parameters = WatchParams::default().timeout(WATCH_SECONDS);
        loop {
            let mut events = pin!(within(ONE_REQUEST, api.watch(&parameters, &version)).await?);
            while let Some(event) = within(SILENCE, events.try_next()).await? {
                let (object, exists) = match event {
                    WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, true),
                    WatchEvent::Deleted(object) => (object, false),
                    WatchEvent::Error(status) => return Err(Break::Refused(status)),
                    WatchEvent::Bookmark(bookmark) => {
                        (version, *pause) = (bookmark.metadata.resource_version, FIRST_PAUSE);
                        continue;
                    }
                };
                (version, *pause) = (object.resource_version().unwrap_or_default(), FIRST_PAUSE);
                if let State::Current(objects) = &mut *self.state() {
                    objects.remove(&object.name_any());
                    objects.extend(exists.then(|| (object.name_any(), kind.reduce(&object))));
                }
                changed.notify_one();
            }
            sleep(FIRST_PAUSE).await;
        }
    }

    /// Returns the version from which to watch.
    async fn list(&self, api: &Api<DynamicObject>, kind: Kind) -> Result<String, Break> {
        let (mut objects, mut parameters) = (BTreeMap::new(), ListParams::default().limit(PAGE));
        loop {
            let page = within(ONE_REQUEST, api.list(&parameters)).await?;
            objects.extend(page.items.iter().map(|item| (item.name_any(), kind.reduce(item))));
            parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if parameters.continue_token.is_none() {
                *self.state() = State::Current(objects);
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }
}
