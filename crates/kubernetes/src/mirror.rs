//! A local copy of all objects of one kind in one namespace.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::StreamExt;
use kube::{
    Api, ResourceExt,
    api::DynamicObject,
    core::Status,
    runtime::watcher::{self, Event, watcher},
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use crate::objects::{Kind, Objects};

const PAGE: u32 = 200;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) enum State {
    #[default]
    Unread,
    Current(Objects),
    Forbidden,
    Lost(String),
}

#[derive(Default)]
pub(crate) struct Mirror(Mutex<State>);

/// Why a watch ended.
enum Interruption {
    Refused(Box<Status>),
    Failed(String),
}

impl From<watcher::Error> for Interruption {
    fn from(error: watcher::Error) -> Self {
        use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
        match error {
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => {
                match error {
                    kube::Error::Api(status) => Self::Refused(status),
                    other => Self::Failed(other.to_string()),
                }
            }
            WatchError(status) => Self::Refused(status),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl Mirror {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts a new watcher after each error. One that resumes would not tell when it has caught up.
    pub async fn sync(&self, api: Api<DynamicObject>, kind: Kind, changed: &Notify) {
        let (mut pause, mut denials) = (FIRST_PAUSE, 0u32);
        loop {
            let started = Instant::now();
            let cause = self.watch(api.clone(), kind, changed).await;
            if started.elapsed() > MAX_PAUSE {
                pause = FIRST_PAUSE;
            }
            let is_denied = matches!(&cause, Interruption::Refused(status) if [403, 404].contains(&status.code));
            denials = if is_denied { denials.saturating_add(1) } else { 0 };
            let next = match cause {
                Interruption::Refused(status) if status.code == 410 => {
                    tracing::info!("the watch of {kind}s has expired, so they are listed again");
                    State::Unread
                }
                // A server that is starting refuses everyone for a moment.
                Interruption::Refused(status) if denials > 3 => {
                    if !matches!(*self.state(), State::Forbidden) {
                        let loss = kind.loss().unwrap_or_else(|| "no workload is followed".into());
                        tracing::warn!("{loss}: {}", status.message);
                    }
                    State::Forbidden
                }
                Interruption::Refused(status) => State::Lost(status.message),
                Interruption::Failed(cause) => State::Lost(cause),
            };
            *self.state() = next;
            changed.notify_one();
            sleep(pause).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }

    async fn watch(&self, api: Api<DynamicObject>, kind: Kind, changed: &Notify) -> Interruption {
        let mut events = pin!(watcher(api, watcher::Config::default().page_size(PAGE)));
        let mut listing: Option<BTreeMap<_, _>> = None;
        loop {
            // The watcher has a timeout for watching, but none for listing.
            let limit = if listing.is_some() { PAGE_TIMEOUT } else { Duration::MAX };
            let event = match timeout(limit, events.next()).await {
                Ok(Some(Ok(event))) => event,
                Ok(Some(Err(error))) => return error.into(),
                _ => return Interruption::Failed("no answer".into()),
            };
            match (event, &mut *self.state()) {
                (Event::Init, _) => listing = Some(BTreeMap::new()),
                (Event::InitApply(object), _) => {
                    listing.get_or_insert_default().insert(object.name_any(), kind.reduce(&object));
                    continue;
                }
                (Event::InitDone, state) => {
                    *state = State::Current(listing.take().unwrap_or_default())
                }
                (Event::Apply(object), State::Current(all)) => {
                    drop(all.insert(object.name_any(), kind.reduce(&object)))
                }
                (Event::Delete(object), State::Current(all)) => {
                    drop(all.remove(&object.name_any()))
                }
                _ => {}
            }
            changed.notify_one();
        }
    }
}
