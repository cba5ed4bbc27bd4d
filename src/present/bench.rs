//! The report of a benchmark.

use std::fmt::{self, Formatter};

use super::table::{Table, printable};
use super::values::{counted, size};
use crate::AdapterKind;
use crate::ops::bench::BenchReport;

pub(super) fn write(f: &mut Formatter<'_>, report: &BenchReport) -> fmt::Result {
    let adapter = printable(&report.adapter);
    writeln!(f, "{adapter} ({}) agrees with the CPU in all {} checks.", report.adapter_kind, report.checks)?;
    jobs(f, report)?;
    if !report.kernels.is_empty() {
        kernels(f, report)?;
    }
    writeln!(f, "\nThe adapter's own copy moves {} GB/s, read plus written.", rate(report.copy_gb_per_s))?;
    if let Some(host) = report.host {
        let [read, feed, decode] = [host.read_gb_per_s, host.feed_gb_per_s, host.decode_gb_per_s].map(rate);
        writeln!(f, "One thread reads {read} GB/s, feeds the device {feed}, and decodes {decode} itself.")?;
    }
    if let Some(deflate) = report.deflate {
        let ratio = deflate.symbols as f64 / deflate.longest_chain as f64;
        writeln!(f, "Deflate took one dependent step for every {ratio:.1} symbols.")?;
    }
    if report.adapter_kind == AdapterKind::Software {
        writeln!(f, "This is a software adapter: its figures say nothing about any GPU.")?;
    }
    Ok(())
}

fn rate(rate: f64) -> String {
    format!("{rate:.*}", if rate < 1.0 { 3 } else { 1 })
}

fn jobs(f: &mut Formatter<'_>, report: &BenchReport) -> fmt::Result {
    let threads = counted(report.threads as u64, "thread");
    writeln!(f, "GB/s on {} of cells, beside the CPU path on {threads}:\n", size(report.bytes as u64))?;
    let rows = report.measurements.iter().map(|job| {
        let on_device = job.device_gb_per_s.map(rate).unwrap_or_default();
        [job.name.into(), rate(job.gpu_gb_per_s), on_device, rate(job.cpu_gb_per_s), rate(job.ratio) + "x"]
    });
    write!(f, "{}", Table::new(["job", ">adapter", ">device time only", ">cpu", ">ratio"], rows))
}

fn kernels(f: &mut Formatter<'_>, report: &BenchReport) -> fmt::Result {
    let total: f64 = report.kernels.iter().map(|kernel| kernel.seconds).sum();
    let rows = report.kernels.iter().map(|kernel| {
        let share = format!("{:.0}%", 100.0 * kernel.seconds / total);
        [kernel.name.into(), format!("{:.3}", 1e3 * kernel.seconds), share]
    });
    write!(f, "\n{}", Table::new(["kernel", ">ms", ">share"], rows))
}
