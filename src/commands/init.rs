use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use indexmap::IndexMap;
use insitu_config::Loaded;
use insitu_import::{GateFile, GateSettings, Imported, Request, import};
use insitu_model::Address;
use insitu_state::Home;
use serde_json::json;

use super::Global;
use crate::{
    exit::{Exit, Failure},
    process::Finished,
    report::{self, counted, plain, some_of},
};

#[derive(clap::Args)]
pub struct Args {
    /// The web server that the starter test asks
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:8000")]
    address: Address,
    /// Derive the system from Compose files or Kubernetes manifests: a file or a folder, or several
    #[arg(long, value_name = "PATH", num_args = 1.., conflicts_with = "address")]
    from: Vec<PathBuf>,
    /// The Compose project's name, if you start it with `docker compose -p`
    #[arg(long, value_name = "NAME", requires = "from")]
    project: Option<String>,
    /// A Compose profile that is active
    #[arg(long = "profile", value_name = "NAME", requires = "from")]
    profiles: Vec<String>,
    /// Also write the Compose file that puts gates in front of these services, or of all HTTP services. An existing system file gets their addresses
    #[arg(long, value_name = "NAME", num_args = 0.., value_delimiter = ',', requires = "from")]
    gates: Option<Vec<String>>,
    /// The namespace of manifests that name none
    #[arg(long, value_name = "NAME", default_value = "default", requires = "from")]
    namespace: String,
}

pub fn execute(args: Args, global: &Global) -> Finished {
    if args.from.is_empty() { start(&args.address, global) } else { derive(&args, global) }
}

fn start(address: &Address, global: &Global) -> Finished {
    if !address.is_http() {
        return Err(Failure::input(format!(
            "the starter test needs a web server, and {address} is none; give the address of a service, and add \
             its store under `stores` afterwards"
        )));
    }
    let path = global.file.display();
    let text = insitu_import::starter(&system_name(global), address);
    create(&global.file, &text, "name another with -f FILE")?;
    let summary = || {
        format!(
            "Wrote {path}, with one test of the server at {address}.\nRun it with `insitu run`.\n"
        )
    };
    report::print(global, &json!({ "file": path.to_string() }), summary)?;
    Ok(Exit::Pass)
}

/// That of the file's folder.
pub(super) fn system_name(global: &Global) -> String {
    let absolute = std::path::absolute(&global.file).unwrap_or_default();
    absolute.parent().and_then(|folder| folder.file_name()?.to_str()).unwrap_or("default").into()
}

fn imported(args: &Args, gates: Option<&[String]>) -> Result<Imported, Failure> {
    let request = Request {
        paths: &args.from,
        environment: &|name| std::env::var(name).ok(),
        project: args.project.as_deref(),
        profiles: &args.profiles,
        namespace: &args.namespace,
        gates: gates.map(gate_settings).transpose()?,
    };
    import(&request).map_err(Failure::input)
}

/// Adds gates to a system file that exists, and to those that an earlier call has added.
fn extend(args: &Args, named: &[String], global: &Global) -> Finished {
    let Loaded { system, sources } = insitu_config::load(&global.file)?;
    let with_gates = |services: &[String]| {
        let Imported { gates, warnings, .. } = imported(args, Some(services))?;
        Ok::<_, Failure>((
            gates.ok_or_else(|| Failure::input("--gates needs a Compose project"))?,
            warnings,
        ))
    };
    let (mut gates, mut warnings) = with_gates(named)?;
    if gates.path.exists() {
        let earlier = insitu_config::read_text(&gates.path).unwrap_or_default();
        let gated = insitu_import::gated_in(&earlier);
        if with_gates(&gated).map(|(unedited, _)| unedited.text).ok() != Some(earlier) {
            return Err(Failure::input(format!(
                "{} is not what insitu would write for this project, and is left as it is; move it away, and name all services that are to have a gate",
                gates.path.display()
            )));
        }
        if !named.is_empty() {
            (gates, warnings) = with_gates(&[&gated, named].concat())?;
        }
    }
    let mut addresses = IndexMap::new();
    for (service, address) in &gates.addresses {
        let address: Address = address.parse().map_err(Failure::error)?;
        match system.components.get_key_value(service) {
            Some((name, component)) if component.listed_instances.is_empty() => {
                let moved = at_its_gate(name, component.first_address(), address)?;
                addresses.extend(moved.map(|it| (name.as_str(), it)));
            }
            _ => warnings
                .push(format!("no component named {service} has one `address`; give it {address}")),
        }
    }
    let edited = sources.with_addresses(&addresses, &|name| std::env::var(name).ok());
    let edited = edited.map_err(|error| {
        Failure::input(format!("{error}; use -f with a new file, and copy the addresses"))
    })?;
    for (path, text) in [(gates.path.clone(), gates.text.clone())].into_iter().chain(edited) {
        rewrite(&path, &text)?;
    }
    warnings.iter().for_each(|warning| report::warn(warning));
    let value = json!({
        "file": global.file.display().to_string(),
        "gates_file": gates.path.display().to_string(),
        "addresses": addresses,
        "warnings": warnings,
    });
    let moved =
        addresses.iter().map(|(name, address)| format!("{name} now has the address {address}.\n"));
    report::print(global, &value, || plain(&(moved.collect::<String>() + &how_to_start(&gates))))?;
    Ok(Exit::Pass)
}

