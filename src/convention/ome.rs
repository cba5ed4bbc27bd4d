//! OME-Zarr's group attributes: axis names, the step from 0.4 to 0.5, and where a cut image lies.
//!
//! Up to 0.4 they stand among the group's other attributes. In 0.5 they are gathered under `ome`.

use serde_json::{Map, Value, json};

use crate::error::{Result, bail, error};
use crate::store::names;

pub(super) const TRANSFORMATIONS: &str = "coordinateTransformations";
const LAYOUT: &str = "bioformats2raw.layout";
/// Every image had these axes before version 0.3.
const IMPLICIT_AXES: [&str; 5] = ["t", "c", "z", "y", "x"];

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn items_mut(list: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    list.and_then(Value::as_array_mut).into_iter().flatten()
}

fn is_at(dataset: &Value, relative_path: &str) -> bool {
    dataset["path"].as_str().is_some_and(|path| names(path).eq(names(relative_path)))
}

pub(super) fn multiscales(attributes: &Map<String, Value>) -> Option<&Value> {
    attributes.get("ome").and_then(|ome| ome.get("multiscales")).or(attributes.get("multiscales"))
}

pub(super) fn multiscales_mut(attributes: &mut Map<String, Value>) -> Option<&mut Value> {
    let is_nested = attributes.get("ome").is_some_and(|ome| ome.get("multiscales").is_some());
    if is_nested { attributes.get_mut("ome")?.get_mut("multiscales") } else { attributes.get_mut("multiscales") }
}

/// The names of the axes of the array at `relative_path` below a group, if that lists it as a level of an image.
pub(crate) fn axes_of(group_attributes: &Map<String, Value>, relative_path: &str, rank: usize) -> Option<Vec<String>> {
    let lists_it = |image: &&Value| items(&image["datasets"]).iter().any(|dataset| is_at(dataset, relative_path));
    let image = items(multiscales(group_attributes)?).iter().find(lists_it)?;
    let name = |axis: &Value| axis.as_str().or(axis["name"].as_str()).map(str::to_owned);
    let names: Vec<String> = match &image["axes"] {
        Value::Null => IMPLICIT_AXES.map(str::to_owned).into(),
        axes => items(axes).iter().map(name).collect::<Option<_>>()?,
    };
    (names.len() == rank).then_some(names)
}

/// The attributes that belong under `ome`. Their names are common words, so their form must fit too.
fn ome_keys(attributes: &Map<String, Value>) -> Vec<String> {
    // Map pyramids have `multiscales` as well, with neither axes nor a version.
    let is_image =
        |image: &Value| image["datasets"].is_array() && (image["axes"].is_array() || image["version"].is_string());
    let has_image = attributes.get("multiscales").is_some_and(|images| items(images).iter().any(is_image));
    let belongs = |(key, value): &(&String, &Value)| match key.as_str() {
        "multiscales" | "omero" => has_image,
        "image-label" => value.is_object(),
        "plate" => value["wells"].is_array(),
        "well" => value["images"].is_array(),
        "labels" | "series" => value.as_array().is_some_and(|paths| paths.iter().all(Value::is_string)),
        LAYOUT => true,
        _ => false,
    };
    attributes.iter().filter(belongs).map(|(key, _)| key.clone()).collect()
}

/// Whether [`to_v05`] is meant for the group with this last name.
///
/// Anyone may have a list called `labels` or `series`. OME's own are in groups called `labels` and `OME`.
pub(crate) fn is_ome_group(name: &str, group_attributes: &Map<String, Value>) -> bool {
    ome_keys(group_attributes).iter().any(|key| match key.as_str() {
        "labels" => name == "labels",
        "series" => name == "OME",
        _ => true,
    })
}

/// Says in the words of 0.5 what the attributes say. False if they are not OME's. After an error they are unchanged.
pub(crate) fn to_v05(group_attributes: &mut Map<String, Value>) -> Result<bool> {
    if group_attributes.get("ome").is_some_and(|ome| ome["version"].is_string()) {
        return Ok(true);
    }
    let keys = ome_keys(group_attributes);
    if keys.is_empty() {
        return Ok(false);
    }
    if group_attributes.contains_key("ome") {
        bail!(Unsupported, "OME-Zarr 0.5 needs the attribute \"ome\", which this group uses for something else");
    }
    let mut ome = Map::from_iter([("version".to_owned(), json!("0.5"))]);
    for (key, value) in group_attributes.iter().filter(|(key, _)| keys.contains(*key)) {
        let mut value = value.clone();
        match key.as_str() {
            "multiscales" => items_mut(Some(&mut value)).try_for_each(upgrade_image)?,
            "plate" => upgrade_plate(&mut value)?,
            LAYOUT if value != 3 => bail!(Unsupported, "OME-Zarr 0.5 has no form of bioformats2raw's layout {value}"),
            _ => _ = take_version(&mut value),
        }
        ome.insert(key.clone(), value);
    }
    group_attributes.retain(|key, _| !keys.contains(key));
    group_attributes.insert("ome".into(), ome.into());
    Ok(true)
}

