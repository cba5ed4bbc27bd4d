//! Where the attributes of two arrays give the same cells different meanings.

use itertools::Itertools;
use serde_json::Value;

use super::{PACKING_ATTRIBUTES, Packing, Variable};
use crate::json;

/// They say what a number stands for, without changing how it is read.
const LEGEND_ATTRIBUTES: [&str; 5] = ["flag_values", "flag_masks", "flag_meanings", "positive", "grid_mapping"];

const UNIT_ATTRIBUTES: [&str; 2] = ["units", "calendar"];

/// One thing in which two arrays differ, in words.
pub(crate) struct Disagreement {
    pub what: String,
    pub first: String,
    pub other: String,
}

impl Disagreement {
    /// `None` if the two are equal.
    pub fn on<T: PartialEq>(what: &str, [first, other]: [T; 2], show: impl Fn(&T) -> String) -> Option<Self> {
        (first != other).then(|| Self { what: what.to_owned(), first: show(&first), other: show(&other) })
    }

    /// `None` if both say the same, however they spell their numbers.
    pub fn on_attribute(name: &str, arrays: [&Variable; 2]) -> Option<Self> {
        let [first, other] = arrays.map(|array| array.attributes.get(name));
        let show = |value: Option<&Value>| match value {
            Some(value) => json::number(value).map_or_else(|| value.to_string(), |number| number.as_f64().to_string()),
            None => "none".into(),
        };
        let is_same = match (first, other) {
            (Some(first), Some(other)) => json::says_the_same(first, other),
            _ => first == other,
        };
        (!is_same).then(|| Self { what: name.to_owned(), first: show(first), other: show(other) })
    }

    /// Whether one of the arrays merely does not say it. Writers drop the units of bounds, and a calendar with them.
    pub fn is_only_unsaid(&self, arrays: [&Variable; 2]) -> bool {
        let both_have = |name: &str| arrays.iter().all(|array| array.attributes.contains_key(name));
        UNIT_ATTRIBUTES.contains(&self.what.as_str()) && !both_have("units") && !both_have(&self.what)
    }

    pub fn on_dimension_names(arrays: [&Variable; 2]) -> Option<Self> {
        let show = |names: &Vec<Option<&str>>| match names.iter().any(Option::is_some) {
            true => names.iter().map(|name| name.unwrap_or("null")).join(", "),
            false => "none".into(),
        };
        Self::on("dimension names", arrays.map(Variable::real_names), show)
    }
}

/// The scale and the offset.
pub(crate) fn packing_disagreements(arrays: [&Variable; 2]) -> Vec<Disagreement> {
    let [scale, offset, _] = PACKING_ATTRIBUTES;
    let [first, other] = arrays.map(|array| array.packing().unwrap_or(Packing::NONE));
    let doubtful = [(first.scale != other.scale).then_some(scale), (first.offset != other.offset).then_some(offset)];
    doubtful.into_iter().flatten().filter_map(|name| Disagreement::on_attribute(name, arrays)).collect()
}

/// The units and the calendar, unless they only spell one clock in two ways.
pub(crate) fn unit_disagreements(arrays: [&Variable; 2]) -> Vec<Disagreement> {
    match arrays.map(Variable::clock) {
        [Some(first), Some(other)] if first.counts_like(&other) && first.same_calendar(&other) => Vec::new(),
        _ => UNIT_ATTRIBUTES.iter().filter_map(|name| Disagreement::on_attribute(name, arrays)).collect(),
    }
}

/// Flags, the direction of a height, the name of a grid mapping, and an enum's labels.
pub(crate) fn legend_disagreements(arrays: [&Variable; 2]) -> Vec<Disagreement> {
    let mut found = LEGEND_ATTRIBUTES.iter().filter_map(|name| Disagreement::on_attribute(name, arrays)).collect_vec();
    // A conversion keeps no labels, and has no others for that.
    if arrays.iter().all(|array| !array.labels.is_empty()) {
        found
            .extend(Disagreement::on("enum labels", arrays.map(|array| &array.labels), |labels| format!("{labels:?}")));
    }
    found
}

/// For two grid mappings, which are nothing but their attributes.
pub(crate) fn attribute_disagreements(arrays: [&Variable; 2]) -> Vec<Disagreement> {
    let names = arrays.iter().flat_map(|array| array.attributes.keys()).unique();
    // Those that start so are a format's own.
    let names = names.filter(|name| !name.starts_with('_') && *name != "coordinates");
    names.filter_map(|name| Disagreement::on_attribute(name, arrays)).collect()
}
