use insitu_lint::{Advice, advise};
use insitu_model::Technique::{self, *};

fn load(text: &str) -> insitu_model::System {
    insitu_model::System::new(insitu_config::yaml::from_str(text).unwrap()).unwrap()
}

#[track_caller]
fn assert_mentions(text: impl AsRef<str>, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.as_ref().contains(part), "{}", text.as_ref()));
}

/// `app` calls `peer`. Each gets further keys.
fn advice(app: &str, peer: &str) -> Vec<Advice> {
    let indented = |keys: &str| keys.replace('\n', "\n    ");
    let (app, peer) = (indented(app), indented(peer));
    let text = format!(
        "components:\n  app:\n    address: http://app\n    calls: [peer]\n    {app}\n  peer:\n    {peer}"
    );
    advise(&load(&text)).unwrap()
}

fn offered(advice: &Advice) -> Vec<Technique> {
    advice.options.iter().map(|option| option.technique).collect()
}

const AWARE: &str = "address: http://peer\ntest_aware: true";

#[test]
fn each_offered_yaml_makes_its_technique_hold() {
    let before = advice("", AWARE).remove(0);
    assert_eq!((&before.holds[..], before.writing), (&[ReadOnly][..], None));
    assert_eq!(offered(&before), [Tag, Block, Duplicate, Forward]);
    for option in before.options {
        let after = advice(&option.yaml, AWARE).remove(0);
        assert!(after.holds.contains(&option.technique));
        assert_eq!(
            (after.writing, after.reason, after.options),
            (Some(option.technique), None, vec![])
        );
    }
}

#[test]
fn nothing_is_offered_that_could_not_help() {
    assert_eq!(
        offered(&advice("time_critical: true", "address: http://peer")[1]),
        [Tag, Duplicate]
    );
    assert_eq!(
        offered(&advice("", "address: http://peer\ncalls: [app]")[1]),
        [Tag, Duplicate, Forward]
    );
    assert_eq!(offered(&advice("", "address: redis://peer")[1]), [Duplicate]);
    assert_eq!(offered(&advice("isolation: block", AWARE)[0]), [Block]);
}

#[test]
fn the_reason_names_the_component_further_on() {
    let app = advice("test_aware: true\nbuilt_in_test: { http: /self }", "address: http://peer")
        .remove(0);
    assert_eq!((app.holds, app.writing, app.options), (vec![ReadOnly, BuiltIn, Tag], None, vec![]));
    assert_mentions(app.reason.unwrap(), &["can reach peer"]);
}
