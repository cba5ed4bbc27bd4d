//! When a cell of one array counts as the same as a cell of another.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::DiffOptions;
use crate::convention::Packing;
use crate::convention::meaning::{Disagreement, unit_disagreements};
use crate::element::{Bits, Class, EmptyRule, Equality, Judge, Physical, Sameness, Tolerance};
use crate::error::{Result, bail};
use crate::source::{Description, Source, agreement};

type Arrays = [Arc<dyn Source>; 2];

impl DiffOptions {
    pub(super) fn has_tolerance(&self) -> bool {
        self.atol.is_some() || self.rtol.is_some()
    }

    pub(crate) fn check(&self) -> Result<()> {
        for tolerance in [self.atol, self.rtol].into_iter().flatten() {
            if !(0.0..f64::INFINITY).contains(&tolerance) {
                bail!(InvalidArgument, "a tolerance is a finite number from 0 up, and {tolerance} is not");
            }
        }
        Ok(())
    }
}

/// What keeps the cells from being compared, or only puts them in doubt. A tolerance sees through types and packing.
pub(super) fn disagreements([first, second]: &Arrays, options: &DiffOptions) -> Vec<Disagreement> {
    let on_type = agreement::on_type([first, second]);
    if !options.has_tolerance() {
        return on_type.into_iter().chain(agreement::on_attributes([first, second])).collect();
    }
    let has_unit_in_type = [first, second].iter().any(|array| array.data_type.class() == Class::Time);
    let on_units = unit_disagreements([&first.variable, &second.variable]);
    on_type.filter(|_| has_unit_in_type).into_iter().chain(on_units).collect()
}

pub(super) fn sameness([first, second]: &Arrays, options: &DiffOptions) -> Result<Sameness> {
    if !options.has_tolerance() {
        let markers =
            |array: &Description| Ok::<BTreeSet<Bits>, crate::Error>(judge(array)?.markers.into_iter().collect());
        let one_sided = markers(first)?.symmetric_difference(&markers(second)?).copied().collect();
        return Ok(Sameness::Bits(Equality { data_type: first.data_type, any_nan: options.any_nan, one_sided }));
    }
    // A share of the days since some epoch means nothing, and would hide a shift of weeks.
    let is_time = [first, second].iter().any(|array| array.masking().has_nat || array.variable.clock().is_some());
    let allowed = |tolerance: Option<f64>| if is_time { 0.0 } else { tolerance.unwrap_or(0.0).abs() };
    let sides = [physical(first)?, physical(second)?];
    Ok(Sameness::Within(Tolerance { absolute: allowed(options.atol), relative: allowed(options.rtol), sides }))
}

fn judge(array: &Description) -> Result<Judge> {
    Ok(array.masking().judge(EmptyRule::Auto)?.without_background())
}

fn physical(array: &Description) -> Result<Physical> {
    let Packing { scale, offset } = array.variable.packing().unwrap_or(Packing::NONE);
    if !scale.is_finite() || !offset.is_finite() {
        bail!(
            InvalidMetadata,
            "it has no physical values, with a scale_factor of {scale} and an add_offset of {offset}"
        );
    }
    Ok(Physical { judge: judge(array)?, scale, offset })
}
