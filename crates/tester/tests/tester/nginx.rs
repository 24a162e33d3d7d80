use insitu_model::Verdict::Error;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::{rig::*, servers::*};

const SETTINGS: &str = r#"daemon off; master_process off; pid pid; error_log stderr;
events {}
http {
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {
    listen 127.0.0.1:PORT ssl http2;
    ssl_certificate server.pem; ssl_certificate_key server.key;
    ssl_client_certificate ca.pem; ssl_verify_client on;
    gzip on; gzip_min_length 1; gzip_types *;
    return 200 '{"protocol": "$server_protocol", "client": "$ssl_client_s_dn", "tag": "$http_x_insitu_test"}';
  }
}"#;

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([format!("{name}.test")]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_private_authority_a_client_certificate_http2_and_gzip() {
    let port = Port::reserve();
    let rig = Rig::at(format!("https://127.0.0.1:{}", port.number));
    let mut authority = named("ca");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    rig.write("ca.pem", authority.pem());
    let [_, client_key] = ["server", "client"].map(|name| {
        let key = KeyPair::generate().unwrap();
        rig.write(&format!("{name}.pem"), named(name).signed_by(&key, &authority).unwrap().pem());
        rig.write(&format!("{name}.key"), key.serialize_pem());
        key.serialize_pem()
    });
    rig.write("nginx.conf", SETTINGS.replace("PORT", &port.number.to_string()));
    let _nginx = port.serve(&rig, "nginx -e stderr -p . -c nginx.conf").await;
    let rig = rig.with("KEY", &client_key);

    let test = |tls: &str| {
        format!(
            "
            tls: {{ {tls} }}
            steps:
              - http: {{ path: /, headers: {{ accept-encoding: gzip }} }}
                expect:
                  headers: {{ content-encoding: gzip }}
                  json: {{ $.protocol: HTTP/1.1, $.client: CN=client, $.tag: {TOKEN} }}
              - {{ http: {{ path: /, http2: true }}, expect: {{ json: {{ $.protocol: HTTP/2.0 }} }} }}"
        )
    };
    let trusting = "ca: ca.pem, server_name: server.test";
    rig.passes(&test(&format!("{trusting}, cert: client.pem, key: '{{{{ secret.KEY }}}}'"))).await;
    rig.passes(&test(&format!("{trusting}, cert: client.pem, key: client.key"))).await;
    rig.fails("got 400", &test(trusting)).await;
    rig.fails("is not valid for 127.0.0.1: it lists server.test", &test("ca: ca.pem")).await;
    rig.fails("not signed by a trusted authority", &test("server_name: server.test")).await;
    rig.ends(Error, "tls.ca", &test("ca: nginx.conf")).await;
}
