//! A picture of one 2-D result of a reduction.

use std::io::Write;
use std::path::Path;

use embedded_graphics::pixelcolor::Rgb888;
use itertools::Itertools;

use super::image::{Image, LETTER, LINE, MARGIN, PICTURE};
use super::read::Located;
use super::{ReadOptions, ReduceOptions, Scanner};
use crate::backend::Backend;
use crate::buffer::zeroed;
use crate::convention::Variable;
use crate::convention::georeference::{self, Raster};
use crate::element::{DataType, EmptyRule, Scalar, Statistic};
use crate::engine::coordinates::Coordinates;
use crate::engine::job::{Hooks, Job};
use crate::error::{Result, bail, error};
use crate::format::{Compressor, Dataset};
use crate::store::{Location, OutputFile};
use crate::view::Computed;
use crate::write::{ChunkSpec, RechunkOptions, RechunkReport, write};

/// A longer edge is averaged down to this many pixels or fewer, and a picture is enlarged until one has about the other.
const MOST_PIXELS: u64 = 1600;
const ENOUGH_PIXELS: u32 = 600;
const SCALE_WIDTH: u32 = 14;
const LEAST_HEIGHT: u32 = 6 * LINE;
/// So large a share of the cells may lie beyond either end of the colours, so that a few odd ones do not take them all.
const CLIPPED: f64 = 0.001;

const MISSING: Rgb888 = Rgb888::new(0xd9, 0xdc, 0xe0);
/// From dark to light, so that the order shows to any eye and in grey.
const COLOURS: [[f64; 3]; 5] =
    [[40.0, 16.0, 84.0], [48.0, 84.0, 150.0], [28.0, 146.0, 140.0], [112.0, 200.0, 88.0], [250.0, 232.0, 48.0]];

/// The reduction is written beside the picture first, where workers on other machines reach it too.
pub(super) fn write_picture(
    job: &Job<'_>,
    reduced: &Dataset,
    computed: Computed,
    inputs: &[Location],
    output: &Location,
    options: &ReduceOptions,
) -> Result<RechunkReport> {
    let (variable, plane) = only_map(reduced, &computed)?;
    let (picture, mut file) = OutputFile::begin(PICTURE, output, inputs, true, &job.opener)?;
    let beside = std::path::absolute(output.text())?;
    let folder =
        tempfile::Builder::new().prefix(".chunkscan-picture-").tempdir_in(beside.parent().unwrap_or(&beside))?;
    let store = folder.path().join("result.zarr");

    let asked = &options.rechunk;
    let writing = RechunkOptions::new(ChunkSpec::keep()).max_mem(asked.max_mem).dry_run(asked.dry_run);
    let mut report = write(job, reduced, computed, inputs, &store.as_path().into(), &writing)?;
    report.arrays.retain(|array| array.path == variable.path);
    report.copied.clear();
    if asked.dry_run {
        return Ok(report);
    }
    let statistic = options.statistics[0];
    let (shape, cells) = read_at_most(job, &store.join(&variable.path), &variable.shape, plane, statistic)?;
    let title = match variable.text("units") {
        Some(units) if statistic != Statistic::Count => {
            format!("{}: {statistic} over {} ({units})", variable.name, options.over)
        }
        _ => format!("{}: {statistic} over {}", variable.name, options.over),
    };
    let drawn = Map::new(job, reduced, &variable, plane, shape, cells, statistic)?.draw(&title);
    file.write_all(&drawn.png().map_err(|cause| error!(Io, "cannot encode the picture: {cause}"))?)?;
    picture.publish()?;
    Ok(report)
}

/// The two axes that a picture shows, rising. Any other has one cell, as after the selection of a channel.
type Plane = [usize; 2];

fn plane_of(shape: &[u64]) -> Option<Plane> {
    let long_ones_last = (0..shape.len()).sorted_by_key(|&axis| shape[axis] > 1).collect_vec();
    let (others, &[first, second]) = long_ones_last.split_last_chunk()?;
    let is_flat = !shape.contains(&0) && others.iter().all(|&axis| shape[axis] == 1);
    is_flat.then_some([first.min(second), first.max(second)])
}

fn only_map(reduced: &Dataset, computed: &Computed) -> Result<(Variable, Plane)> {
    let paths = computed.reductions.iter().flat_map(|reduction| &reduction.levels[0].paths);
    let results = paths.filter_map(|path| reduced.array(path)).collect_vec();
    match results[..] {
        [only] if let Some(plane) = plane_of(&only.shape) => Ok((only.clone(), plane)),
        [only] => bail!(
            InvalidArgument,
            "a picture is of one 2-D result, and {} has the shape {:?}; reduce over all dimensions but two",
            only.shown(),
            only.shape
        ),
        _ => {
            let names = results.iter().take(10).map(|result| result.shown()).join(", ");
            let error = error!(InvalidArgument, "a picture is of one 2-D result, and these are several: {names}");
            Err(error.suggest("array", Some("..."), "chooses an array, to go with one statistic"))
        }
    }
}

