use super::{Deployment, Shop};
use crate::support::{postgres::*, *};

const API: &str = "uvicorn api:app --port 8601";
const WORKER: &str = "celery -A worker worker --concurrency 1 --pidfile worker.pid -l info";

/// Ends with its child processes.
struct Service(Daemon);

impl Drop for Service {
    fn drop(&mut self) {
        if !self.0.has_ended() {
            self.0.signal(Signal::TERM);
            self.0.wait();
        }
    }
}

fn start(shop: &Shop, line: &str) -> Service {
    let mut command = shop.command(line);
    command.envs(shop.world.read("settings.env").lines().filter_map(|it| it.split_once('=')));
    for proxy in ["http_proxy", "https_proxy", "all_proxy"] {
        command.env_remove(proxy).env_remove(proxy.to_uppercase());
    }
    Service(shop.world.daemon("service", &mut command))
}

struct Processes<'a> {
    shop: &'a Shop,
    api: Option<Service>,
    worker: Option<Service>,
}

impl Deployment for Processes<'_> {
    fn restart_api(&mut self) {
        self.api = None;
        self.api = Some(start(self.shop, API));
    }

    fn restart_worker(&mut self, payment_key: &str) {
        self.worker = None;
        self.shop.edit("settings.env", "demo-payment-key", payment_key);
        self.worker.insert(start(self.shop, WORKER)).0.wait_for_line(" ready.");
    }
}

#[test]
#[ignore = "needs namespaces, nginx, PostgreSQL, Redis, curl and the example's Python packages"]
fn the_example_passes_and_finds_each_fault() {
    let server = Postgres::start();
    let shop = Shop::new(server.url().rsplit_once(':').unwrap().1.parse().unwrap());
    let database = new_database(&server.url(), "shop");
    sql(&database, "create role shop login; alter database shop owner to shop");
    shop.sql(&shop.world.read("schema.sql"));
    let _others = [
        "redis-server --bind 127.0.0.1 --port 8679",
        "nginx -p . -c nginx.conf -e stderr -g 'daemon off;'",
        "uvicorn provider:app --port 8643 --ssl-certfile provider.crt --ssl-keyfile provider.key",
    ]
    .map(|line| start(&shop, line));
    let mut processes = Processes { shop: &shop, api: None, worker: None };
    processes.restart_api();
    processes.restart_worker("demo-payment-key");

    shop.passes_and_leaves_no_trace();
    shop.shows_every_call();
    shop.fails_for_each_fault(&mut processes);
}
