//! The verdict on a component's traffic.

use std::cmp::Reverse;

use insitu_model::{Failure, Mismatch, Outcome, RunId, Verdict};

use crate::{
    Status, Traffic,
    baseline::{Baseline, LEAST_OF_A_ROUTE, Profile},
    route::Route,
    statistics::{Count, Rise},
    worsening::Comparison,
};

/// With fewer requests nothing is judged, and with fewer successful ones nothing passes.
const LEAST_REQUESTS: usize = 50;
const MAX_SHOWN: usize = 20;

/// The chances of a false alarm that each kind of test may take, in all routes together. Routes
/// share each by their requests. They add up to 1 in 200, and each test stays well below its own.
const ERRORS: f64 = 0.003;
const LATENCY: f64 = 0.001;
const ERRORS_OF_ALL: f64 = 0.0005;
const OTHERS: f64 = 0.0005 / 4.0;

pub struct Judgement {
    /// `none` where the traffic shows nothing either way. It always has a reason.
    pub outcome: Outcome,
    /// The baseline with this traffic in it. Absent if that is not fit to be one.
    pub next: Option<Baseline>,
    /// Nothing can pass until `next` is stored.
    pub lacks_baseline: bool,
}

#[derive(Default)]
struct Findings {
    lasting: Vec<Failure>,
    /// The first worsening that did not last.
    spell: Option<Mismatch>,
    routes: usize,
    /// On the routes that were compared.
    requests: usize,
    successes: usize,
}

/// `gates` has what each gate of the component saw in `run`.
pub fn judge(gates: &[Traffic], baseline: Option<&Baseline>, run: RunId) -> Judgement {
    let none = Baseline::default();
    let before = baseline.unwrap_or(&none);
    let mut routes = Route::all_in(gates, before);
    routes.sort_by_key(|route| Reverse(route.samples.len()));
    let mut whole = Route::default();
    whole.samples.extend(routes.iter().flat_map(|route| &route.samples));
    whole.samples.sort_by_key(|sample| sample.began_micros);
    let (requests, successes) = (whole.samples.len(), whole.times().count());

    let mut findings = Findings::default();
    if requests >= LEAST_REQUESTS && baseline.is_some() {
        findings.compare_routes(&routes, before, requests);
        if findings.lasting.is_empty() {
            findings.compare_whole(&whole, &routes, before);
        }
    }
    let is_fit =
        successes >= LEAST_REQUESTS && findings.lasting.is_empty() && findings.spell.is_none();
    let lacks_baseline = findings.successes < LEAST_REQUESTS.max(successes / 2);
    let (last, compared) = (before.run(), findings.requests);
    let undecided = |why: String| Outcome::new(Verdict::None, why);
    let mut outcome = if let Some(first) = findings.lasting.first() {
        Outcome {
            failures: findings.shown(),
            ..Outcome::new(Verdict::Fail, findings.reason(first))
        }
    } else if let Some(Mismatch { subject, expected, actual }) = &findings.spell {
        undecided(format!(
            "{subject}, but for a part of the time only (now {actual}; before {expected})"
        ))
    } else if successes < LEAST_REQUESTS {
        let first = if baseline.is_none() { "there is no baseline, and " } else { "" };
        undecided(format!(
            "{first}there was too little traffic: {successes} of {requests} requests succeeded, and it takes {LEAST_REQUESTS}"
        ))
    } else if baseline.is_none() {
        undecided(format!(
            "there is no baseline yet to compare its {requests} requests with; unless the run fails, they are the first"
        ))
    } else if lacks_baseline {
        undecided(format!(
            "only {compared} of {requests} requests were on routes with enough traffic both now and in the baseline"
        ))
    } else {
        let routes =
            format!("{} route{}", findings.routes, if findings.routes == 1 { "" } else { "s" });
        Outcome::new(
            Verdict::Pass,
            format!("{compared} requests on {routes} were no worse than in run {last}"),
        )
    };
    outcome.checks = findings.routes as u64;
    outcome.measures = measures(&Profile::of(&whole, run), compared).collect();
    let next = is_fit.then(|| before.succeeded_by(&whole, &routes, run));
    Judgement { outcome, next, lacks_baseline }
}

