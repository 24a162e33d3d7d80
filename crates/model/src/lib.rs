//! What a system, a test, a plan and a verdict are.
//!
//! Nothing here is async or touches the network.

mod address;
mod behaviour;
mod block;
mod component;
mod coverage;
mod details;
mod duplicate;
mod ids;
mod invalid;
mod learned;
mod mark;
mod node;
mod outcome;
mod period;
mod plan;
mod problem;
mod proof;
mod reaction;
mod residue;
mod resources;
mod review;
mod rule;
mod run;
mod sample;
mod secrets;
pub mod step;
mod system;
pub mod tag;
mod template;
mod test;
mod test_file;
mod text_form;
mod traffic;
mod trigger;
mod usage;
mod validate;
mod verdict;
mod watch;

pub use address::{Address, HostName, named_address};
pub use behaviour::{Event, Expressions, Model, Transition};
pub use block::{Block, BlockState};
pub use component::{BuiltInTest, Component, Instance, Technique};
pub use coverage::{CallPath, Coverage, CoverageGoal, PathEvidence, PathLength, Percent};
pub use details::*;
pub use duplicate::*;
pub use ids::{RunId, Token};
pub use invalid::Invalid;
pub use learned::{Fingerprint, Learned};
pub use mark::{Loss, Mark, MarkKind};
pub use node::{GateStatus, NodeState, NodeStatus};
pub use outcome::*;
pub use period::Period;
pub use plan::{
    GateUse, Lock, LockMode, Part, Plan, PlannedTest, Role, Route, Selection, Skipped, untested,
};
pub use problem::{Checker, Problem, some_of, suggest};
pub use proof::{Echo, Proof, TagProbe};
pub use reaction::{OnFail, Webhook};
pub use resources::{BATTERY, CPU, DISK, KeepFree, MEMORY, Needs, Resources, show_amount};
pub use review::{AgreedTest, Decision, Review, ReviewPolicy};
pub use rule::Rule;
pub use run::{Run, RunEvent, RunFilter, Subject, TestResult, label};
pub use sample::{Level, Levels, MEASURED, Sample, Span};
pub use secrets::{Environment, SecretError, Secrets};
pub use system::{Definition, NodeLink, NodeSettings, System};
pub use template::{Piece, TEMPLATE, Template};
pub use test::*;
pub use test_file::TestFile;
pub use traffic::{GateView, TrafficCounts};
pub use trigger::*;
pub use usage::Usage;
pub use verdict::Verdict;
pub use watch::{ComposeService, VersionEndpoint, Watch, Workload, WorkloadKind};
