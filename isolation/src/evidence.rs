//! What a node can tell about a test once its isolation is undone.

use std::time::Duration;

use insitu_gate::Witness;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Evidence {
    /// One for each component with a copy or a proven gate on this node.
    pub witnessed: Vec<Sighting>,
    pub holds: Vec<HoldReport>,
    /// Components in which test data may remain, and why.
    pub dirty: Vec<(String, String)>,
    /// Why the test's own verdict cannot be trusted: a gate or a copy was lost on the way.
    pub broken: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sighting {
    pub component: String,
    /// The test's requests that arrived. For a process or a container, the connections that carried any.
    pub tagged: u64,
    /// Requests without a token that its gates saw meanwhile.
    pub untagged: u64,
    /// The test's requests that its gates refused.
    pub refused: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HoldReport {
    pub component: String,
    /// How long business traffic waited.
    pub held: Duration,
    /// The gate ended the test because `max_hold` was near.
    pub expired: bool,
}

impl Evidence {
    pub(crate) fn sighting(&mut self, component: &str) -> &mut Sighting {
        let known = self.witnessed.iter().position(|one| one.component == component);
        let index = known.unwrap_or_else(|| {
            self.witnessed.push(Sighting { component: component.into(), ..Sighting::default() });
            self.witnessed.len() - 1
        });
        &mut self.witnessed[index]
    }

    pub(crate) fn add_witness(&mut self, component: &str, witness: Witness) {
        let sighting = self.sighting(component);
        sighting.tagged += witness.tagged;
        sighting.untagged += witness.untagged;
        sighting.refused += witness.refused;
    }
}
