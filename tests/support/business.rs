//! Business traffic of any kind, beside what a test does.

use std::{panic::resume_unwind, thread, time::Duration};

/// Repeats `request` for as long as `work` takes, and once at least. Returns how often as well.
pub fn during<T: Send>(mut request: impl FnMut(), work: impl FnOnce() -> T + Send) -> (T, usize) {
    thread::scope(|scope| {
        let (work, mut count) = (scope.spawn(work), 0);
        while count == 0 || !work.is_finished() {
            request();
            count += 1;
            // Paces the traffic.
            thread::sleep(Duration::from_millis(200));
        }
        (work.join().unwrap_or_else(|panic| resume_unwind(panic)), count)
    })
}
