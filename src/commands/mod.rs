//! One module for each command.

mod agent;
mod apply;
mod approve;
mod audit;
mod authority;
mod backup;
mod check;
mod clear;
mod completions;
mod console;
mod coordinator;
mod discover;
mod drain;
mod gate;
mod generate;
mod init;
mod nodes;
mod place;
mod plan;
mod record;
mod revoke;
mod run;
mod runs;
mod schema;
mod security;
mod stop;
mod token;

use std::path::PathBuf;

use clap::Subcommand;
use insitu_config::Loaded;
use insitu_model::{CoverageGoal, PathLength, Percent, Period, Selection};
use insitu_proto::Coordinators;

use crate::{
    exit::{Exit, Failure},
    models,
    process::{Finished, LogFormat, on_one_thread},
};

const DEFAULT_FILE: &str = "insitu.yaml";

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Global {
    /// The system file
    #[arg(short, long, global = true, default_value = DEFAULT_FILE)]
    pub file: PathBuf,
    /// A running coordinator, or several with commas. Without one, insitu starts a coordinator and an agent inside itself
    #[arg(long, global = true, env = "INSITU_COORDINATOR", value_name = "URL")]
    coordinator: Option<String>,
    /// How long to wait for a coordinator that is starting
    #[arg(
        long,
        global = true,
        env = "INSITU_CONNECT_TIMEOUT",
        value_name = "TIME",
        default_value = "10s"
    )]
    pub connect_timeout: Period,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// The form of the logs on standard error
    #[arg(
        long,
        global = true,
        env = "INSITU_LOG_FORMAT",
        value_name = "FORM",
        default_value = "text",
        ignore_case = true
    )]
    pub log_format: LogFormat,
}

impl Global {
    /// An empty value counts as none, as it does for other variables.
    pub fn coordinator(&self) -> Result<Option<Coordinators>, Failure> {
        self.coordinator
            .as_deref()
            .filter(|url| !url.is_empty())
            .map(str::parse)
            .transpose()
            .map_err(Failure::input)
    }

    /// For a command that makes no sense embedded.
    pub fn running_coordinator(&self) -> Result<Coordinators, Failure> {
        self.coordinator()?.ok_or_else(|| {
            Failure::input("this needs a running coordinator: start `insitu coordinator`, then give its address with --coordinator or INSITU_COORDINATOR")
        })
    }

    /// With the tests of its models. If `strict`, these must cover all that the models have.
    pub fn load(&self, strict: bool) -> Result<Loaded, Failure> {
        let Loaded { system, sources } = insitu_config::load(&self.file)?;
        let (system, is_covered) = models::complete(system, &sources)?;
        if strict && !is_covered {
            let message = "a part of a model has no test, which --strict does not allow".into();
            return Err(Failure { exit: Exit::Inconclusive, message });
        }
        let loaded = Loaded { system, sources };
        insitu_lint::refuse_unsafe(&loaded)?;
        Ok(loaded)
    }
}

#[derive(clap::Args)]
pub struct SelectionArgs {
    /// A component that changed. Without this, everything is tested
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    changed: Vec<String>,
    /// Only this test
    #[arg(long = "test", value_name = "NAME")]
    tests: Vec<String>,
    /// An affected component that no test covers makes the run inconc
    #[arg(long)]
    strict: bool,
    /// Count call paths of up to this many calls. Default: the system file's, or else 2
    #[arg(long, value_name = "CALLS")]
    path_length: Option<PathLength>,
    /// The run is inconc if its tests declare a smaller share of the call paths, such as 80%
    #[arg(long, value_name = "SHARE")]
    min_declared: Option<Percent>,
    /// The run is inconc if gates and copies witness a smaller share of the call paths
    #[arg(long, value_name = "SHARE")]
    min_witnessed: Option<Percent>,
}

