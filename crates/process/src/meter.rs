//! Adds up what several trees and containers use.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub cpu_millicores: u64,
    pub memory_bytes: u64,
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            cpu_millicores: sum.cpu_millicores + part.cpu_millicores,
            memory_bytes: sum.memory_bytes + part.memory_bytes,
        })
    }
}

/// The summed usage of everything attached to it. Clones share their readings.
///
/// Trees are sampled, so one that lives for less than about 10 ms counts as nothing.
#[derive(Clone, Debug, Default)]
pub struct Meter(Arc<Mutex<Readings>>);

#[derive(Debug, Default)]
struct Readings {
    current: Usage,
    peak: Usage,
}

impl Meter {
    pub fn current(&self) -> Usage {
        self.readings().current
    }

    /// The highest sum so far, of each resource by itself.
    pub fn peak(&self) -> Usage {
        self.readings().peak
    }

    /// Attaches something that the caller measures, such as a container.
    pub fn gauge(&self) -> Gauge {
        Gauge { meter: self.clone(), share: Usage::default() }
    }

    fn readings(&self) -> MutexGuard<'_, Readings> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One share of a meter's sum, which is taken out again when the gauge is dropped.
pub struct Gauge {
    meter: Meter,
    share: Usage,
}

impl Gauge {
    pub fn set(&mut self, usage: Usage) {
        let old = std::mem::replace(&mut self.share, usage);
        let Readings { current, peak } = &mut *self.meter.readings();
        let swap = |sum: u64, old, new| sum.saturating_sub(old).saturating_add(new);
        *current = Usage {
            cpu_millicores: swap(current.cpu_millicores, old.cpu_millicores, usage.cpu_millicores),
            memory_bytes: swap(current.memory_bytes, old.memory_bytes, usage.memory_bytes),
        };
        peak.cpu_millicores = peak.cpu_millicores.max(current.cpu_millicores);
        peak.memory_bytes = peak.memory_bytes.max(current.memory_bytes);
    }
}

impl Drop for Gauge {
    fn drop(&mut self) {
        self.set(Usage::default());
    }
}
