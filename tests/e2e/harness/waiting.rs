//! Polling, for what happens in its own time.

use std::{
    fmt::Debug,
    thread,
    time::{Duration, Instant},
};

/// Long enough for anything that needs no timer to run out, on a busy machine too.
pub const PATIENCE: Duration = Duration::from_secs(90);
const INTERVAL: Duration = Duration::from_millis(150);

fn poll<T>(timeout: Duration, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + timeout;
    loop {
        let found = look();
        if found.is_some() || Instant::now() >= deadline {
            return found;
        }
        thread::sleep(INTERVAL);
    }
}

#[track_caller]
pub fn eventually_some<T>(what: &str, timeout: Duration, look: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(timeout, look) else { panic!("waited {timeout:?} in vain for: {what}") };
    found
}

#[track_caller]
pub fn eventually(what: &str, timeout: Duration, mut holds: impl FnMut() -> bool) {
    eventually_some(what, timeout, || holds().then_some(()));
}

/// Like `eventually`, but a failure shows the value last seen.
#[track_caller]
pub fn eventually_eq<T: PartialEq<U> + Debug, U: Debug>(
    what: &str,
    timeout: Duration,
    expected: U,
    mut look: impl FnMut() -> T,
) {
    if poll(timeout, || (look() == expected).then_some(())).is_none() {
        assert_eq!(look(), expected, "waited {timeout:?} in vain for: {what}");
    }
}

#[track_caller]
pub fn stays(duration: Duration, mut holds: impl FnMut() -> bool) {
    let broken = poll(duration, || (!holds()).then_some(()));
    assert!(broken.is_none(), "this did not stay true for {duration:?}");
}
