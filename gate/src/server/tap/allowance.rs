//! A token bucket.

const BURST_SECONDS: f64 = 5.0;

pub struct Allowance {
    per_second: f64,
    left: f64,
    counted_micros: u64,
}

impl Allowance {
    pub fn new(per_second: u32) -> Self {
        let per_second = f64::from(per_second);
        Self { per_second, left: per_second * BURST_SECONDS, counted_micros: 0 }
    }

    /// It does not ask for how much, so that large and small things have the same chance.
    pub fn has_any(&mut self, now_micros: u64) -> bool {
        let earned = now_micros.saturating_sub(self.counted_micros) as f64 * self.per_second / 1e6;
        self.left = (self.left + earned).min(self.per_second * BURST_SECONDS);
        self.counted_micros = now_micros;
        self.left >= 1.0
    }

    pub fn spend(&mut self, amount: usize) {
        self.left -= amount as f64;
    }
}
