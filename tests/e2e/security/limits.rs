//! Requests that are too many or too large, and files that leave their folder.

use std::{
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::symlink,
};

use futures_util::stream;
use insitu_proto::v1::{Files, FromAgent, Hello, Submission, from_agent::Message};
use tonic::Code;

use super::{link, one_step, token};
use crate::support::{World, assert_mentions, http};

#[test]
fn a_token_that_asks_too_often_is_refused_and_others_are_not() {
    let world = World::storing_in(None);
    let [eager, calm] =
        ["eager", "calm"].map(|name| token(&world, &format!("create {name} --role viewer")));
    let mut command = world.command("coordinator --listen 127.0.0.1:0 --requests-per-second 1");
    let coordinator = world.daemon("coordinator", &mut command).listening();
    let ask = |token: &str| {
        let request = http().get(format!("{}/api/v1/nodes", coordinator.url));
        request.header("authorization", format!("Bearer {token}")).call().unwrap()
    };
    let (answered, refusal) =
        (0..500).map(|_| ask(&eager)).enumerate().find(|(_, reply)| reply.status() != 200).unwrap();
    assert!(answered >= 5, "{answered}");
    assert_eq!(
        (refusal.status().as_u16(), &refusal.headers()["retry-after"]),
        (429, &"1".parse().unwrap())
    );
    assert_eq!(ask(&calm).status(), 200);
}

#[test]
fn a_large_request_is_refused_before_its_body_is_sent() {
    let mut world = World::new();
    let coordinator = world.coordinator();
    let mut connection = TcpStream::connect(coordinator.authority()).unwrap();
    let token = world.read("home/coordinator/token");
    let head = format!(
        "POST /api/v1/triggers HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\ncontent-length: 1048577\r\n\r\n"
    );
    connection.write_all(head.as_bytes()).unwrap();
    let mut status = [0; 12];
    connection.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
}

#[tokio::test]
async fn the_coordinator_refuses_large_messages_and_paths_that_lead_out() {
    let mut world = World::new();
    let _coordinator = world.coordinator();
    let link = link(&world, &world.read("home/coordinator/token"));
    let hello = Hello { node: "big".into(), host: "x".repeat(32 << 20), ..Hello::default() };
    let attending = link
        .agents()
        .attend(stream::iter([FromAgent { message: Some(Message::Hello(hello)) }]))
        .await;
    assert_eq!(attending.unwrap_err().code(), Code::OutOfRange);

    for path in ["../outside", "/outside", "a/../../outside"] {
        let files = Files {
            files: vec![insitu_model::TestFile { path: path.into(), ..Default::default() }],
        };
        let submission =
            Submission { test_files: [("only".into(), files)].into(), ..Submission::default() };
        let refusal = link.control().start(submission).await.unwrap_err();
        assert_eq!(refusal.code(), Code::InvalidArgument);
        assert_mentions(refusal.message(), &[path, "within the folder"]);
    }
}

#[test]
fn a_link_may_not_lead_files_out_of_their_folder() {
    let (world, outside) = (World::new(), World::new());
    let private = outside.write("private/key", "");
    symlink(world.write("shared", "within"), world.write("suite/a", "").with_file_name("b"))
        .unwrap();
    world.system(one_step("exec: { command: [grep, within, suite/b], files: suite }"));
    world.insitu("run").exits(0);
    for target in [&private, private.parent().unwrap()] {
        symlink(target, world.path("suite/c")).unwrap();
        assert_mentions(
            world.insitu("run").exits(2).stderr,
            &["suite/c", "leads out of the folder"],
        );
        std::fs::remove_file(world.path("suite/c")).unwrap();
    }
    symlink(private.parent().unwrap(), world.path("out")).unwrap();
    world.system(one_step("exec: { command: ['true'], files: out/key }"));
    assert_mentions(world.insitu("run").exits(2).stderr, &["leads out of the folder"]);
}

#[test]
fn connections_without_credentials_give_way_and_cannot_use_up_the_files() {
    let mut world = World::storing_in(None);
    let mut command = std::process::Command::new("sh");
    command.args(["-c", r#"ulimit -n 128; exec "$0" coordinator --listen 127.0.0.1:0"#]);
    command.arg(crate::support::binary()).env("INSITU_HOME", world.path("home"));
    let coordinator = world.daemon("coordinator", &mut command).listening();
    world.coordinator = Some(coordinator.url.clone());
    let agent = world.agent("early", "");
    let open = |_| {
        let mut connection = TcpStream::connect(coordinator.authority()).unwrap();
        connection.write_all(b"GET /healthz HTTP/1.1\r\n").unwrap();
        connection
    };
    let mut strangers = Vec::from_iter((0..120).map(open));
    let api = crate::support::Api::of(&world);
    assert_eq!(api.read("/nodes")[0]["name"], "early");
    let has_ended = |connection: &mut TcpStream| {
        connection.set_nonblocking(true).unwrap();
        !connection.read(&mut [0]).is_err_and(|it| it.kind() == std::io::ErrorKind::WouldBlock)
    };
    assert!(strangers.iter_mut().map(has_ended).filter(|&ended| ended).count() >= 120 - 32);
    assert!(!coordinator.log().contains("cannot accept") && !agent.log().contains("not connected"));
}
