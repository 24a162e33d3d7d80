//! What one gate is asked to hold for.

use std::path::PathBuf;

use insitu_gate::{Control, State, Terms};
use insitu_model::{Address, Block, WriteValues};

use super::Gates;
use crate::Error;

#[derive(Clone, Debug)]
pub struct HoldOrder {
    pub system: String,
    pub component: String,
    /// Where this instance's gate must answer.
    pub address: Address,
    pub block: Block,
    pub folder: PathBuf,
    pub version: Option<String>,
    /// How many instances of the component the test holds, on all nodes.
    pub instances: usize,
    pub unmarked: Vec<WriteValues>,
}

impl HoldOrder {
    pub(crate) async fn prepare(&self, gates: &Gates) -> Result<(), Error> {
        let (gate, terms) = self.resolve(gates).await?;
        gate.prepare(terms).await.map_err(Error::gate(&self.component))
    }

    pub(super) async fn resolve(&self, gates: &Gates) -> Result<(Control, Terms), Error> {
        let gate = gates.at(&self.component, &self.address).await?;
        let block = self.block.clone();
        let (max_hold, overtime) = (*block.planned_hold(), block.overtime(self.instances));
        let state = block.state.unwrap_or_default();
        let terms = Terms {
            system: self.system.clone(),
            snapshot: block.snapshot,
            restore: block.restore,
            state: State { files: state.files, command: state.command },
            settle: *block.settle.unwrap_or_default(),
            hold: block.hold,
            release: block.release,
            folder: self.folder.clone(),
            version: self.version.clone(),
            unmarked: self.unmarked.clone(),
            max_hold,
            overtime,
            siblings: self.instances > 1,
            remote_siblings: gates.of(&self.component).await.len() < self.instances,
        };
        Ok((gate, terms))
    }
}
