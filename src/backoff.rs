//! How long to wait before trying a failed call again.

use std::time::Duration;

/// Doubles with each failure up to `longest`, less a random part of up to half, so that a burst spreads out.
pub fn jittered(first: Duration, longest: Duration, failures: u32) -> Duration {
    let pause = first.saturating_mul(2u32.saturating_pow(failures)).min(longest);
    pause.mul_f64(0.5 + fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_the_longest() {
        for (failures, seconds) in [(0, 1), (3, 8), (u32::MAX, 30)] {
            let pause = jittered(Duration::from_secs(1), Duration::from_secs(30), failures);
            let most = Duration::from_secs(seconds);
            assert!((most / 2..=most).contains(&pause), "{pause:?} after {failures} failures");
        }
    }
}
