//! The systems under test: chains of notes services, each isolated in its own way.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Technique {
    Tag,
    Copy,
    Container,
    /// With a branch of PostgreSQL for its store.
    Twin,
    Block,
}

/// A component. Its instances share one state, and it calls the next one's first instance.
pub struct Stage {
    pub name: &'static str,
    pub technique: Technique,
    pub instances: usize,
    pub gated: bool,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub name: &'static str,
    pub stages: &'static [Stage],
    /// A second agent runs the copy, or drives the second instance's gate.
    pub agents: usize,
}

/// A stage and one of its instances.
pub type Place = (usize, usize);

const fn open(name: &'static str, technique: Technique, instances: usize) -> Stage {
    Stage { name, technique, instances, gated: false }
}

const fn gated(name: &'static str, technique: Technique, instances: usize) -> Stage {
    Stage { name, technique, instances, gated: true }
}

const fn shape(name: &'static str, agents: usize, stages: &'static [Stage]) -> Shape {
    Shape { name, stages, agents }
}

const FRONT: Stage = open("front", Technique::Tag, 1);
pub const TAG: Shape = shape("tag", 1, &[gated("web", Technique::Tag, 1)]);
pub const BLOCK: Shape = shape("block", 1, &[gated("web", Technique::Block, 1)]);
pub const CONTAINER: Shape =
    shape("container", 1, &[open("web", Technique::Container, 1), open("back", Technique::Tag, 1)]);
pub const TWIN: Shape =
    shape("twin", 1, &[gated("web", Technique::Twin, 1), gated("back", Technique::Tag, 1)]);
pub const OF_PROCESSES: &[Shape] = &[
    TAG,
    BLOCK,
    shape("duplicate", 1, &[open("web", Technique::Copy, 2)]),
    shape("diverted", 1, &[FRONT, gated("back", Technique::Copy, 2)]),
    shape("remote-copy", 2, &[FRONT, gated("back", Technique::Copy, 1)]),
    shape("siblings", 2, &[FRONT, gated("back", Technique::Block, 2)]),
    shape(
        "mixed",
        1,
        &[
            FRONT,
            gated("second", Technique::Copy, 1),
            gated("third", Technique::Block, 1),
            gated("last", Technique::Block, 1),
        ],
    ),
];

impl Shape {
    pub fn has(&self, technique: Technique) -> bool {
        self.stages.iter().any(|stage| stage.technique == technique)
    }

    pub fn places(&self) -> impl Iterator<Item = Place> + use<> {
        let instances =
            |(index, stage): (usize, &Stage)| std::iter::repeat(index).zip(0..stage.instances);
        self.stages.iter().enumerate().flat_map(instances)
    }

    pub fn is_blocked(&self, stage: usize) -> bool {
        self.stages[stage].technique == Technique::Block
    }

    /// The instances that a request passes if it enters here.
    pub fn path(&self, entry: Place) -> impl Iterator<Item = Place> + use<> {
        [entry].into_iter().chain((entry.0 + 1..self.stages.len()).map(|stage| (stage, 0)))
    }
}

impl Stage {
    /// The name of the service that is meant to take the test's writes.
    pub fn tested_name(&self) -> String {
        match self.technique {
            Technique::Tag | Technique::Block => self.name.into(),
            Technique::Copy | Technique::Container | Technique::Twin => {
                format!("copy-of-{}", self.name)
            }
        }
    }
}