/// The shape and the cells of a stored map, averaged if it is large. NaN is missing, and so is a count of none.
fn read_at_most(
    job: &Job<'_>,
    path: &Path,
    shape: &[u64],
    plane: Plane,
    statistic: Statistic,
) -> Result<([usize; 2], Vec<f64>)> {
    let scanner = Scanner::new(Backend::Cpu)?.with_threads(job.scanner.threads);
    let empty = if statistic == Statistic::Count { EmptyRule::Value(Scalar::Int(0)) } else { EmptyRule::Auto };
    let window = shape[plane[0]].max(shape[plane[1]]).div_ceil(MOST_PIXELS);
    let windows = plane.map(|axis| format!("{axis}={}", window.min(shape[axis].div_ceil(u64::from(LEAST_HEIGHT)))));
    let means = ReduceOptions::new(windows.join(",").parse()?, [Statistic::Mean]);
    let stop = job.opener.stop.clone();
    let hooks = Hooks::default().cancel_when(move || stop.check().is_err());
    let plain = RechunkOptions::new(ChunkSpec::keep()).compressor("none".parse::<Compressor>()?).hooks(hooks);
    let folder = tempfile::tempdir()?;
    let smaller = folder.path().join("smaller.zarr");
    scanner.reduce(path, smaller.as_path(), &means.empty(empty).rechunk(plain))?;

    let located = Located::find(Job::new(&scanner, &Hooks::default()), &smaller.into(), &ReadOptions::default(), None)?;
    let data_type = located.source.data_type;
    let mut bytes = zeroed(located.region.cells() as usize * data_type.size())?;
    located.read_into(&mut bytes)?;
    let value = |cell: &[u8]| Scalar::from_bits(DataType::bits_in(cell), data_type).as_f64();
    let shape = located.region.shape();
    Ok((plane.map(|axis| shape[axis] as usize), bytes.chunks(data_type.size()).map(value).collect()))
}

/// One direction of the picture.
struct Edge {
    name: String,
    length: usize,
    /// Between neighbours in the cells.
    stride: usize,
    is_reversed: bool,
    /// At the left or the top, and at the other end.
    labels: [String; 2],
}

impl Edge {
    fn offset(&self, position: usize) -> usize {
        self.stride * if self.is_reversed { self.length - 1 - position } else { position }
    }
}

struct Map {
    edges: Raster<Edge>,
    cells: Vec<f64>,
    statistic: Statistic,
    /// The values at the two ends of the colours, and whether any cell lies beyond each.
    ends: [(f64, bool); 2],
}

impl Map {
    fn new(
        job: &Job<'_>,
        dataset: &Dataset,
        variable: &Variable,
        plane: Plane,
        shape: [usize; 2],
        cells: Vec<f64>,
        statistic: Statistic,
    ) -> Result<Self> {
        let axes = georeference::raster_axes(variable, &variable.attributes)
            .filter(|named| plane.contains(&named.rows) && plane.contains(&named.columns))
            .unwrap_or(Raster { rows: plane[0], columns: plane[1] });
        let coordinates = Coordinates::new(job, dataset);
        let edge = |axis: usize| -> Result<Edge> {
            let last = variable.shape[axis] - 1;
            let ends = coordinates.at(variable, axis, [0, last])?;
            let rises = ends
                .as_ref()
                .filter(|(scale, _)| !scale.is_time())
                .map(|(scale, [first, last])| scale.rises(*first, *last));
            // North is up, and east is to the right.
            let is_reversed = rises == Some(axis == axes.rows) && last > 0;
            let mut labels =
                ends.map_or([0, last].map(|it| it.to_string()), |(scale, ends)| ends.map(|it| scale.say(it)));
            if is_reversed {
                labels.reverse();
            }
            let name = variable.real_names()[axis].map_or_else(|| format!("axis {axis}"), str::to_owned);
            let (length, stride) = if axis == plane[0] { (shape[0], shape[1]) } else { (shape[1], 1) };
            Ok(Edge { name, length, stride, is_reversed, labels })
        };

        let sorted =
            cells.iter().copied().filter(|cell| cell.is_finite()).sorted_unstable_by(f64::total_cmp).collect_vec();
        let clipped = if statistic == Statistic::Count { 0 } else { (sorted.len() as f64 * CLIPPED) as usize };
        let ends = match sorted[..] {
            [] => [(0.0, false); 2],
            [least, ..] => {
                let greatest = sorted[sorted.len() - 1];
                let [low, high] = [sorted[clipped], sorted[sorted.len() - 1 - clipped]];
                // A few bright cells on an even ground are the picture, and no outliers.
                if low < high {
                    [(low, low > least), (high, high < greatest)]
                } else {
                    [(least, false), (greatest, false)]
                }
            }
        };
        Ok(Self { edges: Raster { rows: edge(axes.rows)?, columns: edge(axes.columns)? }, cells, statistic, ends })
    }

