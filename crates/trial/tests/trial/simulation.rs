//! Trials of random shapes, in random interleavings, with each fault at each step.

use insitu_model::Verdict;

use crate::world::{FAULTS, Fault, World};

const SCHEDULES: usize = 100_000;

#[test]
fn no_crash_loss_or_repeat_breaks_a_rule() {
    let (mut schedules, mut verdicts) = (0, [0; 5]);
    for seed in 0.. {
        let undisturbed = World::play(seed, &[]);
        assert_eq!(undisturbed.verdict, undisturbed.truth, "seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        for (step, fault) in
            (0..undisturbed.steps).flat_map(|step| FAULTS.map(|fault| (step, fault)))
        {
            // Half of the schedules have one or two more faults soon after.
            let mut faults = vec![(step, fault)];
            for _ in 1..random.usize(..4) {
                faults.push((step + random.usize(1..20), random.choice(FAULTS).unwrap()));
            }
            let verdict = World::play(seed, &faults).verdict;
            if faults.iter().all(|(_, fault)| matches!(fault, Fault::MessageIsRepeated)) {
                assert_eq!(verdict, undisturbed.truth, "seed {seed}: a repeat changed the verdict");
            }
            verdicts[verdict as usize] += 1;
            schedules += 1;
        }
        if schedules >= SCHEDULES {
            break;
        }
    }
    // Giving up at every fault would break no rule either.
    let [decided, undecided] = [[Verdict::Pass, Verdict::Fail], [Verdict::Inconc, Verdict::Error]]
        .map(|two| two.map(|it| verdicts[it as usize]));
    println!("{schedules} schedules: {decided:?} pass and fail, {undecided:?} inconc and error");
    assert!(decided.iter().sum::<usize>() > schedules / 4 && !undecided.contains(&0));
}
