use insitu_model::{Loss, Mark, MarkKind, RunId};
use insitu_proto::v1::{BaselineName, ClearRequest};

use super::{DEFAULT_FILE, Global};
use crate::{
    connect::Connection,
    exit::{Exit, Failure},
    process::Finished,
    report,
};

#[derive(clap::Args)]
pub struct Args {
    /// The component, or either end of the hop that lost the tag
    #[arg(value_name = "NAME")]
    component: String,
    /// The system whose marks to lift [default: that of the system file, if there is one]
    #[arg(long, value_name = "NAME")]
    system: Option<String>,
    /// Let requests with the tag of a test that has ended pass as business, instead of dropping them
    #[arg(long)]
    as_business: bool,
    /// Lift no mark, but forget the traffic that `observe` compares with, to accept an intended change
    #[arg(long, conflicts_with = "as_business")]
    baseline: bool,
}

pub async fn execute(args: Args, global: &Global) -> Finished {
    let Args { component, system, as_business, baseline } = args;
    // A file that cannot be read must not pass the choice on: another system's mark would go.
    let has_file = global.file.exists() || global.file.as_os_str() != DEFAULT_FILE;
    let file = (has_file && system.is_none()).then(|| insitu_config::load(&global.file));
    let of_file = file.transpose()?.map(|file| file.system);
    let is_declared = of_file.as_ref().is_some_and(|it| it.components.contains_key(&component));
    let system = system.or(of_file.map(|system| system.name.clone()));
    if baseline {
        return forget_baseline(system, component, is_declared, global).await;
    }
    let request = ClearRequest { component: component.clone(), system, as_business };
    let lifted: Vec<Mark> = match Connection::open(global).await?.control.clear(request).await {
        // The coordinator does not know a system that has neither run nor been applied.
        Err(status) if status.code() == tonic::Code::NotFound && is_declared => Vec::new(),
        answer => answer?.get_ref().read()?,
    };
    let line = |Mark { component, kind }: &Mark| match kind {
        MarkKind::LostTag { to, loss: Loss::Stopped, .. } if !as_business => format!(
            "Lifted the lost-tag mark on {component} → {to}. If that test's request is being sent again, the gate now acknowledges, saves and drops it.\n"
        ),
        MarkKind::LostTag { to, .. } => {
            format!("Lifted the lost-tag mark on {component} → {to}.\n")
        }
        MarkKind::UndeclaredCall { to } => {
            format!("Forgot the undeclared call {component} → {to}.\n")
        }
        MarkKind::Dirty { .. } => format!("Lifted the dirty mark on {component}.\n"),
        MarkKind::LateTag { .. } if as_business => {
            format!(
                "The gate of {component} now lets the late requests through, without their tag.\n"
            )
        }
        MarkKind::LateTag { .. } => {
            format!(
                "The gate of {component} now acknowledges the late requests, saves them and delivers none.\n"
            )
        }
    };
    let summary = || {
        if lifted.is_empty() {
            format!("{component} has no mark.\n")
        } else {
            lifted.iter().map(line).collect()
        }
    };
    report::print(global, &serde_json::json!({ "lifted": lifted }), summary)?;
    Ok(Exit::Pass)
}

async fn forget_baseline(
    system: Option<String>,
    component: String,
    is_declared: bool,
    global: &Global,
) -> Finished {
    let system =
        system.ok_or_else(|| Failure::input("there is no system file here; give --system NAME"))?;
    let name = BaselineName { system: system.clone(), component: component.clone() };
    let answer = Connection::open(global).await?.control.forget_baseline(name).await?;
    let run: Option<RunId> = answer.get_ref().read()?;
    let summary = match run {
        Some(run) => format!(
            "Forgot the traffic of {component} in run {run}. The next run records a new baseline.\n"
        ),
        None if is_declared => format!("{component} has no baseline.\n"),
        None => {
            return Err(Failure::input(format!(
                "the system {system} has no baseline of `{component}`"
            )));
        }
    };
    report::print(global, &serde_json::json!({ "forgotten": run }), || summary)?;
    Ok(Exit::Pass)
}
