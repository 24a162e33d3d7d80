//! Listens at an exchange without taking anything from business.

use amq_protocol::{
    protocol::{AMQPClass, basic, exchange, queue},
    types::{AMQPValue, FieldTable},
};

use super::{
    content::short,
    session::{ACCESS_REFUSED, Session},
};
use crate::{adapter::Call, error::StepError};

/// These give every bound queue its own copy of a message. Others, such as a consistent hash, share
/// messages out among the queues.
const COPYING_TYPES: [&str; 4] = ["topic", "direct", "fanout", "headers"];
/// Past this the broker drops the oldest, and never holds up or refuses a publisher.
const MAX_QUEUED_BYTES: i64 = 64 << 20;

/// Binds a queue that ends with the connection, and returns its name.
pub async fn own_queue(
    session: &mut Session,
    exchange: &str,
    key: &str,
    call: &Call<'_>,
) -> Result<String, StepError> {
    // The names that start with `amq.` are the standard's own exchanges.
    if !call.is_at_copy() && !exchange.starts_with("amq.") {
        prove_harmless(session, exchange).await?;
    }
    let mut arguments = FieldTable::default();
    arguments.insert(short("x-max-length-bytes")?, AMQPValue::LongLongInt(MAX_QUEUED_BYTES));
    arguments.insert(short("x-overflow")?, AMQPValue::LongString("drop-head".into()));
    let declare =
        queue::Declare { exclusive: true, auto_delete: true, arguments, ..Default::default() };
    let declared = session.ask(AMQPClass::Queue(queue::AMQPMethod::Declare(declare))).await??;
    let AMQPClass::Queue(queue::AMQPMethod::DeclareOk(queue::DeclareOk { queue, .. })) = declared
    else {
        return Err(StepError::fail("the broker made no queue"));
    };
    let (exchange, routing_key) = (short(exchange)?, short(key)?);
    let bind = queue::Bind { queue: queue.clone(), exchange, routing_key, ..Default::default() };
    session.ask(AMQPClass::Queue(queue::AMQPMethod::Bind(bind))).await??;
    Ok(queue.into())
}

pub async fn consume(session: &mut Session, queue: &str) -> Result<(), StepError> {
    let consume = basic::Consume { queue: short(queue)?, no_ack: true, ..Default::default() };
    session.ask(AMQPClass::Basic(basic::AMQPMethod::Consume(consume))).await??;
    Ok(())
}

/// AMQP has no way to ask about an exchange. But declaring one that exists changes nothing, and
/// succeeds only if it is as described: here, with no alternate exchange whose messages a binding
/// would divert, and not deleted with its last binding.
async fn prove_harmless(session: &mut Session, name: &str) -> Result<(), StepError> {
    let declare =
        |it: &exchange::Declare| AMQPClass::Exchange(exchange::AMQPMethod::Declare(it.clone()));
    let mut guess = exchange::Declare {
        exchange: short(name)?,
        kind: short("topic")?,
        durable: true,
        passive: true,
        ..Default::default()
    };
    session.ask(declare(&guess)).await??;
    guess.passive = false;
    let mut said = String::new();
    // RabbitMQ names one difference at a time, and three of them are harmless.
    for _ in 0..=3 {
        let Err(refusal) = session.ask(declare(&guess)).await? else { return Ok(()) };
        let code;
        (code, said) = (refusal.code, refusal.text);
        let differs = |key| said.contains(&format!("inequivalent arg '{key}'"));
        let kind =
            COPYING_TYPES.iter().find(|kind| said.ends_with(&format!("current is '{kind}'")));
        match kind {
            _ if code == ACCESS_REFUSED => {
                return Err(StepError::error(format!(
                    "the `login` needs the configure permission on {name}, to show that listening \
                     takes nothing from business: {said}"
                )));
            }
            Some(kind) if differs("type") => guess.kind = short(kind)?,
            _ if differs("durable") => guess.durable = false,
            _ if differs("internal") => guess.internal = true,
            _ => break,
        }
        session.open_channel().await?;
    }
    Err(StepError::inconc(format!(
        "a queue at the live exchange {name} could take messages from business ({said}); give the \
         broker a `duplicate` and the test `fresh: true`"
    )))
}
