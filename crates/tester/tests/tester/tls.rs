//! Certificates as `openssl req -x509` makes them.

use insitu_model::Verdict::Inconc;
use insitu_process::Child;

use crate::{rig::*, servers::*};

async fn certificate(rig: &Rig, name: &str, more: &str) {
    let command = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -keyout {name}.key -out {name}.pem {more}"
    );
    let mut openssl = tokio::process::Command::new("openssl");
    let made = openssl.args(command.split(' ')).current_dir(rig.path()).output().await.unwrap();
    assert!(made.status.success(), "{made:?}");
}

async fn server(names: &str, options: &str) -> (Rig, Child) {
    let port = Port::reserve();
    let rig = Rig::at(format!("https://127.0.0.1:{}", port.number));
    certificate(&rig, "own", names).await;
    let command =
        format!("openssl s_server -accept 127.0.0.1:PORT -cert own.pem -key own.key -www{options}");
    let server = port.serve(&rig, &command).await;
    (rig, server)
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_self_signed_certificate_is_trusted_only_if_it_is_named() {
    let names = "-subj /CN=svc -addext subjectAltName=IP:127.0.0.1";
    let (rig, _server) = server(names, "").await;
    certificate(&rig, "other", names).await;
    let test = |tls: &str| format!("tls: {{ {tls} }}\nsteps: [http: /]");
    rig.passes(&test("ca: own.pem")).await;
    rig.fails("under `tls.ca`", &test("")).await;
    rig.fails("under `tls.ca`", &test("ca: other.pem")).await;
    rig.fails("not valid for svc: it lists 127.0.0.1", &test("ca: own.pem, server_name: svc"))
        .await;

    let rig = rig.set("tls: { ca: own.pem }");
    rig.passes("- { http: /, expect: { certificate_days: { min: 29, max: 30 } } }").await;
    rig.fails("expected at least 31", "- { tcp: {}, expect: { certificate_days: { min: 31 } } }")
        .await;
    rig.fails("under `tls.ca`", &test("ca: other.pem")).await;
    let error = rig.set("tls: { ca: own.key }").load("- http: /").unwrap_err();
    assert!(error.to_string().contains("and no key"), "{error}");

    let (rig, _server) = server("-subj /CN=svc", " -Verify 1").await;
    let client = "cert: own.pem, key: own.key";
    rig.passes(&test(&format!("ca: own.pem, server_name: svc, {client}"))).await;
    rig.ends(Inconc, "no subjectAltName", &test(&format!("ca: own.pem, {client}"))).await;
}

#[tokio::test]
async fn an_expired_certificate_and_a_port_without_tls_are_named_in_plain_words() {
    let mut params = rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap();
    params.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let key = rcgen::KeyPair::generate().unwrap();
    let expired = params.self_signed(&key).unwrap();
    let key = insitu_tls::private_key(key.serialize_pem().as_bytes()).unwrap();
    let settings = insitu_tls::server().unwrap().with_no_client_auth();
    let settings = settings.with_single_cert(vec![expired.der().clone()], key).unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(settings));
    let socket = listen("127.0.0.1:0", move |stream| {
        let accepted = acceptor.accept(stream);
        async { drop(accepted.await) }
    });
    let rig = Rig::at(format!("https://{}", socket.await)).set("tls: { ca: own.pem }");
    rig.write("own.pem", expired.pem());
    rig.fails("the server's certificate has expired", "- http: /").await;

    let plain = canned("https", "HTTP/1.1 400 Bad Request\r\n\r\n").await;
    plain.fails("does not speak TLS at this port", "- http: /").await;
    let test = "- { http: /, expect: { certificate_days: { min: 1 } } }";
    Web::start().await.1.ends(Inconc, "no certificate to check", test).await;
}
