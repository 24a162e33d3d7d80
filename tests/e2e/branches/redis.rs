//! Branches of Redis.

use std::process::Command;

use super::*;

struct Redis {
    world: World,
    port: String,
    _server: Daemon,
}

impl Redis {
    fn start() -> Self {
        let world = World::new();
        // It takes no port 0, and another process may take a free port first.
        let (_server, port) = wait_for("Redis to get a port", || {
            let (port, mut command) = (free_port().to_string(), Command::new("redis-server"));
            command.args(["--bind", "127.0.0.1", "--save", "", "--port", &port]);
            let mut server = world.daemon("redis", command.current_dir(world.path("")));
            let is_up = wait_for("Redis", || match server.has_ended() {
                true => Some(false),
                false => server.log().contains("Ready to accept").then_some(true),
            });
            is_up.then_some((server, port))
        });
        Self { world, port, _server }
    }

    /// Runs a script on the live server.
    fn live(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{CLIENTS}{script}")]);
        shell.env("INSITU_HOST", "127.0.0.1").env("INSITU_PORT", &self.port);
        self.world.start_command(&mut shell).finish().exits(0).stdout.trim().into()
    }

    fn run(&self, keys: &str, scripts: &[&str]) -> Ran {
        write_system(
            &self.world,
            &format!("address: 'redis://127.0.0.1:{}', {keys}", self.port),
            scripts,
        );
        let mut run = self.world.command("run --json");
        let ran = self.world.start_command(run.env("DB", READER_PASSWORD)).finish();
        assert_erased(&self.world);
        ran
    }
}

#[test]
#[ignore = "needs Redis"]
fn keys_keep_their_types_databases_and_expiries() {
    let redis = Redis::start();
    redis.live(
        r#"r set text 'a b'; r set brief x ex 5000; r rpush list 1 2; r hset hash f v; r sadd set m
        r zadd ranks 1.5 m; r xadd stream 1-1 f v; r xgroup create stream workers 0; r -n 3 set other 3
        r eval 'redis.call("set", "\255\0", "\0\254")' 0"#,
    );
    let look = r#"r get text; r ttl text; r lrange list 0 -1; r hgetall hash; r smembers set
        r zscore ranks m; r xrange stream - +; r xinfo groups stream; r -n 3 get other; r dbsize
        r eval 'return redis.sha1hex(redis.call("get", "\255\0"))' 0
        [ "$(r ttl brief)" -gt 4000 ] && echo expires"#;
    let (before, script) = (redis.live(look), format!("{look}\nr flushall"));
    redis.run("duplicate: branch", &[&script, &script]).exits(0);
    assert_eq!(
        [0, 1].map(|test| printed(&redis.world, test)),
        [0, 1].map(|_| format!("{before}\nOK"))
    );
    assert_eq!(redis.live(look), before);
}

#[test]
#[ignore = "needs Redis"]
fn many_keys_and_large_keys_are_bounded() {
    let redis = Redis::start();
    redis.live(
        r#"r eval 'for n = 1, 3000 do
          local long = string.rep("x", 1000) .. n
          redis.call("set", "k" .. n, n); redis.call("rpush", "big:list", long)
          redis.call("hset", "big:hash", n, long); redis.call("sadd", "big:set", long)
          redis.call("zadd", "big:ranks", n, long); redis.call("xadd", "big:stream", n .. "-0", "f", long)
        end' 0
        r xgroup create big:stream workers 0; r setrange big:text 2000000 x; r expire big:list 5000
        r config resetstat"#,
    );
    let sizes = r#"r llen big:list; r xlen big:stream; r strlen big:text; r get k77
        r zrange big:ranks 0 0 withscores | tail -1 | grep -c '^[0-9]*$'; r xinfo groups big:stream | sed -n 2p
        [ "$(r ttl big:list)" -gt 4000 ]; r hlen big:hash; r scard big:set; r zcard big:ranks; r dbsize"#;
    redis.run("duplicate: branch", &[sizes]).exits(0);
    assert_eq!(printed(&redis.world, 0), redis.live(sizes));

    let bounded = "duplicate: { branch: { rows: 100, keys: ['big:*', k77] } }";
    let ran = redis.run(bounded, &[&format!("{sizes}; exit 1")]);
    assert_ends(&ran, "fail", &["sampled the keys of database 0", "large keys big:hash, big:list"]);
    let printed = printed(&redis.world, 0);
    let lines: Vec<_> = printed.lines().collect();
    assert_eq!(lines[..6], ["100", "100", "2000001", "77", "1", "workers"]);
    assert!(
        lines[6..].iter().all(|count| (100..1000).contains(&count.parse().unwrap())),
        "{printed}"
    );
    assert!(!redis.live("r info commandstats").contains("cmdstat_keys"));
}

#[test]
#[ignore = "needs Redis"]
fn services_log_in_as_they_do_on_the_live_server() {
    let redis = Redis::start();
    redis.live(&format!(
        "r set k v; r acl setuser app on '>own' '~*' +@all
         r acl setuser reader on '>{READER_PASSWORD}' '~*' +@connection; r acl setuser default off"
    ));
    let allow =
        |rules: &str| redis.live(&format!("r --user app --pass own acl setuser reader {rules}"));
    let (keys, script) =
        (format!("{READER}, duplicate: branch"), "r --user app --pass own get k; r get k");
    assert_ends(&redis.run("duplicate: branch", &[script]), "error", &["refused the login"]);
    assert_ends(&redis.run(&keys, &[script]), "error", &["+@read"]);
    allow("+@read +@transaction");
    assert_ends(&redis.run(&keys, &[script]), "inconc", &["+acl|list"]);
    allow("'+acl|list'");
    redis.run(&keys, &[script]).exits(0);
    assert_eq!(printed(&redis.world, 0), "v\nNOAUTH Authentication required.");
}

#[test]
#[ignore = "needs Redis"]
fn a_branch_cannot_write_back_and_needs_the_server_program() {
    let redis = Redis::start();
    let script = format!("r set k test; r migrate 127.0.0.1 {} k 0 1000", redis.port);
    redis.run("duplicate: branch", &[&script]).exits(0);
    assert_mentions(printed(&redis.world, 0), &["OK\nIOERR"]);
    assert_eq!(redis.live("r dbsize"), "0");

    let ran = redis.world.start_command(redis.world.command("run --json").env("PATH", "/nowhere"));
    assert_ends(&ran.finish(), "error", &["install the package redis-server"]);
}
