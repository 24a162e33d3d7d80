//! The `mqtt` step. Each topic filter has a connection and a queue of its own, so that one message
//! never counts twice for the same filter.

mod session;

use std::{collections::HashMap, sync::Mutex};

use insitu_model::{Address, Piece, Template, step::Mqtt};
use rumqttc::v5::mqttbytes::{
    QoS,
    v5::{Login, Publish, PublishProperties},
};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use self::session::{FINGERPRINT, MAX_SILENCE, RETAINED, Session, fingerprint};
use super::{Adapter, Call, Sent, headers::TAG};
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
    subscriptions: Mutex<HashMap<(Address, String), Subscription>>,
}

struct Subscription {
    inbox: Inbox,
    _listener: AbortOnDropHandle<()>,
}

impl Adapter for MqttAdapter {
    type Action = Mqtt;

    async fn exchange(&self, mqtt: &Mqtt, call: &Call<'_>) -> Result<Reply, StepError> {
        self.note_login(mqtt, call)?;
        let Some(filter) = mqtt.filter() else {
            return call.in_time(self.publish(message(mqtt, call)?, call)).await;
        };
        let inbox = call.in_time(self.subscription(filter, call)).await?;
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
            let _ = Box::pin(call.in_time(self.subscription(filter, call))).await;
        }
    }

    fn reset(&self) {
        lock(&self.logins).clear();
        lock(&self.publishers).clear();
        lock(&self.subscriptions).clear();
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
        Session::open(target, login, call.scope.context).await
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
        let key = (call.target()?.clone(), topic(filter, call)?);
        if let Some(known) = lock(&self.subscriptions).get(&key) {
            return Ok(known.inbox.clone());
        }
        let (inbox, token) = (Inbox::default(), &call.scope.context.job.token);
        let mut session = self.open(call).await?;
        session.subscribe(&key.1, token, &inbox).await?;
        let listener = AbortOnDropHandle::new(tokio::spawn(session.listen(
            key.1.clone(),
            token.clone(),
            inbox.clone(),
        )));
        let mut subscriptions = lock(&self.subscriptions);
        Ok(subscriptions
            .entry(key)
            .or_insert(Subscription { inbox, _listener: listener })
            .inbox
            .clone())
    }
}

fn short(text: impl Into<String>) -> Result<String, StepError> {
    Some(text.into()).filter(|text| text.len() <= MAX_TEXT_BYTES).ok_or_else(|| {
        StepError::error("in MQTT, a topic, property or login has at most 65,535 bytes")
    })
}

/// A value fills one level of a topic, unless it is the whole topic.
fn topic(template: &Template, call: &Call<'_>) -> Result<String, StepError> {
    let is_whole = matches!(template.pieces(), [Piece::Variable(_) | Piece::Data(_)]);
    let signs: &[char] =
        if is_whole { &['+', '#', '$', '\0'] } else { &['+', '#', '$', '\0', '/'] };
    short(call.scope.text_without(template, signs, "a topic")?)
}

fn message(mqtt: &Mqtt, call: &Call<'_>) -> Result<Publish, StepError> {
    let scope = call.scope;
    let payload = match (&mqtt.json, &mqtt.body) {
        (Some(json), _) => scope.json(json)?.to_string(),
        (None, Some(text)) => scope.text(text)?.into(),
        (None, None) => String::new(),
    };
    let mut user_properties = vec![(TAG.to_owned(), scope.context.job.token.clone())];
    for (name, values) in mqtt.headers.iter().filter(|(name, _)| !name.eq_ignore_ascii_case(TAG)) {
        for text in values.items() {
            user_properties.push((short(name)?, short(scope.text(text)?)?));
        }
    }
    let topic =
        mqtt.publish.as_ref().map(|text| topic(text, call)).transpose()?.unwrap_or_default();
    user_properties.push((FINGERPRINT.into(), fingerprint(topic.as_bytes(), payload.as_bytes())));
    let properties = PublishProperties { user_properties, ..PublishProperties::default() };
    let qos = if mqtt.qos == Some(0) { QoS::AtMostOnce } else { QoS::AtLeastOnce };
    Ok(Publish { retain: mqtt.retain, ..Publish::new(topic, qos, payload, Some(properties)) })
}
