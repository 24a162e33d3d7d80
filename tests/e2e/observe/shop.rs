//! A service whose faults a test switches on, and its customers.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread::JoinHandle,
    time::Duration,
};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde_json::json;

/// So slow that a crowded machine does not make it half as slow again.
const WORK: Duration = Duration::from_millis(150);
const CUSTOMERS: u64 = 24;

#[derive(Default)]
struct Shared {
    fault: Mutex<&'static str>,
    orders: AtomicU64,
}

pub struct Shop {
    pub url: String,
    shared: Arc<Shared>,
    _runtime: tokio::runtime::Runtime,
}

async fn order(State(shop): State<Arc<Shared>>, Path((user, id)): Path<(String, u64)>) -> Response {
    tokio::time::sleep(WORK).await;
    let mut order = json!({ "id": id, "currency": "EUR", "shares": { user: 100 } });
    match *shop.fault.lock().unwrap() {
        "errors" => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
        "lost" => drop(order.as_object_mut().unwrap().remove("currency")),
        _ => {}
    }
    Json(order).into_response()
}

async fn place(State(shop): State<Arc<Shared>>) -> Response {
    tokio::time::sleep(WORK).await;
    let number = shop.orders.fetch_add(1, SeqCst);
    let (id, total) = match *shop.fault.lock().unwrap() {
        "same id" => (number / 2, 5),
        "negative" => (number, -4321),
        _ => (number, 5),
    };
    (StatusCode::CREATED, Json(json!({ "id": format!("secret-{id}"), "total": total })))
        .into_response()
}

async fn ship(State(shop): State<Arc<Shared>>, _shipment: String) -> StatusCode {
    if *shop.fault.lock().unwrap() == "unshipped" { StatusCode::CONFLICT } else { StatusCode::OK }
}

async fn call(State(shop): State<Arc<Shared>>) -> impl IntoResponse {
    tokio::time::sleep(WORK).await;
    let status = if *shop.fault.lock().unwrap() == "errors" { "13" } else { "0" };
    [("content-type", "application/grpc"), ("grpc-status", status)]
}

impl Shop {
    pub fn start() -> Self {
        let (shared, runtime) = (Arc::<Shared>::default(), tokio::runtime::Runtime::new().unwrap());
        let router = Router::new()
            .route("/", get("open"))
            .route("/users/{user}/orders/{id}", get(order))
            .route("/orders", post(place))
            .route("/shipments", post(ship))
            .route("/insitu.v1.Control/ListNodes", post(call))
            .with_state(shared.clone());
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, router).into_future());
        Self { url, shared, _runtime: runtime }
    }

    pub fn set_fault(&self, fault: &'static str) {
        *self.shared.fault.lock().unwrap() = fault;
    }
}

/// They stop when this is dropped.
pub struct Customers(Arc<AtomicBool>, Vec<JoinHandle<()>>);

impl Customers {
    /// Each makes its visits with a client of its own, and gives each visit a number.
    pub fn start<V: FnMut(u64)>(client: impl Fn() -> V + Send + Sync + 'static) -> Self {
        let (stop, client) = (Arc::new(AtomicBool::new(false)), Arc::new(client));
        let threads = (0..CUSTOMERS).map(|first| {
            let (stop, client) = (stop.clone(), client.clone());
            std::thread::spawn(move || {
                let numbers = (first..).step_by(CUSTOMERS as usize);
                numbers.take_while(|_| !stop.load(SeqCst)).for_each(client());
            })
        });
        Self(stop.clone(), threads.collect())
    }
}

impl Drop for Customers {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
        let all_were_served = self.1.drain(..).all(|thread| thread.join().is_ok());
        assert!(all_were_served || std::thread::panicking(), "a business request failed");
    }
}
