use insitu_model::{Claim, ClaimKind, TestDetails};

use super::{node, plan, system};

/// Of the test `t`.
fn details(yaml: &str, gates: &[&str]) -> TestDetails {
    let system = system(yaml);
    let plan = plan(&system, &[], vec![node("n", "cpu=8,memory=8Gi", gates)]);
    assert_eq!(plan.skipped, []);
    insitu_planner::details(&system, &plan).swap_remove("t").unwrap()
}

fn claim(kind: ClaimKind, about: &str) -> Claim {
    Claim::about(kind, about.split(", ")).unwrap()
}

#[test]
fn a_block_rests_on_sole_writer_and_a_gate_enforces_never_reaches() {
    let details = details(
        "components:
  a: { address: a, BLOCK, forwards_tag: true, calls: [b, mail] }
  b: { address: b, COPY, stores: db }
  db: { address: 'tcp://db:1', COPY }
  mail: { address: mail }
tests: { t: { covers: a, never_reaches: mail, POST } }",
        &["a", "b", "mail"],
    );
    assert_eq!(details.declared, [claim(ClaimKind::SoleWriter, "a")]);
    assert_eq!(details.proved, [claim(ClaimKind::PassesTag, "a → b")]);
    assert_eq!(details.enforced, [claim(ClaimKind::NeverReaches, "mail")]);
    assert_eq!(details.reach.live_writes, ["a"]);
    assert_eq!(details.reach.copies, ["b", "db"]);
    assert!(details.reach.live_reads.is_empty());
}

#[test]
fn probes_prove_the_tag_but_nothing_proves_what_a_cleanup_removes() {
    let details = details(
        "components:
  proxy: { address: proxy, forwards_tag: true, calls: a }
  a: { address: a, test_aware: true, calls: b, stores: db }
  b: { address: b, COPY }
  db: { address: 'postgres://db.test' }
tests:
  t:
    covers: proxy
    POST
    cleanup: { at: db, exec: { command: [forget, '{{ test.token }}'] } }
    residue: { at: b, http: /all }",
        &["b"],
    );
    assert_eq!(
        Vec::from_iter(details.lines().skip(1)),
        [
            r#"cleanup 1 cleans up, without isolation, at live db: exec forget "{{ test.token }}""#,
            "residue 1 reads live b: GET /all",
            r#"start of a copy of b: copy "{{ port }}""#,
        ]
    );
    assert_eq!(
        details.proved,
        [claim(ClaimKind::ReadsTag, "a"), claim(ClaimKind::PassesTag, "proxy → a, a → b")]
    );
    assert_eq!(
        details.declared,
        [
            claim(ClaimKind::Cleanup, "cleanup 1"),
            claim(ClaimKind::ProgramAddress, "cleanup 1"),
            claim(ClaimKind::TestAware, "a"),
            claim(ClaimKind::Stateless, "proxy"),
        ]
    );
    let reach = &details.reach;
    assert_eq!(
        [&reach.forwarded_by, &reach.live_reads, &reach.copies],
        [&["proxy"], &["b"], &["b"]]
    );
    assert_eq!(reach.live_writes, ["db", "a"]);
}

#[test]
fn every_step_is_listed_with_all_that_it_sends() {
    let details = details(
        "components: { a: { address: a }, b: { address: 'tcp://b:1', COPY } }
tests:
  t:
    covers: a
    parameters: [{ verb: ping }, { verb: flushall }]
    steps:
      - alt:
          - { http: /, then: { at: b, tcp: '{{ verb }}' } }
          - { after: 1s, verdict: fail }
      - { http: { path: /x, query: { q: 1 }, auth: { bearer: abc } }, repeat: 3 }
      - send: { word: hello }
    parallel:
      other: { steps: { receive: word }, finally: { grpc: health } }",
        &[],
    );
    assert_eq!(
        Vec::from_iter(details.lines()),
        [
            "step 1 branch 1 reads live a: GET /",
            r#"step 1 branch 1 then 1 writes to a copy of b: tcp { send: "{{ verb }}" }"#,
            r#"step 2 reads live a: GET /x { query: { q: "1" }, auth: { bearer: "{{ … }}" } }, 3 times"#,
            "step 3: send { word: hello }",
            "part other step 1: receive word",
            "part other finally 1 reads live a: grpc { method: health }",
            "row 1: { verb: ping }",
            "row 2: { verb: flushall }",
            r#"start of a copy of b: copy "{{ port }}""#,
        ]
    );
}

#[test]
fn a_program_without_a_seal_is_shown_to_name_a_live_address() {
    for (arguments, named) in [
        ("-h, DB.test", &["db"][..]),
        ("'redis://shared.test:2/0'", &["two"]),
        ("-p, '6543'", &["local"]),
        ("'{{ address }}', shared.test, db", &[]),
    ] {
        let yaml = format!(
            "components:
  db: {{ address: 'postgres://db.test', COPY }}
  one: {{ address: 'shared.test:1' }}
  two: {{ address: 'shared.test:2' }}
  local: {{ address: '127.0.0.1:6543' }}
tests: {{ t: {{ covers: db, steps: {{ exec: {{ command: [client, {arguments}] }} }}, read_only: false }} }}"
        );
        let sealed = details(&yaml, &[]);
        assert!(!sealed.steps[0].may_write_live());
        assert_eq!(sealed.enforced, [claim(ClaimKind::ProgramAddress, "step 1")]);
        let step = &details(&yaml.replace("read_only: false", "read_only: true"), &[]).steps[0];
        assert_eq!(step.names_live, named, "{arguments}");
    }
}

#[test]
fn of_a_long_chain_of_reads_the_nearest_are_named_and_the_rest_counted() {
    let chain = (0..24).map(|n| format!("c{n}: {{ address: c{n}, reads: c{} }}, ", n + 1));
    let chain: String = chain.collect();
    let yaml =
        format!("components: {{ {chain} c24: {{}} }}\ntests: {{ t: {{ covers: c0, GET }} }}");
    let reach = details(&yaml, &[]).reach;
    assert_eq!((reach.live_reads.last().unwrap().as_str(), reach.more_live_reads), ("c9", 15));
}

#[test]
fn a_test_reads_from_a_twin_only_what_it_may_have_written_to_a_copy() {
    let reader_is_copied = |writer: &str, reader: &str| {
        let system = system(&format!(
            "components:
  w: {{ address: w, {writer} }}
  r: {{ address: r, duplicate: twin, {reader} }}
  db: {{ address: 'postgres://db' }}
tests:
  t: {{ covers: [w, r], steps: [{{ http: {{ method: post, path: / }} }}, {{ at: r, http: / }}] }}"
        ));
        let mut node = node("n", "cpu=4", &[]);
        node.abilities.push(insitu_model::TWINS.into());
        let plan = plan(&system, &[], vec![node]);
        plan.tests[0].isolation.get("r") == Some(&insitu_model::Technique::Duplicate)
    };
    assert!(reader_is_copied("duplicate: twin", ""));
    assert!(!reader_is_copied("test_aware: true", ""));
    assert!(!reader_is_copied("duplicate: twin", "stores: db"));
}
