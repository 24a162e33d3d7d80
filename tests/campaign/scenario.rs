//! What goes wrong in each trial.

use std::{collections::HashMap, fmt};

use fastrand::Rng;

use crate::shape::{Place, Shape, Technique};

/// In the order in which a test goes through them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Dispatch,
    CopyStart,
    Seed,
    Drain,
    Snapshot,
    BeforeWrite,
    WriteInside,
    AfterWrite,
    TestDrain,
    Restore,
    Restored,
    Released,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Victim {
    Agent(usize),
    Coordinator,
    /// `insitu run` with its own coordinator and agent inside.
    EmbeddedRun,
    Tester,
    Copy,
    Gate(Place),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blow {
    Kill,
    Pause,
}

#[derive(Clone, Copy, Debug)]
pub struct Strike {
    pub blow: Blow,
    pub victim: Victim,
    pub phase: Phase,
    /// Whether the victim stays away until holds have expired and its peers have given it up.
    pub long: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    Nothing,
    TwoRuns,
    /// A test write is still in the server at the test's timeout, and lands only after the run.
    WriteOutlastsRun,
    /// The same, but it lands while the gate waits for it.
    WriteEndsInDrain,
    SnapshotFails,
    SnapshotHangs,
    SlowRestore,
    /// Each attempt fails before it has changed anything.
    RestoreFails,
    /// The first attempt fails with the state half written.
    RestoreFailsOnce,
    /// Each attempt does. An operator then restores the snapshot and clears the mark.
    RestoreDamages,
    RestoreDoesNothing,
    /// It stands still, with the state half written, until well past `max_hold`.
    RestoreOverruns,
    /// The service answers, and stores 50 ms later.
    WriteBehind,
    /// Something writes to the service all the time, past its gate.
    OtherWriter,
    /// Business goes straight to the service while its gate is dead.
    ServedBesideGate,
    /// The service hangs up on a test write, and stores it after the run.
    HangUpThenWrite,
    /// A business request that ends while the gate waits for it.
    SlowRequest,
    /// One that outlasts the run.
    StuckRequest,
    OpenStream,
    StalledUpload,
    /// The test-aware service has a new version, which drops the tag on every call.
    DropsTag,
    /// It drops it on every second write, and passes the probe.
    DropsTagSometimes,
    /// It passes the tag on, and a worker then sends the data again without it.
    DropsTagLater,
    StopsBeingAware,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Strike(Strike),
    Mishap(Mishap),
}

/// A false declaration, which the ledger must expose.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lie {
    /// The service echoes the tag, and does not keep its data apart.
    TestAware,
    /// Beside another writer, `state` names a file that is not the state.
    State,
}

#[derive(Clone, Copy)]
pub struct Scenario {
    pub shape: Shape,
    pub fault: Fault,
    /// A second fault, beside a strike.
    pub also: Option<Mishap>,
    /// The stage at which the phase is awaited or the mishap occurs.
    pub target: usize,
    pub embedded: bool,
    pub runs: usize,
    /// The test expects what the system does not do, so it must never pass.
    pub expects_wrongly: bool,
    pub lie: Option<Lie>,
}

impl Scenario {
    pub fn with_mishap(shape: Shape, mishap: Mishap) -> Self {
        Self {
            shape,
            fault: Fault::Mishap(mishap),
            also: None,
            target: shape.stages.len() - 1,
            embedded: true,
            runs: if mishap == Mishap::TwoRuns { 2 } else { 1 },
            expects_wrongly: false,
            lie: None,
        }
    }

    pub fn strike(&self) -> Option<Strike> {
        if let Fault::Strike(strike) = self.fault { Some(strike) } else { None }
    }

    pub fn mishap(&self) -> Option<Mishap> {
        if let Fault::Mishap(mishap) = self.fault { Some(mishap) } else { None }
    }

    pub fn has(&self, mishap: Mishap) -> bool {
        [self.mishap(), self.also].contains(&Some(mishap))
    }

