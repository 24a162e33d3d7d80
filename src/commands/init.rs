use std::{
    fs::File,
    io::{ErrorKind, Write},
};

use insitu_model::Address;

use super::Global;
use crate::{
    exit::{Exit, Failure},
    process::Finished,
    report,
};

#[derive(clap::Args)]
pub struct Args {
    /// The web server that the starter test asks
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:8000")]
    address: Address,
}

pub fn execute(args: Args, global: &Global) -> Finished {
    let path = global.file.display();
    let absolute = std::path::absolute(&global.file).unwrap_or_default();
    let folder = absolute.parent().and_then(|folder| folder.file_name()?.to_str());
    let text = insitu_authoring::starter(folder.unwrap_or("default"), &args.address);
    File::create_new(&global.file).and_then(|mut file| file.write_all(text.as_bytes())).map_err(
        |error| match error.kind() {
            ErrorKind::AlreadyExists => Failure::input(format!(
                "{path} exists, and is left as it is; name another with -f FILE"
            )),
            _ => Failure::input(format!("cannot write {path}: {error}")),
        },
    )?;
    let summary = || {
        format!(
            "Wrote {path}, with one test of the server at {}.\nRun it with `insitu run`.\n",
            args.address
        )
    };
    report::print(global, &serde_json::json!({ "file": path.to_string() }), summary)?;
    Ok(Exit::Pass)
}
