//! A test as heavy as a small suite in a scripting language: one request, and much computing.

use std::{
    fs,
    process::{Child, Command},
    time::Duration,
};

use crate::{business::compute, support::get};

const WORK: Duration = Duration::from_millis(200);
const SESSION: &str = "/proc/self/autogroup";

/// The name and niceness of this process's session, where the kernel shares the CPU by sessions.
fn session() -> (String, i32) {
    let text = fs::read_to_string(SESSION).unwrap_or_default();
    let (name, niceness) = text.trim().split_once(" nice ").unwrap_or(("none", "0"));
    (name.into(), niceness.parse().unwrap())
}

pub fn command_line(url: &str) -> [String; 5] {
    let (program, (name, niceness)) = (std::env::current_exe().unwrap(), session());
    [program.display().to_string(), "tester".into(), url.into(), name, niceness.to_string()]
}

pub fn start(url: &str) -> Child {
    let [program, arguments @ ..] = command_line(url);
    Command::new(program).args(arguments).spawn().unwrap()
}

pub fn run() {
    let [_, _, url, drivers_session, raise] =
        std::env::args().collect::<Vec<_>>().try_into().unwrap();
    // insitu gives a tester a session of its own. If the benchmark's session was raised above other
    // work, the tester's must be too, or the service would have an edge that it lacks in production.
    let ((name, niceness), raise) = (session(), raise.parse::<i32>().unwrap());
    if name != drivers_session && raise < 0 {
        fs::write(SESSION, (niceness + raise).to_string()).unwrap();
    }
    assert_eq!(get(&format!("{url}/health")).0, 200);
    compute(WORK);
}
