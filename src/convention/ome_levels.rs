//! The levels of an OME-Zarr image: making new ones, and what a reduction does to them.

use itertools::izip;
use serde_json::{Map, Value, json};

use super::ome::{TRANSFORMATIONS, items, items_mut, multiscales, multiscales_mut};

/// The paths of the levels that a group lists, the finest of its first image first.
pub(crate) fn paths(group_attributes: &Map<String, Value>) -> Vec<&str> {
    let images = multiscales(group_attributes).map_or(&[][..], items);
    images.iter().flat_map(|image| items(&image["datasets"])).filter_map(|level| level["path"].as_str()).collect()
}

/// A level's scale and translation once so many cells along each axis have become one. `None` unless they are in numbers.
///
/// With `is_centred`, a new cell stands for the middle of those, and else for the first.
fn coarser(transformations: &Value, windows: &[u64], is_centred: bool) -> Option<Value> {
    let numbers = |list: &Value| {
        items(list).iter().map(Value::as_f64).collect::<Option<Vec<_>>>().filter(|list| list.len() == windows.len())
    };
    let steps = numbers(&transformations[0]["scale"])?;
    let stated = transformations.get(1);
    let mut origin = stated.map_or(Some(vec![0.0; windows.len()]), |it| numbers(&it["translation"]))?;
    if is_centred {
        for (origin, step, &window) in izip!(&mut origin, &steps, windows) {
            *origin += step * (window - 1) as f64 / 2.0;
        }
    }
    let scale: Vec<f64> = steps.iter().zip(windows).map(|(step, &window)| step * window as f64).collect();
    let mut all = vec![json!({"type": "scale", "scale": scale})];
    if stated.is_some() || origin.iter().any(|&start| start != 0.0) {
        all.push(json!({"type": "translation", "translation": origin}));
    }
    Some(all.into())
}

/// Lists the levels `0`, `1` and so on, each with these windows of the finest. `None` if that has no scale in numbers.
pub(crate) fn replace(group_attributes: &mut Map<String, Value>, windows: &[Vec<u64>], method: &str) -> Option<()> {
    let images = multiscales_mut(group_attributes)?.as_array_mut()?;
    images.truncate(1);
    let image = images.first_mut()?;
    let mut levels = Vec::new();
    for (number, windows) in windows.iter().enumerate() {
        let transformations = coarser(&image["datasets"][0][TRANSFORMATIONS], windows, method != "nearest")?;
        levels.push(json!({"path": number.to_string(), TRANSFORMATIONS: transformations}));
    }
    let image = image.as_object_mut()?;
    image.insert("datasets".into(), levels.into());
    image.insert("type".into(), method.into());
    // It told how the old levels were made.
    image.shift_remove("metadata");
    Some(())
}

/// For a reduction of every level by these windows, where `None` takes an axis away. Gives `None` if that leaves no image.
pub(crate) fn reduce(group_attributes: &mut Map<String, Value>, windows: &[Option<u64>]) -> Option<()> {
    let narrow = |list: &mut Value| {
        if let Some(list) = list.as_array_mut().filter(|list| list.len() == windows.len()) {
            let mut stays = windows.iter().map(Option::is_some);
            list.retain(|_| stays.next() == Some(true));
        }
    };
    let narrow_all = |transformations: Option<&mut Value>| {
        for transformation in items_mut(transformations).filter_map(Value::as_object_mut) {
            for numbers in transformation.values_mut() {
                narrow(numbers);
            }
        }
    };
    let sizes: Vec<u64> = windows.iter().map(|window| window.unwrap_or(1)).collect();
    for image in items_mut(multiscales_mut(group_attributes)) {
        for level in items_mut(image.get_mut("datasets")) {
            level[TRANSFORMATIONS] = coarser(&level[TRANSFORMATIONS], &sizes, true)?;
            narrow_all(level.get_mut(TRANSFORMATIONS));
        }
        narrow_all(image.get_mut(TRANSFORMATIONS));
        narrow(image.get_mut("axes")?);
        let is_space = |axis: &&Value| axis["type"] == "space" || ["x", "y", "z"].iter().any(|name| axis == name);
        if items(&image["axes"]).iter().filter(is_space).count() < 2 {
            return None;
        }
    }
    Some(())
}

/// Takes some of OME's attributes away, wherever its version keeps them.
pub(crate) fn remove(group_attributes: &mut Map<String, Value>, names: &[&str]) {
    let is_kept = |name: &String, _: &mut Value| !names.contains(&name.as_str());
    group_attributes.retain(is_kept);
    if let Some(Value::Object(ome)) = group_attributes.get_mut("ome") {
        ome.retain(is_kept);
        if ome.keys().eq(["version"]) {
            group_attributes.shift_remove("ome");
        }
    }
}
