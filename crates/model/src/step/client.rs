//! What a component's entry says about talking to it. Agents get tests and no components, so each
//! test carries these settings for the components that it addresses.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use super::{
    Action, Auth, Operand, Pairs, TemplateVisitor, Text, Tls,
    http::{overrides_method, validate_headers},
    is_default,
};
use crate::{Address, Checker, Component, Login, Template, Test, test::needs_no_step};

#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientSettings {
    pub headers: Pairs<String, Text>,
    pub auth: Option<Box<Auth>>,
    pub tls: Tls,
    pub login: Option<Login>,
    /// All that it is known by. A copy may name these in its links and redirects.
    pub addresses: Vec<Address>,
}

/// Which of a component's settings a test's steps use. The test asks for no other secret.
#[derive(Clone, Copy, Default)]
struct Uses {
    headers: bool,
    login: bool,
    addresses: bool,
}

impl ClientSettings {
    fn of(component: &Component, uses: Uses) -> Self {
        let mut settings =
            Self { tls: component.tls.in_folder(&component.folder), ..Self::default() };
        if uses.headers {
            (settings.headers, settings.auth) = (component.headers.clone(), component.auth.clone());
        }
        if uses.login {
            settings.login.clone_from(&component.login);
        }
        if uses.addresses {
            let instances = component.instances().map(|(_, address)| address);
            settings.addresses = instances.chain(&component.also_at).cloned().collect();
        }
        settings
    }

    /// Those of `tls` are read only if a connection needs them.
    pub fn templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>) {
        self.headers.values().for_each(|value| value.json().templates(visit));
        self.auth.iter().for_each(|auth| auth.templates(visit));
        self.login
            .iter()
            .flat_map(|login| login.user.iter().chain(&login.password))
            .for_each(visit);
    }

    pub(crate) fn validate(component: &Component, checker: &mut Checker) {
        let has_headers = !component.headers.is_empty() || component.auth.is_some();
        if has_headers && !component.first_address().is_some_and(Address::is_http) {
            let cause = "`headers` and `auth` are for an HTTP or gRPC address";
            checker.report(cause, "give a store or a broker a `login`");
        }
        validate_headers(&component.headers, checker);
        if component.headers.keys().any(|name| overrides_method(name)) {
            let cause = "with a method override, any request could write";
            checker.report_at("headers", cause, "move that header to the steps that need it");
        }
        checker.within("tls", |checker| component.tls.validate(checker));
        let settings = Self::of(component, Uses { headers: true, ..Uses::default() });
        let mut check = |template: &Template| {
            if let Some(name) = template.variables().find(|name| !needs_no_step(name)) {
                let cause = format!("a component's settings have no variable `{name}`");
                checker.report(cause, "use {{ secret.NAME }}, or move this into a step");
            }
        };
        settings.templates(&mut check);
        settings.tls.templates().for_each(check);
    }
}

/// Replaces the test's `clients` with what the components say now.
pub(crate) fn attach_clients(test: &mut Arc<Test>, components: &IndexMap<String, Component>) {
    let mut all = IndexMap::<&str, Uses>::new();
    test.walk(|step| {
        let (Some(action), Some(name)) = (step.action(), test.target_of(step)) else { return };
        match action {
            Action::Exec(_) | Action::Ttcn3(_) => _ = all.entry(name).or_default(),
            Action::Http(http) => {
                let uses = all.entry(name).or_default();
                uses.headers = true;
                uses.addresses |= http.link.is_some() || http.follow_redirects;
            }
            Action::Grpc(_) | Action::WebSocket(_) | Action::Sse(_) => {
                all.entry(name).or_default().headers = true;
            }
            _ => all.entry(name).or_default().login |= !matches!(action, Action::Tcp(_)),
        }
    });
    let clients = all.into_iter().filter_map(|(name, uses)| {
        let settings = ClientSettings::of(components.get(name)?, uses);
        (!is_default(&settings)).then(|| (name.to_owned(), settings))
    });
    let clients: IndexMap<_, _> = clients.collect();
    if test.clients != clients {
        Arc::make_mut(test).clients = clients;
    }
}

impl Test {
    /// Its own settings, and the component's for what those leave open.
    pub fn tls_at(&self, component: &str) -> Tls {
        self.clients
            .get(component)
            .map_or_else(|| self.tls.clone(), |client| self.tls.or(&client.tls))
    }

    /// With the settings of a component that is probed for it, and that its steps may not address.
    pub fn probing(self: &Arc<Self>, name: &str, component: &Component) -> Arc<Self> {
        let settings = ClientSettings::of(component, Uses { headers: true, ..Uses::default() });
        let mut test = self.clone();
        if !is_default(&settings) {
            Arc::make_mut(&mut test).clients.insert(name.into(), settings);
        }
        test
    }
}
