//! A team's own certificates, for the coordinator and for agents.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};

use super::{coordinator, elsewhere, token};
use crate::{
    cluster::node,
    support::{World, assert_mentions, wait_until},
};

type Authority = CertifiedIssuer<'static, KeyPair>;

/// Writes `NAME.pem`.
fn authority(world: &World, name: &str) -> Authority {
    let mut terms = CertificateParams::default();
    terms.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    terms.distinguished_name.push(DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(terms, KeyPair::generate().unwrap()).unwrap();
    world.write(&format!("{name}.pem"), authority.pem());
    authority
}

/// Writes a certificate with its key to this file, and returns the options that name it.
fn issue(world: &World, by: &Authority, host: &str, file: &str) -> String {
    let (mut terms, key) =
        (CertificateParams::new([host.into()]).unwrap(), KeyPair::generate().unwrap());
    terms.distinguished_name = DistinguishedName::new();
    terms.distinguished_name.push(DnType::OrganizationName, "team");
    world.write(file, terms.signed_by(&key, by).unwrap().pem() + &key.serialize_pem());
    format!("--tls-cert {file} --tls-key {file}")
}

#[test]
fn a_teams_certificates_serve_beside_the_coordinators_own() {
    let mut world = World::new();
    let [team, other] = ["team", "other"].map(|name| authority(&world, name));
    let served = issue(&world, &team, "127.0.0.1", "server.pem");
    let _coordinator = coordinator(&mut world, &format!("{served} --agent-ca team.pem"));
    let agent = |options: String| {
        let mut command = elsewhere(&world, "far", &format!("agent {options}"));
        command.env("INSITU_CA", "team.pem");
        command
    };
    let clinic = issue(&world, &team, "clinic", "clinic.pem");
    let mut running = world.agent_from(&mut agent(format!("--name clinic {clinic}")));
    let posing = world.start_command(&mut agent(format!("--name home {clinic}"))).finish();
    assert_mentions(posing.exits(2).stderr, &["is for the node clinic"]);
    let unknown = issue(&world, &other, "home", "home.pem");
    world
        .daemon("agent", &mut agent(format!("--name home {unknown}")))
        .wait_for_line("not connected");
    assert!(node(&world, "home").is_null());
    world.agent_from(&mut elsewhere(
        &world,
        "far",
        &format!("agent --name joined --join {}", token(&world, "join")),
    ));

    world.insitu("revoke clinic").exits(0);
    running.wait_for_line("the node clinic is revoked");

    let trusting = |file: &str| {
        world.start_command(world.command("runs").env("INSITU_CA", file)).finish().code
    };
    assert_eq!([trusting("team.pem"), trusting("other.pem")], [Some(0), Some(4)]);
    issue(&world, &other, "127.0.0.1", "server.pem");
    wait_until("the new certificate to be served", || trusting("other.pem") == Some(0));
}

#[test]
fn an_unusable_certificate_is_named_at_the_start() {
    let world = World::new();
    world.write("empty.pem", "");
    let ran =
        world.insitu("coordinator --listen 127.0.0.1:0 --tls-cert empty.pem --tls-key empty.pem");
    assert_mentions(ran.exits(2).stderr, &["empty.pem", "no private key"]);
}
