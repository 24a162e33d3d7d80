//! Instances that answer under another name than their address.

use crate::support::{Puppet, Site, assert_mentions};

const SYSTEM: &str = "
components:
  stock:
    instances: [{ address: $URL/a }, { address: $URL/b }]
    host: HOST
    ready: /ready
    watch: { version: /version }
tests:
  by-step: { covers: stock, steps: { http: /step } }
  by-program:
    covers: stock
    read_only: true
    steps: { exec: { command: [sh, -c, 'curl -fs $INSITU_ADDRESS/program'] } }
";

#[test]
#[ignore = "needs curl"]
fn steps_programs_and_probes_all_name_the_components_host() {
    let (site, stock) = (Site::start(), Puppet::start());
    let system = |host: &str| SYSTEM.replace("$URL", &stock.url).replace("HOST", host);
    ["/a/version", "/b/version"].iter().for_each(|path| stock.set(path, 200, "1"));
    site.apply(&system("stock.example:81"), 0);
    assert_eq!(stock.hosts(), ["stock.example:81"]);
    for path in ["/a/ready", "/b/version", "/a/step", "/b/program"] {
        assert!(!stock.heard(path).is_empty(), "{path}");
    }

    site.write(&system("http://stock.example"));
    let refused = site.world.insitu("check").exits(2);
    assert_mentions(refused.stdout + &refused.stderr, &["not a host name"]);
}
