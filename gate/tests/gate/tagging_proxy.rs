//! The proxy that tags for a program that knows no tags.

use insitu_gate::tagging_proxy;
use insitu_model::Route;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

use crate::rig::*;

#[tokio::test]
async fn it_tags_all_that_passes_until_shutdown() {
    let rig = Rig::start().await;
    let registration = rig.control.register(TOKEN, Route::Pass.into()).await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, shutdown) = (listener.local_addr().unwrap(), CancellationToken::new());
    let stop = shutdown.clone().cancelled_owned();
    let serving = tokio::spawn(tagging_proxy(
        listener,
        url(rig.address),
        url(rig.address),
        TOKEN.into(),
        stop,
    ));

    let mut request = post("/echo", Some("forged"));
    request.headers_mut().append("baggage", "user=7".parse().unwrap());
    let response = send(address, request).await;
    assert_eq!(response.headers()["saw-baggage"], "insitu-test=run-1,user=7");
    assert_eq!(response.headers()["saw-x-insitu-test"], TOKEN);
    assert_eq!(response.headers()["saw-host"], rig.address.to_string());

    let open = begin_post(address, "/slow/a", None).await;
    rig.component.slow_request_arrived().await;
    shutdown.cancel();
    serving.await.unwrap().unwrap();
    assert_eq!(read_all(open).await, "");
    assert!(TcpStream::connect(address).await.is_err());
    assert_eq!(registration.end().await.unwrap().tagged, 2);
}

#[tokio::test]
async fn a_redirect_to_the_upstream_leads_back_through_it() {
    let rig = Rig::start().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(tagging_proxy(
        listener,
        url(rig.component.address),
        url(rig.component.address),
        TOKEN.into(),
        std::future::pending(),
    ));
    let response = send(address, post("/redirect", None)).await;
    assert_eq!(response.headers()["location"], format!("http://{address}/write/moved?a=1"));
}
