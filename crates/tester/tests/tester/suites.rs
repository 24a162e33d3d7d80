//! Existing suites, whose cases become results of their own.

use insitu_model::{
    Outcome,
    Verdict::{self, Error, Inconc},
};

use crate::{exec::shell, rig::*, servers::*};

fn cases(outcome: &Outcome) -> Vec<String> {
    outcome.cases.iter().map(|case| format!("{} {}", case.verdict, case.name)).collect()
}

async fn junit(report: &str, exit_code: u8, verdict: Verdict, why: &str) -> Outcome {
    let (_, rig) = Web::start().await;
    rig.write("made", report);
    let script = format!("mkdir out; cp made out/report.xml; exit {exit_code}");
    rig.ends(verdict, why, &shell(&script, "    junit: out")).await
}

#[tokio::test]
async fn junit_cases_decide_even_against_the_exit_code() {
    let report = "\u{feff}<?xml version='1.0'?>\r\n<testsuites><testsuite><testsuite>
        <testcase classname='a' name='b &amp; c' time='0.5'><system-out>failure</system-out></testcase>
        <testcase name='threw'><error>1 &lt; <![CDATA[<2>]]></error></testcase>
        <testcase name='later'><skipped message='not yet'/></testcase>
        </testsuite></testsuite></testsuites>";
    let outcome = junit(report, 0, Verdict::Fail, "threw: expected pass, got 1 < <2>").await;
    assert_eq!(cases(&outcome), ["pass a.b & c", "fail threw", "none later"]);
    assert_eq!(outcome.cases[0].duration_ms, 500.0);
    let passing = "<testsuite><testcase name='a'/></testsuite>";
    junit(passing, 0, Verdict::Pass, "").await;
    junit(passing, 1, Verdict::Fail, "exit code").await;
}

#[tokio::test]
async fn a_failure_that_only_an_attribute_shows_counts() {
    for (report, expected) in [
        (
            "<testsuite failures='1'><testcase name='a'/></testsuite>",
            "pass a, fail the suite itself",
        ),
        ("<testsuites errors='1'><testsuite errors='1'/></testsuites>", "fail the suite itself"),
        ("<testsuite failures='1'><testcase name='a' status='failed'/></testsuite>", "fail a"),
        ("<testsuite failures='1'><testcase name='a'><failure/></testcase></testsuite>", "fail a"),
    ] {
        assert_eq!(cases(&junit(report, 0, Verdict::Fail, "").await).join(", "), expected);
    }
    let clean = "<testsuite failures='0' errors='0'><testcase status='run'/></testsuite>";
    junit(clean, 0, Verdict::Pass, "").await;
}

#[tokio::test]
async fn a_report_without_evidence_is_no_pass() {
    junit("<testsuite tests='3'/>", 0, Inconc, "ran no test case").await;
    junit("<testsuite><testcase><skipped/></testcase></testsuite>", 0, Inconc, "ran no test case")
        .await;
    junit("<testsuite><testcase name='a'/>", 0, Error, "cannot read its report").await;
    junit("<testsuite><testcase/><error message='setup'/></testsuite>", 0, Verdict::Fail, "setup")
        .await;
    let (_, rig) = Web::start().await;
    rig.write("old.xml", "<testsuite><testcase name='a'/></testsuite>");
    rig.ends(Error, "wrote no report", &shell("true", "    junit: old.xml")).await;
}

#[tokio::test]
async fn tap_points_and_plans_decide() {
    let (_, rig) = Web::start().await;
    let tap = |lines: &str| shell(&format!("printf '{lines}'"), "    tap: true");
    let lines = r"TAP version 14\r\nok 1 - a \\# b\r\n    not ok 1 - inner\nnot ok 2 b\n# got 3\nok 3 # SKIP no\nnot ok # TODO\nokay\n1..4\n";
    let outcome = rig.fails("b: expected pass, got got 3", &tap(lines)).await;
    assert_eq!(cases(&outcome), ["pass a # b", "fail b", "none test 3", "none test 4"]);
    rig.passes(&tap(r"1..1\nok\n")).await;
    rig.fails("expected 2 test points, got 1", &tap(r"1..2\nok\n")).await;
    rig.passes(&tap(r"1..2\nok 2\n    1..1\n    ok 1\nok 1\n")).await;
    rig.fails("one plan", &tap(r"1..3\nok 1\n1..1\n")).await;
    rig.fails("got 1 again", &tap(r"1..2\nok 1\nok 1\n")).await;
    rig.fails("numbers up to 2, got 3", &tap(r"1..2\nok 1\nok 3\n")).await;
    rig.fails("Bail out!", &tap(r"1..1\nok 1\n    Bail out!\n")).await;
    rig.fails("a plan", &tap(r"ok\n")).await;
    rig.fails("Bail out! no db", &tap(r"1..1\nok\nBail out! no db\n")).await;
    rig.ends(Inconc, "ran no test case", &tap(r"1..0 # SKIP\n")).await;
    rig.ends(Inconc, "ran no test case", &tap("hello")).await;
}

fn assert_tagged(web: &Web, requests: usize) {
    let seen = web.seen();
    assert_eq!(seen.len(), requests);
    assert!(seen.iter().all(|request| request["headers"]["x-insitu-test"] == TOKEN));
}

#[tokio::test]
#[ignore = "needs pytest"]
async fn pytest_runs_unchanged_through_a_tagging_proxy() {
    let (web, rig) = Web::start().await;
    rig.write(
        "smoke/test_shop.py",
        "import os, urllib.request, pytest
def get(path: str) -> int: return int(urllib.request.urlopen(os.environ['INSITU_ADDRESS'] + path).status)
def test_up() -> None: assert get('/') == 200
def test_made() -> None: assert get('/') == 201
@pytest.mark.skip
def test_later() -> None: pass
",
    );
    let test = |chosen| {
        format!(
            "
            timeout: 5m
            steps:
              - exec:
                  command: [pytest, smoke, -k, {chosen}, '--junitxml={{{{ scratch }}}}/report.xml']
                  junit: '{{{{ scratch }}}}/report.xml'"
        )
    };
    let outcome = rig
        .fails("test_made: expected pass, got AssertionError: assert 200 == 201", &test("test"))
        .await;
    let expected = [
        "pass smoke.test_shop.test_up",
        "fail smoke.test_shop.test_made",
        "none smoke.test_shop.test_later",
    ];
    assert_eq!(cases(&outcome), expected);
    rig.passes(&test("test_up")).await;
    rig.ends(Inconc, "ran no test case", &test("nothing")).await;
    assert_tagged(&web, 3);
}

#[tokio::test]
#[ignore = "needs k6"]
async fn k6_runs_unchanged_through_a_tagging_proxy() {
    let (web, rig) = Web::start().await;
    rig.write(
        "load.js",
        "import http from 'k6/http';
        export const options = { iterations: 3, thresholds: { http_req_failed: ['rate==0'] } };
        export default () => { http.post(__ENV.URL); };",
    );
    let test = |status| {
        format!(
            "
            timeout: 5m
            steps:
              - exec:
                  command: [k6, run, --no-usage-report, --address, '', load.js]
                  env: {{ URL: '{{{{ address }}}}/?status={status}' }}"
        )
    };
    rig.passes(&test(200)).await;
    rig.fails("exit code: expected 0, got 99", &test(500)).await;
    assert_tagged(&web, 6);
}
