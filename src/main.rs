//! The `chunkscan` command.

fn main() -> std::process::ExitCode {
    // Mesa's device-selection layer complains on machines without a display, and chunkscan chooses its adapter itself.
    // SAFETY: no other thread exists yet, so none can be reading the environment.
    unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    let status = chunkscan::internal::main(std::env::args_os());
    // A forked child would wait for ever on the threads of that pool. Every test of the command checks this.
    debug_assert!(rayon::ThreadPoolBuilder::new().build_global().is_ok(), "some work ran on rayon's global pool");
    status.into()
}
