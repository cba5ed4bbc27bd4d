//! The type, the chunks and the attributes of an array of statistics.

use itertools::Itertools;
use serde_json::json;

use super::over::{Becomes, Coarse};
use crate::convention::{
    DOMAIN_ATTRIBUTE, FillRole, MARKER_ATTRIBUTES, PACKING_ATTRIBUTES, Packing, Provenance, VALID_ATTRIBUTES, Variable,
};
use crate::element::{Bits, Class, DataType, EmptyRule, Form, Judge, Outcome, Scalar, Statistic};
use crate::engine::reduce::Level;
use crate::error::{Result, bail};
use crate::geometry::{ChunkGrid, Groups};
use crate::source::Description;

/// An output's chunks grow to so many cells, unless the input's are smaller.
const ENOUGH_CELLS: u64 = 1 << 16;

/// The cell that a result in the input's own type has where nothing is valid. If absent chunks can stay absent, they do.
pub(super) fn missing_cell(input: &Description, judge: &Judge) -> Option<Bits> {
    let absent = input.absent_value();
    let is_masked = judge.data_type.is_nan(absent) || input.masking().masked.contains(&absent);
    let candidates = [is_masked.then_some(absent), input.own_marker(), Some(absent), input.not_a_number()];
    candidates.into_iter().flatten().chain(judge.markers.iter().copied()).find(|&cell| !judge.is_valid(cell))
}

pub(super) fn outcome(statistic: Statistic, input: &Description, judge: &Judge, groups: &Groups) -> Result<Outcome> {
    let stored = judge.data_type;
    let packing = input.variable.packing().unwrap_or(Packing::NONE);
    let Packing { scale, offset } = packing;
    if !scale.is_finite() || !offset.is_finite() {
        bail!(InvalidMetadata, "its scale_factor or add_offset is not finite, so it has no physical values");
    }
    if statistic == Statistic::Count {
        return Ok(Outcome {
            statistic,
            form: Form::Physical { scale, offset },
            data_type: DataType::Int64,
            missing: 0,
        });
    }
    let is_plain_integer = stored.class() != Class::Float && packing == Packing::NONE;
    if is_plain_integer && matches!(statistic, Statistic::Min | Statistic::Max) {
        let mut axes = groups.axes.iter().zip(&groups.shape);
        let has_empty_group =
            axes.any(|(axis, &length)| length == 0 || axis.smaller(length).any(|it| axis.size(length, it) == 0));
        if let Some(missing) = missing_cell(input, judge).or((!has_empty_group).then_some(0)) {
            return Ok(Outcome { statistic, form: Form::Stored { is_reversed: false }, data_type: stored, missing });
        }
    }
    let is_narrow = stored.size() <= if stored.class() == Class::Float { 4 } else { 2 };
    let data_type = if is_narrow { DataType::Float32 } else { DataType::Float64 };
    let missing = Scalar::Float(f64::NAN).to_bits(data_type).unwrap_or_default();
    Ok(Outcome { statistic, form: Form::Physical { scale, offset }, data_type, missing })
}

/// One output of a reduction.
pub(super) struct Described<'a> {
    pub input: &'a Description,
    pub judge: &'a Judge,
    pub rule: EmptyRule,
    pub axes: &'a [Coarse],
    pub level: &'a Level,
    pub outcome: &'a Outcome,
    /// What it holds where the input is absent.
    pub blank: Bits,
}

