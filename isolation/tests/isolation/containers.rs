use std::fs;

use insitu_isolation::{CopyOrder, Error, Peer};
use insitu_model::Address;

use crate::{fixtures::*, node::*};

fn from_image(node: &Node, image: &Image, more: &str) -> CopyOrder {
    node.order("app", &format!("docker: {{ image: {} }}\n{more}", image.name))
}

#[tokio::test]
#[ignore = "needs docker and redis-server"]
async fn a_copy_of_a_running_container_shares_only_its_image() {
    let (node, image) = (Node::new().await, Image::build());
    let (live, ip) = image.run(&["--env", "LIVE_SETTING=1"], &[]);
    let live_socket = format!("{ip}:8000").parse().unwrap();
    until(async || send(live_socket, "PUT /shelf/a", "business").await.0 == 200).await;

    let duplicate = format!(
        "docker: {{ container: '{live}' }}\nneeds: {{ cpu: 200m }}\nenv: {{ FILES: '{{{{ folder }}}}' }}
files: [given]\nseed: [./shelf, put, '127.0.0.1:{{{{ port }}}}/shelf/b', seeded]"
    );
    let order = CopyOrder { memory_limit: Some(32 << 20), ..node.order("app", &duplicate) };
    fs::write(order.folder.join("given"), "travelled").unwrap();
    let meter = order.meter.clone();
    let listener = node.start(order).await;

    assert_eq!(get(listener, "/shelf/a").await.0, 404);
    assert_eq!(get(listener, "/shelf/b").await.1, "seeded");
    assert_eq!(get(listener, "/shelf//insitu/given").await.1, "travelled");
    let environment = get(listener, "/env").await.1;
    assert!(environment.contains("FILES=/insitu") && !environment.contains("LIVE_SETTING"));
    assert_eq!(get(listener, &format!("/call/{live_socket}/health")).await.0, 502);
    until(async || meter.peak().memory_bytes > 0).await;

    let copy = image.containers().into_iter().find(|id| !live.starts_with(id)).unwrap();
    let limits = "{{.HostConfig.Memory}} {{.HostConfig.CpuQuota}}";
    assert_eq!(inspect(&copy, limits), "33554432 20000");
    assert_eq!(docker(&["port", &copy]), "");
    let volume = inspect(&copy, "{{range .Mounts}}{{.Name}}{{end}}");
    let network = inspect(&copy, "{{.HostConfig.NetworkMode}}");
    assert!(docker(&["volume", "ls"]).contains(&volume));

    assert_eq!(node.trial.undo().await.broken, [""; 0]);
    assert_eq!(image.containers().len(), 1);
    assert!(!docker(&["volume", "ls"]).contains(&volume));
    assert!(!docker(&["network", "ls"]).contains(&network) && node.is_clean());
    assert_eq!(get(live_socket, "/shelf/b").await.0, 404);
}

#[tokio::test]
#[ignore = "needs docker and redis-server"]
async fn a_container_reaches_its_duplicated_peers() {
    let (node, image) = (Node::new().await, Image::build());
    let settings =
        "env: { REDIS: '{{ host.cache }}:{{ port.cache }}', PEER: '{{ address.pager }}' }";
    let mut app = from_image(&node, &image, settings);
    for (name, scheme) in [("cache", "redis"), ("pager", "http")] {
        let listener = node.trial.copy_socket(name).await.unwrap();
        let address: Address = format!("{scheme}://{listener}").parse().unwrap();
        app.peers.push(Peer { name: name.into(), address });
    }
    let command = "[/bin/redis-server, --port, '{{ port }}', --protected-mode, 'no']";
    let cache = format!("docker: {{ image: {}, command: {command} }}", image.name);
    let (app, _, pager) = tokio::join!(
        node.start(app),
        node.start(node.order("cache", &cache)),
        node.start(node.order("pager", "stub: [{}]"))
    );
    assert_eq!(send(app, "PUT /shelf/a", "test").await.0, 200);
    assert_eq!(get(app, "/shelf/a").await.1, "test");
    assert_eq!(send(app, "POST /peer/send", "").await.0, 200);
    assert_says(get(pager, "/_insitu/requests").await.1, TOKEN);

    let evidence = node.trial.undo().await;
    let tagged: Vec<_> =
        evidence.traffic.iter().map(|(name, counts)| (&**name, counts.tagged)).collect();
    assert_eq!(tagged, [("app", 3), ("cache", 2), ("pager", 1)]);
    assert!(image.containers().is_empty());
}

#[tokio::test]
#[ignore = "needs docker and redis-server"]
async fn a_container_that_does_not_last_breaks_the_test() {
    let image = Image::build();
    for (path, fault) in [("/exit", "exited with code 7"), ("/grow", "memory limit of 32Mi")] {
        let node = Node::new().await;
        let order = CopyOrder { memory_limit: Some(32 << 20), ..from_image(&node, &image, "") };
        assert_eq!(get(node.start(order).await, path).await.0, 0);
        assert_says(node.trial.undo().await.broken.concat(), fault);
    }
}

#[tokio::test]
#[ignore = "needs docker and redis-server"]
async fn a_container_that_cannot_start_is_explained_and_removed() {
    let (node, image) = (Node::new().await, Image::build());
    let running = |command| format!("docker: {{ image: {}, command: {command} }}", image.name);
    for (name, duplicate, explanation) in [
        (
            "a",
            "docker: { image: insitu-no-such-image }".into(),
            "has no image insitu-no-such-image",
        ),
        ("b", "docker: { container: insitu-no-such-container }".into(), "No such container"),
        ("c", running("[/bin/shelf, nowhere]"), "exited with code 1\n  | Error"),
        ("d", running("[/bin/missing]"), "/bin/missing"),
    ] {
        assert_says(node.failure(node.order(name, &duplicate)).await, explanation);
    }
    node.trial.undo().await;
    assert!(image.containers().is_empty() && node.is_clean());
}

#[tokio::test]
#[ignore = "needs docker and redis-server"]
async fn undo_removes_a_container_that_is_still_starting() {
    let (node, image) = (Node::new().await, Image::build());
    let order = CopyOrder { ready: Some("/never".into()), ..from_image(&node, &image, "") };
    let undo = async {
        until(async || !image.containers().is_empty()).await;
        node.trial.undo().await;
    };
    assert!(matches!(tokio::join!(node.failure(order), undo).0, Error::Undone));
    assert!(image.containers().is_empty() && node.is_clean());
}
