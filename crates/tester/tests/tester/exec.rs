use std::{fs, path::Path, time::Duration};

use insitu_model::Verdict::{Error, Inconc};

use crate::servers::*;

pub fn shell(script: &str, keys: &str) -> String {
    format!("- exec:\n    command: [sh, -c, {}]\n{keys}", serde_json::Value::from(script))
}

#[tokio::test]
async fn exit_code_and_output_are_checked() {
    let (_, rig) = Web::start().await;
    let script = r#"echo '{"id": 7}'; echo warned >&2; exit 3"#;
    let outcome = rig.fails("exit code: expected 0, got 3", &shell(script, "")).await;
    assert!(outcome.failures[0].transcript.contains("< warned") && outcome.wrote);
    let expect = "  expect: { exit_code: 3, json: { $.id: 7 }, stdout: { contains: id }, stderr: \"warned\\n\" }";
    assert_eq!(rig.passes(&shell(script, expect)).await.checks, 4);
    rig.fails("got 139", &shell("kill -SEGV $$", "")).await;
}

#[tokio::test]
async fn a_program_that_cannot_start_or_is_killed_is_an_error() {
    let (_, rig) = Web::start().await;
    assert!(!rig.ends(Error, "cannot start", "- exec: { command: no-such-program }").await.wrote);
    rig.ends(Error, "could not be started", &shell("no-such-program", "")).await;
    let missing = |keys: &str| shell("no-such-program", &format!("  {keys}"));
    for code in ["{ not: 0 }", "{ min: 1 }", "126", "{ not: 127 }"] {
        let test = missing(&format!("expect: {{ exit_code: {code} }}"));
        rig.ends(Error, "could not be started", &test).await;
    }
    rig.passes(&missing("expect: { exit_code: [1, 127] }")).await;
    rig.passes(&missing("alt: [{ expect: { exit_code: { any_of: [127] } } }]")).await;
    rig.ends(Error, "signal 9", &shell("kill -KILL $$", "")).await;
}

#[tokio::test]
async fn a_program_over_its_memory_is_an_error() {
    let (_, mut rig) = Web::start().await;
    rig.memory_limit = Some(4 << 20);
    let script = "x=$(head -c 12000000 /dev/zero | tr '\\0' x); sleep 600; echo $x";
    rig.ends(Error, "memory limit", &format!("timeout: 5m\nsteps:\n{}", shell(script, ""))).await;
}

#[tokio::test]
async fn a_program_sees_only_what_it_needs() {
    let (_, rig) = Web::start().await;
    let rig = rig.with("INSITU_TOKEN", "a").with("OTHER", "b").with("http_proxy", "c");
    let rig = rig.with("HOME", "/home/agent").with("KEY", "k; $(x)");
    let keys = "    env: { GIVEN: '{{ secret.KEY }}' }";
    rig.passes(&shell("env > env; nice > nice", keys)).await;
    let env = fs::read_to_string(rig.path().join("env")).unwrap();
    let mut names: Vec<_> = env.lines().map(|line| line.split('=').next().unwrap()).collect();
    names.retain(|name| !["PWD", "SHLVL", "_"].contains(name));
    names.sort_unstable();
    assert_eq!(
        names.join(" "),
        "GIVEN HOME INSITU_ADDRESS INSITU_HOST INSITU_PORT INSITU_TAG NO_COLOR PATH"
    );
    assert!(env.contains("GIVEN=k; $(x)\n"));
    let niceness = fs::read_to_string(rig.path().join("nice")).unwrap();
    assert!(niceness.trim().parse::<u8>().unwrap() >= 10);
}

#[tokio::test]
async fn the_scratch_folder_is_private_and_lasts_for_one_test() {
    let (_, rig) = Web::start().await;
    let test = r#"
        - exec: { command: [sh, -c, 'echo kept > $0/file; printf $0 > where', '{{ scratch }}'] }
        - exec: { command: [sh, -c, 'stat -c %a $0; cat $0/file', '{{ scratch }}'] }
          expect: { stdout: "700\nkept\n" }"#;
    rig.passes(test).await;
    assert!(!Path::new(&fs::read_to_string(rig.path().join("where")).unwrap()).exists());
}

#[tokio::test]
async fn output_past_the_limit_is_not_judged() {
    let (_, rig) = Web::start().await;
    let script = "echo ERROR; head -c 2000000 /dev/zero";
    rig.ends(Inconc, "1 MiB", &shell(script, "  expect: { stdout: { not: { contains: ERROR } } }"))
        .await;
    rig.passes(&shell(script, "")).await;
}

#[tokio::test]
async fn a_stopped_program_is_gone_with_its_children() {
    let (_, rig) = Web::start().await;
    let file = rig.path().join("pid");
    let stop = async {
        while !file.exists() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        rig.stop.cancel();
    };
    let test = format!(
        "timeout: 1h\nsteps:\n{}",
        shell("sleep 600 & echo $! > new; mv new pid; wait", "")
    );
    tokio::join!(stop, rig.ends(Inconc, "stopped", &test));
    let stat = Path::new("/proc").join(fs::read_to_string(file).unwrap().trim()).join("stat");
    assert!(fs::read_to_string(stat).ok().is_none_or(|stat| stat.contains(") Z ")));
}

#[tokio::test]
async fn a_program_that_does_not_end_fails() {
    let (_, rig) = Web::start().await;
    rig.fails("`sh` did not end within", &shell("sleep 600", "  timeout: 100ms")).await;
}
