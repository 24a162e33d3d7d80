//! A running part of the system, and what it offers for isolating tests.

use std::{path::PathBuf, sync::Arc};

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Address, Block, Duplicate, HostName, Login, Model, Needs, Observe, Period, TagProbe, Template,
    Test, Watch,
    step::{Auth, Pairs, Short, Text, Tls, is_default},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Component {
    /// Where it runs. The node need not run an agent.
    pub node: Option<String>,
    /// Where callers reach it: its gate, if it has one.
    pub address: Option<Address>,
    /// In place of `address`, when it runs more than once.
    #[serde(rename = "instances")]
    pub listed_instances: Vec<Instance>,
    /// The `Host` of requests to its instances, where that is not their address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<HostName>,
    /// Other addresses that lead to the live component. In a seal they lead to its stand-in.
    pub also_at: Vec<Address>,
    /// The account with which steps talk to this store or broker, and a branch reads it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<Login>,
    /// Sent with each HTTP or gRPC request of a step, unless the step gives the same name.
    #[serde(skip_serializing_if = "is_default")]
    pub headers: Pairs<String, Text>,
    /// For each such request, unless the step has its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Option<Box<Auth>>,
    /// For what a test's own `tls` leaves open.
    #[serde(skip_serializing_if = "is_default")]
    pub tls: Tls,
    /// Where its canary answers, for runs that Flagger or Argo Rollouts ask for.
    pub canary: Option<Address>,
    pub version: Option<String>,
    /// Where a change to it shows.
    pub watch: Watch,
    /// A path that answers 2xx once the component, or a copy of it, can serve.
    pub ready: Option<String>,
    /// Components that it sends requests to, which may write.
    pub calls: Vec<String>,
    /// Components that it only ever reads from.
    pub reads: Vec<String>,
    /// Components that hold its own state.
    pub stores: Vec<String>,
    /// Queues that it takes messages from. A test that writes to one of them reaches it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub consumes: Vec<String>,
    /// It keeps tagged data apart from business data, and passes the tag on.
    pub test_aware: bool,
    /// It passes the tag on, though it does not keep tagged data apart.
    pub forwards_tag: bool,
    /// Where it shows that it reads the tag and passes it on. The default is `ready`, or else `/`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag_probe: Option<TagProbe>,
    /// A test on a copy does not cover it.
    #[serde(skip_serializing_if = "is_default")]
    pub require_live: bool,
    /// Its requests may never wait on a hold.
    pub time_critical: bool,
    #[serde(deserialize_with = "crate::duplicate::word_or_keys")]
    #[schemars(with = "Option<crate::duplicate::Written>")]
    pub duplicate: Option<Duplicate>,
    pub block: Option<Block>,
    pub built_in_test: Option<BuiltInTest>,
    /// How it behaves. The tests that are generated from this are among the system's.
    // Its generated tests are submitted instead, so a changed model does not change the component's
    // settings.
    #[serde(skip_serializing)]
    pub model: Option<Arc<Model>>,
    /// After a change, its business traffic is compared with that of the last passing run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observe: Option<Short<Observe>>,
    /// Chooses among the techniques that hold.
    pub isolation: Option<Technique>,
    /// What relative paths resolve against. The default is the file's folder.
    pub folder: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Instance {
    #[serde(default)]
    pub node: Option<String>,
    pub address: Address,
}

impl Component {
    /// Each place where it can be reached. One without an address has none.
    pub fn instances(&self) -> impl Iterator<Item = (Option<&str>, &Address)> {
        let node = self.node.as_deref();
        let listed = self
            .listed_instances
            .iter()
            .map(move |one| (one.node.as_deref().or(node), &one.address));
        self.address.iter().map(move |address| (node, address)).chain(listed)
    }

    pub fn first_address(&self) -> Option<&Address> {
        self.instances().next().map(|(_, address)| address)
    }

    /// Everything that it depends on.
    pub fn dependencies(&self) -> impl Iterator<Item = &String> {
        let named = || self.calls.iter().chain(&self.reads).chain(&self.stores);
        named().chain(self.consumes.iter().filter(move |queue| !named().any(|it| it == *queue)))
    }

    /// Its dependencies, under their keys.
    pub fn connections(&self) -> [(&'static str, &[String]); 4] {
        let Self { calls, reads, stores, consumes, .. } = self;
        [("calls", calls), ("reads", reads), ("stores", stores), ("consumes", consumes)]
    }
}

/// How a test is kept away from business data at one component.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum Technique {
    ReadOnly,
    BuiltIn,
    Tag,
    Block,
    Duplicate,
    /// It keeps no state, and only passes the test's requests on.
    Forward,
}

impl Technique {
    /// Whether the test's writes get to the component, or to its copy.
    #[inline]
    pub fn writes(self) -> bool {
        self.writes_live() || self == Self::Duplicate
    }

    #[inline]
    pub fn writes_live(self) -> bool {
        matches!(self, Self::Tag | Self::Block | Self::Forward)
    }
}

/// A check that the component runs on itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BuiltInTest {
    /// A path that answers 2xx when the component finds itself sound.
    pub http: Option<Template>,
    /// The method for `http`. The default is GET.
    pub method: Option<String>,
    /// A program that exits 0 when the component is sound. It runs on the component's node.
    #[serde(deserialize_with = "crate::step::command")]
    pub command: Vec<Template>,
    pub timeout: Option<Period>,
    pub needs: Needs,
}

impl BuiltInTest {
    /// The ordinary test that this is short for.
    pub(crate) fn to_test(
        &self,
        name: &str,
        component: &Component,
    ) -> Result<Test, serde_json::Error> {
        let step = match &self.http {
            Some(path) => {
                json!({ "http": { "method": self.method.as_deref().unwrap_or("GET"), "path": path } })
            }
            None => json!({ "exec": { "command": self.command } }),
        };
        let mut test: Test = serde_json::from_value(json!({ "covers": [name], "steps": [step] }))?;
        test.timeout = self.timeout.unwrap_or(test.timeout);
        test.needs = self.needs.clone();
        test.folder = component.folder.clone();
        Ok(test)
    }
}
