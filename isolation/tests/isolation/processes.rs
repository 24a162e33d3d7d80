use std::{fs, net::TcpListener};

use insitu_isolation::{CopyOrder, Error, Peer};
use insitu_model::{Address, Verdict};

use crate::{
    fixtures::{SHELF, output_of},
    node::*,
};

/// A copy that runs `script` with the `shelf` program as `$0` and its own address as `$1`.
fn scripted(node: &Node, script: &str) -> CopyOrder {
    let command = serde_json::json!(["sh", "-c", script, *SHELF, "127.0.0.1:{{ port }}"]);
    node.order("app", &format!("command: {command}"))
}

#[tokio::test]
async fn a_copy_starts_with_nothing_and_leaves_nothing() {
    let node = Node::new().await;
    let order =
        node.order("app", &format!("{SHELF_COPY}\nenv: {{ OTHER: '{{{{ port.other }}}}' }}"));
    let (folder, meter) = (order.folder.clone(), order.meter.clone());
    let listener = node.start(CopyOrder { ready: Some("/health".into()), ..order }).await;

    let environment = get(listener, "/env").await.1;
    let mut names: Vec<_> =
        environment.lines().map(|line| line.split('=').next().unwrap()).collect();
    // Only under Landlock.
    names.retain(|name| *name != "PYTHONDONTWRITEBYTECODE");
    assert_eq!(names, ["HOME", "OTHER", "PATH", "TMPDIR"]);
    assert_eq!(send(listener, "PUT /shelf/a", "text").await.0, 200);
    assert_eq!(fs::read_to_string(folder.join("a")).unwrap(), "text");
    let pid = process_in(&folder);
    until(async || meter.peak().memory_bytes > 0).await;

    let evidence = node.trial.undo().await;
    assert_eq!((evidence.traffic[0].tagged, evidence.broken.len()), (2, 0));
    assert!(is_gone(&pid) && node.is_clean());
    assert_eq!(node.trial.undo().await, evidence);
    assert!(matches!(node.trial.scratch(), Err(Error::Undone)));
    assert!(matches!(node.trial.copy_socket("app").await, Err(Error::Undone)));
}

#[tokio::test]
async fn the_listener_waits_for_the_seed_which_is_no_witness() {
    let node = Node::new().await;
    let seeded = format!("{SHELF_COPY}\nseed: [./shelf, put, '{{{{ address }}}}/shelf/a', seeded]");
    let listener = node.trial.copy_socket("app").await.unwrap();
    let early = tokio::spawn(get(listener, "/shelf/a"));
    node.start(node.order("app", &seeded)).await;
    assert_eq!(early.await.unwrap(), (200, "seeded".into()));
    assert_eq!(node.trial.undo().await.traffic[0].tagged, 1);
}

#[tokio::test]
async fn a_program_that_travelled_is_preferred() {
    let node = Node::new().await;
    let order = CopyOrder { source_folder: "/nowhere".into(), ..node.order("app", SHELF_COPY) };
    fs::copy(&*SHELF, order.folder.join("shelf")).unwrap();
    assert_eq!(get(node.start(order).await, "/health").await.0, 200);
    node.trial.undo().await;
}

#[tokio::test]
async fn copies_reach_each_other_through_tagging_proxies() {
    let node = Node::new().await;
    let pager = node.trial.copy_socket("pager").await.unwrap();
    let mut app =
        node.order("app", &format!("{SHELF_COPY}\nenv: {{ PEER: '{{{{ address.pager }}}}' }}"));
    app.peers.push(Peer { name: "pager".into(), address: Address::local(pager) });
    let (app, _) = tokio::join!(node.start(app), node.start(node.order("pager", "stub: [{}]")));
    assert_eq!(send(app, "POST /peer/send", "hello").await.0, 200);
    assert_says(get(pager, "/_insitu/requests").await.1, &format!("\"x-insitu-test\":\"{TOKEN}\""));
    node.trial.undo().await;
}

#[tokio::test]
async fn a_failure_to_start_shows_the_output_without_secrets() {
    let node = Node::new().await;
    let script = "echo 'bad key {{ secret.CARGO_PKG_DESCRIPTION }}' >&2; exit 3";
    let listener = node.trial.copy_socket("app").await.unwrap();
    let error = node.failure(scripted(&node, script)).await;
    assert_eq!(error.verdict(), Verdict::Error);
    assert_says(error, "it exited with code 3\n  | bad key ***");
    assert_eq!(get(listener, "/health").await.0, 0);
    node.trial.undo().await;
}

