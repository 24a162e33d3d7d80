//! The testers that a node could take, ranked by value for size.

use crate::amounts::Amounts;

/// Tries at weighing the resources against each other, before the search.
const WEIGHINGS: usize = 2;
/// Fewer offers than this are searched more quickly than they are weighed again.
const MIN_OFFERS_TO_WEIGH: usize = 12;

#[derive(Clone, Copy)]
pub(super) struct Offer<const R: usize> {
    pub pair: u32,
    pub value: f64,
    pub needs: Amounts<R>,
    /// All its needs as one number. Set by [`weigh`].
    pub size: f64,
}

impl<const R: usize> Offer<R> {
    /// If so, a load that passes over this offer has no use for `other`.
    pub fn dominates(&self, other: &Self) -> bool {
        self.needs.fits(other.needs) & (other.value <= self.value)
    }
}

/// Gives each offer a size and sorts the best first. Returns what a unit of each resource adds to a size.
pub(super) fn weigh<const R: usize>(
    offers: &mut [Offer<R>],
    demand: Amounts<R>,
    room: Amounts<R>,
    weights: &mut Amounts<R>,
    steps: &mut u64,
) -> Amounts<R> {
    let shares = demand.zip(room, |demand, room| if demand > room { 1.0 / room } else { 0.0 });
    let weighings = if R == 1 || offers.len() < MIN_OFFERS_TO_WEIGH { 1 } else { WEIGHINGS };
    let mut scarcity = Amounts::ZERO;
    for _ in 0..weighings {
        scarcity = weights.zip(shares, |weight, share| weight * share);
        offers.iter_mut().for_each(|offer| offer.size = offer.needs.dot(scarcity));
        // The bits of a float that is not negative sort as it does.
        offers.sort_by_key(|offer| (offer.size / offer.value).to_bits());
        *steps += 3 * offers.len() as u64;
        reweigh(weights, offers, room.dot(scarcity), shares);
    }
    scarcity
}

/// The most that `space` holds if the last offer can be cut, and that offer's value for a unit of size.
pub(super) fn fractional<const R: usize>(offers: &[Offer<R>], mut space: f64) -> (f64, f64) {
    let mut value = 0.0;
    for offer in offers {
        if offer.size > space {
            let rate = offer.value / offer.size;
            return (value + rate * space, rate);
        }
        space -= offer.size;
        value += offer.value;
    }
    (value, 0.0)
}

/// Shifts weight to the resources that the fractional load overdraws.
fn reweigh<const R: usize>(
    weights: &mut Amounts<R>,
    offers: &[Offer<R>],
    mut space: f64,
    shares: Amounts<R>,
) {
    let mut used = Amounts::ZERO;
    for offer in offers {
        let part = if offer.size > space { space / offer.size } else { 1.0 };
        used += offer.needs.map(|need| need * part);
        space -= offer.size;
        if space <= 0.0 {
            break;
        }
    }
    let drawn = used.zip(shares, |used, share| (used * share).powi(3).clamp(0.7, 1.4));
    let shifted = weights.zip(drawn, |weight, drawn| weight * drawn);
    *weights = shifted.map(|weight| (weight / shifted.total()).max(0.01));
}
