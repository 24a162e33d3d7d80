use super::{Deployment, Shop};
use crate::support::{postgres::binaries, *};

/// No image can be pulled, so one made of this machine's programs stands in for all four.
const BASE_IMAGE: &str = r#"set -e
python=$(python3 -c 'import sys; print(sys.prefix)')
library=$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
programs="/bin/sh $(which nginx redis-server) $(readlink -f "$python/bin/python") $2/initdb $2/postgres"
modules=$(find "$library/lib-dynload" "$python"/lib/*/site-packages/psycopg_binary \
  "$python"/lib/*/site-packages/pydantic_core -name '*.so')
mkdir -p root/etc root/var/log/nginx root/var/lib/nginx root/run
mkdir -m 1777 root/tmp
printf 'root:x:0:0::/:\nnobody:x:65534:65534::/tmp:\n' >root/etc/passwd
printf 'root:x:0:\nnogroup:x:65534:\n' >root/etc/group
{
  printf '%s\n' $programs "$2"/../lib/pgcrypto.so "$2"/../lib/plpgsql.so "$2"/../lib/dict_snowball.so
  ldd $programs $modules | awk '$2 == "=>" && $3 ~ /^\// { print $3 } $1 ~ /ld-linux/ { print $1 }'
} | xargs realpath -s | grep -v "^$python/" | sort -u >files
printf '%s\n' "$python" "$library" /usr/share/postgresql /usr/share/zoneinfo/UTC >>files
left_out=$(printf ' --exclude=%s' "$library/site-packages" "$library/test" 'config-3*' '*.opt-?.pyc' "$python/lib64" man \
  'site-packages/django' 'site-packages/grpc*' '*mypy*' 'bin/ruff')
set -f
tar -ch --hard-dereference $left_out -T files -C root . 2>/dev/null |
  docker import -c "ENV PATH=$python/bin:$2:/usr/sbin:/usr/bin:/bin" - "$1""#;

const STAND_INS: &str = r#"services:
  api: { build: { args: { BASE: IMAGE } } }
  front: { image: IMAGE, command: [nginx, -g, daemon off;] }
  queue: { image: IMAGE, command: [redis-server, --protected-mode, "no"] }
  db:
    image: IMAGE
    user: nobody
    command:
      - sh
      - -ec
      - |
        initdb -N -A trust -U shop -E UTF8 -D /tmp/data
        echo 'host all all all trust' >>/tmp/data/pg_hba.conf
        echo 'create database shop' | postgres --single -D /tmp/data postgres
        exec postgres -D /tmp/data -h '*' -k /tmp
"#;

struct Project<'a> {
    shop: &'a Shop,
    name: String,
}

impl Project<'_> {
    #[track_caller]
    fn compose(&self, arguments: &str) -> String {
        self.shop.output(&format!("docker-compose -p {} {arguments}", self.name))
    }
}

impl Deployment for Project<'_> {
    fn restart_api(&mut self) {
        self.compose("cp api.py api:/app/api.py");
        self.compose("restart -t 0 api");
    }

    fn restart_worker(&mut self, payment_key: &str) {
        self.shop.world.write(".env", format!("PAYMENT_KEY={payment_key}\n"));
        self.compose("up -d -t 0 worker");
    }
}

impl Drop for Project<'_> {
    fn drop(&mut self) {
        let Self { shop, name } = self;
        if std::thread::panicking() {
            let _ = shop.command(&format!("docker-compose -p {name} logs --tail 30")).status();
        }
        let _ = shop.command(&format!("docker-compose -p {name} down -t 0 -v")).output();
        let _ = shop.command(&format!("docker rmi {name}-app {name}-base")).output();
    }
}

#[test]
#[ignore = "needs root, docker, docker-compose and the programs of the example"]
fn the_example_passes_and_finds_each_fault() {
    let shop = Shop::new(free_port());
    let name = shop.world.marker().to_lowercase().replace('.', "");
    let (base, worker) = (format!("{name}-base"), format!("container: {name}-worker-1"));
    let mut project = Project { shop: &shop, name };
    shop.world.write("base.sh", BASE_IMAGE);
    shop.output(&format!("sh base.sh {base} {}", binaries().display()));
    shop.world.write("compose.override.yaml", STAND_INS.replace("IMAGE", &base));
    shop.edit("insitu.yaml", "pid_file: worker.pid", &worker);
    project.compose("build --force-rm");
    project.compose("up -d");
    let is_ready = || shop.command("pg_isready -h 127.0.0.1 -p 8632").output().unwrap().status;
    wait_until("PostgreSQL", || is_ready().success());
    shop.sql(&shop.world.read("schema.sql"));

    shop.passes_and_leaves_no_trace();
    shop.shows_every_call();
    shop.fails_for_each_fault(&mut project);
}
