//! A server to put behind a gate. Its state is a file of lines.
//!
//! | path | does |
//! |---|---|
//! | `/write/X` | appends `X` |
//! | `/slow/X` | appends `X` once allowed, even if the caller has left |
//! | `/behind/X` | answers at once, and appends `X` 300 ms later |
//! | `/stream/X` | answers at once, and ends the body as `/slow/X` does |
//! | `/socket` | upgrades and echoes |
//! | `/redirect` | redirects to itself by its full address |
//! | all else | echoes the body, trailers and headers |

use std::{convert::Infallible, io::Write, net::SocketAddr, path::PathBuf, sync::Arc};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{net::TcpListener, sync::Semaphore};

pub type Body = UnsyncBoxBody<Bytes, hyper::Error>;

pub fn body(text: impl Into<Bytes>) -> Body {
    Full::new(text.into()).map_err(|never| match never {}).boxed_unsync()
}

pub struct Component {
    pub address: SocketAddr,
    file: PathBuf,
    arrived: Semaphore,
    allowed: Semaphore,
}

impl Component {
    pub async fn start(file: PathBuf) -> Arc<Self> {
        std::fs::write(&file, "").unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (arrived, allowed) = (Semaphore::new(0), Semaphore::new(0));
        let component = Arc::new(Self { address, file, arrived, allowed });
        let serving = component.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let component = serving.clone();
                tokio::spawn(async move {
                    let service = service_fn(|request| component.clone().answer(request));
                    let mut server = auto::Builder::new(TokioExecutor::new());
                    server.http1().half_close(true);
                    server.serve_connection_with_upgrades(TokioIo::new(stream), service).await.ok();
                });
            }
        });
        component
    }

    pub fn lines(&self) -> Vec<String> {
        std::fs::read_to_string(&self.file).unwrap().lines().map(Into::into).collect()
    }

    pub async fn slow_request_arrived(&self) {
        self.arrived.acquire().await.unwrap().forget();
    }

    pub fn allow_slow_request(&self) {
        self.allowed.add_permits(1);
    }

    pub fn write(&self, line: &str) {
        let mut file = std::fs::File::options().append(true).open(&self.file).unwrap();
        file.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    fn write_slowly(self: Arc<Self>, line: String) -> tokio::task::JoinHandle<()> {
        self.arrived.add_permits(1);
        tokio::spawn(async move {
            self.allowed.acquire().await.unwrap().forget();
            self.write(&line);
        })
    }

    async fn answer(
        self: Arc<Self>,
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        let path = request.uri().path().to_owned();
        let response = Response::builder();
        let response = match path[1..].split_once('/').unwrap_or((&path[1..], "")) {
            ("write", line) => {
                self.write(line);
                response.body(body("written"))
            }
            ("behind", line) => {
                let line = line.to_owned();
                tokio::spawn(async move {
                    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
                    self.write(&line);
                });
                response.body(body("accepted"))
            }
            ("slow", line) => {
                self.write_slowly(line.into()).await.unwrap();
                response.body(body("written"))
            }
            ("stream", line) => {
                let written = self.write_slowly(line.into());
                let end = futures_util::stream::once(async {
                    written.await.unwrap();
                    Ok(Frame::data(Bytes::from("written")))
                });
                response.body(StreamBody::new(end).boxed_unsync())
            }
            ("socket", _) => {
                let upgrade = hyper::upgrade::on(&mut request);
                tokio::spawn(async {
                    let (mut from, mut to) = tokio::io::split(TokioIo::new(upgrade.await.unwrap()));
                    tokio::io::copy(&mut from, &mut to).await.ok();
                });
                let response = response.status(101).header("connection", "upgrade");
                response.header("upgrade", &request.headers()["upgrade"]).body(body(""))
            }
            ("redirect", _) => {
                let location = format!("http://{}/write/moved?a=1", self.address);
                response.status(307).header("location", location).body(body(""))
            }
            _ => {
                let line =
                    format!("{} {} {:?}", request.method(), request.uri(), request.version());
                let mut response = response.header("saw", line).header("trailer", "checksum");
                for (name, value) in request.headers() {
                    response = response.header(format!("saw-{name}"), value);
                }
                let response = response.header("connection", "private").header("private", "1");
                response.body(request.into_body().boxed_unsync())
            }
        };
        Ok(response.unwrap())
    }
}
