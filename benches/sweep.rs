//! The choices that only hardware can settle, changed one at a time: `cargo bench --bench sweep [-- --full]`.
//!
//! It needs no file, so the executable that `cargo bench --bench sweep --no-run` names can be copied to a GPU host.
//! Every setting is first checked against the CPU. The defaults are in `Tuning::for_adapter`.

use chunkscan::internal::{Tuning, bench, tuned};
use chunkscan::{AdapterKind, Backend, Result, Scanner};

type Change = Box<dyn Fn(&mut Tuning)>;

fn settings() -> Vec<(String, Change)> {
    let mut settings: Vec<(String, Change)> = vec![("defaults".into(), Box::new(|_| {}))];
    macro_rules! sweep {
        ($field:ident: $values:expr) => {
            for value in $values {
                settings
                    .push((format!("{} {value}", stringify!($field)), Box::new(move |tuning| tuning.$field = value)));
            }
        };
    }
    sweep!(workgroup_size: [64, 128, 256, 512]);
    sweep!(inflate_lanes: [64, 128]);
    sweep!(subgroups: [false]);
    sweep!(coherent: [false]);
    sweep!(direct_upload: [false, true]);
    sweep!(batch_bytes: [16 << 20, 64 << 20, 256 << 20]);
    sweep!(decode_steps: [1 << 12, 1 << 15]);
    settings
}

fn main() -> Result<()> {
    let scanner = Scanner::new(Backend::Gpu)?;
    let quick = !std::env::args().any(|argument| argument == "--full");
    for (number, (name, change)) in settings().into_iter().enumerate() {
        let report = bench(&tuned(&scanner, change)?, quick)?;
        if number == 0 {
            let caveat = if report.adapter_kind == AdapterKind::Software {
                "; software, so this says nothing about any GPU"
            } else {
                ""
            };
            println!("{}: its own copy moves {:.1} GB/s{caveat}", report.adapter, report.copy_gb_per_s);
            println!(
                "{:<24}{}",
                "GB/s",
                report.measurements.iter().map(|job| format!("  {}", job.name)).collect::<String>()
            );
        }
        let rates = report.measurements.iter().map(|job| format!("  {:>1$.2}", job.gpu_gb_per_s, job.name.len()));
        println!("{name:<24}{}", rates.collect::<String>());
    }
    Ok(())
}
