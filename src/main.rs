//! The `chunkscan` command.

fn main() -> std::process::ExitCode {
    // Mesa's device-selection layer complains on machines without a display, and chunkscan chooses its adapter itself.
    // SAFETY: no other thread exists yet, so none can be reading the environment.
    unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    chunkscan::internal::main(std::env::args_os()).into()
}
