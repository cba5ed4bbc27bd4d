//! The progress bar.

use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use crate::Hooks;
use crate::present::printable;

/// Work that ends sooner shows no bar at all.
const DELAY: Duration = Duration::from_millis(300);
const INTERVAL: Duration = Duration::from_millis(50);

/// Dropping it clears the bar away.
pub(super) struct Bar(ProgressBar);

impl Bar {
    pub fn on_terminal() -> Option<Self> {
        let style =
            ProgressStyle::with_template("{msg} [{wide_bar}] {percent:>3}% {elapsed}").ok()?.progress_chars("=> ");
        stderr().is_terminal().then(|| Self(ProgressBar::new(1).with_style(style)))
    }

    pub fn watch(&self, hooks: Hooks) -> Hooks {
        let bar = self.0.clone();
        let due = Mutex::new(Instant::now() + DELAY);
        hooks.on_progress(move |progress| {
            if let Some(mut due) = due.try_lock().filter(|due| **due <= Instant::now()) {
                *due = Instant::now() + INTERVAL;
                bar.update(|state| {
                    state.set_len(progress.total);
                    state.set_pos(progress.done);
                });
                bar.set_message(printable(progress.array));
            }
        })
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
