//! The system under test: a service that keeps notes, and passes each on to those it calls.
//!
//! `POST /notes` takes the note as its body, and `?delay_ms=N` delays the write. `GET /notes` lists
//! them. `GET /health` answers at once, and `/deep-health` asks those it calls.
//! `GET /` is the tag probe. A note that starts with `local` is not passed on.
//! `GET /self-test` fails if the file `--unwell` names exists.
//! `GET /stream` sends a line, waits at the checkpoint, and sends another.

use std::{
    fs::{self, OpenOptions},
    io::{Read, Write},
    net::IpAddr,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Json, Router,
    body::Body,
    extract::{Query, Request, State},
    http::{HeaderMap, StatusCode},
    middleware::Next,
    response::Response,
    routing::get,
};
use clap::Parser;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::calling::Calling;

/// The program that includes this module becomes the service when its first argument is `notes`,
/// so that tests need no second program built.
#[allow(unsafe_code)]
#[ctor::ctor]
fn become_the_service_if_asked() {
    if std::env::args().nth(1).as_deref() == Some("notes") {
        let options = Options::parse_from(std::env::args().skip(1));
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(serve(options));
        std::process::exit(0);
    }
}

#[derive(Parser)]
struct Options {
    #[arg(long, default_value = "127.0.0.1")]
    host: IpAddr,
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// Comes back in each reply, to show who answered.
    #[arg(long, default_value = "live")]
    name: String,
    /// One note a line. It is opened for each request, so `cp` can save and restore it.
    #[arg(long, default_value = "notes.txt")]
    state: PathBuf,
    /// Keeps tagged notes apart, and passes the tag on.
    #[arg(long)]
    aware: bool,
    #[arg(long)]
    forwards_tag: bool,
    #[command(flatten)]
    calling: Calling,
    /// `/health` asks those it calls too.
    #[arg(long)]
    deep_health: bool,
    /// Echoes the tag like a test-aware service, and stores its notes with the others.
    #[arg(long)]
    only_echoes: bool,
    #[arg(long)]
    unwell: Option<PathBuf>,
    /// Lists each note that arrives in `arrivals` there. One that ends in `@NAME` waits at the
    /// checkpoint: the service of that name makes the file `reached`, and reads the pipe `go`.
    /// One that ends in `@NAME?` is slow, and waits there only if the file `holding` appears. For one
    /// in `@NAME!` the service hangs up, and then waits.
    #[arg(long)]
    watched_in: Option<PathBuf>,
    /// Answers at once, and stores the note this much later.
    #[arg(long)]
    behind_ms: Option<u64>,
    #[arg(skip)]
    test_notes: Mutex<Vec<(String, String)>>,
}

#[derive(serde::Deserialize)]
struct Delay {
    delay_ms: Option<u64>,
}

async fn serve(options: Options) {
    let listener = tokio::net::TcpListener::bind((options.host, options.port)).await.unwrap();
    println!("listening on {}", listener.local_addr().unwrap());
    let options = Arc::new(options);
    let router = Router::new()
        .route("/", get(probe))
        .route("/health", if options.deep_health { get(deep_health) } else { get("ok") })
        .route("/deep-health", get(deep_health))
        .route("/self-test", get(self_test))
        .route("/stream", get(stream))
        .route("/notes", get(list).post(add).delete(forget))
        .layer(axum::middleware::from_fn_with_state(options.clone(), echo))
        .with_state(options);
    axum::serve(listener, router).await.unwrap();
}

impl Options {
    fn passed_on(&self, headers: &HeaderMap) -> Option<String> {
        tag(headers).filter(|_| self.aware || self.forwards_tag)
    }
}

async fn echo(State(options): State<Arc<Options>>, request: Request, next: Next) -> Response {
    if options.aware || options.only_echoes {
        super::echo_tag(request, next).await
    } else {
        next.run(request).await
    }
}

