//! TLS on both sides: a plain gate whose upstream is a gate that serves TLS.

use std::path::Path;

use http::Version;
use insitu_gate::{Config, Error, Gate, Identity};

use crate::rig::*;

fn identity(folder: &Path, name: &str) -> Identity {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let certificate = folder.join(name);
    let key = certificate.with_extension("key");
    std::fs::write(&certificate, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    Identity { certificate, key }
}

#[tokio::test]
async fn both_versions_and_the_proof_cross_tls_to_a_trusted_server_only() {
    let folder = tempfile::tempdir().unwrap();
    let (ours, other) = (identity(folder.path(), "ours"), identity(folder.path(), "other"));
    let secure = Rig::start_with(|config| config.tls = Some(ours.clone())).await;
    let address: http::Uri = format!("https://{}", secure.address).parse().unwrap();
    assert_eq!(secure.control.answers_at(&address).await, Ok(true));

    let trusting = |authority: &Identity| {
        let settings = (address.clone(), Some(authority.certificate.clone()));
        Rig::start_with(|config| (config.upstream, config.upstream_ca) = settings)
    };
    let front = trusting(&ours).await;
    assert_eq!(front.post("/write/a", None).await, 200);
    let mut call = post("http://archive/echo", None);
    *call.version_mut() = Version::HTTP_2;
    call.headers_mut().insert("content-type", "application/grpc".parse().unwrap());
    assert_eq!(
        send(front.address, call).await.headers()["saw"],
        "POST http://archive/echo HTTP/2.0"
    );

    assert_eq!(trusting(&other).await.post("/write/b", None).await, 502);
    assert_eq!(secure.component.lines(), ["a"]);

    let mismatched = Some(Identity { key: other.key, ..ours });
    let started = Gate::start(Config { tls: mismatched, ..secure.config.clone() }).await;
    assert!(matches!(started, Err(Error::Invalid(why)) if why.contains("other.key")));
}
