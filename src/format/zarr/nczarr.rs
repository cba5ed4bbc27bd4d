//! NCZarr, in which netCDF repeats in each group the lengths of its dimensions and the names of its members.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::Node;
use crate::store::{join, tidy};

/// Newer versions keep their notes among the attributes. Older ones have them in the main document, or in capitals.
fn notes<'a>(node: &'a mut Node, name: &str) -> Option<&'a mut Map<String, Value>> {
    let fields = node.attributes.iter_mut().chain(node.document.as_object_mut()?);
    fields.into_iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?.1.as_object_mut()
}

/// Makes each group's notes true of the nodes that are written.
pub(crate) fn correct(nodes: &mut [Node]) {
    let mut lengths = HashMap::new();
    for node in nodes.iter_mut().filter(|node| node.is_array) {
        let shape = node.document["shape"].clone();
        let Some(notes) = notes(node, "_nczarr_array") else { continue };
        let dimensions = notes.get("dimension_references").or(notes.get("dimrefs")).and_then(Value::as_array);
        for (axis, dimension) in dimensions.into_iter().flatten().enumerate() {
            lengths.extend(dimension.as_str().map(|path| (tidy(path), shape[axis].clone())));
        }
    }
    let written: HashSet<String> = nodes.iter().map(|node| node.path.clone()).collect();
    for node in nodes.iter_mut().filter(|node| !node.is_array) {
        let group = node.path.clone();
        for (key, value) in notes(node, "_nczarr_group").into_iter().flatten() {
            match (key.as_str(), value) {
                ("dimensions" | "dims", value) => correct_lengths(value, |name| lengths.get(&join(&group, name))),
                ("arrays" | "vars" | "groups", Value::Array(names)) => {
                    names.retain(|name| name.as_str().is_none_or(|name| written.contains(&join(&group, name))));
                }
                _ => {}
            }
        }
    }
}

/// A dimension is its length, or an object with that as its `size`. They are listed by name, or each has its `name`.
fn correct_lengths<'a>(dimensions: &mut Value, length_of: impl Fn(&str) -> Option<&'a Value>) {
    let named: Vec<(String, &mut Value)> = match dimensions {
        Value::Object(by_name) => by_name.iter_mut().map(|(name, dimension)| (name.clone(), dimension)).collect(),
        Value::Array(listed) => {
            listed.iter_mut().filter_map(|it| Some((it["name"].as_str()?.to_owned(), it))).collect()
        }
        _ => return,
    };
    for (name, dimension) in named {
        match length_of(&name) {
            Some(length) if dimension.is_object() => dimension["size"] = length.clone(),
            Some(length) => *dimension = length.clone(),
            None => {}
        }
    }
}
