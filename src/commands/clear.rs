use insitu_model::{Loss, Mark, MarkKind};
use insitu_proto::v1::ClearRequest;

use super::{DEFAULT_FILE, Global};
use crate::{connect::Connection, exit::Exit, process::Finished, report};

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
}

pub async fn execute(Args { component, system, as_business }: Args, global: &Global) -> Finished {
    // A file that cannot be read must not pass the choice on: another system's mark would go.
    let has_file = global.file.exists() || global.file.as_os_str() != DEFAULT_FILE;
    let file = (has_file && system.is_none()).then(|| insitu_config::load(&global.file));
    let of_file = file.transpose()?.map(|file| file.system);
    let is_declared = of_file.as_ref().is_some_and(|it| it.components.contains_key(&component));
    let system = system.or(of_file.map(|system| system.name.clone()));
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
