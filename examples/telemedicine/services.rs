//! The system under test. Only Alarm knows anything of insitu: it looks for the tag.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    net::IpAddr,
    os::fd::AsFd,
    sync::Arc,
    time::Duration,
};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, Method, StatusCode},
    routing::{get, post},
};
use clap::ValueEnum;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::task::TaskTracker;

use crate::{Result, web};

const TIME_UNIT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum AlarmVersion {
    First,
    Sound,
    Late,
    Wrong,
    MuddlesDoctor,
    DropsTag,
}

#[derive(clap::Args)]
pub struct Options {
    /// It keeps its records in NAME.records, in the working folder
    name: String,
    /// Without a port, standard input is the listening socket, which can outlive this process
    #[arg(long)]
    port: Option<u16>,
    #[arg(long, default_value = "127.0.0.1")]
    host: IpAddr,
    #[arg(long, default_value = "first")]
    version: AlarmVersion,
}

type Service = State<Arc<Options>>;
type Reply = std::result::Result<Json<Value>, (StatusCode, String)>;

pub async fn serve(options: Options) -> Result<()> {
    let listener = match options.port {
        Some(port) => std::net::TcpListener::bind((options.host, port))?,
        None => std::io::stdin().as_fd().try_clone_to_owned()?.into(),
    };
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let router = match options.name.as_str() {
        "alarm" => Router::new()
            .route("/help", post(call_for_help))
            .route("/records", get(list_records))
            .route("/probe", get(probe)),
        "pump" => Router::new().route("/self-test", get(self_test)),
        _ => Router::new()
            .route("/health", get("true"))
            .route("/records", get(list_records).post(take_record)),
    };
    let router = router.with_state(Arc::new(options));
    let (mut replaced, connections) = (signal(SignalKind::terminate())?, TaskTracker::new());
    eprintln!("listening on {}", listener.local_addr()?);
    loop {
        let (stream, _) = tokio::select! {
            accepted = listener.accept() => accepted?,
            _ = replaced.recv() => break,
        };
        let service = TowerToHyperService::new(router.clone());
        connections.spawn(
            hyper::server::conn::http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service),
        );
    }
    connections.close();
    connections.wait().await;
    Ok(())
}

fn failed(error: impl ToString) -> (StatusCode, String) {
    (StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
}

fn keep(book: &str, record: &Value) -> std::io::Result<()> {
    let mut file = OpenOptions::new().append(true).create(true).open(format!("{book}.records"))?;
    file.write_all(format!("{}\n", record["id"].as_str().unwrap_or_default()).as_bytes())
}

async fn list_records(State(service): Service) -> Json<Value> {
    Json(
        fs::read_to_string(format!("{}.records", service.name))
            .unwrap_or_default()
            .lines()
            .collect(),
    )
}

async fn take_record(State(service): Service, Json(record): Json<Value>) -> Reply {
    keep(&service.name, &record).map_err(failed)?;
    Ok(Json(json!({ "from": service.name, "pulse": record["pulse"] })))
}

/// The pump checks that it can still write its log of doses.
async fn self_test() -> Reply {
    keep("pump-self-test", &json!({ "id": "checked" })).map_err(failed)?;
    Ok(Json(json!({ "log": "writable" })))
}

fn tag_in(headers: &HeaderMap) -> HeaderMap {
    let tag = headers.iter().filter(|(name, _)| *name == "x-insitu-test");
    tag.map(|(name, value)| (name.clone(), value.clone())).collect()
}

impl Options {
    /// The probe calls through this too, which is why it shows what a write would do.
    async fn call(
        &self,
        helper: &str,
        method: Method,
        path: &str,
        tag: HeaderMap,
        body: String,
    ) -> std::result::Result<Value, (StatusCode, String)> {
        let tag = if self.version == AlarmVersion::DropsTag { HeaderMap::new() } else { tag };
        let url = std::env::var(helper).map_err(failed)? + path;
        web::send(method, &url, tag, body).await.map_err(failed)
    }
}

/// The tag probe: a GET to each helper, and the token back in the reply.
async fn probe(State(alarm): Service, headers: HeaderMap) -> HeaderMap {
    for helper in ["NURSE", "DOCTOR", "HOSPITAL"] {
        alarm.call(helper, Method::GET, "/health", tag_in(&headers), String::new()).await.ok();
    }
    tag_in(&headers)
}

async fn call_for_help(
    State(alarm): Service,
    headers: HeaderMap,
    Json(mut request): Json<Value>,
) -> Reply {
    // Being test-aware takes two things: keep tagged data apart, and pass the tag on.
    let tag = tag_in(&headers);
    keep(if tag.is_empty() { "alarm" } else { "alarm-tests" }, &request).map_err(failed)?;

    let helper = match request["urgency"].as_str() {
        Some("high") => "HOSPITAL",
        Some("medium") => "DOCTOR",
        _ => "NURSE",
    };
    if alarm.version == AlarmVersion::Late {
        tokio::time::sleep(TIME_UNIT * 16).await;
    }
    if alarm.version == AlarmVersion::MuddlesDoctor && helper == "DOCTOR" {
        request["pulse"] = json!(0);
    }
    let answer = alarm.call(helper, Method::POST, "/records", tag, request.to_string()).await?;
    let status = if alarm.version == AlarmVersion::Wrong { "dropped" } else { "delivered" };
    Ok(Json(json!({ "id": request["id"], "status": status, "answer": answer })))
}
