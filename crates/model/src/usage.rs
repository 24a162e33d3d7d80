//! How one resource of a node is divided up.

use crate::{NodeStatus, show_amount};

#[derive(Clone, Copy, Debug)]
pub struct Usage<'a> {
    pub resource: &'a str,
    pub total: u64,
    pub business: u64,
    pub reserved: u64,
    pub keep_free: u64,
    /// For more tests. Absent if it cannot run out, as a battery on mains power cannot.
    pub free: Option<u64>,
    /// It is `--capacity`, and not business, that limits what is free.
    pub is_capped: bool,
}

impl<'a> Usage<'a> {
    /// Absent if the node has none of it. A resource that is only declared has no business use.
    pub fn of(node: &NodeStatus, resource: &'a str) -> Option<Self> {
        let total = node.total.get(resource).or(node.offered.get(resource))?;
        Some(Self {
            resource,
            total,
            business: total.saturating_sub(node.measured.get(resource).unwrap_or(total)),
            reserved: node.reserved.get(resource).unwrap_or(0),
            keep_free: node.keep_free.get(resource).unwrap_or(0),
            free: node.free.get(resource),
            is_capped: node.is_capped(resource),
        })
    }

    /// With this much more reserved.
    pub fn plus(self, amount: u64) -> Self {
        let free = self.free.map(|free| free.saturating_sub(amount));
        Self { reserved: self.reserved.saturating_add(amount), free, ..self }
    }

    /// Business, reserved and kept free, out of `whole`. A reservation never rounds to nothing.
    pub fn shares(&self, whole: u16) -> [u16; 3] {
        let share = |amount: u64| {
            (amount.min(self.total) as f64 / self.total.max(1) as f64 * f64::from(whole)).round()
                as u16
        };
        let reserved = share(self.reserved).max(u16::from(self.reserved > 0));
        [share(self.business).min(whole.saturating_sub(reserved)), reserved, share(self.keep_free)]
    }

    pub fn show(&self, amount: u64) -> String {
        show_amount(self.resource, amount)
    }

    /// `1.2Gi free for tests, of 8Gi`.
    pub fn brief(&self) -> String {
        match self.free {
            Some(free) => {
                let limit = if self.is_capped { " (limited by --capacity)" } else { "" };
                format!("{} free for tests{limit}, of {}", self.show(free), self.show(self.total))
            }
            None => format!("{}, on mains", self.show(self.total - self.business.min(self.total))),
        }
    }

    pub fn in_full(&self) -> String {
        let [business, reserved, keep_free] =
            [self.business, self.reserved, self.keep_free].map(|amount| self.show(amount));
        format!("{business} used by business, {reserved} reserved for tests, {keep_free} kept free")
    }
}
