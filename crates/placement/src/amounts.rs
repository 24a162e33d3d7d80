use std::array::from_fn;
use std::ops::{Add, AddAssign, Sub, SubAssign};

/// Stands for no limit. Unlike infinity it can be multiplied by a price of zero.
pub(crate) const UNLIMITED: f64 = 1e40;

/// One number for each resource, padded to a fixed length so that the loops compile to vector instructions.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Amounts<const R: usize>(pub [f64; R]);

impl<const R: usize> Amounts<R> {
    pub const ZERO: Self = Self([0.0; R]);

    pub fn needs(needs: &[u64]) -> Self {
        Self(from_fn(|r| needs.get(r).map_or(0.0, |&need| need as f64)))
    }

    pub fn capacity(limits: &[Option<u64>]) -> Self {
        Self(from_fn(|r| limits.get(r).copied().flatten().map_or(UNLIMITED, |limit| limit as f64)))
    }

    pub fn map(self, change: impl Fn(f64) -> f64) -> Self {
        Self(from_fn(|r| change(self.0[r])))
    }

    pub fn zip(self, other: Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self(from_fn(|r| combine(self.0[r], other.0[r])))
    }

    pub fn total(self) -> f64 {
        self.0.iter().sum()
    }

    pub fn dot(self, other: Self) -> f64 {
        self.zip(other, |a, b| a * b).total()
    }

    pub fn fits(self, room: Self) -> bool {
        (0..R).fold(true, |fits, r| fits & (self.0[r] <= room.0[r]))
    }

    /// One over each amount, and zero where there is none or no limit.
    pub fn reciprocal(self) -> Self {
        self.map(|amount| if amount > 0.0 && amount < UNLIMITED { 1.0 / amount } else { 0.0 })
    }
}

impl<const R: usize> Add for Amounts<R> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, |a, b| a + b)
    }
}

impl<const R: usize> Sub for Amounts<R> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, |a, b| a - b)
    }
}

impl<const R: usize> AddAssign for Amounts<R> {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<const R: usize> SubAssign for Amounts<R> {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl<const R: usize> std::iter::Sum for Amounts<R> {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}
