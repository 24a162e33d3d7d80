use std::{
    env,
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
};

use insitu_isolation::Isolator;

use crate::{fixtures::*, node::*};

/// In the process that [`agent_with`] starts, this runs the copy and never returns.
async fn be_the_agent_if_asked() {
    let (Ok(home), Ok(duplicate)) = (env::var("AGENT_HOME"), env::var("AGENT_COPY")) else {
        return;
    };
    let trial = Isolator::open(home.as_ref()).await.unwrap().isolation(&TOKEN.into());
    let order = order(&trial, "app", &duplicate);
    let (folder, is_process) = (order.folder.clone(), order.duplicate.is_sealed());
    start(&trial, order).await;
    eprintln!("{}", if is_process { process_in(&folder) } else { String::new() });
    let _ = std::io::stdin().read_line(&mut String::new());
    std::process::exit(1);
}

/// Runs the current test again as an agent with a copy. Returns it with the copy's process id.
fn agent_with(home: &Path, duplicate: &str, path: &str) -> (Child, String) {
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", &test, "--nocapture", "--include-ignored"]);
    command.env("AGENT_HOME", home).env("AGENT_COPY", duplicate).env("PATH", path);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut agent = command.spawn().unwrap();
    let pid = BufReader::new(agent.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    (agent, pid)
}

fn kill(mut agent: Child) {
    agent.kill().unwrap();
    agent.wait().unwrap();
}

#[tokio::test]
async fn the_sweep_takes_only_what_the_dead_left() {
    be_the_agent_if_asked().await;
    let home = tempfile::tempdir().unwrap();
    let (agent, copy) = agent_with(home.path(), SHELF_COPY, &env::var("PATH").unwrap());
    Isolator::open(home.path()).await.unwrap();
    assert!(!is_gone(&copy) && !is_clean(home.path()));
    kill(agent);
    Isolator::open(home.path()).await.unwrap();
    assert!(is_gone(&copy) && is_clean(home.path()));
}

#[tokio::test]
async fn dropping_a_trial_undoes_it() {
    let node = Node::new().await;
    let keeper = node.isolator.isolation(&"keeper".into());
    let order = order(&keeper, "app", SHELF_COPY);
    let folder = order.folder.clone();
    start(&keeper, order).await;
    let pid = process_in(&folder);
    drop(keeper);
    until(async || is_gone(&pid) && node.is_clean()).await;
}

#[tokio::test]
#[ignore = "needs docker and redis-server"]
async fn containers_go_when_the_agent_is_killed() {
    be_the_agent_if_asked().await;
    // Without the docker command on its PATH, only the sweep can remove them.
    for (path, by_itself) in [(env::var("PATH").unwrap(), true), ("/nowhere".into(), false)] {
        let (home, image) = (tempfile::tempdir().unwrap(), Image::build());
        let (agent, _) =
            agent_with(home.path(), &format!("docker: {{ image: {} }}", image.name), &path);
        let network = inspect(&image.containers()[0], "{{.HostConfig.NetworkMode}}");
        let is_removed =
            || image.containers().is_empty() && !docker(&["network", "ls"]).contains(&network);
        kill(agent);
        until(async || is_removed() == by_itself).await;
        Isolator::open(home.path()).await.unwrap();
        assert!(is_removed() && is_clean(home.path()));
    }
}

#[test]
#[ignore = "needs docker and redis-server"]
fn containers_go_when_the_runtime_ends_without_an_undo() {
    let (image, runtime) = (Image::build(), || tokio::runtime::Runtime::new().unwrap());
    let node = runtime().block_on(async {
        let node = Node::new().await;
        node.start(node.order("app", &format!("docker: {{ image: {} }}", image.name))).await;
        node
    });
    let network = inspect(&image.containers()[0], "{{.HostConfig.NetworkMode}}");
    drop(node);
    runtime().block_on(until(async || !docker(&["network", "ls"]).contains(&network)));
    assert!(image.containers().is_empty());
}
