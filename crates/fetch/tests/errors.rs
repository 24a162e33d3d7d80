//! Each way in which a server fails gives its own kind of error.

#![allow(clippy::unwrap_used)]

use std::{
    io::{Read, Write},
    net::TcpListener,
    time::Duration,
};

use insitu_fetch::{Error, Reply, Request, send_ignoring_body};

async fn get(url: String, limit: Duration) -> Result<Reply, Error> {
    send_ignoring_body(Request::get(url).body(Vec::new()).unwrap(), limit).await
}

/// The server reads the request, writes `reply` and closes.
async fn answered(scheme: &str, reply: &'static str) -> Result<Reply, Error> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("{scheme}://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
        stream.write_all(reply.as_bytes()).unwrap();
    });
    get(url, Duration::from_secs(60)).await
}

#[tokio::test]
async fn a_refusal_differs_from_silence_and_from_another_protocol() {
    let cut = "HTTP/1.1 200 OK\r\ncontent-length: 9000000\r\n\r\n";
    assert_eq!(answered("http", cut).await.unwrap().status, 200);
    assert!(matches!(answered("http", "").await, Err(Error::Refused(_))));
    assert!(matches!(answered("https", "").await, Err(Error::Refused(_))));
    assert!(matches!(answered("http", "-ERR unknown\r\n").await, Err(Error::Unreadable(_))));
    assert!(matches!(answered("https", cut).await, Err(Error::Unreadable(_))));

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    assert!(matches!(get(url.clone(), Duration::from_millis(50)).await, Err(Error::Late(_))));
    drop(listener);
    assert!(matches!(get(url, Duration::from_secs(60)).await, Err(Error::Refused(_))));
}
