//! Finds live addresses in the settings of a copy that has no seal, however they are spelled.

use std::net::IpAddr;

use insitu_model::Address;

type Live = (String, Address);

pub(super) struct LiveAddresses<'a> {
    forbidden: Vec<&'a Live>,
    given: Vec<&'a Address>,
    gateway: Option<IpAddr>,
}

impl<'a> LiveAddresses<'a> {
    /// `given` are the addresses that the copy is meant to use. With a `gateway` it is in a
    /// container, where loopback is the container itself.
    pub fn new(
        live: &'a [Live],
        given: impl Iterator<Item = &'a Address>,
        gateway: Option<IpAddr>,
    ) -> Self {
        let given: Vec<_> = given.collect();
        let is_given = |live: &Address| given.iter().any(|one| one.authority() == live.authority());
        let forbidden = live.iter().filter(|(_, address)| !is_given(address)).collect();
        Self { forbidden, given, gateway }
    }

    pub fn named_in(&self, text: &str) -> Option<&'a Live> {
        let in_word = |c: char| c.is_alphanumeric() || "._-:/@[]%+".contains(c);
        let words: Vec<_> = text.split(|c| !in_word(c)).filter(|word| !word.is_empty()).collect();
        let addresses: Vec<_> = words.iter().flat_map(|word| addresses_in(word)).collect();
        let ports: Vec<_> = words.windows(2).filter_map(port_option).collect();
        self.forbidden.iter().copied().find(|(_, live)| {
            addresses.iter().any(|named| self.is_same(named, live))
                || self.is_named_in_parts(live, &words, &ports)
        })
    }

    fn is_same(&self, named: &Address, live: &Address) -> bool {
        let is_this_node = match self.gateway {
            None => named.is_loopback(),
            Some(gateway) => named.host().parse() == Ok(gateway),
        };
        let same_host = || same_name(&named.host(), &live.host());
        named.port() == live.port() && if live.is_loopback() { is_this_node } else { same_host() }
    }

    /// As in `--host db.internal` or `--redis-port 6379`, where a default supplies the other half.
    fn is_named_in_parts(&self, live: &Address, words: &[&str], ports: &[u16]) -> bool {
        let (host, has_port) = (live.host(), ports.contains(&live.port()));
        if live.is_loopback() {
            return has_port && self.gateway.is_none();
        }
        // A name such as `redis` is also an ordinary word, and a peer may be on the same host.
        let is_telling = host.contains(['.', ':']) && !self.given.iter().any(|a| a.host() == host);
        (has_port || is_telling) && words.iter().any(|word| same_name(word, &host))
    }
}

fn same_name(one: &str, other: &str) -> bool {
    one.trim_end_matches('.').eq_ignore_ascii_case(other.trim_end_matches('.'))
}

/// The number in `--port 80`, `DB_PORT 80` or `-p 80`.
fn port_option(pair: &[&str]) -> Option<u16> {
    let [option, number] = pair else { return None };
    let names_port =
        *option == "-p" || option.trim_end_matches(':').to_lowercase().ends_with("port");
    number.parse().ok().filter(|_| names_port)
}

/// Every way to read an address out of a word such as `jdbc:postgresql://me@db/x` or `TCP:db:5432`.
fn addresses_in(word: &str) -> Vec<Address> {
    let (scheme, rest) = word.split_once("://").unwrap_or(("", word));
    let scheme = scheme.rsplit(':').next().unwrap_or_default();
    let mut spellings = Vec::new();
    for part in rest.split(['/', '@']) {
        spellings.extend([format!("{scheme}://{part}"), format!("tcp://{part}")]);
        let fields: Vec<_> = part.trim_matches(['[', ']']).split(':').collect();
        match fields[..] {
            ["", port] => spellings.push(format!("tcp://localhost:{port}")),
            _ => {
                spellings.extend(fields.windows(2).map(|pair| format!("tcp://{}", pair.join(":"))))
            }
        }
    }
    spellings.iter().filter_map(|spelling| spelling.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(text: &str, given: &[&str], gateway: Option<&str>) -> Option<String> {
        let live = [
            ("api", "http://127.0.0.1:8001"),
            ("cache", "redis://localhost"),
            ("db", "postgres://db.internal"),
            ("queue", "tcp://broker:5672"),
            ("pager", "https://pager.example"),
        ]
        .map(|(name, address)| (name.to_owned(), address.parse().unwrap()));
        let given: Vec<Address> = given.iter().map(|address| address.parse().unwrap()).collect();
        let gateway = gateway.map(|ip| ip.parse().unwrap());
        LiveAddresses::new(&live, given.iter(), gateway).named_in(text).map(|live| live.0.clone())
    }

    #[test]
    fn finds_every_spelling() {
        for (text, component) in [
            ("--api=http://127.0.0.1:8001/v1", "api"),
            ("LOCALHOST:8001", "api"),
            ("http://[::1]:8001", "api"),
            ("[::ffff:127.0.0.1]:8001", "api"),
            ("0.0.0.0:8001", "api"),
            ("127.1:8001", "api"),
            ("--listen :8001", "api"),
            ("{\"peers\":[\"a:1\",\"127.0.0.1:8001\"]}", "api"),
            ("peers=[127.0.0.1:8001]", "api"),
            ("socat - TCP:localhost:8001", "api"),
            ("redis://:secret@127.0.0.1/0", "cache"),
            ("--cache-port 6379", "cache"),
            ("REDIS_PORT 6379", "cache"),
            ("me:pw@tcp(db.internal:5432)/shop", "db"),
            ("jdbc:postgresql://DB.internal./shop", "db"),
            ("host=db.internal dbname=shop", "db"),
            ("-h broker -p 5672", "queue"),
            ("https://pager.example/send", "pager"),
        ] {
            assert_eq!(named(text, &[], None).as_deref(), Some(component), "{text}");
        }
    }

    #[test]
    fn lets_other_text_be() {
        for text in [
            "127.0.0.1:18001 127.0.0.1:800 127.0.0.1",
            "--max-clients 8001",
            "--role broker",
            "http://other:8001 https://sandbox.pager.example",
            "/usr/bin/x ://: [ ] :: @ é:é",
        ] {
            assert_eq!(named(text, &[], None), None, "{text}");
        }
    }

    #[test]
    fn a_given_peer_may_be_named() {
        assert_eq!(named("-h db.internal -p 5432", &["postgres://db.internal"], None), None);
    }

    #[test]
    fn in_a_container_the_node_is_the_gateway() {
        assert_eq!(named("--bind 0.0.0.0:8001 --port 6379", &[], Some("172.18.0.1")), None);
        assert_eq!(named("172.18.0.1:6379", &[], Some("172.18.0.1")).unwrap(), "cache");
    }
}
