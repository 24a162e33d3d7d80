//! A Docker image of the notes service for one trial, by which its containers can be found.

use std::process::Command;

use serde_json::{Value, json};

use crate::scenario::Blow;

const IMPORT: &str = r#"set -e
mkdir image; cd image; cp "$1" service; echo "$2" > name
for library in $(ldd service | grep -o '/[^ ]* (' | tr -d '('); do cp --parents "$library" .; done
tar -c . | docker import - "$2""#;

pub struct Image {
    name: String,
    /// Those that its containers were seen on.
    networks: Vec<String>,
}

fn lines_of(command: &mut Command) -> Vec<String> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).lines().map(String::from).collect()
}

fn docker(arguments: &str) -> Vec<String> {
    lines_of(Command::new("docker").args(arguments.split(' ')))
}

impl Image {
    pub fn build(world: &crate::support::World) -> Self {
        let name = format!("insitu-test-{}", world.marker().to_lowercase());
        let mut import = Command::new("sh");
        import.args(["-c", IMPORT, "sh"]).arg(std::env::current_exe().unwrap()).arg(&name);
        lines_of(import.current_dir(world.path("")));
        Self { name, networks: Vec::new() }
    }

    pub fn copy_settings(&self, service: &[&str]) -> Value {
        let command = [&["/service"], service, &["--host", "0.0.0.0", "--port", "8000"]].concat();
        json!({ "image": self.name, "port": 8000, "command": command })
    }

    fn containers(&self, field: &str) -> Vec<String> {
        docker(&format!("ps --all --filter ancestor={} --format {{{{.{field}}}}}", self.name))
    }

    pub fn note_networks(&mut self) {
        self.networks.extend(self.containers("Networks"));
    }

    /// Returns whether there was a container to strike.
    pub fn strike(&self, blow: Blow) -> bool {
        let verb = if blow == Blow::Kill { "kill" } else { "pause" };
        let strike =
            |id| Command::new("docker").arg(verb).arg(id).output().unwrap().status.success();
        self.containers("ID").into_iter().any(strike)
    }

    pub fn leftovers(&self) -> Vec<String> {
        let networks = docker("network ls --format {{.Name}}");
        let networks = networks.into_iter().filter(|name| self.networks.contains(name));
        let containers = self.containers("ID").into_iter().map(|id| format!("the container {id}"));
        containers.chain(networks.map(|name| format!("the network {name}"))).collect()
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        let _ = Command::new("docker").args(["rm", "-fv"]).args(self.containers("ID")).output();
        let _ = Command::new("docker").args(["rmi", &self.name]).output();
    }
}