    /// The phase in which the trial steps in.
    pub fn phase(&self) -> Option<Phase> {
        match self.fault {
            Fault::Strike(strike) => Some(strike.phase),
            Fault::Mishap(mishap) => match mishap {
                Mishap::Nothing
                | Mishap::WriteBehind
                | Mishap::OtherWriter
                | Mishap::ServedBesideGate
                | Mishap::OpenStream
                | Mishap::DropsTag
                | Mishap::DropsTagSometimes
                | Mishap::DropsTagLater
                | Mishap::StopsBeingAware
                | Mishap::StalledUpload => None,
                Mishap::TwoRuns | Mishap::WriteOutlastsRun | Mishap::HangUpThenWrite => {
                    Some(Phase::WriteInside)
                }
                Mishap::WriteEndsInDrain => Some(Phase::TestDrain),
                Mishap::SnapshotFails | Mishap::SnapshotHangs => Some(Phase::Snapshot),
                Mishap::SlowRestore
                | Mishap::RestoreFails
                | Mishap::RestoreFailsOnce
                | Mishap::RestoreDamages
                | Mishap::RestoreDoesNothing
                | Mishap::RestoreOverruns => Some(Phase::Restore),
                Mishap::SlowRequest | Mishap::StuckRequest => Some(Phase::Drain),
            },
        }
    }

    /// The fault without its time and place.
    pub fn kind(&self) -> String {
        if let Some(also) = self.also {
            return format!("a strike and {also:?}");
        }
        match self.fault {
            Fault::Mishap(mishap) => format!("{mishap:?}"),
            Fault::Strike(Strike { blow, victim, .. }) => {
                let kind = format!("{blow:?} {victim:?}");
                kind.split('(').next().unwrap().to_owned()
            }
        }
    }

    /// Lets the seed choose what the list of faults leaves open.
    fn drawn(shape: Shape, fault: Fault, embedded: bool, rng: &mut Rng) -> Self {
        let mut scenario = match fault {
            Fault::Mishap(mishap) => Self::with_mishap(shape, mishap),
            Fault::Strike(strike) => {
                // With two runs, nobody could tell whose tester, copy or process had been struck.
                let is_shared = matches!(
                    strike.victim,
                    Victim::Agent(_) | Victim::Coordinator | Victim::Gate(_)
                );
                let runs = if is_shared && rng.u8(..6) == 0 { 2 } else { 1 };
                let fault = Fault::Strike(Strike { long: rng.u8(..3) == 0, ..strike });
                Self { fault, runs, ..Self::with_mishap(shape, Mishap::Nothing) }
            }
        };
        let blocked: Vec<_> =
            (0..shape.stages.len()).filter(|&stage| shape.is_blocked(stage)).collect();
        scenario.target = rng.choice(blocked).unwrap_or(scenario.target);
        Self { embedded, expects_wrongly: rng.u8(..6) == 0, ..scenario }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.shape.name)?;
        match self.fault {
            Fault::Mishap(mishap) => write!(f, "{mishap:?}")?,
            Fault::Strike(Strike { blow, victim, phase, long }) => {
                write!(
                    f,
                    "{blow:?} {victim:?} {} in {phase:?}",
                    if long { "for long" } else { "briefly" }
                )?;
            }
        }
        let (target, mode) = (
            self.shape.stages[self.target].name,
            if self.embedded { "embedded" } else { "served" },
        );
        if let Some(also) = self.also {
            write!(f, " and {also:?}")?;
        }
        write!(f, " at {target}, {} {mode}", self.runs)?;
        f.write_str(if self.expects_wrongly { ", must not pass" } else { "" })
    }
}

fn phases(shape: Shape) -> Vec<Phase> {
    use Phase::*;
    let mut phases = vec![Dispatch, BeforeWrite, WriteInside, AfterWrite];
    for (technique, more) in [
        (Technique::Copy, &[CopyStart, Seed][..]),
        (Technique::Twin, &[CopyStart, Seed]),
        (Technique::Container, &[Seed]),
        (Technique::Block, &[Drain, Snapshot, TestDrain, Restore, Restored, Released]),
    ] {
        phases.extend(more.iter().filter(|_| shape.has(technique)));
    }
    phases
}

