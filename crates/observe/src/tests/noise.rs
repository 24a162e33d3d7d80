//! False alarms and misses, on simulated services.
//!
//! `TEST_OBSERVATIONS=400 cargo test -p insitu-observe noise -- --nocapture` prints the manual's figures.

use fastrand::Rng;
use insitu_model::Verdict;
use serde_json::json;

use super::{Request, ok, run};
use crate::{Baseline, Status};

/// The thresholds were set with the first eight of these, and with 1, 5, 25 and 60 routes.
const NOISES: [&str; 14] = [
    "lognormal",
    "wide",
    "pareto",
    "cache",
    "wandering",
    "pauses",
    "drift",
    "outages",
    "exponential",
    "queue",
    "sawtooth",
    "warming",
    "moody",
    "brownouts",
];
const ROUTES: [usize; 4] = [1, 3, 12, 40];
const ERROR_RATES: [f64; 3] = [0.005, 0.01, 0.02];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Errors,
    Slower,
    /// One request in ten takes twice the old p95.
    SlowTail,
    Lost,
    Retyped,
}

#[derive(Clone, Copy)]
struct Service {
    noise: &'static str,
    routes: usize,
    error_rate: f64,
}

fn observations() -> usize {
    std::env::var("TEST_OBSERVATIONS").map_or(12, |number| number.parse().unwrap())
}