#[tokio::test]
async fn each_way_of_not_starting_is_explained() {
    let node = Node::new().await;
    for (index, (duplicate, explanation)) in [
        ("command: [./missing]".into(), "missing`: No such file"),
        ("command: [sleep, '600']\nstart_within: 50ms".into(), "was not listening on port"),
        (
            format!("{SHELF_COPY}\nseed: [sh, -c, 'echo no; exit 1']"),
            "seed exited with code 1\n  | no",
        ),
        ("command: [x, '{{ secret.NOT_SET }}']".into(), "NOT_SET"),
    ]
    .iter()
    .enumerate()
    {
        assert_says(node.failure(node.order(&index.to_string(), duplicate)).await, explanation);
    }
    node.trial.undo().await;
}

#[tokio::test]
async fn a_copy_is_not_ready_until_its_path_says_so() {
    let node = Node::new().await;
    let script = "\"$0\" \"$1\" & until \"$0\" put \"$1/shelf/up\" ''; do :; done; : > warm; wait";
    let order = CopyOrder { ready: Some("/shelf/warm".into()), ..scripted(&node, script) };
    let warm = order.folder.join("warm");
    node.start(order).await;
    assert!(warm.exists());
    node.trial.undo().await;
}

#[tokio::test]
async fn without_a_seal_settings_that_name_a_live_address_are_refused() {
    let node = Node::without_seal().await;
    let mut order = node.order("app", &format!("{SHELF_COPY}\nenv: {{ REDIS: 'localhost:6379' }}"));
    order.live.push(("cache".into(), "redis://127.0.0.1".parse().unwrap()));
    let error = node.failure(order).await;
    assert_eq!(error.verdict(), Verdict::Inconc);
    assert_says(error, "`env.REDIS` names redis://127.0.0.1:6379, the live address of `cache`");
    node.trial.undo().await;
}

/// The first attempt tells us its port, and goes on with `then` once we have taken it.
async fn lose_the_race(then: &str) {
    let node = Node::without_seal().await;
    let mail = node.home.path().display();
    let script = format!(
        "[ -e {mail}/taken ] && exec \"$0\" \"$1\"; : > stale; echo $1 > {mail}/new; mv {mail}/new {mail}/port
         until [ -e {mail}/taken ]; do sleep 0.01; done; {then}"
    );
    let order = CopyOrder { ready: Some("/health".into()), ..scripted(&node, &script) };
    let steal = async {
        let port = node.home.path().join("port");
        until(async || port.exists()).await;
        let stranger = TcpListener::bind(fs::read_to_string(port).unwrap().trim()).unwrap();
        fs::write(node.home.path().join("taken"), "").unwrap();
        stranger
    };
    let (listener, stranger) = tokio::join!(node.start(order), steal);
    assert_eq!(get(listener, "/shelf/stale").await.0, 404);
    stranger.set_nonblocking(true).unwrap();
    for connection in stranger.incoming().map_while(Result::ok) {
        assert_eq!(std::io::read_to_string(connection).unwrap(), "");
    }
    node.trial.undo().await;
}

#[tokio::test]
async fn a_copy_that_loses_its_port_starts_again() {
    lose_the_race("exec \"$0\" \"$1\"").await;
}

#[tokio::test]
async fn another_program_on_the_port_is_never_taken_for_the_copy() {
    lose_the_race("sleep 600").await;
}

#[tokio::test]
async fn a_copy_that_does_not_last_breaks_the_test() {
    for (path, fault) in [("/exit", "exited with code 7"), ("/grow", "memory limit of 32Mi")] {
        let node = Node::new().await;
        let order = CopyOrder { memory_limit: Some(32 << 20), ..node.order("app", SHELF_COPY) };
        assert_eq!(get(node.start(order).await, path).await.0, 0);
        assert_says(node.trial.undo().await.broken.concat(), fault);
    }
}

#[tokio::test]
async fn undo_ends_a_start_that_is_under_way() {
    let node = Node::new().await;
    let order = scripted(&node, ": > begun; exec sleep 600");
    let folder = order.folder.clone();
    let undo = async {
        until(async || folder.join("begun").exists()).await;
        let pid = process_in(&folder);
        node.trial.undo().await;
        assert!(is_gone(&pid) && node.is_clean());
    };
    assert!(matches!(tokio::join!(node.failure(order), undo).0, Error::Undone));
}

#[tokio::test]
async fn a_paused_copy_breaks_the_test_and_does_not_hold_up_undo() {
    let node = Node::new().await;
    let order = node.order("app", SHELF_COPY);
    let folder = order.folder.clone();
    node.start(order).await;
    let pid = process_in(&folder);
    output_of(std::process::Command::new("sh").args(["-c", "kill -STOP $0", &pid]));
    let process = procfs::process::Process::new(pid.parse().unwrap()).unwrap();
    until(async || process.stat().unwrap().state == 'T').await;
    assert_says(node.trial.undo().await.broken.concat(), "paused");
    assert!(is_gone(&pid));
}