/// Removes a part's own version, and gives the name for it in an error.
fn take_version(part: &mut Value) -> String {
    match part.as_object_mut().and_then(|part| part.shift_remove("version")) {
        Some(Value::String(version)) => format!("OME-Zarr {version}"),
        _ => "OME-Zarr without a version".to_owned(),
    }
}

fn upgrade_image(image: &mut Value) -> Result<()> {
    let version = take_version(image);
    // Versions before 0.4 do not say how large a level's pixels are, and a guess would pass for a measurement.
    let has_scale = |dataset: &Value| dataset[TRANSFORMATIONS][0]["type"] == "scale";
    if !(image["axes"].is_array() && items(&image["datasets"]).iter().all(has_scale)) {
        bail!(Unsupported, "this image in {version} cannot become 0.5, which needs axes and a scale for every level");
    }
    for axis in items_mut(image.get_mut("axes")) {
        *axis = match axis.as_str() {
            Some("t") => json!({"name": "t", "type": "time"}),
            Some("c") => json!({"name": "c", "type": "channel"}),
            Some(name) => json!({"name": name, "type": "space"}),
            None => continue,
        };
    }
    Ok(())
}

fn upgrade_plate(plate: &mut Value) -> Result<()> {
    let version = take_version(plate);
    let rows = plate["rows"].clone();
    let columns = plate["columns"].clone();
    // Before 0.4, only its path said where a well is.
    for well in items_mut(plate.get_mut("wells")).filter_map(Value::as_object_mut) {
        let path = well.get("path").and_then(Value::as_str).unwrap_or_default().to_owned();
        let (row, column) = path.split_once('/').unwrap_or_default();
        for (key, names, name) in [("rowIndex", &rows, row), ("columnIndex", &columns, column)] {
            if !well.contains_key(key) {
                let index = items(names).iter().position(|entry| entry["name"] == name).ok_or_else(|| {
                    error!(Unsupported, "this plate in {version} cannot become 0.5: the well {path:?} has no {key}")
                })?;
                well.insert(key.into(), index.into());
            }
        }
    }
    // Readers of 0.5 still look for it in a plate.
    plate["version"] = "0.5".into();
    Ok(())
}

/// Takes the levels that are not kept off an image's list. False if it is no image, or one that would have none.
pub(crate) fn retain_levels(group_attributes: &mut Map<String, Value>, is_kept: impl Fn(&str) -> bool) -> bool {
    let is_kept = |dataset: &Value| dataset["path"].as_str().is_some_and(&is_kept);
    let Some(Value::Array(images)) = multiscales_mut(group_attributes) else { return false };
    let keeps_some = |image: &Value| items(&image["datasets"]).iter().any(is_kept);
    if !images.iter().any(keeps_some) {
        return false;
    }
    images.retain(keeps_some);
    for levels in images.iter_mut().filter_map(|image| image["datasets"].as_array_mut()) {
        levels.retain(is_kept);
    }
    true
}

/// The list in `omero` that has an entry for each channel.
pub(crate) fn channels_mut(group_attributes: &mut Map<String, Value>) -> Option<&mut Vec<Value>> {
    let is_nested = group_attributes.get("ome").is_some_and(|ome| ome.get("omero").is_some());
    let holder = if is_nested { group_attributes.get_mut("ome")?.as_object_mut()? } else { group_attributes };
    holder.get_mut("omero")?.get_mut("channels")?.as_array_mut()
}

/// The axis of channels of the level at `relative_path`.
pub(crate) fn channel_axis(group_attributes: &Map<String, Value>, relative_path: &str, rank: usize) -> Option<usize> {
    let lists_it = |image: &&Value| items(&image["datasets"]).iter().any(|dataset| is_at(dataset, relative_path));
    let image = items(multiscales(group_attributes)?).iter().find(lists_it)?;
    let by_type = items(&image["axes"]).iter().position(|axis| axis["type"] == "channel");
    let names = axes_of(group_attributes, relative_path, rank)?;
    by_type.or_else(|| names.iter().position(|name| name == "c"))
}

/// The size of a cell of the level at `relative_path`.
pub(crate) fn scale_of(group_attributes: &Map<String, Value>, relative_path: &str) -> Option<Vec<f64>> {
    let mut levels = items(multiscales(group_attributes)?).iter().flat_map(|image| items(&image["datasets"]));
    let level = levels.find(|dataset| is_at(dataset, relative_path))?;
    level[TRANSFORMATIONS][0]["scale"].as_array()?.iter().map(Value::as_f64).collect()
}

/// Keeps the level at `relative_path` in its place in space, now that it begins with the cell that was at `start`.
///
/// False, with nothing changed, if the level is not listed or its scale is not given in numbers.
pub(crate) fn translate(group_attributes: &mut Map<String, Value>, relative_path: &str, start: &[u64]) -> bool {
    let Some(mut images) = multiscales(group_attributes).cloned() else { return false };
    let mut is_listed = false;
    let datasets = items_mut(Some(&mut images)).flat_map(|image| items_mut(image.get_mut("datasets")));
    for dataset in datasets.filter(|dataset| is_at(dataset, relative_path)) {
        is_listed = true;
        if start.iter().any(|&index| index > 0) {
            let Some(transformations) = moved(items(&dataset[TRANSFORMATIONS]), start) else { return false };
            dataset[TRANSFORMATIONS] = transformations;
        }
    }
    if let Some(place) = multiscales_mut(group_attributes) {
        *place = images.take();
    }
    is_listed
}

