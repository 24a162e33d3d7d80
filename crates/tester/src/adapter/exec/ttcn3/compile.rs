//! Compiles a suite once for each content, and keeps the program.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use insitu_model::step::Ttcn3;
use insitu_process::{Child, Output, Spec, unblock};

use crate::{adapter::exec::programs::transcript, error::StepError};

const TOOLS: [&str; 4] = ["ttcn3_makefilegen", "ttcn3_start", "make", "g++"];
const SHIPPED: [(&str, &str); 3] = [
    ("Insitu.ttcn", include_str!("port/Insitu.ttcn")),
    ("InsituHttpPort.hh", include_str!("port/InsituHttpPort.hh")),
    ("InsituHttpPort.cc", include_str!("port/InsituHttpPort.cc")),
];
/// The files that Titan compiles. A suite's other files are only copied with it.
const SOURCE_ENDINGS: [&str; 10] =
    ["ttcn", "ttcn3", "ttcnpp", "ttcnin", "asn", "asn1", "cc", "hh", "c", "h"];
const PROGRAM: &str = "insitu_suite";

fn find_program(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

pub fn is_installed() -> bool {
    TOOLS.iter().all(|tool| find_program(tool).is_some())
}

pub struct Compiled {
    pub program: PathBuf,
    /// Those that take no parameters, as `Module.name`.
    pub test_cases: Vec<String>,
}

pub struct Toolchain<'a> {
    pub cache: &'a Path,
    pub memory_limit: Option<u64>,
}

fn broken(error: io::Error) -> StepError {
    StepError::error(format!("cannot compile the TTCN-3 modules: {error}"))
}

impl Toolchain<'_> {
    /// The suite's files are relative to `folder`.
    pub async fn compile(&self, suite: &Ttcn3, folder: &Path) -> Result<Compiled, StepError> {
        let paths: Vec<_> = suite.files.iter().map(|path| folder.join(path)).collect();
        let sources = unblock(move || sources(&paths)).await.map_err(broken)?;
        let place = self.cache.join("ttcn3").join(fingerprint(&sources));
        let (program, listing) = (place.join(PROGRAM), place.join("test-cases"));
        let turn = lock_build(&place).await.map_err(broken)?;
        if !listing.exists() {
            let build_folder = place.join("build");
            let built = self.build(sources, &build_folder).await;
            let (program, listing) = (program.clone(), listing.clone());
            let keep = move || {
                let _lock = turn;
                // The listing is moved into place last, so its presence proves a complete build.
                let kept = built.and_then(|listed| {
                    fs::rename(build_folder.join(PROGRAM), program)
                        .and_then(|()| fs::write(build_folder.join("listed"), listed.stdout))
                        .and_then(|()| fs::rename(build_folder.join("listed"), listing))
                        .map_err(broken)
                });
                let _ = fs::remove_dir_all(&build_folder);
                kept
            };
            unblock(keep).await?;
        }
        let listed = tokio::fs::read_to_string(listing).await.map_err(broken)?;
        let test_cases =
            listed.lines().filter(|name| !name.ends_with(".control")).map(String::from).collect();
        Ok(Compiled { program, test_cases })
    }

    /// Returns the program's own list of what it can execute.
    async fn build(&self, sources: Sources, build_folder: &Path) -> Result<Output, StepError> {
        // An interrupted build may have left half-written objects.
        let _ = tokio::fs::remove_dir_all(build_folder).await;
        tokio::fs::create_dir(build_folder).await.map_err(broken)?;
        for (name, content) in &sources {
            tokio::fs::write(build_folder.join(name), content).await.map_err(broken)?;
        }
        let generate = ["ttcn3_makefilegen", "-f", "-g", "-p", "-e", PROGRAM].map(String::from);
        self.run(
            generate.into_iter().chain(sources.keys().map(|name| format!("./{name}"))),
            build_folder,
        )
        .await?;
        self.run(["make".into(), "-s".into()], build_folder).await?;
        self.run([build_folder.join(PROGRAM).display().to_string(), "-l".into()], build_folder)
            .await
    }

    async fn run(
        &self,
        command: impl IntoIterator<Item = String>,
        build_folder: &Path,
    ) -> Result<Output, StepError> {
        let spec = Spec {
            folder: Some(build_folder.into()),
            low_priority: true,
            memory_limit: self.memory_limit,
            ..Spec::new(command)
        };
        let exit = async { Child::spawn(spec).await?.wait().await }
            .await
            .map_err(|error| StepError::error(error.to_string()))?;
        if exit.ending.is_success() {
            return Ok(exit.output);
        }
        let said = transcript(&exit.output);
        let first = said
            .lines()
            .find(|line| line.contains("error:"))
            .map_or(exit.ending.to_string(), |line| line.trim().into());
        Err(StepError::error(format!("the TTCN-3 modules do not compile: {first}")).after(said))
    }
}

/// By file name: Titan builds in one flat folder.
type Sources = BTreeMap<String, Vec<u8>>;

fn sources(paths: &[PathBuf]) -> io::Result<Sources> {
    let mut sources: Sources =
        SHIPPED.iter().map(|&(name, text)| (name.into(), text.into())).collect();
    for entry in paths.iter().flat_map(|path| walkdir::WalkDir::new(path).follow_links(true)) {
        let entry = entry?;
        let is_source = entry
            .path()
            .extension()
            .is_some_and(|ending| SOURCE_ENDINGS.iter().any(|known| ending == *known));
        if !is_source || !entry.file_type().is_file() {
            continue;
        }
        let (name, content) =
            (entry.file_name().to_string_lossy().into_owned(), fs::read(entry.path())?);
        // The name goes into a Makefile.
        if !name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')) {
            return Err(io::Error::other(format!(
                "rename {name:?} to letters, digits, `_` and `-`"
            )));
        }
        if *sources.entry(name.clone()).or_insert_with(|| content.clone()) != content {
            return Err(io::Error::other(format!("two different files are named {name}")));
        }
    }
    Ok(sources)
}

/// A program works only with the version of Titan that made it.
fn fingerprint(sources: &Sources) -> String {
    let titan = find_program(TOOLS[0]).and_then(|tool| tool.metadata().ok()?.modified().ok());
    let mut hasher = blake3::Hasher::new();
    hasher.update(format!("{titan:?}").as_bytes());
    for (name, content) in sources {
        hasher.update(format!("{name} {}\n", content.len()).as_bytes()).update(content);
    }
    hasher.finalize().to_string()
}

/// Tests and processes that need the same program wait for the first to build it.
async fn lock_build(place: &Path) -> io::Result<File> {
    fs::create_dir_all(place)?;
    let turn = File::create(place.join("lock"))?;
    loop {
        match turn.try_lock() {
            Ok(()) => return Ok(turn),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(20)).await,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}
