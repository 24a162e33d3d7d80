//! Tells the changes of the state that a request explains from those that come late.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::state::{Reading, StateReader};
use crate::Error;

pub const POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    None,
    /// A request was in flight between the two readings.
    DuringRequest,
    /// No request was in flight. This is the time since the last one ended.
    Late(Duration),
}

pub struct Observer {
    pub reader: StateReader,
    pub reading: Reading,
    /// When a reading first had this digest.
    pub still_since: Instant,
    /// When the last reading began. Nothing is known of the time after it.
    pub read_at: Instant,
    pub read_time: Duration,
    /// Late changes since the last request.
    pub late_changes: u32,
    /// The idle stretch in which the whole of the last reading fell.
    idle_since: Option<Instant>,
}

impl Observer {
    /// `idle_since` is a time since which no request has been or will be in flight, if there is one.
    pub async fn start(
        reader: StateReader,
        idle_since: Option<Instant>,
        deadline: Instant,
    ) -> Result<Self, Error> {
        let read_at = Instant::now();
        let reading = reader.read(deadline).await?;
        let (still_since, read_time) = (read_at, read_at.elapsed());
        Ok(Self { reader, reading, still_since, read_at, read_time, late_changes: 0, idle_since })
    }

    /// Counts the last reading as taken in this idle stretch.
    pub fn continue_in(&mut self, idle_since: Option<Instant>) {
        self.idle_since = idle_since;
    }

    /// Whether no request has been in flight since before the last reading.
    pub fn is_current(&self, idle_since: Option<Instant>) -> bool {
        idle_since.is_some() && idle_since == self.idle_since
    }

    pub async fn sample(
        &mut self,
        idle_since: impl Fn() -> Option<Instant>,
        deadline: Instant,
    ) -> Result<Change, Error> {
        let (began, idle_before) = (Instant::now(), idle_since());
        let reading = self.reader.read(deadline).await?;
        let idle = idle_before.filter(|_| idle_since() == idle_before);
        let stayed_idle = idle.filter(|_| self.idle_since == idle);
        (self.read_at, self.read_time, self.idle_since) = (began, began.elapsed(), idle);
        if stayed_idle.is_none() {
            self.late_changes = 0;
        }
        if reading.digest == self.reading.digest {
            return Ok(Change::None);
        }
        (self.reading, self.still_since) = (reading, began);
        self.late_changes += u32::from(stayed_idle.is_some());
        Ok(stayed_idle.map_or(Change::DuringRequest, |since| Change::Late(began - since)))
    }

    /// Leaves the component at least half of the time without a reader.
    pub fn interval(&self) -> Duration {
        self.read_time.max(POLL)
    }

    /// Waits until the next reading is due, and at most until `until`.
    pub async fn pause(&self, until: Instant) {
        sleep(self.interval().min(until.duration_since(Instant::now()))).await;
    }
}