/// The translation follows the scale, so it is in physical units.
fn moved(transformations: &[Value], start: &[u64]) -> Option<Value> {
    let (scale, mut translation) = match transformations {
        [scale] => (scale, json!({"type": "translation", "translation": vec![0; start.len()]})),
        [scale, translation] => (scale, translation.clone()),
        _ => return None,
    };
    let numbers = |list: &Value| {
        items(list).iter().map(Value::as_f64).collect::<Option<Vec<_>>>().filter(|list| list.len() == start.len())
    };
    let steps = numbers(&scale["scale"])?;
    let origin = numbers(&translation["translation"])?;
    let origin = itertools::izip!(origin, steps, start).map(|(origin, step, &index)| origin + step * index as f64);
    translation["translation"] = origin.map(serde_json::Number::from_f64).collect::<Option<Vec<_>>>()?.into();
    Some(json!([scale, translation]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    fn map(value: Value) -> Map<String, Value> {
        serde_json::from_value(value).unwrap()
    }

    fn image() -> Map<String, Value> {
        let axes = json!([{"name": "y", "type": "space"}, {"name": "x", "type": "space"}]);
        let datasets = json!([{"path": "0", TRANSFORMATIONS: [{"type": "scale", "scale": [0.5, 2]}]}]);
        let multiscales = json!([{"version": "0.4", "axes": axes, "datasets": datasets}]);
        map(json!({"multiscales": multiscales, "omero": {"version": "0.4", "channels": []}, "owner": "lab"}))
    }

    #[test]
    fn an_image_moves_under_ome_and_keeps_its_axes() {
        let mut attributes = image();
        for _ in 0..2 {
            assert_eq!(axes_of(&attributes, "0", 2).unwrap(), ["y", "x"]);
            assert_eq!((axes_of(&attributes, "0", 3), axes_of(&attributes, "1", 2)), (None, None));
            assert!(to_v05(&mut attributes).unwrap());
        }
        assert_eq!(attributes.keys().collect::<Vec<_>>(), ["owner", "ome"]);
        assert_eq!(attributes["ome"]["version"], "0.5");
        assert_eq!(attributes["ome"]["omero"], json!({"channels": []}));
        assert!(attributes["ome"]["multiscales"][0]["version"].is_null());
    }

    #[test]
    fn an_old_image_has_axes_but_no_form_in_v05() {
        let old = map(json!({"multiscales": [{"version": "0.2", "datasets": [{"path": "0"}]}]}));
        let mut attributes = old.clone();
        assert_eq!(axes_of(&attributes, "0", 5).unwrap(), IMPLICIT_AXES);
        let error = to_v05(&mut attributes).unwrap_err();
        assert!(error.kind() == ErrorKind::Unsupported && error.cause().contains("0.2"));
        assert!(!translate(&mut attributes, "0", &[0, 0, 0, 1, 1]));
        assert_eq!(attributes, old);
    }

    #[test]
    fn the_wells_of_an_old_plate_get_their_indices() {
        let rows = json!([{"name": "A"}, {"name": "B"}]);
        let columns = json!([{"name": "1"}]);
        let plate = json!({"version": "0.2", "rows": rows, "columns": columns, "wells": [{"path": "B/1"}]});
        let mut attributes = map(json!({"plate": plate, LAYOUT: 3}));
        assert!(to_v05(&mut attributes).unwrap());
        assert_eq!(attributes["ome"]["plate"]["wells"], json!([{"path": "B/1", "rowIndex": 1, "columnIndex": 0}]));
        assert_eq!(attributes["ome"][LAYOUT], 3);
    }

    #[test]
    fn look_alikes_are_left_alone() {
        let mut pyramid = map(json!({"multiscales": [{"datasets": [{"path": "0"}]}], "plate": "Pacific", "well": 7}));
        assert!(!to_v05(&mut pyramid).unwrap());
        let mut labels = map(json!({"labels": ["cells"]}));
        assert!(is_ome_group("labels", &labels) && !is_ome_group("training", &labels));
        assert!(to_v05(&mut labels).unwrap());
        assert_eq!(labels, map(json!({"ome": {"version": "0.5", "labels": ["cells"]}})));
    }

    #[test]
    fn cuts_add_up_in_either_layout() {
        let mut attributes = image();
        assert!(translate(&mut attributes, "0", &[3, 0]) && to_v05(&mut attributes).unwrap());
        assert!(translate(&mut attributes, "0", &[1, 5]) && !translate(&mut attributes, "1", &[1, 5]));
        let translation = &attributes["ome"]["multiscales"][0]["datasets"][0][TRANSFORMATIONS][1];
        assert_eq!(*translation, json!({"type": "translation", "translation": [2.0, 10.0]}));
    }
}
