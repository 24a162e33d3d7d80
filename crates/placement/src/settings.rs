use std::time::Duration;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Solver {
    /// A greedy start, then search, with bounds and proofs where they are in reach.
    #[default]
    Search,
    /// The greedy start alone.
    Greedy,
    /// The 0/1 model, given to good_lp. For small problems.
    Milp,
}

/// The solver stops at the first of: a proof, the time limit, the work budget, a long time without gain.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    pub time_limit: Option<Duration>,
    /// Steps of search, each about one look at one tester on one node. Without a time limit, the same
    /// problem and settings always give the same solution.
    pub work: Option<u64>,
    pub seed: u64,
    pub threads: usize,
    pub solver: Solver,
    /// Stop as soon as no more testers can be placed, whatever the profit.
    pub feasible_only: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            time_limit: Some(Duration::from_secs(1)),
            work: None,
            seed: 0,
            threads: 2,
            solver: Solver::default(),
            feasible_only: false,
        }
    }
}

impl Settings {
    /// For a caller that solves many problems and must repeat itself: one thread, no clock, little work.
    pub fn for_planning(testers: usize) -> Self {
        const WORK_PER_TESTER: u64 = 600;
        let work = (testers as u64).saturating_mul(WORK_PER_TESTER);
        Self { time_limit: None, work: Some(work), threads: 1, ..Self::default() }
    }
}
