//! From the neutral model to Zarr's JSON. A dataset that comes from Zarr keeps all that no option changes.

use std::sync::Arc;

use itertools::Itertools;
use serde_json::json;

use super::{NewFill, Plan, RechunkOptions};
use crate::convention::{Declaration, FillRole, Group, Provenance, Variable, ome};
use crate::element::{Bits, EmptyRule, Scalar};
use crate::engine::job::Job;
use crate::engine::survey::holds_cell;
use crate::error::{Result, bail, error};
use crate::format::zarr::{ArrayMetadata, Hierarchy, Node, Target, nczarr, separate_phony_dimensions, to_v3};
use crate::format::{Dataset, ZarrFormat};
use crate::geometry::Region;
use crate::source::text::TextDescription;
use crate::source::{Description, Part};
use crate::store::Location;
use crate::work::Meter;

/// A coordinate in this many chunks of under a kibibyte makes every reader slow to open the store.
const MANY_CHUNKS: u64 = 32;

pub(super) struct Metadata<'a> {
    origin: Option<&'a Hierarchy>,
    options: &'a RechunkOptions,
    meter: &'a Meter,
    needs_standard_keys: bool,
    /// That of the output, where it may not be the origin's.
    format: Option<ZarrFormat>,
}

impl<'a> Metadata<'a> {
    pub fn new(dataset: &'a Dataset, output: &Location, options: &'a RechunkOptions, meter: &'a Meter) -> Result<Self> {
        let origin = dataset.format.zarr();
        let remade = dataset.arrays.iter().find(|array| array.provenance == Provenance::Remade && origin.is_some());
        let format = match (remade, options.zarr_format) {
            (Some(array), Some(ZarrFormat::V2)) => {
                bail!(InvalidArgument, "{} is unpacked, stacked or added, and that writes only Zarr v3", array.shown())
            }
            (Some(_), _) => Some(ZarrFormat::V3),
            (None, asked) => asked,
        };
        Ok(Self { origin, options, meter, needs_standard_keys: output.needs_standard_keys(), format })
    }

    /// An array's own document, with the attributes that it has in the dataset.
    fn own_node(&self, variable: &Variable) -> Result<Option<Node>> {
        let (origin, stored_at) = match (self.origin, &variable.provenance) {
            (None, _) | (_, Provenance::Remade) => return Ok(None),
            (Some(origin), Provenance::Stored) => (origin, &variable.path),
            (Some(origin), Provenance::Like(other)) => (origin, other),
        };
        let node = Arc::unwrap_or_clone(origin.array_node(stored_at)?);
        let Declaration { path, name, attributes, .. } = Declaration::clone(variable);
        Ok(Some(Node { path, name, attributes, ..node }))
    }

    fn format_for(&self, node: &Node) -> Result<ZarrFormat> {
        if self.options.zarr_format == Some(ZarrFormat::V2) && node.format == ZarrFormat::V3 {
            bail!(
                InvalidArgument,
                "v3 cannot become v2: there the fill value is also the mask, and shards and some codecs have no form"
            );
        }
        Ok(self.format.unwrap_or(node.format))
    }

    pub fn group(&self, group: &Group) -> Result<Node> {
        let node = self.origin.map_or_else(
            || Node::for_group(group, self.format.unwrap_or(ZarrFormat::V3)),
            |origin| origin.node_for(group),
        );
        if self.format_for(&node)? == node.format {
            return Ok(node);
        }
        let mut converted = to_v3(&node)?;
        if ome::is_ome_group(&node.name, &node.attributes) {
            ome::to_v05(&mut converted.attributes)?;
        }
        Ok(converted)
    }

    /// For an array that keeps its chunks and codecs.
    fn in_format(&self, node: Node, variable: &Variable) -> Result<Node> {
        let stays = self.format_for(&node)? == node.format;
        let node = if stays { node } else { as_image_level(to_v3(&node)?, variable) };
        Ok(self.with_keys_of_output(node))
    }

    fn with_keys_of_output(&self, mut node: Node) -> Node {
        if self.needs_standard_keys {
            node.use_standard_keys();
        }
        node
    }

    /// For an array whose objects are copied.
    pub fn copy(&self, variable: &Variable) -> Result<Node> {
        let node = self.own_node(variable)?.ok_or_else(|| error!(Unsupported, "only Zarr is copied as it is"))?;
        self.in_format(node, variable)
    }

