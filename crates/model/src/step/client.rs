//! What a component's entry says about talking to it. Agents get tests and no components, so each
//! test carries these settings for the components that it addresses.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use super::{Step, is_default};
use crate::{Address, Component, Login, Template, Test};

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientSettings {
    pub login: Option<Login>,
    /// All that it is known by. A copy may name these in its links and redirects.
    pub addresses: Vec<Address>,
}

impl ClientSettings {
    /// Takes from the component what this step needs, so that a test asks for no other secret.
    fn add(&mut self, component: &Component, step: &Step) {
        if step.sql.is_some() && self.login.is_none() {
            self.login.clone_from(&component.login);
        }
        let follows =
            step.http.as_ref().is_some_and(|http| http.link.is_some() || http.follow_redirects);
        if follows && self.addresses.is_empty() {
            let instances = component.instances().map(|(_, address)| address);
            self.addresses = instances.chain(&component.also_at).cloned().collect();
        }
    }

    pub fn templates<'a>(&'a self, visit: &mut dyn FnMut(&'a Template)) {
        self.login
            .iter()
            .flat_map(|login| login.user.iter().chain(&login.password))
            .for_each(visit);
    }
}

/// Replaces the test's `clients` with what the components say now.
pub(crate) fn attach_clients(test: &mut Arc<Test>, components: &IndexMap<String, Component>) {
    let mut clients = IndexMap::<String, ClientSettings>::new();
    test.walk(|step| {
        if step.http.as_ref().is_some_and(|http| http.link.is_some() || http.follow_redirects)
            || step.sql.is_some()
        {
            let target = test.target_of(step).and_then(|name| components.get_key_value(name));
            if let Some((name, component)) = target {
                clients.entry(name.clone()).or_default().add(component, step);
            }
        }
    });
    if test.clients != clients {
        Arc::make_mut(test).clients = clients;
    }
}
