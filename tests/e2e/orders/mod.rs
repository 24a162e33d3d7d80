//! The shipped orders example under business traffic, as processes and under Compose.

mod compose;
mod processes;

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::support::{postgres::sql, *};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/orders");
const PORTS: [&str; 5] = ["8600", "8601", "8632", "8679", "8643"];

/// The example's files, with free ports in place of its own.
struct Shop {
    ports: [String; 5],
    world: World,
}

/// How the stack runs.
trait Deployment {
    /// Starts the API again from the folder's `api.py`.
    fn restart_api(&mut self);
    fn restart_worker(&mut self, payment_key: &str);
}

impl Shop {
    fn new(database_port: u16) -> Self {
        let ports = PORTS.map(|it| if it == "8632" { database_port } else { free_port() });
        let shop = Self { ports: ports.map(|port| port.to_string()), world: World::new() };
        for file in fs::read_dir(EXAMPLE).unwrap().flatten() {
            if let Ok(text) = fs::read_to_string(file.path()) {
                shop.world.write(file.file_name().to_str().unwrap(), shop.moved(&text));
            }
        }
        let names = ["localhost", "payments"].map(String::from);
        let provider = rcgen::generate_simple_self_signed(names).unwrap();
        shop.world.write("provider.crt", provider.cert.pem());
        shop.world.write("provider.key", provider.signing_key.serialize_pem());
        shop
    }

    fn moved(&self, text: &str) -> String {
        let port = |word| PORTS.iter().position(|it| *it == word).map(|at| &*self.ports[at]);
        let pieces = text.split_inclusive(|c: char| !c.is_ascii_digit());
        let move_port = |piece| {
            let digits = str::trim_end_matches(piece, |c: char| !c.is_ascii_digit());
            port(digits).map_or(piece.into(), |port| piece.replace(digits, port))
        };
        pieces.map(move_port).collect()
    }

    fn edit(&self, file: &str, old: &str, new: &str) {
        let text = self.world.read(file);
        assert_mentions(&text, &[old]);
        self.world.write(file, text.replace(old, new));
    }

    fn command(&self, line: &str) -> Command {
        let words = shlex::split(&self.moved(line)).unwrap();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(self.world.path(""));
        command
    }

    #[track_caller]
    fn output(&self, line: &str) -> String {
        self.world.start_command(&mut self.command(line)).finish().exits(0).stdout
    }

    fn sql(&self, statement: &str) -> String {
        sql(&self.moved("postgres://shop:demo-database@127.0.0.1:8632/shop"), statement)
    }

    fn post(
        &self,
        path: &str,
        cookie: &str,
        body: &Value,
    ) -> Option<ureq::http::Response<ureq::Body>> {
        let request = http().post(self.moved("http://127.0.0.1:8600") + path);
        let reply = request.header("cookie", cookie).content_type("application/json");
        reply.send(body.to_string()).ok().filter(|reply| reply.status().is_success())
    }

    /// Waits for the stack, and returns the session's cookie.
    fn log_in(&self) -> String {
        let login = json!({ "email": "buyer@example.com", "password": "demo-login" });
        let reply = wait_for("a login", || self.post("/login", "", &login));
        reply.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().into()
    }

    #[track_caller]
    fn run(&self, code: i32) -> Value {
        let mut run = self.world.command("run --json");
        run.env("DB_PASSWORD", "demo-database").env("PAYMENT_KEY", "demo-payment-key");
        self.world.start_command(&mut run).finish().exits(code).test("an-order-is-paid")
    }

    fn passes_and_leaves_no_trace(&self) {
        let cookie = self.log_in();
        let order = json!({ "product": "cup", "quantity": 1, "note": "business" });
        let place =
            || drop(self.post("/orders", &cookie, &order).expect("a business order failed"));
        let paid = || self.sql("select count(*) from orders where receipt like 'live-%'");
        place();
        wait_until("the worker", || paid() == "1");
        let sessions = || self.output("redis-cli -p 8679 keys session:*");
        let before = sessions();

        let (test, placed) = during(place, || self.run(0));
        assert_mentions(&test["witnessed"], &["front", "api", "worker", "db", "queue", "payments"]);
        let placed = placed + 1;
        wait_until("every order to be paid", || paid() == placed.to_string());
        let orders = "select count(*), min(note), max(note), nextval('orders_id_seq') from orders";
        assert_eq!(self.sql(orders), format!("{placed}|business|business|{}", placed + 1));
        assert_eq!(sessions(), before);
        let charges = self
            .output("curl -fsS --noproxy * --cacert provider.crt https://localhost:8643/charges");
        assert_eq!(serde_json::from_str::<Vec<Value>>(&charges).unwrap().len(), placed);
    }

    /// From a file that declares no call, while one order a second is placed.
    fn shows_every_call(&self) {
        let file = self.world.read("insitu.yaml");
        let declares =
            |line: &&str| ["calls:", "stores:", "consumes:"].iter().any(|it| line.contains(it));
        let bare: Vec<_> = file.lines().filter(|line| !declares(line)).collect();
        self.world.write("bare.yaml", format!("name: bare\n{}", bare.join("\n")));
        let (cookie, order) = (self.log_in(), json!({ "product": "cup", "quantity": 1 }));
        let place = || {
            self.post("/orders", &cookie, &order).unwrap();
            std::thread::sleep(std::time::Duration::from_secs(1));
        };
        let (found, _) =
            during(place, || self.world.insitu("discover --json -f bare.yaml").exits(0).json());
        assert_eq!(
            crate::discover::calls(&found["calls"]),
            "api→db! api→queue! front→api! worker→db! worker→payments! worker→queue!"
        );
        assert_eq!(found["unwatched"], json!([]));
    }

    fn fails_for_each_fault(&self, deployment: &mut impl Deployment) {
        self.sql("alter table orders rename note to remark");
        assert_mentions(&self.run(1)["reason"], &["step 2", "500"]);
        self.sql("alter table orders rename remark to note");

        deployment.restart_worker("last-years-key");
        assert_mentions(&self.run(1)["reason"], &["step 5", "authorization"]);

        self.edit("api.py", "cents * %s", "cents + %s");
        deployment.restart_api();
        self.log_in();
        assert_mentions(&self.run(1)["reason"], &["step 2", "452"]);
    }
}

#[test]
fn the_components_take_25_lines_at_most() {
    let file = fs::read_to_string(format!("{EXAMPLE}/insitu.yaml")).unwrap();
    assert!(file.split_once("\ntests:").unwrap().0.lines().count() <= 25);
}
