use serde_yaml::Value;

use crate::project::*;

const SHOP: &str = "services:
  front: { ports: ['8080:80', '9229:9229'], environment: [API=http://backend:8000] }
  api: { expose: [8000, 9100], networks: { default: { aliases: [backend] } }, depends_on: [db] }
  metrics: { command: 'scrape api:9100' }
  db: { ports: ['5432:5432'] }
  many: { ports: [80], deploy: { replicas: 2 } }";

fn yaml(text: &str) -> Value {
    serde_yaml::from_str(text).unwrap()
}

#[test]
fn a_gate_takes_the_published_port_and_the_callers_of_that_port() {
    let options = Options { gates: Some(&[]), ..Options::default() };
    let derived = Project::new(&[("compose.yaml", SHOP)]).import(&options);
    let services = &yaml(&derived.imported.gates.as_ref().unwrap().text)["services"];
    let names = services.as_mapping().unwrap().keys().map(|name| name.as_str().unwrap());
    assert_eq!(Vec::from_iter(names), ["front", "front-gate", "api-gate"]);
    assert_eq!(services["front"]["ports"], yaml("!override ['9229:9229']"));
    assert_eq!(services["front"]["external_links"], yaml("['api-gate:backend', 'api-gate:api']"));
    assert_eq!(services["front-gate"]["ports"], yaml("['8080:80']"));
    assert_eq!(services["api-gate"]["ports"], yaml("['127.0.0.1:18100:8000']"));
    assert_eq!(derived.address("api"), "http://127.0.0.1:18100");
    assert_mentions(
        derived.warnings(),
        &["metrics goes past the gate of api", "db gets no gate", "many gets no gate"],
    );
}

#[test]
fn a_gate_that_was_asked_for_by_name_must_be_possible() {
    let project = Project::new(&[("compose.yaml", SHOP)]);
    for (name, expected) in [("db", "compose.yaml:5: db gets no gate"), ("fron", "mean `front`")] {
        let options = Options { gates: Some(&[name.into()]), ..Options::default() };
        assert_mentions(project.try_import(&options).unwrap_err().to_string(), &[expected]);
    }
}
