//! Chooses the walks of a suite, and makes a named test of each.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use insitu_model::{Problem, Test};

use crate::{
    Gap, Generated, Suite,
    basis::Digests,
    goals::Goals,
    machine::{Machine, Move},
    purpose::{Outcome, Purpose},
    random,
    reachability::Reachability,
    render, tour,
    walk::{MAX_STEPS, Walk, too_many_steps},
};

pub struct Writer<'a> {
    machine: &'a Machine<'a>,
    blank: Test,
    digests: Digests<'a>,
    suite: Suite,
    /// The place of each test, by its steps without their names.
    known: HashMap<blake3::Hash, usize>,
    taken: HashSet<usize>,
    steps: usize,
}

impl<'a> Writer<'a> {
    pub fn new(machine: &'a Machine<'a>, component: &str, blank: Test) -> Self {
        let suite = Suite {
            component: component.into(),
            tests: Vec::new(),
            gaps: Vec::new(),
            transitions: machine.transitions.len(),
            covered: 0,
        };
        Self {
            machine,
            blank,
            digests: Digests::of(machine),
            suite,
            known: HashMap::new(),
            taken: HashSet::new(),
            steps: 0,
        }
    }

    pub fn write_all(&mut self, purposes: &[Purpose<'_>]) -> Result<(), Problem> {
        let (machine, goals) = (self.machine, Goals::of(self.machine));
        let reachability = Reachability::make(machine, &goals)?;
        let tour = tour::tour(machine, &goals, &reachability)?;
        self.suite.gaps = Gap::of_transitions(machine, &goals, &reachability, &tour.met);
        for purpose in purposes {
            match purpose.find(machine)? {
                Outcome::Found(way) => {
                    let mut walk = Walk::new(machine);
                    way.into_iter().try_for_each(|by| walk.take(by).map(drop))?;
                    walk.observe(|_, _| ())?;
                    self.add(purpose.name, Some(purpose.name), &walk.moves)?;
                }
                Outcome::Missed(end, happened) => {
                    self.suite.gaps.push(Gap::of_purpose(machine, purpose.name, end, happened));
                }
            }
        }
        let before = self.suite.tests.len();
        tour.walks.iter().try_for_each(|moves| {
            self.add(&format!("tour-{}", self.suite.tests.len() - before + 1), None, moves)
        })
    }

    /// A test that repeats another is left out, and that one stands for both.
    fn add(&mut self, name: &str, purpose: Option<&str>, moves: &[Move]) -> Result<(), Problem> {
        let mut test = render::render(self.machine, &self.blank, moves)?;
        self.steps += test.steps.len();
        if self.steps > MAX_STEPS {
            return Err(too_many_steps());
        }
        test.generated_from = Some(self.suite.component.clone());
        test.basis = self.digests.of_walk(moves, purpose);
        let names: Vec<_> = test.steps.iter_mut().map(|step| step.name.take()).collect();
        let digest = blake3::hash(&serde_json::to_vec(&test.steps).unwrap_or_default());
        test.steps.iter_mut().zip(names).for_each(|(step, name)| step.name = name);

        let mut new = self.named(name, moves, test);
        new.purposes.extend(purpose.map(String::from));
        let place = *self.known.entry(digest).or_insert(self.suite.tests.len());
        match self.suite.tests.get_mut(place) {
            None => self.suite.tests.push(new),
            Some(twin) => {
                twin.purposes.append(&mut new.purposes);
                Arc::make_mut(&mut twin.test).basis.extend_from_slice(&new.test.basis);
            }
        }
        Ok(())
    }

    fn named(&mut self, name: &str, moves: &[Move], test: Test) -> Generated {
        self.taken.extend(moves.iter().map(|by| by.transition));
        let path = moves.iter().map(|by| self.machine.transitions[by.transition].name.into());
        let name = format!("{}-{name}", self.suite.component);
        Generated { name, purposes: Vec::new(), path: path.collect(), test: test.into() }
    }

    pub fn replace_by_random(&mut self, seed: u64) -> Result<(), Problem> {
        let lengths: Vec<_> = self.suite.tests.drain(..).map(|one| one.test.steps.len()).collect();
        self.taken.clear();
        for (index, moves) in random::walks(self.machine, &lengths, seed)?.iter().enumerate() {
            let test = render::render(self.machine, &self.blank, moves)?;
            let walk = self.named(&format!("random-{seed}-{}", index + 1), moves, test);
            self.suite.tests.push(walk);
        }
        Ok(())
    }

    pub fn finish(self) -> Suite {
        Suite { covered: self.taken.len(), ..self.suite }
    }
}