impl From<SelectionArgs> for Selection {
    fn from(args: SelectionArgs) -> Self {
        let SelectionArgs { changed, tests, strict, path_length, min_declared, min_witnessed } =
            args;
        let coverage = CoverageGoal { path_length, min_declared, min_witnessed };
        Self { changed, tests, strict, coverage, ..Self::default() }
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a starter system file, or derive one from Compose or Kubernetes
    Init(init::Args),
    /// Watch which component connects to which. Without a system file, draft one from what is listening
    Discover(discover::Args),
    /// Validate the system file, review its tests, and show what tests that write would need
    Check,
    /// Write out the tests that a component's model gives
    Generate(generate::Args),
    /// Write tests from the business traffic at a component's gate
    Record(record::Args),
    /// Print the JSON Schema of the system file, for completion in editors
    Schema,
    /// Show which tests would run, where, and how isolated. Touches nothing
    Plan(plan::Args),
    /// Plan, run, and wait for the verdict
    Run(run::Args),
    /// Store the system file, and retest what differs from the last state that passed
    Apply(apply::Args),
    /// List past and current runs, or show one
    Runs(runs::Args),
    /// Stop a run and undo its isolation
    Stop(stop::Args),
    /// Release or reject a plan that is held for review
    Approve(approve::Args),
    /// Lift a component's marks: dirty, lost tag or undeclared call
    Clear(clear::Args),
    /// Show each node's measured, reserved and free resources
    Nodes(nodes::Args),
    /// End the tests on a node, and send it no more
    Drain(drain::Args),
    /// Print a link that signs you in to the web console
    Console,
    /// Print a script of completions for a shell
    Completions(completions::Args),
    /// Make, list and revoke tokens
    #[command(subcommand)]
    Token(token::Action),
    /// List the nodes that have joined or were revoked
    Members,
    /// Turn a node's agent away, now and from now on
    Revoke(revoke::Args),
    /// Show or replace the coordinator's certificate authority
    #[command(subcommand)]
    Authority(authority::Action),
    /// Show who did what, newest first
    Audit(audit::Args),
    /// Copy the store to a new file, while it is in use
    Backup(backup::Args),
    /// Fill an empty store from a backup
    Restore(backup::Args),
    /// Solve a placement problem from a file
    Place(place::Args),
    /// Serve agents and clients
    Coordinator(coordinator::Args),
    /// Measure this node and run tests on it
    Agent(agent::Args),
    /// Proxy a component, so that tests can hold or divert its traffic
    Gate(gate::Args),
}

impl Command {
    pub fn execute(self, global: &Global) -> Finished {
        match self {
            Self::Init(args) => init::execute(args, global),
            Self::Discover(args) => on_one_thread(discover::execute(args, global)),
            Self::Check => check::execute(global),
            Self::Generate(args) => generate::execute(args, global),
            Self::Record(args) => on_one_thread(record::execute(args, global)),
            Self::Schema => schema::execute(global),
            Self::Plan(args) => on_one_thread(plan::execute(args, global)),
            Self::Run(args) => on_one_thread(run::execute(args, global)),
            Self::Apply(args) => on_one_thread(apply::execute(args, global)),
            Self::Runs(args) => on_one_thread(runs::execute(args, global)),
            Self::Stop(args) => on_one_thread(stop::execute(args, global)),
            Self::Clear(args) => on_one_thread(clear::execute(args, global)),
            Self::Approve(args) => on_one_thread(approve::execute(args, global)),
            Self::Nodes(args) => on_one_thread(nodes::execute(args, global)),
            Self::Drain(args) => on_one_thread(drain::execute(args, global)),
            Self::Console => on_one_thread(console::execute(global)),
            Self::Completions(args) => completions::execute(args, global),
            Self::Token(action) => on_one_thread(token::execute(action, global)),
            Self::Members => on_one_thread(revoke::list_members(global)),
            Self::Revoke(args) => on_one_thread(revoke::execute(args, global)),
            Self::Authority(action) => on_one_thread(authority::execute(action, global)),
            Self::Audit(args) => on_one_thread(audit::execute(args, global)),
            Self::Backup(args) => on_one_thread(backup::back_up(args, global)),
            Self::Restore(args) => on_one_thread(backup::restore(args, global)),
            Self::Place(args) => place::execute(args, global),
            Self::Coordinator(args) => on_one_thread(coordinator::execute(args)),
            Self::Agent(args) => on_one_thread(agent::execute(args, global)),
            Self::Gate(args) => on_one_thread(gate::execute(args)),
        }
    }
}
