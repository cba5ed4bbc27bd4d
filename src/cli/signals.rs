//! Stopping a job that writes, so that it clears up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use super::INTERRUPTED;
use crate::Hooks;

const POLL: Duration = Duration::from_millis(50);
/// After this the process ends as a kill would end it, and the next run clears what is left.
const GRACE: Duration = Duration::from_millis(1500);

/// The first signal stops the job cleanly, and the second at once.
pub(super) fn stop_on_signal() -> Hooks {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM].into_iter().chain(hang_up()) {
        _ = flag::register_conditional_shutdown(signal, INTERRUPTED.into(), stop.clone());
        _ = flag::register(signal, stop.clone());
    }
    let watched = stop.clone();
    thread::spawn(move || {
        while !watched.load(Relaxed) {
            thread::sleep(POLL);
        }
        thread::sleep(GRACE);
        signal_hook::low_level::exit(INTERRUPTED.into());
    });
    Hooks::default().cancel_when(move || stop.load(Relaxed))
}

/// SIGHUP, unless it is ignored, as under `nohup`.
#[cfg(unix)]
fn hang_up() -> Option<i32> {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only writes the present one to it.
    let is_ignored = unsafe {
        let mut present: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut present) == 0 && present.sa_sigaction == libc::SIG_IGN
    };
    (!is_ignored).then_some(libc::SIGHUP)
}

#[cfg(not(unix))]
fn hang_up() -> Option<i32> {
    None
}