    pub fn text(&self, variable: &Variable, cells: &TextDescription) -> Result<Node> {
        let Some(mut node) = self.own_node(variable)? else {
            let node = Node::for_text(&in_v3_terms(variable, None), cells)?;
            return Ok(if self.makes_v2() { node.text_in_v2(cells) } else { node });
        };
        if node.fit_to_text(cells)? {
            self.meter.warn(format!("/{} keeps its chunks but not its shards, since it is not numeric", node.path));
        }
        self.in_format(node, variable)
    }

    /// Whether a file becomes Zarr v2.
    fn makes_v2(&self) -> bool {
        self.origin.is_none() && self.format == Some(ZarrFormat::V2)
    }

    /// An array of numbers as it would be written if no option but the format changed it.
    pub fn template(&self, job: &Job<'_>, variable: &Variable, parts: &[Part]) -> Result<ArrayMetadata> {
        let usual = self.usual_template(variable, &parts[0].array)?;
        if !self.makes_v2() {
            return Ok(usual);
        }
        let fill = fill_in_v2(job, &usual, variable, parts)?;
        ArrayMetadata::of(Node::clone(&usual.node).numbers_in_v2(&usual, fill, has_checksum(parts)))
    }

    /// `cells` are its first part.
    fn usual_template(&self, variable: &Variable, cells: &Description) -> Result<ArrayMetadata> {
        match self.own_node(variable)? {
            Some(node) => ArrayMetadata::of(node),
            None if variable.provenance == Provenance::Remade
                && variable.fill_role == FillRole::NoMarker
                && variable.packing().is_none()
                && let Some(nan) = Scalar::Float(f64::NAN).to_bits(cells.data_type) =>
            {
                // Unpacked cells are missing as NaN, whatever the input's absent chunks have become.
                let mut variable = in_v3_terms(variable, None);
                variable.fill_role = FillRole::Usual;
                let cells = Description { variable: variable.clone(), fill: Some(nan), ..cells.clone() };
                ArrayMetadata::of(Node::for_numbers(&variable, &cells, self.meter)?)
            }
            None => ArrayMetadata::of(Node::for_numbers(&in_v3_terms(variable, Some(cells)), cells, self.meter)?),
        }
    }

    /// The same in the chunks of `plan`, with the options applied.
    pub fn target(
        &self,
        template: &ArrayMetadata,
        variable: &Variable,
        plan: &Plan,
        fill: Option<Bits>,
        parts: &[Part],
    ) -> Result<ArrayMetadata> {
        let gets_new_codecs = self.origin.is_none() || variable.provenance == Provenance::Remade;
        let format = self.format_for(&template.node)?;
        let target = Target {
            shape: &plan.shape,
            chunks: &plan.chunk_shape,
            shards: plan.shard_shape.as_deref(),
            format,
            fill,
            compressor: self.options.compressor,
            checksum: self.options.checksum || gets_new_codecs && has_checksum(parts) && !self.makes_v2(),
        };
        let mut node = self.with_keys_of_output(target.node(template)?);
        keep_unwritten_missing(&mut node, template, fill);
        ArrayMetadata::of(if self.format.is_some() { as_image_level(node, variable) } else { node })
    }

    /// Fails if a new fill value was asked for and cannot be given.
    pub fn require_room_for_fill(&self, template: &ArrayMetadata) -> Result<()> {
        if self.format_for(&template.node)? == ZarrFormat::V2 && self.options.fill_value.is_some() {
            let error =
                error!(InvalidArgument, "a new fill value needs Zarr v3, since in v2 the fill value is also the mask");
            return Err(error.suggest("zarr_format", Some("3"), "writes v3"));
        }
        Ok(())
    }

    /// Settles what depends on all nodes together.
    pub fn complete(&self, nodes: &mut [Node]) {
        match self.origin {
            Some(origin) => {
                nczarr::correct(nodes);
                self.warn_of_null_fills(origin);
            }
            None => separate_phony_dimensions(nodes),
        }
        for node in nodes.iter().filter(|node| node.is_array && !node.path.is_empty()) {
            self.warn_of_tiny_chunks(node);
        }
    }

