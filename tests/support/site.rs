//! A coordinator and an agent that look after a small shop, whose components a puppet plays.

use std::process::Command;

use serde_json::Value;

use super::{Daemon, Puppet, World, http, wait_for, wait_until};

/// `shop` calls `stock`, and `mail` stands alone. `STOCK` stands for more keys of `stock`.
const SHOP: &str = "
components:
  shop: { address: $URL/shop, calls: stock }
  stock: { address: $URL/stock, STOCK }
  mail: { address: $URL/mail }
tests:
  shop-works: { covers: shop, steps: { http: /check } }
  stock-works: { covers: stock, steps: { http: /check } }
  mail-works: { covers: mail, steps: { http: /check } }
";

pub fn shop(stock: &str) -> String {
    SHOP.replace("STOCK", stock)
}

pub struct Site {
    pub agent: Daemon,
    pub coordinator: Daemon,
    pub puppet: Puppet,
    pub world: World,
}

impl Site {
    pub fn start() -> Self {
        Self::start_with(World::new(), &[])
    }

    /// The coordinator gets these variables.
    pub fn start_with(mut world: World, variables: &[(&str, &str)]) -> Self {
        let mut command = world.command("coordinator --listen 127.0.0.1:0");
        let coordinator =
            world.daemon("coordinator", command.envs(variables.iter().copied())).listening();
        world.coordinator = Some(coordinator.url.clone());
        Self { agent: world.agent("here", ""), coordinator, puppet: Puppet::start(), world }
    }

    /// `$URL` stands for the puppet. The merge window is short unless the text sets it.
    pub fn write(&self, yaml: &str) {
        let window = if yaml.contains("merge_window") { "" } else { "\nmerge_window: 50ms" };
        self.world.system(yaml.replace("$URL", &self.puppet.url) + window);
    }

    #[track_caller]
    pub fn apply(&self, yaml: &str, exit: i32) -> Value {
        self.write(yaml);
        self.world.insitu("apply --wait --json").exits(exit).json()
    }

    /// Waits until the first sight of this many watches is stored.
    pub fn wait_for_baselines(&self, count: usize) {
        wait_until("baselines", || {
            self.coordinator.log().matches("a watch began").count() >= count
        });
    }

    pub fn get(&self, path: &str) -> Value {
        let token = self.world.read("home/coordinator/token");
        let request = http().get(format!("{}/api/v1/{path}", self.coordinator.url));
        let mut reply = request.header("authorization", format!("Bearer {token}")).call().unwrap();
        serde_json::from_str(&reply.body_mut().read_to_string().unwrap()).unwrap()
    }

    pub fn trigger_token(&self) -> String {
        self.world.read("home/coordinator/trigger-token")
    }

    /// Posts to a route under `/api/v1/triggers`, with the trigger token.
    pub fn call(&self, path: &str, key: &str, body: Value) -> (u16, Value) {
        let request = http().post(format!("{}/api/v1/triggers{path}", self.coordinator.url));
        let request = request.header("authorization", format!("Bearer {}", self.trigger_token()));
        let mut reply = request.header("idempotency-key", key).send(body.to_string()).unwrap();
        let answer = reply.body_mut().read_to_string().unwrap();
        (reply.status().as_u16(), serde_json::from_str(&answer).unwrap())
    }

    /// Waits for its verdict.
    #[track_caller]
    pub fn run(&self, id: u32) -> Value {
        let ended =
            || Some(self.get(&format!("runs/{id}"))).filter(|run| run["verdict"].is_string());
        wait_for(&format!("run {id}"), ended)
    }

    /// An apply queues behind every other trigger, so no run is still to come when it returns.
    #[track_caller]
    pub fn assert_rests_after(&self, runs: usize) {
        assert_eq!(self.world.insitu("apply --wait --json").exits(0).json()["id"], Value::Null);
        let all = self.get("runs");
        assert_eq!(all.as_array().unwrap().len(), runs, "{all:#}");
    }

    /// Waits until a trigger's note holds this text.
    #[track_caller]
    pub fn wait_for_note(&self, text: &str) {
        wait_until(text, || {
            self.get("triggers")[0]["note"].as_str().is_some_and(|n| n.contains(text))
        });
    }
}

/// The names of a run's tests, sorted.
pub fn tests_of(run: &Value) -> Vec<&str> {
    let tests = run["tests"].as_array().unwrap().iter();
    let mut names: Vec<_> = tests.map(|test| test["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    names
}

/// An image that only sleeps, and the containers made from it. Dropping it removes them all.
pub struct Sleeper {
    pub name: String,
}

impl Sleeper {
    pub fn new(world: &World) -> Self {
        let sleeper =
            Self { name: format!("insitu-{}", world.marker().to_lowercase().replace('.', "")) };
        sleeper.build(world, "1");
        sleeper
    }

    /// Each tag is another image.
    pub fn build(&self, world: &World, tag: &str) {
        const IMPORT: &str = r#"set -e; mkdir -p "$1/bin"; cd "$1"; cp /bin/sleep bin/; echo "$2" > tag
            ldd bin/sleep | grep -o '/[^ ]*' | xargs cp --parents -t .
            tar -c . | docker import -c 'CMD ["/bin/sleep", "600"]' - "$2""#;
        let mut import = Command::new("sh");
        import
            .args(["-c", IMPORT, "sh"])
            .arg(world.path("image"))
            .arg(format!("{}:{tag}", self.name));
        world.start_command(&mut import).finish().exits(0);
    }

    /// `NAME` stands for the image's name. `arguments` are split at spaces.
    #[track_caller]
    pub fn docker(&self, arguments: &str) {
        let arguments = arguments.replace("NAME", &self.name);
        let output = Command::new("docker").args(arguments.split_whitespace()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        const REMOVE: &str = r#"docker ps -aq -f "name=$1" | xargs -r docker rm -f
            docker images -q "$1" | xargs -r docker rmi -f"#;
        let _ = Command::new("sh").args(["-c", REMOVE, "sh", &self.name]).output();
    }
}
