use std::path::PathBuf;

use insitu_model::Period;
use insitu_placement::Settings;

use super::Global;
use crate::{
    exit::{Exit, Failure},
    process::Finished,
    report::{self, Table},
};

#[derive(clap::Args)]
pub struct Args {
    /// The problem, in JSON or YAML
    #[arg(value_name = "FILE")]
    problem: PathBuf,
    #[arg(long, default_value = "1s")]
    time_limit: Period,
}

pub fn execute(args: Args, global: &Global) -> Finished {
    let bad = |error: &dyn std::fmt::Display| {
        Failure::input(format!("{}: {error}", args.problem.display()))
    };
    let text = std::fs::read_to_string(&args.problem).map_err(|error| bad(&error))?;
    let problem = insitu_placement::file::parse(&text).map_err(|error| bad(&error))?;
    let settings = Settings { time_limit: Some(*args.time_limit), ..Settings::default() };
    let answer = problem.solve(&settings).map_err(|error| bad(&error))?;
    report::print(global, &answer, || {
        let mut table = Table::new(["TESTER", "NODE"]);
        answer
            .assignment
            .iter()
            .for_each(|(tester, node)| table.row([tester.clone(), node.clone()]));
        format!("{table}\nprofit {}\n", answer.profit)
    })?;
    Ok(Exit::Pass)
}