impl Described<'_> {
    /// `variable` is the input's, with the path of the output.
    pub fn description(&self, mut variable: Variable) -> Result<Description> {
        variable.provenance = Provenance::Remade;
        self.narrow(&mut variable);
        self.state_method(&mut variable);
        for name in ["actual_range", DOMAIN_ATTRIBUTE] {
            variable.attributes.shift_remove(name);
        }
        let shape = self.level.narrowed(&self.level.groups.reduced_shape());
        let chunks = ChunkGrid::regular(&shape, &self.chunk_edges(&shape))?;
        if let Form::Physical { .. } = self.outcome.form {
            self.make_physical(&mut variable);
            return Ok(Description::plain(variable, self.outcome.data_type, Some(self.blank), chunks));
        }
        if self.rule != EmptyRule::Auto {
            self.declare_marker(&mut variable);
        }
        let fill = if self.blank == self.input.absent_value() { self.input.fill } else { Some(self.blank) };
        Ok(Description::plain(variable, self.input.data_type, fill, chunks))
    }

    /// The input's, and larger where it has lost the axes that gave them their size.
    fn chunk_edges(&self, shape: &[u64]) -> Vec<u64> {
        let own = self.input.chunks.longest_edges();
        let enough = own.iter().product::<u64>().min(ENOUGH_CELLS);
        let mut edges = self
            .level
            .narrowed(&own)
            .into_iter()
            .zip(shape)
            .map(|(edge, &length)| edge.min(length).max(1))
            .collect_vec();
        while edges.iter().product::<u64>() * 2 <= enough
            && let Some(axis) =
                (0..edges.len()).rev().filter(|&axis| edges[axis] < shape[axis]).min_by_key(|&axis| edges[axis])
        {
            edges[axis] = shape[axis].min(2 * edges[axis]);
        }
        edges
    }

    fn narrow(&self, variable: &mut Variable) {
        for (axis, coarse) in self.axes.iter().enumerate() {
            if let (Becomes::Cycle { name, .. }, Some(names)) = (&coarse.becomes, &mut variable.dimension_names) {
                names[axis] = Some((*name).to_owned());
            }
        }
        variable.dimension_names = variable.dimension_names.as_deref().map(|names| self.level.narrowed(names));
        variable.phony_names = variable.phony_names.as_deref().map(|names| self.level.narrowed(names));
        variable.dimension_paths = self.level.narrowed(&variable.dimension_paths);
    }

    fn state_method(&self, variable: &mut Variable) {
        let names = self.input.variable.real_names();
        let reduced = names.iter().zip(self.axes).filter(|(_, coarse)| !coarse.is_kept()).filter_map(|(name, _)| *name);
        let over = reduced.map(|name| format!("{name}: ")).join("");
        let method = match self.outcome.statistic {
            Statistic::Count => "sum (of the valid cells, as one each)".into(),
            Statistic::Std => "standard_deviation".into(),
            Statistic::Min => "minimum".into(),
            Statistic::Max => "maximum".into(),
            Statistic::Percentile(percent) => format!("percentile ({percent})"),
            other => other.to_string(),
        };
        if !over.is_empty() {
            let earlier = variable.text("cell_methods").unwrap_or_default();
            let all = format!("{earlier} {over}{method}").trim().to_owned();
            variable.attributes.insert("cell_methods".into(), all.into());
        }
    }

    fn make_physical(&self, variable: &mut Variable) {
        let of_flags = ["flag_values", "flag_masks", "flag_meanings"];
        for name in MARKER_ATTRIBUTES.into_iter().chain(PACKING_ATTRIBUTES).chain(VALID_ATTRIBUTES).chain(of_flags) {
            variable.attributes.shift_remove(name);
        }
        variable.labels.clear();
        variable.forget_booleans();
        let is_usual_fill = self.blank == 0 || self.outcome.data_type.is_nan(self.blank);
        variable.fill_role = if is_usual_fill { FillRole::Usual } else { FillRole::NoMarker };

        let statistic = self.outcome.statistic;
        // A sum or a spread of dates is no date.
        let bare_unit = variable.clock().and(variable.text("units")).and_then(|units| units.split_whitespace().next());
        let units = match statistic {
            Statistic::Count => "1".to_owned(),
            Statistic::Sum | Statistic::Std if bare_unit.is_some() => bare_unit.unwrap_or_default().to_owned(),
            _ => return,
        };
        variable.attributes.insert("units".into(), units.into());
        variable.attributes.shift_remove("calendar");
        variable.attributes.shift_remove("standard_name");
        if statistic == Statistic::Count {
            // xarray's note of durations.
            variable.attributes.shift_remove("dtype");
            let counted = self.input.variable.text("long_name").unwrap_or(&self.input.variable.name);
            variable.attributes.insert("long_name".into(), format!("number of valid cells of {counted}").into());
        }
    }

    /// The input's attributes may call other cells missing than the rule does.
    fn declare_marker(&self, variable: &mut Variable) {
        for name in MARKER_ATTRIBUTES {
            variable.attributes.shift_remove(name);
        }
        variable.fill_role = FillRole::NoMarker;
        if !self.judge.is_valid(self.outcome.missing) {
            let marker = Scalar::from_bits(self.outcome.missing, self.input.data_type);
            variable.attributes.insert("_FillValue".into(), json!(marker));
            variable.forget_booleans();
        }
    }
}
