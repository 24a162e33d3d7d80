use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use insitu_model::Period;
use insitu_placement::{
    Error, Settings, Solver,
    file::{self, Answer, Status},
};

use super::Global;
use crate::{
    exit::{Exit, Failure},
    process::Finished,
    report::{self, Table},
};

const MAX_MEBIBYTES: u64 = 256;

#[derive(clap::Args)]
pub struct Args {
    /// The problem, in JSON or YAML. `-` reads standard input
    #[arg(value_name = "FILE")]
    problem: PathBuf,
    /// Stop after this long [default: 1s, or no limit with --work]
    #[arg(long, value_name = "TIME")]
    time_limit: Option<Period>,
    /// Stop after this many steps, about 100 million to the second. The answer is then repeatable
    #[arg(long, value_name = "STEPS")]
    work: Option<u64>,
    /// Where the random choices start
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many searches run side by side
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=64))]
    threads: u8,
    #[arg(long, value_enum, default_value_t = Method::Search)]
    solver: Method,
    /// Stop once no more testers can be placed, whatever the profit
    #[arg(long)]
    feasible_only: bool,
    /// Break ties toward the least burdened node, as in cpu=2,memory=1. Replaces the file's weights
    #[arg(long, value_name = "RESOURCE=WEIGHT", value_delimiter = ',', value_parser = weight)]
    weights: Vec<(String, u32)>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Method {
    /// A greedy start, then search, with bounds and proofs
    Search,
    /// The greedy start alone
    Greedy,
    /// The 0/1 model through good_lp, for small problems
    Milp,
}

fn weight(text: &str) -> Result<(String, u32), &'static str> {
    let parsed =
        text.rsplit_once('=').and_then(|(name, weight)| Some((name.into(), weight.parse().ok()?)));
    parsed.ok_or("write a resource and a whole number, like cpu=2")
}

impl Args {
    fn settings(&self) -> Settings {
        let default_limit = Settings::default()
            .time_limit
            .filter(|_| self.work.is_none() || matches!(self.solver, Method::Milp));
        Settings {
            time_limit: self.time_limit.map(|limit| *limit).or(default_limit),
            work: self.work,
            seed: self.seed,
            threads: self.threads.into(),
            solver: match self.solver {
                Method::Search => Solver::Search,
                Method::Greedy => Solver::Greedy,
                Method::Milp => Solver::Milp,
            },
            feasible_only: self.feasible_only,
        }
    }

    fn solve(&self, text: &str) -> Result<Answer, Error> {
        let mut problem = file::parse(text)?;
        if !self.weights.is_empty() {
            problem.set_weights(&self.weights)?;
        }
        problem.solve(&self.settings())
    }
}

pub fn execute(args: Args, global: &Global) -> Finished {
    let source = args.problem.display();
    let text = read(&args.problem).map_err(|error| Failure::input(format!("{source}: {error}")))?;
    let answer = args.solve(&text).map_err(|error| match error {
        Error::Syntax(_) | Error::Invalid { .. } => Failure::input(format!("{source}: {error}")),
        Error::Milp(_) | Error::Rejected(_) => Failure::error(error),
    })?;
    report::print(global, &answer, || describe(&answer))?;
    Ok(Exit::Pass)
}

fn read(path: &Path) -> io::Result<String> {
    let input: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    insitu_config::read_limited(input, MAX_MEBIBYTES)
}

fn describe(answer: &Answer) -> String {
    let Answer { assignment, unplaced, profit, placed_bound, .. } = answer;
    let cell = |name: &str| report::plain(name).replace(['\n', '\t'], " ");
    let mut table = Table::new(["TESTER", "NODE"]);
    assignment.iter().for_each(|(tester, node)| table.row([cell(tester), cell(node)]));
    unplaced.iter().for_each(|tester| table.row([cell(tester), "(unplaced)".into()]));

    let testers = report::counted(assignment.len() + unplaced.len(), "tester");
    let mut summary = format!("placed {} of {testers}", assignment.len());
    if *placed_bound > assignment.len() {
        summary += &format!(" (at most {placed_bound} fit)");
    }
    summary += &format!(", profit {profit}");
    if let Some((bound, gap)) = answer.bound.zip(answer.gap) {
        summary += &format!(", bound {bound}, gap {:.3}%", 100.0 * gap);
    }
    let status = if answer.status == Status::Optimal { "optimal" } else { "feasible" };
    format!("{table}\n{status}: {summary}, in {}\n", report::duration(answer.solve_ms))
}