    fn colour_of(&self, value: f64) -> Rgb888 {
        let [(low, _), (high, _)] = self.ends;
        if value.is_nan() { MISSING } else { colour(if low < high { (value - low) / (high - low) } else { 1.0 }) }
    }

    fn draw(&self, title: &str) -> Image {
        let Raster { rows, columns } = &self.edges;
        let zoom = (ENOUGH_PIXELS / rows.length.max(columns.length) as u32).max(1);
        let [down, across] = [rows, columns].map(|edge| zoom.max(LEAST_HEIGHT.div_ceil(edge.length as u32)));
        let [height, width] = [down * rows.length as u32, across * columns.length as u32];
        let text_width = |text: &str| text.chars().count().min(24) as u32 * LETTER;
        let left = MARGIN + rows.labels.iter().chain([&rows.name]).map(|text| text_width(text)).max().unwrap_or(0) + 6;
        let top = MARGIN + 2 * LINE;
        let [right, bottom] = [left + width, top + height];
        let whole_width =
            (right + MARGIN + SCALE_WIDTH + 14 * LETTER).max(2 * MARGIN + title.len().min(120) as u32 * LETTER);

        let mut image = Image::new(whole_width - 2 * MARGIN, whole_width, bottom + 2 * LINE + MARGIN);
        image.text(MARGIN, MARGIN, title, true);
        for (row, column) in (0..rows.length).cartesian_product(0..columns.length) {
            let colour = self.colour_of(self.cells[rows.offset(row) + columns.offset(column)]);
            image.rectangle(left + column as u32 * across, top + row as u32 * down, across, down, colour);
        }
        for (text, y) in
            [(&rows.labels[0], top), (&rows.name, top + (height - LINE) / 2), (&rows.labels[1], bottom - LINE + 3)]
        {
            image.text(left - 6 - text_width(text), y, text, false);
        }
        let [first, last] = &columns.labels;
        image.text(left, bottom + 3, first, false);
        image.text(
            right.saturating_sub(text_width(last)).max(left + text_width(first) + LETTER),
            bottom + 3,
            last,
            false,
        );
        image.text(left + width.saturating_sub(text_width(&columns.name)) / 2, bottom + LINE, &columns.name, false);
        self.draw_scale(&mut image, right + MARGIN, top, height.min(300));
        image
    }

    fn draw_scale(&self, image: &mut Image, left: u32, top: u32, height: u32) {
        let bar = height - 2 * LINE;
        let [(low, is_below), (high, is_above)] = self.ends;
        for line in 0..bar {
            image.rectangle(
                left,
                top + line,
                SCALE_WIDTH,
                1,
                self.colour_of(high + (low - high) * f64::from(line) / f64::from(bar - 1)),
            );
        }
        let beside = left + SCALE_WIDTH + 5;
        let number = |value: f64| format!("{value:.4e}").parse().unwrap_or(value);
        let text = |value: f64| {
            if value == 0.0 || (1e-4..1e7).contains(&value.abs()) { format!("{value}") } else { format!("{value:e}") }
        };
        image.text(beside, top, &format!("{}{}", if is_above { ">=" } else { "" }, text(number(high))), false);
        image.text(
            beside,
            top + bar - LINE + 3,
            &format!("{}{}", if is_below { "<=" } else { "" }, text(number(low))),
            false,
        );
        image.rectangle(left, top + height - SCALE_WIDTH, SCALE_WIDTH, SCALE_WIDTH, MISSING);
        image.text(
            beside,
            top + height - SCALE_WIDTH,
            if self.statistic == Statistic::Count { "none" } else { "missing" },
            false,
        );
    }
}

/// From 0 to 1.
fn colour(share: f64) -> Rgb888 {
    let position = share.clamp(0.0, 1.0) * (COLOURS.len() - 1) as f64;
    let before = (position as usize).min(COLOURS.len() - 2);
    let between = |channel: usize| {
        let [from, to] = [COLOURS[before][channel], COLOURS[before + 1][channel]];
        (from + (to - from) * (position - before as f64)).round() as u8
    };
    Rgb888::new(between(0), between(1), between(2))
}