fn normal(random: &mut Rng) -> f64 {
    (2.0 * exponential(random)).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

fn exponential(random: &mut Rng) -> f64 {
    -(1.0 - random.f64()).ln()
}

impl Service {
    /// Routes are as popular as Zipf's law says. A fault is in the first, and `requests` go there.
    fn traffic(self, requests: usize, fault: Option<Fault>, random: &mut Rng) -> Vec<Request> {
        let weights = Vec::from_iter((1..=self.routes).map(|rank| 1.0 / rank as f64));
        let drift = if self.noise == "drift" { (0.12 * normal(random)).exp() } else { 1.0 };
        let (mut level, mut spell, mut all, mut first) =
            (normal(random), 0, Vec::new(), Vec::new());
        let (mut backlog, phase) = (0.0, random.usize(..400));
        let mood = if self.noise == "moody" { (0.3 * normal(random)).exp() } else { 1.0 };
        while first.len() < requests {
            let mut left = random.f64() * weights.iter().sum::<f64>();
            let route = weights
                .iter()
                .take_while(|it| {
                    left -= **it;
                    left > 0.0
                })
                .count();
            level = 0.98 * level + 0.2 * normal(random);
            spell = if random.f64() < 0.002 { random.usize(5..60) } else { spell.max(1) - 1 };
            let usual = (0.5 * normal(random)).exp();
            let factor = match self.noise {
                "wide" => usual * usual,
                "pareto" => (1.0 - random.f64()).powf(-1.0 / 1.5),
                "cache" if random.f64() < 0.05 => 10.0 * usual,
                "wandering" => usual * (0.3 * level).exp(),
                "pauses" if spell > 0 => 8.0 * usual,
                "exponential" => 0.2 + exponential(random),
                "queue" => {
                    let work = exponential(random);
                    backlog = (backlog - exponential(random) / 0.6).max(0.0) + work;
                    backlog
                }
                "sawtooth" => usual * (1.0 + ((all.len() + phase) % 400) as f64 / 400.0),
                "warming" => {
                    usual * (1.0 + 5.0 * (-(all.len() as f64) / (1 + phase % 60) as f64).exp())
                }
                _ => usual * drift,
            };
            let error_rate = match self.noise {
                "outages" if spell > 0 => 1.0,
                "brownouts" if spell > 0 => 0.3,
                _ => self.error_rate * mood,
            };
            let is_error = random.f64() < error_rate;
            let mut json = json!({ "id": 1, "name": "a", format!("field{route}"): [1] });
            if random.f64() < 0.3 {
                json["coupon"] = "x".into();
            }
            first.extend((route == 0).then_some(all.len()));
            all.push(Request {
                status: Status::http(if is_error {
                    500
                } else if random.f64() < 0.03 {
                    404
                } else {
                    200
                }),
                millis: factor * (8 + 3 * (route % 7)) as f64,
                ..ok(format!("/api/route{route}/{}", random.u16(..)), json)
            });
        }
        let mut times = Vec::from_iter(first.iter().map(|&at| all[at].millis));
        times.sort_by(f64::total_cmp);
        for at in first {
            let Request { status, millis, json, .. } = &mut all[at];
            match fault {
                Some(Fault::Errors) if random.f64() < 0.05 / (1.0 - self.error_rate) => {
                    *status = Status::http(500)
                }
                Some(Fault::Slower) => *millis *= 2.0,
                Some(Fault::SlowTail) if random.f64() < 0.1 => {
                    *millis = 2.0 * times[requests * 95 / 100]
                }
                Some(Fault::Lost) => *json = Some(json!({ "id": 1, "field0": [1] })),
                Some(Fault::Retyped) => json.as_mut().unwrap()["id"] = "1".into(),
                _ => {}
            }
        }
        all
    }

    /// After so many sound runs, with 500 requests to the first route in each.
    fn baseline(self, runs: usize, random: &mut Rng) -> Baseline {
        (0..runs)
            .fold(None, |last, _| run(self.traffic(500, None, random), last.as_ref()).next.or(last))
            .unwrap()
    }
}

fn services(noise: &'static str, routes: usize) -> impl Iterator<Item = Service> {
    let rates = ERROR_RATES.into_iter().cycle().take(observations());
    rates.map(move |error_rate| Service { noise, routes, error_rate })
}

#[test]
fn a_sound_service_raises_at_most_one_false_alarm_in_200_runs() {
    let (mut random, mut alarms, mut runs) = (Rng::with_seed(11), 0, 0);
    for noise in NOISES {
        let counts = ROUTES.map(|routes| {
            let verdicts = Vec::from_iter(services(noise, routes).map(|service| {
                let baseline = service.baseline(1, &mut random);
                let requests = random.usize(200..800);
                run(service.traffic(requests, None, &mut random), Some(&baseline)).outcome.verdict
            }));
            runs += verdicts.len();
            [Verdict::Fail, Verdict::None]
                .map(|it| verdicts.iter().filter(|own| **own == it).count())
        });
        println!(
            "{noise:10} [alarms, undecided] of {} by routes {ROUTES:?}: {counts:?}",
            observations()
        );
        alarms += counts.iter().map(|[alarms, _]| alarms).sum::<usize>();
    }
    assert!(alarms * 200 <= runs, "{alarms} in {runs}");
}

#[test]
fn a_fault_on_a_route_is_caught_within_500_requests() {
    let mut random = Rng::with_seed(12);
    for (fault, runs, least) in [
        (Fault::Errors, 1, 70),
        (Fault::Errors, 4, 85),
        (Fault::Slower, 1, 80),
        (Fault::SlowTail, 1, 70),
        (Fault::Lost, 1, 100),
        (Fault::Retyped, 1, 100),
    ] {
        let shares = NOISES.map(|noise| {
            let all = services(noise, 1).step_by(4).chain(services(noise, 3).step_by(4));
            let caught = Vec::from_iter(all.map(|service| {
                let baseline = service.baseline(runs, &mut random);
                let outcome =
                    run(service.traffic(500, Some(fault), &mut random), Some(&baseline)).outcome;
                let is_named =
                    outcome.failures.iter().any(|it| it.request == "GET /api/route0/{id}");
                [is_named, outcome.verdict == Verdict::Pass]
            }));
            [0, 1].map(|side| caught.iter().filter(|it| it[side]).count() * 100 / caught.len())
        });
        println!("{fault:?} after {runs} runs, % [caught, passed] by {NOISES:?}: {shares:?}");
        let caught = shares.iter().map(|[caught, _]| caught).sum::<usize>() / NOISES.len();
        assert!(caught >= least, "{fault:?}: {caught}%");
    }
}