    fn warn_of_null_fills(&self, origin: &Hierarchy) {
        let has_new_fill = matches!(self.options.fill_value, Some(NewFill::Value(_)));
        if self.format != Some(ZarrFormat::V3) || has_new_fill {
            return;
        }
        let becomes_zero = |node: &&Arc<Node>| {
            node.format == ZarrFormat::V2
                && node.data_type().is_some_and(|kind| kind.unset() == 0)
                && node.document["fill_value"].is_null()
        };
        let arrays = origin.arrays.iter().filter(becomes_zero);
        let names = arrays.map(|node| if node.path.is_empty() { &node.name } else { &node.path }).join(", ");
        if !names.is_empty() {
            self.meter
                .warn(format!("v3 has no null fill value, so it becomes 0 in {names}; every cell reads as before"));
        }
    }

    fn warn_of_tiny_chunks(&self, node: &Node) {
        if node.variable().is_coordinate()
            && let Ok(array) = ArrayMetadata::of(node.clone())
            && array.chunks.len() >= MANY_CHUNKS
            && array.chunk_bytes() < 1 << 10
        {
            let count = array.chunks.len();
            let path = &node.path;
            self.meter
                .warn(format!("the coordinate {path} stays in {count} tiny chunks; --whole-coordinates makes it one"));
        }
    }
}

fn has_checksum(parts: &[Part]) -> bool {
    parts.iter().any(|part| part.array.chain.has_checksum())
}

/// Any fill value makes xarray mask, and so read integers as floats. One that the file does not declare is kept only if a cell has it.
fn fill_in_v2(job: &Job<'_>, in_v3: &Description, variable: &Variable, parts: &[Part]) -> Result<Option<Bits>> {
    let data_type = in_v3.data_type;
    if let Some(&declared) = in_v3.variable.markers_in("_FillValue", data_type).first() {
        return Ok(Some(declared));
    }
    let fill = in_v3.absent_value();
    let masking = in_v3.masking();
    if masking.judge(EmptyRule::Auto)?.without_background().is_valid(fill) {
        return Ok(None);
    }
    let has_gaps = parts.iter().map(|part| part.cut.cells()).sum::<u64>() < Region::whole(&variable.shape).cells();
    let can_be_searched = variable.provenance != Provenance::Remade && data_type.size() <= 8;
    if masking.masked.contains(&fill) || data_type.is_nan(fill) || has_gaps || !can_be_searched {
        return Ok(Some(fill));
    }
    for part in parts {
        if holds_cell(job, &part.array, fill)? {
            return Ok(Some(fill));
        }
    }
    Ok(None)
}

/// Beside a `missing_value`, only the fill value marks netCDF's default. Under a new one, the attribute must list it.
fn keep_unwritten_missing(node: &mut Node, template: &Description, new_fill: Option<Bits>) {
    let masking = template.masking();
    let Some(unwritten) = masking.unwritten.filter(|&old| new_fill.is_some_and(|new| new != old)) else { return };
    if let Some(attribute) = node.attributes.get_mut("missing_value") {
        let markers = masking.masked.iter().chain([&unwritten]);
        *attribute = json!(markers.map(|&bits| Scalar::from_bits(bits, masking.data_type)).collect_vec());
    }
}

/// Zarr v2 names dimensions in an attribute and masks by the fill value, where v3 does it the other way round.
fn in_v3_terms(variable: &Variable, cells: Option<&Description>) -> Variable {
    let mut variable = variable.clone();
    if variable.provenance != Provenance::Remade {
        return variable;
    }
    variable.attributes.shift_remove("_ARRAY_DIMENSIONS");
    if let Some(Description { fill: Some(fill), data_type, .. }) = cells
        && variable.masks_by_fill()
        && !data_type.is_nan(*fill)
    {
        variable.attributes.insert("_FillValue".into(), json!(Scalar::from_bits(*fill, *data_type)));
    }
    variable
}

/// OME-Zarr 0.5 wants each level to name its axes itself, and the step to v3 must not declare its zeros missing.
fn as_image_level(mut node: Node, variable: &Variable) -> Node {
    if let (ZarrFormat::V3, None, Some(names)) = (node.format, node.dimension_names(), &variable.dimension_names) {
        node.document["dimension_names"] = names.clone().into();
    }
    if variable.fill_role == FillRole::UndeclaredMask && !variable.attributes.contains_key("_FillValue") {
        node.attributes.shift_remove("_FillValue");
    }
    node
}