/// With the scheme and path that it had. Absent if it is there already.
fn at_its_gate(
    name: &str,
    old: Option<&Address>,
    gate: Address,
) -> Result<Option<Address>, Failure> {
    let Some(old) = old else { return Ok(Some(gate)) };
    if old.is_tls() {
        return Err(Failure::input(format!(
            "{name} is at {old}, and the gates that `init` writes do not speak TLS; name the other services"
        )));
    }
    let is_there = old.port() == gate.port()
        && (old.host() == gate.host() || (old.is_loopback() && gate.is_loopback()));
    let moved = match gate.authority().parse() {
        Ok(socket) if old.is_http() => old.moved_to(socket),
        _ => gate,
    };
    Ok((!is_there).then_some(moved))
}

/// Keeps a byte-order mark.
pub(super) fn rewrite(path: &Path, text: &str) -> Result<(), Failure> {
    let has_mark = fs::read(path).is_ok_and(|old| old.starts_with("\u{feff}".as_bytes()));
    let written = fs::write(path, [if has_mark { "\u{feff}" } else { "" }, text].concat());
    written.map_err(|error| Failure::input(format!("cannot write {}: {error}", path.display())))
}

fn derive(args: &Args, global: &Global) -> Finished {
    if let Some(named) = args.gates.as_deref().filter(|_| global.file.exists()) {
        return extend(args, named, global);
    }
    let imported = imported(args, args.gates.as_deref())?;
    create(&global.file, &imported.system, "name another with -f FILE")?;
    if let Some(gates) = &imported.gates {
        // The system's addresses count on the gates, so write both files or neither.
        create(&gates.path, &gates.text, "move it away first")
            .inspect_err(|_| drop(fs::remove_file(&global.file)))?;
    }
    imported.warnings.iter().for_each(|warning| report::warn(warning));
    let read: Vec<_> = imported.files_read.iter().map(|path| path.display().to_string()).collect();
    let value = json!({
        "file": global.file.display().to_string(),
        "gates_file": imported.gates.as_ref().map(|gates| gates.path.display().to_string()),
        "read": read,
        "components": imported.components,
        "dependencies": imported.dependencies,
        "tests": imported.tests,
        "warnings": imported.warnings,
    });
    report::print(global, &value, || plain(&summary(&imported, &read, &global.file)))?;
    Ok(Exit::Pass)
}

fn gate_settings(services: &[String]) -> Result<GateSettings<'_>, Failure> {
    let folder = Home::from_environment()?.folder("gates")?;
    let owner = folder.metadata().map_err(Failure::error)?;
    Ok(GateSettings { services, user: format!("{}:{}", owner.uid(), owner.gid()), folder })
}

fn summary(imported: &Imported, read: &[String], file: &Path) -> String {
    let mut text = format!(
        "Read {}.\nWrote {}: {}, {} between them, {}.\n",
        some_of(read, 5),
        file.display(),
        counted(imported.components, "component"),
        counted(imported.dependencies, "call"),
        counted(imported.tests, "read-only test"),
    );
    text.extend(imported.gates.iter().map(how_to_start));
    text + "Review the calls, then try `insitu run`.\n"
}

fn how_to_start(gates: &GateFile) -> String {
    format!(
        "Wrote {}. Start the gates with:\n  {}\nFrom then on, every `up` needs all these files, or a gated service stays down: list them as COMPOSE_FILE in .env.\n",
        gates.path.display(),
        gates.command
    )
}

pub(super) fn create(file: &Path, text: &str, remedy: &str) -> Result<(), Failure> {
    let path = file.display();
    let written = File::create_new(file).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            Failure::input(format!("{path} exists, and is left as it is; {remedy}"))
        }
        _ => Failure::input(format!("cannot write {path}: {error}")),
    })
}
