//! The `nats` step. Each subject that is awaited has a connection and a queue of its own.

mod session;

use std::{collections::HashMap, sync::Mutex};

use insitu_model::{Template, step::Nats};
use tokio::time::Instant;

use self::session::{MAX_IDLE, SUBJECT, Session};
use super::{
    Adapter, Call, Peer, Sent,
    listeners::Listeners,
    message::{Message, topic},
};
use crate::{error::StepError, inbox::Inbox, lock, reply::Reply};

#[derive(Default)]
pub struct NatsAdapter {
    publishers: Mutex<HashMap<Peer, (Session, Instant)>>,
    listeners: Listeners,
}

impl Adapter for NatsAdapter {
    type Action = Nats;

    async fn exchange(&self, nats: &Nats, call: &Call<'_>) -> Result<Reply, StepError> {
        let Some(filter) = nats.filter() else { return call.in_time(self.send(nats, call)).await };
        let inbox = self.subscription(filter, call).await?;
        if nats.wait_for.is_some() { inbox.take(call).await } else { Ok(Reply::default()) }
    }

    fn describe(&self, nats: &Nats, call: &Call<'_>) -> Result<Sent, StepError> {
        let target = call.target()?;
        if let Some(filter) = nats.filter() {
            let summary = format!("await {} at {target}", subject(filter, call)?);
            return Ok(Sent { summary, ..Sent::default() });
        }
        let (message, verb) =
            (message(nats, call)?, nats.request.as_ref().map_or("publish", |_| "request"));
        Ok(Sent {
            summary: format!("{verb} {} at {target}", message.topic),
            detail: message.show(),
        })
    }

    /// Subscribes early, as a message may arrive before the step that awaits it. That step reports
    /// any error from here.
    async fn prepare(&self, nats: &Nats, call: &Call<'_>) {
        if let Some(filter) = &nats.wait_for {
            let _ = Box::pin(self.subscription(filter, call)).await;
        }
    }

    fn reset(&self) {
        self.listeners.clear();
    }
}

impl NatsAdapter {
    async fn send(&self, nats: &Nats, call: &Call<'_>) -> Result<Reply, StepError> {
        let message = message(nats, call)?;
        let kept = lock(&self.publishers).remove(&call.peer()?);
        let mut session = match kept.filter(|(_, used)| used.elapsed() < MAX_IDLE) {
            Some((session, _)) => session,
            None => Box::pin(Session::open(call)).await?,
        };
        call.sending();
        let reply = match nats.request {
            Some(_) => session.request(&message).await?.into_reply(SUBJECT),
            None => session.publish(&message).await.map(|()| Reply::default())?,
        };
        lock(&self.publishers).insert(call.peer()?, (session, Instant::now()));
        Ok(Reply { elapsed: call.started.elapsed(), ..reply })
    }

    async fn subscription(&self, filter: &Template, call: &Call<'_>) -> Result<Inbox, StepError> {
        let (filter, token) = (subject(filter, call)?, call.scope.context.job.token.clone());
        let own = filter.clone();
        let open = |inbox: Inbox| async move {
            let mut session = Session::open(call).await?;
            let early = session.subscribe(&own).await?;
            let deliver = move |message: Message| {
                if message.is_for(&own, &token) {
                    inbox.push(message.into_reply(SUBJECT));
                }
            };
            early.into_iter().for_each(&deliver);
            Ok(session.listen(deliver))
        };
        self.listeners.inbox(&filter, call, open).await
    }
}

/// White space would end the subject within the protocol's line.
fn subject(template: &Template, call: &Call<'_>) -> Result<String, StepError> {
    let subject = topic(template, &['.', '*', '>', '$', ' ', '\t', '\r', '\n'], call.scope)?;
    if subject.split('.').any(str::is_empty) {
        return Err(StepError::fail(format!("`{subject}` is not a subject: a level is empty")));
    }
    Ok(subject)
}

fn message(nats: &Nats, call: &Call<'_>) -> Result<Message, StepError> {
    let subject = nats.destination().map(|text| subject(text, call)).transpose()?;
    let message = Message::tagged(subject.unwrap_or_default(), nats.content(), call.scope)?;
    Ok(message.traced(&call.scope.context.job.token))
}