fn measures(whole: &Profile, compared: usize) -> impl Iterator<Item = (String, f64)> {
    let times = [("p50_ms", 0.5), ("p95_ms", 0.95)].map(|(name, share)| {
        whole.latencies.quantile(share).map(|millis| (name, (millis * 100.0).round() / 100.0))
    });
    let Count { hits, of } = whole.count(Status::is_error);
    let counts = [("requests", of), ("compared", compared as f64), ("errors", hits)];
    counts.into_iter().chain(times.into_iter().flatten()).map(|(name, it)| (name.into(), it))
}

impl Findings {
    fn compare_routes(&mut self, routes: &[Route], baseline: &Baseline, requests: usize) {
        for route in routes.iter().filter(|route| route.samples.len() >= LEAST_OF_A_ROUTE) {
            let before = baseline.routes.get(&route.digest());
            let Some(before) = before.filter(|it| it.count(|_| true).of >= LEAST_OF_A_ROUTE as f64)
            else {
                continue;
            };
            self.routes += 1;
            self.requests += route.samples.len();
            self.successes += route.times().count();
            let (weight, it) =
                (route.samples.len() as f64 / requests as f64, Comparison::new(route, before));
            let others = OTHERS * weight;
            let worse = [
                it.errors(before.errors, ERRORS * weight),
                it.rejections(others),
                it.status(others),
                it.latency(LATENCY * weight),
            ];
            let fields = route.shape.changes_since(&before.shape, others).into_iter();
            let worse = worse.into_iter().flatten().chain(fields.map(|it| (Rise::Lasting, it)));
            self.note(&route.name, before.run, worse);
        }
    }

    /// Finds what is spread over many small routes. More requests to a route that was always slow or
    /// faulty are no worsening, so each request is measured against its own route.
    fn compare_whole(&mut self, whole: &Route, routes: &[Route], baseline: &Baseline) {
        let (mut expected, mut spread, mut slower, mut timed) = (0.0, 0.0, 0, 0);
        for route in routes {
            let before = baseline.routes.get(&route.digest());
            let share = route.samples.len() as f64 / whole.samples.len() as f64;
            let errors = before.unwrap_or(&baseline.whole).errors;
            expected += share * errors.share();
            spread += share * share / errors.of.max(1.0);
            if let Some(usual) = before.and_then(|before| before.latencies.quantile(0.5)) {
                slower += route.times().filter(|&millis| millis >= 1.5 * usual).count();
                timed += route.times().count();
            }
        }
        let usual = Count::with_share(expected, baseline.whole.errors.of.min(1.0 / spread));
        let it = Comparison::new(whole, &baseline.whole);
        let latency = (timed >= LEAST_REQUESTS && slower * 2 > timed).then(|| it.latency(OTHERS));
        let worse = it.errors(usual, ERRORS_OF_ALL).into_iter().chain(latency.flatten());
        self.note("all routes", baseline.run(), worse);
    }

    fn note(&mut self, route: &str, since: RunId, worse: impl Iterator<Item = (Rise, Mismatch)>) {
        let mut mismatches = Vec::new();
        for (rise, mismatch) in worse.take(MAX_SHOWN) {
            match rise {
                Rise::Lasting => mismatches.push(mismatch),
                _ => drop(self.spell.get_or_insert(mismatch)),
            }
        }
        if !mismatches.is_empty() {
            let (step, request) = (format!("worse than in run {since}"), route.into());
            self.lasting.push(Failure { step, request, mismatches, transcript: String::new() });
        }
    }

    fn shown(&self) -> Vec<Failure> {
        self.lasting.iter().take(MAX_SHOWN).cloned().collect()
    }

    /// Some reports show nothing else, so it has both sides.
    fn reason(&self, Failure { request, mismatches, .. }: &Failure) -> String {
        let first = mismatches.first().map(|Mismatch { subject, expected, actual }| {
            format!("{request}: {subject} (now {actual}; before {expected})")
        });
        match self.lasting.iter().map(|it| it.mismatches.len()).sum::<usize>() - 1 {
            0 => first.unwrap_or_default(),
            more => format!("{}, and {more} more", first.unwrap_or_default()),
        }
    }
}
