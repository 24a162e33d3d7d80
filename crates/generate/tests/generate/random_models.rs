//! Compares the generator with a plain enumeration, on small models made at random.

use std::collections::{BTreeSet, HashSet};

use fastrand::Rng;

use super::suite;

const STATES: usize = 4;
const VALUES: usize = 4;

/// A state, then two variables.
type Situation = [usize; 3];

struct Transition {
    from: usize,
    to: usize,
    /// A variable, and the value that it must have.
    guard: Option<(usize, usize)>,
    /// The first gets one more than the second.
    set: (usize, usize),
}

impl Transition {
    fn fire(&self, before: Situation) -> Option<Situation> {
        let holds = self.guard.is_none_or(|(variable, value)| before[variable] == value);
        let mut after = before;
        (after[0], after[self.set.0]) = (self.to, (before[self.set.1] + 1) % VALUES);
        (holds && before[0] == self.from).then_some(after)
    }

    fn yaml(&self, index: usize) -> String {
        let Self { from, to, guard, set: (target, source) } = self;
        let guard =
            guard.map_or("true".into(), |(variable, value)| format!("v{variable} == {value}"));
        format!(
            "\n  {index}: {{ from: s{from}, to: s{to}, when: {guard}, set: {{ v{target}: (v{source} + 1) % {VALUES} }}, \
             steps: {{ http: /{index}, expect: {{ body: '{{{{ state }}}} {{{{ v1 }}}} {{{{ v2 }}}}' }} }} }}"
        )
    }
}

fn able_to_fire(transitions: &[Transition]) -> BTreeSet<usize> {
    let (mut waiting, mut seen, mut able) = (vec![[0; 3]], HashSet::new(), BTreeSet::new());
    while let Some(before) = waiting.pop() {
        for (index, transition) in transitions.iter().enumerate() {
            let Some(after) = transition.fire(before) else { continue };
            able.insert(index);
            waiting.extend(seen.insert(after).then_some(after));
        }
    }
    able
}

#[test]
fn tests_follow_the_model_and_take_just_the_transitions_that_can_fire() {
    let (mut random, mut gaps) = (Rng::with_seed(9), 0);
    for seed in 0..100 {
        let transitions = Vec::from_iter((0..14).map(|_| Transition {
            from: random.usize(..STATES),
            to: random.usize(..STATES),
            guard: random.bool().then(|| (random.usize(1..3), random.usize(..VALUES))),
            set: (random.usize(1..3), random.usize(1..3)),
        }));
        let listed: String =
            transitions.iter().enumerate().map(|(index, one)| one.yaml(index)).collect();
        let model = format!(
            "states: [s0, s1, s2, s3]\nvariables: {{ v1: 0, v2: 0 }}\nseed: {seed}\nlength: 9\ntransitions:{listed}"
        );
        let (suite, mut taken) = (suite(&model), BTreeSet::new());
        for one in &suite.tests {
            let mut here = [0; 3];
            for (name, step) in one.path.iter().zip(&one.test.steps) {
                let index: usize = name.parse().unwrap();
                here = transitions[index].fire(here).expect(&model);
                let body = &serde_json::to_value(step).unwrap()["expect"]["body"];
                assert_eq!(*body, format!("s{} {} {}", here[0], here[1], here[2]), "{model}");
                taken.insert(index);
            }
        }
        assert_eq!(taken, able_to_fire(&transitions), "{model}");
        assert_eq!(suite.gaps.iter().filter(|gap| gap.proved).count(), 14 - taken.len(), "{model}");
        gaps += suite.gaps.len();
    }
    assert!((100..1000).contains(&gaps), "{gaps}");
}