async fn probe(
    State(options): State<Arc<Options>>,
    headers: HeaderMap,
) -> [(&'static str, String); 1] {
    let echoes = move || options.calling.probe(options.passed_on(&headers));
    [("x-insitu-echo", tokio::task::spawn_blocking(echoes).await.unwrap())]
}

/// Removes the live notes that hold the body's text.
async fn forget(State(options): State<Arc<Options>>, text: String) {
    let notes = fs::read_to_string(&options.state).unwrap_or_default();
    let kept = notes.split_inclusive('\n').filter(|note| !note.contains(&text));
    fs::write(&options.state, kept.collect::<String>()).unwrap();
}

async fn deep_health(State(options): State<Arc<Options>>, headers: HeaderMap) -> StatusCode {
    let are_well = move || options.calling.are_well(options.passed_on(&headers));
    match tokio::task::spawn_blocking(are_well).await {
        Ok(true) => StatusCode::OK,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

async fn self_test(State(options): State<Arc<Options>>) -> StatusCode {
    if options.unwell.as_ref().is_some_and(|file| file.exists()) {
        StatusCode::SERVICE_UNAVAILABLE
    } else {
        StatusCode::OK
    }
}

fn append(file: &Path, line: &str) {
    let mut file = OpenOptions::new().append(true).create(true).open(file).unwrap();
    file.write_all(format!("{line}\n").as_bytes()).unwrap();
}

fn wait_at_checkpoint(folder: &Path) {
    fs::write(folder.join("reached"), "").unwrap();
    fs::File::open(folder.join("go")).unwrap().read_exact(&mut [0]).unwrap();
}

async fn stream(State(options): State<Arc<Options>>) -> Body {
    let wait = move || options.watched_in.as_deref().map(wait_at_checkpoint);
    let last = async { tokio::task::spawn_blocking(wait).await.map(|_| "last\n") };
    Body::from_stream(stream::iter([Ok("first\n")]).chain(stream::once(last)))
}

fn tag(headers: &HeaderMap) -> Option<String> {
    headers.get("x-insitu-test").map(|token| token.to_str().unwrap().to_owned())
}

async fn list(State(options): State<Arc<Options>>, headers: HeaderMap) -> Json<Vec<String>> {
    Json(match tag(&headers).filter(|_| options.aware) {
        Some(own) => options
            .test_notes
            .lock()
            .unwrap()
            .iter()
            .filter(|(tag, _)| *tag == own)
            .map(|(_, note)| note.clone())
            .collect(),
        None => fs::read_to_string(&options.state)
            .unwrap_or_default()
            .lines()
            .map(String::from)
            .collect(),
    })
}

async fn add(
    State(options): State<Arc<Options>>,
    Query(delay): Query<Delay>,
    headers: HeaderMap,
    note: String,
) -> Result<Json<Value>, (StatusCode, String)> {
    let hangs_up = note.ends_with(&format!("@{}!", options.name));
    // On a thread of its own, so that the write goes on when the caller hangs up, as in most servers.
    let work = move || {
        if let Some(folder) = &options.watched_in {
            append(&folder.join("arrivals"), &format!("{} {note}", options.name));
            let is_holding = |_| {
                std::thread::sleep(Duration::from_millis(10));
                folder.join("holding").exists()
            };
            match note.rsplit_once(&format!("@{}", options.name)) {
                Some((_, "" | "!")) => wait_at_checkpoint(folder),
                Some((_, "?")) if (0..30).any(is_holding) => wait_at_checkpoint(folder),
                _ => {}
            }
        }
        std::thread::sleep(Duration::from_millis(delay.delay_ms.unwrap_or(0)));
        let tag = tag(&headers);
        match tag.clone().filter(|_| options.aware) {
            Some(tag) => options.test_notes.lock().unwrap().push((tag, note.clone())),
            None => match options.behind_ms {
                None => append(&options.state, &note),
                Some(lag) => {
                    let (state, note) = (options.state.clone(), note.clone());
                    std::thread::spawn(move || {
                        std::thread::sleep(Duration::from_millis(lag));
                        append(&state, &note);
                    });
                }
            },
        }
        let mut chain = vec![Value::from(options.name.as_str())];
        if !note.starts_with("local") {
            chain.extend(options.calling.pass_on(&note, options.passed_on(&headers))?);
        }
        Ok(Json(json!({ "note": note, "chain": chain })))
    };
    let working = tokio::task::spawn_blocking(work);
    if hangs_up {
        // Ends the connection's task, and so the connection.
        std::panic::resume_unwind(Box::new(()));
    }
    working.await.unwrap().map_err(|cause| (StatusCode::BAD_GATEWAY, cause))
}
