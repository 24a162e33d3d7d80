//! On random tests, the review agrees with a walk along each path by itself.

use std::collections::HashSet;

use fastrand::Rng;
use insitu_model::Rule;

use super::findings_of;

enum Step {
    /// Sends a line, and so checks nothing.
    Use(char),
    /// With the line that it stands on.
    Capture(char, usize),
    Check,
    /// Branches that decide nothing, each with what follows.
    Alt(Vec<Vec<Step>>),
}

fn steps(random: &mut Rng, depth: usize, lines: &mut Vec<String>) -> Vec<Step> {
    let margin = " ".repeat(6 + 6 * depth);
    let step = |_| {
        let name = random.char('a'..='b');
        let (step, keys) = match random.u8(..if depth < 2 { 9 } else { 6 }) {
            0 | 1 => (Step::Use(name), format!("tcp: '{{{{ {name} }}}}'")),
            2..5 => {
                let keys = format!("{{ tcp: ask, capture: {{ {name}: body }} }}");
                (Step::Capture(name, lines.len() + 1), keys)
            }
            5 => (Step::Check, "http: /".into()),
            _ => {
                lines.extend([format!("{margin}- tcp: choose"), format!("{margin}  alt:")]);
                let branch = |reply| {
                    lines.push(format!("{margin}    - expect: {{ body: '{reply}' }}"));
                    lines
                        .extend(["verdict: none", "then:"].map(|it| format!("{margin}      {it}")));
                    steps(random, depth + 1, lines)
                };
                return Step::Alt((0..2).map(branch).collect());
            }
        };
        lines.push(format!("{margin}- {keys}"));
        step
    };
    (0..[4, 2, 1][depth]).map(step).collect()
}

fn paths(steps: &[Step]) -> Vec<Vec<&Step>> {
    steps.iter().fold(vec![Vec::new()], |so_far, step| {
        let ways = match step {
            Step::Alt(branches) => branches.iter().flat_map(|branch| paths(branch)).collect(),
            plain => vec![vec![plain]],
        };
        so_far.iter().flat_map(|path| ways.iter().map(|way| [&path[..], way].concat())).collect()
    })
}

#[test]
fn one_pass_finds_what_every_path_shows() {
    let (mut random, mut outcomes) = (Rng::with_seed(9), HashSet::new());
    for _ in 0..300 {
        let mut lines =
            ["tests:", "  t:", "    covers: web", "    steps:"].map(String::from).into();
        let test = steps(&mut random, 0, &mut lines);
        let (mut is_undefined, mut is_unchecked) = (false, false);
        let (mut captures, mut used) = (HashSet::new(), HashSet::new());
        for path in paths(&test) {
            is_unchecked |= !path.iter().any(|step| matches!(step, Step::Check));
            for (index, step) in path.iter().enumerate() {
                let source = |name: &char| {
                    path[..index].iter().rev().find_map(|step| match step {
                        Step::Capture(own, line) if own == name => Some(*line),
                        _ => None,
                    })
                };
                match step {
                    Step::Capture(_, line) => _ = captures.insert(*line),
                    Step::Use(name) => {
                        is_undefined |= source(name).is_none();
                        used.extend(source(name));
                    }
                    _ => {}
                }
            }
        }
        let yaml = lines.join("\n");
        let findings = findings_of(&yaml);
        let lines_of = |rule| -> HashSet<usize> {
            findings.iter().filter(|it| it.rule == rule).map(|it| it.line as usize).collect()
        };
        assert_eq!(lines_of(Rule::UnusedVariable), &captures - &used, "{yaml}");
        assert_eq!(!lines_of(Rule::UndefinedVariable).is_empty(), is_undefined, "{yaml}");
        assert_eq!(!lines_of(Rule::NoVerdict).is_empty(), is_unchecked, "{yaml}");
        outcomes.insert((is_undefined, is_unchecked));
    }
    assert_eq!(outcomes.len(), 4);
}
