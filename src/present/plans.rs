//! The table of how arrays are, or would be, chunked.

use std::fmt::{self, Formatter};

use super::table::{Table, printable};
use super::values::{count, name, shape, size};
use crate::{ArrayPlan, Plan};

pub(super) struct PlanRow<'a> {
    pub name: &'a str,
    pub plan: &'a Plan,
    /// The chunks that were stored, if the plan was carried out.
    pub stored: Option<u64>,
}

pub(super) fn write<'a>(f: &mut Formatter<'_>, rows: impl IntoIterator<Item = PlanRow<'a>>) -> fmt::Result {
    let rows = Vec::from_iter(rows);
    let headings = ["array", "shape", "chunk", ">chunk size", ">chunks", ">stored", "shard", ">objects"];
    write!(f, "{}", Table::new(headings, rows.iter().map(PlanRow::cells)))?;
    for row in &rows {
        let lead = printable(format!("Adjusted {}", row.name).trim_end());
        for adjustment in &row.plan.adjustments {
            writeln!(f, "{lead}: {adjustment}.")?;
        }
    }
    Ok(())
}

pub(super) fn trials(f: &mut Formatter<'_>, arrays: &[ArrayPlan]) -> fmt::Result {
    let mut rows = Vec::new();
    for array in arrays {
        for trial in &array.trials {
            let rate = trial.decode_gb_per_s.map(|rate| format!("{rate:.2} GB/s")).unwrap_or_default();
            rows.push([name(&array.path).to_owned(), trial.compressor.clone(), size(trial.stored_bytes), rate]);
        }
    }
    if rows.is_empty() {
        return Ok(());
    }
    write!(f, "\n{}", Table::new(["array", "compressor", ">estimated size", ">decoding on one thread"], rows))
}

impl PlanRow<'_> {
    fn cells(&self) -> [String; 8] {
        let plan = self.plan;
        let tells_objects = self.stored.is_none() || plan.shard_shape.is_some();
        [
            self.name.into(),
            shape(&plan.shape),
            shape(&plan.chunk_shape),
            size(plan.chunk_bytes),
            count(plan.chunks),
            self.stored.map(count).unwrap_or_default(),
            plan.shard_shape.as_deref().map(shape).unwrap_or_default(),
            if tells_objects { count(plan.objects) } else { String::new() },
        ]
    }
}
