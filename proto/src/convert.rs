//! Between wire messages and the model.

use std::collections::HashMap;

use insitu_model::{GateStatus, Resources, Role, RunId, TestFile};
use serde::{Serialize, de::DeserializeOwned};
use tonic::Status;

use crate::v1::{Gate, Json, Reading, RunName, Submission};

pub fn to_json(value: &impl Serialize) -> Result<Vec<u8>, Status> {
    serde_json::to_vec(value).map_err(|error| Status::internal(error.to_string()))
}

pub fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T, Status> {
    serde_json::from_slice(json).map_err(|error| Status::invalid_argument(error.to_string()))
}

impl Json {
    pub fn of(value: &impl Serialize) -> Result<Self, Status> {
        to_json(value).map(|json| Self { json })
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Status> {
        from_json(&self.json)
    }
}

impl From<RunId> for RunName {
    fn from(id: RunId) -> Self {
        Self { id: id.into() }
    }
}

impl Submission {
    /// The files that one part of a test needs on its node.
    pub fn files_of(&self, test: &str, role: &Role) -> Vec<TestFile> {
        let list = match role {
            Role::Copy(component) => self.copy_files.get(component),
            Role::Tester | Role::Parallel(_) => self.test_files.get(test),
        };
        list.map(|list| list.files.clone()).unwrap_or_default()
    }

    /// Equal submissions give equal bytes, which their encoding does not, as maps have no order.
    pub fn canonical_bytes(mut self) -> Vec<u8> {
        let files = [&mut self.test_files, &mut self.copy_files]
            .map(|files| std::collections::BTreeMap::from_iter(std::mem::take(files)));
        let mut bytes = prost::Message::encode_to_vec(&self);
        // Concatenated messages decode as one, with their maps joined.
        for (is_of_test, files) in [true, false].into_iter().zip(files) {
            for entry in files {
                let mut one = Self::default();
                *(if is_of_test { &mut one.test_files } else { &mut one.copy_files }) =
                    [entry].into();
                bytes.extend(prost::Message::encode_to_vec(&one));
            }
        }
        bytes
    }
}

impl Reading {
    pub fn total(&self) -> Resources {
        resources(&self.total)
    }

    pub fn free(&self) -> Resources {
        resources(&self.free)
    }

    /// What is free of the resources that can run out. On mains power, battery cannot.
    pub fn scarce(&self) -> Resources {
        let is_scarce = |name: &str| !(self.on_mains && name == insitu_model::BATTERY);
        self.free
            .iter()
            .filter(|(name, _)| is_scarce(name))
            .map(|(name, &free)| (name, free))
            .collect()
    }
}

fn resources(amounts: &HashMap<String, u64>) -> Resources {
    amounts.iter().map(|(name, &amount)| (name, amount)).collect()
}

impl From<Gate> for GateStatus {
    fn from(Gate { id, component, port, dirty, system, marks_json }: Gate) -> Self {
        let marks = serde_json::from_slice(&marks_json).unwrap_or_default();
        Self { id, component, port: u16::try_from(port).unwrap_or(0), dirty, system, marks }
    }
}