fn victims(shape: Shape, phase: Phase) -> Vec<Victim> {
    let mut victims = vec![Victim::Coordinator, Victim::EmbeddedRun];
    victims.extend((0..shape.agents).map(Victim::Agent));
    victims.extend(shape.places().filter(|place| shape.stages[place.0].gated).map(Victim::Gate));
    // In other phases the tester is a part of its agent, and the copy is not there.
    victims
        .extend(matches!(phase, Phase::BeforeWrite | Phase::AfterWrite).then_some(Victim::Tester));
    let has_copy =
        [Technique::Copy, Technique::Container, Technique::Twin].iter().any(|&it| shape.has(it));
    victims.extend(
        (has_copy && !matches!(phase, Phase::Dispatch | Phase::Released)).then_some(Victim::Copy),
    );
    victims
}

fn mishaps(shape: Shape) -> Vec<Mishap> {
    use Mishap::*;
    let mut mishaps = vec![Nothing, TwoRuns, WriteOutlastsRun];
    if shape.stages[0].technique == Technique::Tag {
        mishaps.push(StopsBeingAware);
        let drops = [DropsTag, DropsTagSometimes, DropsTagLater];
        mishaps.extend(drops.into_iter().filter(|_| shape.stages.len() > 1));
    }
    if shape.has(Technique::Block) {
        mishaps.extend([WriteEndsInDrain, SnapshotFails, SnapshotHangs, SlowRestore, RestoreFails]);
        mishaps.extend([RestoreFailsOnce, RestoreDamages, RestoreDoesNothing, RestoreOverruns]);
        mishaps.extend([SlowRequest, StuckRequest, OpenStream, StalledUpload]);
        mishaps.extend([WriteBehind, OtherWriter, HangUpThenWrite]);
    }
    mishaps
}

/// The faults that are paired with this strike.
fn second_faults(shape: Shape, Strike { blow, victim, phase, .. }: Strike) -> Vec<Mishap> {
    use Mishap::*;
    let mut faults = match phase {
        _ if !shape.has(Technique::Block) || matches!(victim, Victim::Tester | Victim::Copy) => {
            return Vec::new();
        }
        Phase::Restore => vec![RestoreOverruns, RestoreFailsOnce, RestoreDamages],
        Phase::Snapshot | Phase::AfterWrite => vec![WriteBehind],
        _ => Vec::new(),
    };
    // A live sibling would restore over writes that it cannot tell from the test's.
    let is_lone_gate = matches!(victim, Victim::Gate((stage, _)) if shape.is_blocked(stage) && shape.stages.len() == 1);
    if is_lone_gate && blow == Blow::Kill && matches!(phase, Phase::AfterWrite | Phase::WriteInside)
    {
        faults.push(ServedBesideGate);
    }
    faults
}

/// Every fault that can occur in these shapes, once. Each kind comes before any comes again.
pub fn round(shapes: &[Shape], rng: &mut Rng) -> Vec<Scenario> {
    let mut all = Vec::new();
    for &shape in shapes {
        for phase in phases(shape) {
            for victim in victims(shape, phase) {
                for blow in [Blow::Kill, Blow::Pause] {
                    let embedded = match victim {
                        Victim::EmbeddedRun => true,
                        Victim::Agent(_) | Victim::Coordinator => false,
                        _ => shape.agents == 1 && rng.bool(),
                    };
                    let strike = Strike { blow, victim, phase, long: false };
                    let mut draw = || Scenario::drawn(shape, Fault::Strike(strike), embedded, rng);
                    all.push(draw());
                    let pairs = second_faults(shape, strike).into_iter();
                    all.extend(pairs.map(|also| Scenario { also: Some(also), runs: 1, ..draw() }));
                }
            }
        }
        for mishap in mishaps(shape) {
            all.extend(
                [true, false]
                    .map(|embedded| Scenario::drawn(shape, Fault::Mishap(mishap), embedded, rng)),
            );
        }
    }
    rng.shuffle(&mut all);
    let mut seen = HashMap::<String, usize>::new();
    let mut rank = |scenario: &Scenario| {
        *seen.entry(scenario.kind()).and_modify(|count| *count += 1).or_default()
    };
    let mut ranked: Vec<_> = all.into_iter().map(|scenario| (rank(&scenario), scenario)).collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, scenario)| scenario).collect()
}
