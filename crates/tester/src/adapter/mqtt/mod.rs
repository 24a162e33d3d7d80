//! The `mqtt` step. Each topic filter has a connection and a queue of its own, so that one message
//! never counts twice for the same filter.

mod session;

use std::{collections::HashMap, sync::Mutex};

use insitu_model::{Address, Template, step::Mqtt};
use rumqttc::v5::mqttbytes::{
    QoS,
    v5::{Login, Publish, PublishProperties},
};
use tokio::time::Instant;

use self::session::{MAX_SILENCE, RETAINED, Session};
use super::{
    Adapter, Call, Sent,
    listeners::Listeners,
    message::{self, Message},
};
use crate::{
    error::{ErrorKind, StepError},
    inbox::Inbox,
    lock,
    reply::Reply,
};

/// A packet gives the length of a text in 16 bits.
const MAX_TEXT_BYTES: usize = u16::MAX as usize;

#[derive(Default)]
pub struct MqttAdapter {
    logins: Mutex<HashMap<Address, Login>>,
    publishers: Mutex<HashMap<Address, (Session, Instant)>>,
    listeners: Listeners,
}

impl Adapter for MqttAdapter {
    type Action = Mqtt;

    async fn exchange(&self, mqtt: &Mqtt, call: &Call<'_>) -> Result<Reply, StepError> {
        self.note_login(mqtt, call)?;
        let Some(filter) = mqtt.filter() else {
            return call.in_time(self.publish(message(mqtt, call)?, call)).await;
        };
        let inbox = self.subscription(filter, call).await?;
        if mqtt.wait_for.is_none() {
            return Ok(Reply::default());
        }
        // A retained message predates the test, so it counts only if the step asks for it.
        let is_fresh = |message: &Reply| mqtt.retain || !message.headers.contains_key(RETAINED);
        let accepts = |message: &Reply| is_fresh(message) && (call.accepts)(message);
        let message = inbox.take(&Call { accepts: &accepts, ..*call }).await?;
        if !is_fresh(&message) {
            let reason = "only a retained message came; add `retain: true` if that counts";
            return Err(StepError::fail(reason).of_kind(ErrorKind::NoMessage));
        }
        Ok(message)
    }

    fn describe(&self, mqtt: &Mqtt, call: &Call<'_>) -> Result<Sent, StepError> {
        let target = call.target()?;
        if let Some(filter) = mqtt.filter() {
            let summary = format!("await {} at {target}", topic(filter, call)?);
            return Ok(Sent { summary, ..Sent::default() });
        }
        let message = message(mqtt, call)?;
        Ok(Sent {
            summary: format!("publish {} at {target}", String::from_utf8_lossy(&message.topic)),
            detail: String::from_utf8_lossy(&message.payload).into(),
        })
    }

    /// Subscribes early, as a message may arrive before the step that awaits it. That step reports
    /// any error from here.
    async fn prepare(&self, mqtt: &Mqtt, call: &Call<'_>) {
        if let (Ok(()), Some(filter)) = (self.note_login(mqtt, call), &mqtt.wait_for) {
            let _ = Box::pin(self.subscription(filter, call)).await;
        }
    }

    fn reset(&self) {
        lock(&self.logins).clear();
        lock(&self.publishers).clear();
        self.listeners.clear();
    }
}

impl MqttAdapter {
    fn note_login(&self, mqtt: &Mqtt, call: &Call<'_>) -> Result<(), StepError> {
        let Some(user) = &mqtt.user else { return Ok(()) };
        let password = mqtt.password.as_ref().map(|text| call.scope.text(text)).transpose()?;
        let login =
            Login::new(short(call.scope.text(user)?)?, short(password.unwrap_or_default())?);
        let target = call.target()?;
        if lock(&self.logins).insert(target.clone(), login.clone()) != Some(login) {
            lock(&self.publishers).remove(target);
        }
        Ok(())
    }

    async fn open(&self, call: &Call<'_>) -> Result<Session, StepError> {
        let target = call.target()?;
        let login = lock(&self.logins).get(target).cloned();
        let login = match (login, call.login()?) {
            (None, (Some(user), password)) => {
                Some(Login::new(short(user)?, short(password.unwrap_or_default())?))
            }
            (own, _) => own,
        };
        Session::open(login, call).await
    }

    async fn publish(&self, message: Publish, call: &Call<'_>) -> Result<Reply, StepError> {
        let target = call.target()?;
        let kept = lock(&self.publishers).remove(target);
        let mut session = match kept.filter(|(_, used)| used.elapsed() < MAX_SILENCE) {
            Some((session, _)) => session,
            None => self.open(call).await?,
        };
        call.sending();
        session.publish(message).await?;
        lock(&self.publishers).insert(target.clone(), (session, Instant::now()));
        Ok(Reply { elapsed: call.started.elapsed(), ..Reply::default() })
    }

    async fn subscription(&self, filter: &Template, call: &Call<'_>) -> Result<Inbox, StepError> {
        let (filter, token) = (topic(filter, call)?, call.scope.context.job.token.clone());
        let own = filter.clone();
        let open = |inbox| async move {
            let mut session = self.open(call).await?;
            session.subscribe(&own, &token, &inbox).await?;
            Ok(session.listen(own, token, inbox))
        };
        self.listeners.inbox(&filter, call, open).await
    }
}

fn short(text: impl Into<String>) -> Result<String, StepError> {
    Some(text.into()).filter(|text| text.len() <= MAX_TEXT_BYTES).ok_or_else(|| {
        StepError::error("in MQTT, a topic, property or login has at most 65,535 bytes")
    })
}

fn topic(template: &Template, call: &Call<'_>) -> Result<String, StepError> {
    short(message::topic(template, &['/', '+', '#', '$', '\0'], call.scope)?)
}

fn message(mqtt: &Mqtt, call: &Call<'_>) -> Result<Publish, StepError> {
    let topic =
        mqtt.publish.as_ref().map(|text| topic(text, call)).transpose()?.unwrap_or_default();
    let Message { topic, headers, payload } = Message::tagged(topic, mqtt.content(), call.scope)?;
    let checked = headers.into_iter().map(|(name, value)| Ok((short(name)?, short(value)?)));
    let user_properties = checked.collect::<Result<_, StepError>>()?;
    let properties = PublishProperties { user_properties, ..PublishProperties::default() };
    let qos = if mqtt.qos == Some(0) { QoS::AtMostOnce } else { QoS::AtLeastOnce };
    Ok(Publish { retain: mqtt.retain, ..Publish::new(topic, qos, payload, Some(properties)) })
}
