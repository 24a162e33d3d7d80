use insitu_model::{Role, Route};
use insitu_trial::{CopyPlace, NodeLimits, Probe, Share, Target};

use crate::shapes::{SYSTEM, copy, trial};

#[test]
fn a_node_gets_and_may_download_only_what_it_needs() {
    let parts = [(Role::Tester, "a"), (copy(), "b")];
    let trial = trial("crosses", &parts, &[("middle", "c", Route::Divert)]);
    let limits =
        NodeLimits { keep_free: [("memory", 5)].into_iter().collect(), offered_memory: Some(9) };
    let [a, b, c] = ["a", "b", "c"]
        .map(|node| Share::of(&trial, &SYSTEM, node, limits.clone(), &Default::default()).unwrap());
    let sizes =
        [&a, &b, &c].map(|share| [share.testers.len(), share.copies.len(), share.gates.len()]);
    assert_eq!(sizes, [[1, 0, 0], [0, 1, 0], [0, 0, 1]]);

    assert_eq!(a.testers[&0].memory_limit, Some(9));
    assert!(matches!(
        b.copies[&1].surroundings.peers[..],
        [(_, Target::Live(_)), (_, Target::Unreachable(_))]
    ));
    assert_eq!(
        c.gates[&0].copy,
        Some(CopyPlace {
            is_twin: false,
            component: "middle".into(),
            node: "b".into(),
            is_private: false
        })
    );
    assert_eq!([&a, &c].map(|share| share.limits.keep_free.get("memory")), [Some(5), None]);

    let rights = ["a", "b", "c"].map(|node| ["a", "b"].map(|hash| trial.may_download(node, hash)));
    assert_eq!(rights, [[true, false], [false, true], [false, false]]);
}

#[test]
fn residue_checks_and_probes_keep_the_components_host_on_the_wire() {
    let sent = |share: Option<Share>| -> Share {
        serde_json::from_value(serde_json::to_value(share.unwrap()).unwrap()).unwrap()
    };
    let (trial, front) = (trial("seeks", &[(Role::Tester, "a")], &[]), &SYSTEM.components["front"]);
    let share = sent(Share::of(&trial, &SYSTEM, "a", NodeLimits::default(), &Default::default()));
    let (address, token) = (front.first_address().unwrap(), trial.token.clone());
    let probe = Probe::new(&SYSTEM, &trial.test, ("front", front), address, "a", token, Vec::new());
    let probed = sent(probe.share("a", None)).probe.unwrap().address;
    for address in [&share.testers[&0].live_targets[0].1.0, &probed] {
        assert_eq!(address.origin(), "http://front.example/");
    }
}
