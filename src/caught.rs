//! Panics of other crates that bad input causes, which become errors.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local!(static IS_CATCHING: Cell<bool> = const { Cell::new(false) });

/// `None` if the work panics.
pub(crate) fn catch<T>(work: impl FnOnce() -> T) -> Option<T> {
    let was_catching = IS_CATCHING.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    IS_CATCHING.set(was_catching);
    outcome.ok()
}

/// Keeps such panics from being printed. The hook is the whole program's, so a library must not do this.
#[cfg(feature = "cli")]
pub(crate) fn silence() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !IS_CATCHING.get() {
            print(panic);
        }
    }));
}
