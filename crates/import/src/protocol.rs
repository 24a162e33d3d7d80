//! Which protocol a port speaks. Only a port that surely speaks plain HTTP is sent a GET.

/// These mostly speak HTTP, but gRPC servers use them too.
const WEB_PORTS: [u16; 4] = [3000, 5000, 8000, 8080];
const SCHEMES: [&str; 9] =
    ["grpc", "grpcs", "http", "https", "mqtt", "mqtts", "postgres", "redis", "rediss"];

/// Reads an `appProtocol`, a port's name such as `http-web`, or a URL's scheme.
pub fn named(name: &str) -> Option<&'static str> {
    let word = name.split(['-', '_']).next()?.to_lowercase();
    SCHEMES.into_iter().find(|scheme| *scheme == word)
}

/// What a well-known server program mostly speaks.
pub fn of_program(name: &str) -> Option<&'static str> {
    Some(match name {
        "apache2" | "caddy" | "gunicorn" | "httpd" | "nginx" | "puma" | "uvicorn" => "http",
        "mosquitto" => "mqtt",
        "postgres" => "postgres",
        "redis-server" | "valkey-server" => "redis",
        _ => return None,
    })
}

/// Ports that one protocol has nearly to itself.
fn usual(port: u16) -> Option<&'static str> {
    Some(match port {
        80 => "http",
        443 | 8443 => "https",
        1883 => "mqtt",
        8883 => "mqtts",
        4317 | 50051 => "grpc",
        5432 => "postgres",
        6379 => "redis",
        _ => return None,
    })
}

/// The scheme for an address, and whether a GET is sure to be understood there.
///
/// `declared` is what the component says of the port, and `used` what a caller's URL says. The
/// latter proves less, because gRPC clients are given `http://` too.
pub fn of(
    port: u16,
    declared: Option<&'static str>,
    used: Option<&'static str>,
) -> (&'static str, bool) {
    match declared.or(usual(port)) {
        Some(scheme) => (scheme, scheme == "http"),
        None => (used.unwrap_or(if WEB_PORTS.contains(&port) { "http" } else { "tcp" }), false),
    }
}
