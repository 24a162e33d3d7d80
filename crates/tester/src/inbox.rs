//! A bounded queue of messages, from which a step takes the first that it expects.

use std::collections::VecDeque;

use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::{
    adapter::Call,
    error::{ErrorKind, StepError},
    reply::{BODY_LIMIT, Reply, show_time},
};

const MAX_MESSAGES: usize = 10_000;

#[derive(Clone, Default)]
pub struct Inbox(watch::Sender<Queue>);

#[derive(Default)]
struct Queue {
    /// Numbered, so that a step that waits looks at each message once.
    messages: VecDeque<(u64, Reply)>,
    arrived: u64,
    bytes: usize,
    /// Messages below this number may have been dropped for lack of room.
    kept_from: u64,
    closed: Option<StepError>,
    /// The server has not yet answered the request for messages.
    is_unconfirmed: bool,
}

fn size(message: &Reply) -> usize {
    let headers = message.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
    message.body.len() + headers.sum::<usize>()
}

impl Inbox {
    pub fn push(&self, message: Reply) {
        self.0.send_modify(|queue| {
            queue.bytes += size(&message);
            queue.messages.push_back((queue.arrived, message));
            queue.arrived += 1;
            while (queue.messages.len() > MAX_MESSAGES || queue.bytes > BODY_LIMIT)
                && let Some((number, oldest)) = queue.messages.pop_front()
            {
                queue.bytes -= size(&oldest);
                queue.kept_from = number + 1;
            }
        });
    }

    pub fn set_confirmed(&self, is_confirmed: bool) {
        self.0.send_modify(|queue| queue.is_unconfirmed = !is_confirmed);
    }

    /// Records why no more messages will come.
    pub fn close(&self, why: StepError) {
        self.0.send_modify(|queue| queue.closed = Some(why));
    }

    /// Removes the first message that the step accepts. Others stay for later steps. If none comes,
    /// the last that was passed over is returned, so that the failure shows how it differs.
    pub async fn take(&self, call: &Call<'_>) -> Result<Reply, StepError> {
        let started = Instant::now();
        let mut changes = self.0.subscribe();
        let (mut next, mut lost, mut passed_over) = (0, false, None);
        loop {
            let mut taken = None;
            self.0.send_if_modified(|queue| {
                lost |= queue.kept_from > next;
                let first = queue.messages.partition_point(|(number, _)| *number < next);
                let found = queue.messages.range(first..).position(|(_, new)| (call.accepts)(new));
                taken = found.and_then(|found| queue.messages.remove(first + found));
                queue.bytes -= taken.as_ref().map_or(0, |(_, message)| size(message));
                if let Some((_, last)) = queue.messages.range(first..).last() {
                    passed_over = Some(last.clone());
                }
                next = queue.arrived;
                false
            });
            if let Some((_, message)) = taken {
                return Ok(Reply { elapsed: started.elapsed(), ..message });
            }
            let closed = {
                let queue = self.0.borrow();
                queue.closed.clone().filter(|_| queue.arrived == next)
            };
            let end = match closed {
                Some(why) if why.kind != ErrorKind::NoMessage => return Err(why),
                Some(why) => why,
                None if Instant::now() < call.deadline
                    && timeout_at(call.deadline, changes.changed()).await.is_ok() =>
                {
                    continue;
                }
                None if self.0.borrow().is_unconfirmed => call.silence(),
                None => {
                    let reason =
                        format!("no message came within {}", show_time(call.time_allowed()));
                    StepError::fail(reason).of_kind(ErrorKind::NoMessage)
                }
            };
            if lost {
                return Err(StepError::inconc(
                    "more messages came than the queue holds (10,000 or 8 MiB), so the expected one may have been dropped",
                ));
            }
            return passed_over.ok_or(end);
        }
    }
}
