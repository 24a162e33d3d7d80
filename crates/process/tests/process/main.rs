//! The supervisor, with real processes.
#![cfg(test)]

mod limits;
mod running;
mod trees;

use std::time::Duration;

use insitu_process::{Child, Exit, Spec};

fn shell(script: &str) -> Spec {
    Spec::new(["sh", "-c", script])
}

async fn run(spec: Spec) -> Exit {
    Child::spawn(spec).await.unwrap().wait().await.unwrap()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

async fn until(mut condition: impl FnMut() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), poll).await.expect("the condition never held");
}
