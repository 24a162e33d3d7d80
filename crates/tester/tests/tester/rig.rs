//! Loads a test from YAML and runs all its parts, with this process as their agent.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::Path,
    sync::{Arc, Mutex},
};

use insitu_config::LoadError;
use insitu_model::{Address, Outcome, Test, Verdict};
use insitu_tester::{BoxFuture, Host, Job};
use tempfile::TempDir;
use tokio::{net::TcpListener, sync::mpsc};
use tokio_util::sync::CancellationToken;

pub const TOKEN: &str = "run7.test3";

/// A system of one component, `it`.
pub struct Rig {
    pub address: String,
    /// More keys of the component, as in `login: { user: u }`.
    pub settings: String,
    pub is_copy: bool,
    pub folder: TempDir,
    /// The agent's environment, beside `PATH`.
    pub variables: HashMap<String, String>,
    pub memory_limit: Option<u64>,
    pub baseline: BTreeMap<String, f64>,
    pub stop: CancellationToken,
    pub progress: Arc<Mutex<Vec<String>>>,
}

impl Rig {
    pub fn at(address: impl ToString) -> Self {
        Self {
            address: address.to_string(),
            settings: String::new(),
            is_copy: false,
            folder: TempDir::new().unwrap(),
            variables: HashMap::from([("PATH".into(), std::env::var("PATH").unwrap())]),
            memory_limit: None,
            baseline: BTreeMap::new(),
            stop: CancellationToken::new(),
            progress: Arc::default(),
        }
    }

    pub fn with(mut self, variable: &str, value: &str) -> Self {
        self.variables.insert(variable.into(), value.into());
        self
    }

    pub fn set(self, settings: &str) -> Self {
        Self { settings: settings.into(), ..self }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let file = self.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, content).unwrap();
    }

    /// `test` holds a test's keys but `covers`, or just its list of steps.
    pub fn load(&self, test: &str) -> Result<Arc<Test>, LoadError> {
        let lines: Vec<_> = test.lines().filter(|line| !line.trim().is_empty()).collect();
        let margin = lines[0].len() - lines[0].trim_start().len();
        let steps = if lines[0].trim_start().starts_with('-') { "    steps:\n" } else { "" };
        let keys: String = lines.iter().map(|line| format!("    {}\n", &line[margin..])).collect();
        let Self { address, settings, .. } = self;
        self.write(
            "insitu.yaml",
            format!("components:\n  it: {{ address: '{address}', {settings} }}\ntests:\n  t:\n    covers: it\n{steps}{keys}"),
        );
        let environment = |name: &str| self.variables.get(name).cloned();
        let loaded = insitu_config::load_with(&self.path().join("insitu.yaml"), &environment)?;
        let test = loaded.system.test("t").unwrap();
        // A test reaches its agent as JSON.
        let travelled: Arc<Test> =
            serde_json::from_str(&serde_json::to_string(test).unwrap()).unwrap();
        assert_eq!(&travelled, test);
        Ok(travelled)
    }

    pub async fn run(&self, test: &str) -> Outcome {
        let test = self.load(test).unwrap_or_else(|error| panic!("{error}"));
        let parts: Vec<_> = [None]
            .into_iter()
            .chain(test.parts().iter().map(|part| Some(part.name.into())))
            .collect();
        let (senders, receivers): (Vec<_>, Vec<_>) =
            parts.iter().map(|_| mpsc::unbounded_channel()).unzip();
        let mut running = Vec::new();
        for (index, (part, inbox)) in parts.into_iter().zip(receivers).enumerate() {
            let mut others = senders.clone();
            others.remove(index);
            let agent = Agent {
                variables: self.variables.clone(),
                progress: self.progress.clone(),
                others,
                inbox: inbox.into(),
            };
            let job = self.job(test.clone(), part);
            running.push(tokio::spawn(insitu_tester::run(job, Arc::new(agent), self.stop.clone())));
        }
        let mut outcome = Outcome::default();
        for part in running {
            outcome.merge(part.await.unwrap());
        }
        outcome
    }

    fn job(&self, test: Arc<Test>, part: Option<String>) -> Job {
        Job {
            test,
            part,
            token: TOKEN.into(),
            targets: HashMap::from([("it".into(), self.address.parse().unwrap())]),
            copies: self.is_copy.then(|| "it".into()).into_iter().collect(),
            live_targets: HashMap::new(),
            late_writes: Default::default(),
            folder: None,
            memory_limit: self.memory_limit,
            meter: Default::default(),
            cache: self.path().join("cache"),
            baseline: self.baseline.clone(),
        }
    }

    /// Whether the component repeats the token of a tag probe.
    pub async fn echoes_tag(&self) -> bool {
        let agent = Agent {
            variables: self.variables.clone(),
            progress: Arc::default(),
            others: Vec::new(),
            inbox: mpsc::unbounded_channel().1.into(),
        };
        let job = self.job(self.load("- http: /").unwrap(), None);
        insitu_tester::probe(job, Arc::new(agent), &["/".into()], None).await.unwrap()[0].is_echoed
    }

    pub async fn passes(&self, test: &str) -> Outcome {
        self.ends(Verdict::Pass, "", test).await
    }

    pub async fn fails(&self, why: &str, test: &str) -> Outcome {
        self.ends(Verdict::Fail, why, test).await
    }

    pub async fn ends(&self, verdict: Verdict, why: &str, test: &str) -> Outcome {
        let outcome = self.run(test).await;
        let reason = outcome.reason.as_deref().unwrap_or_default();
        assert!(
            outcome.verdict == verdict && reason.contains(why),
            "expected {verdict} with `{why}` of\n{test}\n{outcome:#?}"
        );
        outcome
    }
}

struct Agent {
    variables: HashMap<String, String>,
    progress: Arc<Mutex<Vec<String>>>,
    others: Vec<mpsc::UnboundedSender<Vec<u8>>>,
    inbox: tokio::sync::Mutex<mpsc::UnboundedReceiver<Vec<u8>>>,
}

impl Host for Agent {
    fn tagging_proxy(
        &self,
        target: &Address,
        _seeks_residue: bool,
        _tls: Option<insitu_tls::Client>,
    ) -> BoxFuture<'_, Result<Address, insitu_tester::HostError>> {
        let target = target.clone();
        Box::pin(async move {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = target.moved_to(listener.local_addr().unwrap());
            let upstream = target.uri().clone();
            tokio::spawn(insitu_gate::tagging_proxy(
                listener,
                upstream.clone(),
                upstream,
                TOKEN.into(),
                std::future::pending(),
            ));
            Ok(address)
        })
    }

    fn step_started(&self, step: usize, describe: &dyn Fn() -> String) {
        self.progress.lock().unwrap().push(format!("{step} {}", describe()));
    }

    fn send(&self, message: Vec<u8>) {
        self.others.iter().for_each(|other| drop(other.send(message.clone())));
    }

    fn receive(&self) -> BoxFuture<'_, Vec<u8>> {
        Box::pin(async {
            match self.inbox.lock().await.recv().await {
                Some(message) => message,
                None => std::future::pending().await,
            }
        })
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned()
    }
}
