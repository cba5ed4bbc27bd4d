//! A picture of which chunks hold data.

use embedded_graphics::pixelcolor::Rgb888;
use itertools::Itertools;

use super::{ArrayReport, ScanReport};
use crate::error::{Result, error};
use crate::geometry::unravel;
use crate::ops::image::{Image, LETTER, LINE, MARGIN};

const DATA: Rgb888 = Rgb888::new(0x1f, 0x6f, 0xb2);
const STORED_EMPTY: Rgb888 = Rgb888::new(0xf2, 0xa5, 0x41);
const ABSENT: Rgb888 = Rgb888::new(0xe2, 0xe5, 0xe9);

const PANEL_WIDTH: u32 = 420;
const PANEL_HEIGHT: u32 = 280;
/// Room for the labels of the axis that runs down.
const GUTTER: u32 = 8 * LETTER;
const COLUMNS: usize = 2;
const MOST_PANELS: usize = 64;
/// A larger grid is binned, so that a square always has room to show shares.
const SMALLEST_SQUARE: u32 = 4;
const LARGEST_SQUARE: u32 = 40;

impl ScanReport {
    /// Draws the occupancy of each array's chunks as a PNG image: data, stored but empty, or absent.
    ///
    /// A panel shows the last two axes, or with a profile its dimension across. The others are folded, so each square
    /// is filled by the shares of its chunks. Coordinates get no panel unless there is nothing else.
    ///
    /// # Errors
    /// If the image cannot be encoded.
    pub fn map_png(&self) -> Result<Vec<u8>> {
        let only_coordinates = self.arrays.iter().all(|array| array.is_coordinate);
        let arrays = self.arrays.iter().filter(|array| only_coordinates || !array.is_coordinate);
        let panels: Vec<_> =
            arrays.clone().sorted_by_key(|array| array.shape.len() < 2).take(MOST_PANELS).map(Panel::new).collect();
        let row_height = |row: &[Panel<'_>]| {
            row.iter().map(|panel| 3 * LINE + 6 + panel.rows * panel.square + MARGIN).max().unwrap_or(0)
        };
        let top = MARGIN + 3 * LINE;
        let width = MARGIN + (GUTTER + PANEL_WIDTH + MARGIN) * panels.len().clamp(1, COLUMNS) as u32;
        let mut image = Image::new(PANEL_WIDTH, width, top + panels.chunks(COLUMNS).map(row_height).sum::<u32>());

        let mut x = MARGIN;
        for (colour, meaning) in [(DATA, "data"), (STORED_EMPTY, "stored, empty"), (ABSENT, "absent")] {
            image.rectangle(x, MARGIN, 12, 12, colour);
            image.text(x + 18, MARGIN, meaning, false);
            x += 36 + LETTER * meaning.len() as u32;
        }
        let left_out = arrays.count() - panels.len();
        let note = if left_out > 0 {
            format!("{left_out} more arrays are not drawn.")
        } else {
            "A square is filled by the shares of its chunks.".into()
        };
        image.text(MARGIN, MARGIN + LINE + 2, &note, false);
        let mut y = top;
        for row in panels.chunks(COLUMNS) {
            for (column, panel) in (0..).zip(row) {
                panel.draw(&mut image, MARGIN + column * (GUTTER + PANEL_WIDTH + MARGIN), y);
            }
            y += row_height(row);
        }
        image.png().map_err(|cause| error!(Io, "cannot encode the picture: {cause}"))
    }
}

struct Panel<'a> {
    array: &'a ArrayReport,
    /// The axes that run down and across.
    axes: [Option<usize>; 2],
    /// Chunks along those, and along each side of a square.
    grid: [u64; 2],
    bin: [u64; 2],
    rows: u32,
    columns: u32,
    square: u32,
}

impl<'a> Panel<'a> {
    fn new(array: &'a ArrayReport) -> Self {
        let rank = array.shape.len();
        let across = array.profile.as_ref().map(|profile| profile.axis).or(rank.checked_sub(1));
        let axes = [(0..rank).rfind(|&axis| Some(axis) != across), across];
        let grid = axes.map(|axis| axis.map_or(1, |axis| array.touching.shape()[axis].max(1)));
        let bin = [(grid[0], PANEL_HEIGHT), (grid[1], PANEL_WIDTH)]
            .map(|(count, pixels)| count.div_ceil((pixels / SMALLEST_SQUARE).into()));
        let [rows, columns] = [0, 1].map(|axis| grid[axis].div_ceil(bin[axis]) as u32);
        let largest = if array.shape.len() < 2 { LINE } else { LARGEST_SQUARE };
        Self {
            array,
            axes,
            grid,
            bin,
            rows,
            columns,
            square: (PANEL_HEIGHT / rows).min(PANEL_WIDTH / columns).min(largest),
        }
    }

    fn draw(&self, image: &mut Image, left: u32, top: u32) {
        let array = self.array;
        let name = if array.path.is_empty() { "array" } else { &array.path };
        let counts = if array.counts.is_empty() { "1".into() } else { array.touching.shape().iter().join(" x ") };
        image.text(left, top, &format!("{name}: {} of {counts} chunks empty", array.empty), true);
        image.text(left, top + LINE, &self.legend(), false);
        let left = left + GUTTER;
        let top = top + 2 * LINE + 4;
        self.label_axes(image, left, top);

        // The chunks along the axes that are not shown.
        let folded = array.chunks / (self.grid[0] * self.grid[1]);
        if folded == 0 {
            return;
        }
        let side = self.square - u32::from(self.square > SMALLEST_SQUARE);
        let places = (0..self.rows).cartesian_product(0..self.columns);
        for ((row, column), square) in places.zip(self.squares()) {
            let chunks = folded * self.chunks_along(0, row) * self.chunks_along(1, column);
            square.draw(image, left + column * self.square, top + row * self.square, side, chunks);
        }
    }

    /// How many chunks the square at `position` spans down, for the direction 0, or across.
    fn chunks_along(&self, direction: usize, position: u32) -> u64 {
        let before = u64::from(position) * self.bin[direction];
        self.bin[direction].min(self.grid[direction] - before)
    }

    /// Row by row.
    fn squares(&self) -> Vec<Square> {
        let numbers = &self.array.numbers;
        let mut squares = vec![Square::default(); (self.rows * self.columns) as usize];
        for &chunk in &numbers.data {
            squares[self.square_of(chunk)].data += 1;
        }
        for &chunk in numbers.prunable.iter().chain(&numbers.kept) {
            squares[self.square_of(chunk)].empty += 1;
        }
        squares
    }

    fn square_of(&self, chunk: u64) -> usize {
        let index = unravel(chunk, &self.array.counts);
        let position = |axis: usize| index[axis] - self.array.touching.ranges()[axis].start;
        let [row, column] = [0, 1].map(|direction| self.axes[direction].map_or(0, position) / self.bin[direction]);
        (row * u64::from(self.columns) + column) as usize
    }

    /// The first and the last step that an axis shows: as its coordinate where the scan read that, or else as an index.
    fn ends(&self, axis: usize) -> [String; 2] {
        let array = self.array;
        let steps = array.region.as_ref().map_or(0..array.shape[axis], |region| region.ranges()[axis].clone());
        let profile = array.profile.as_ref().filter(|profile| profile.axis == axis);
        [steps.start, steps.end.saturating_sub(1)]
            .map(|step| profile.and_then(|it| it.label(step)).unwrap_or_else(|| step.to_string()))
    }

    /// `left` and `top` are those of the squares.
    fn label_axes(&self, image: &mut Image, left: u32, top: u32) {
        let right = left + self.columns * self.square;
        let bottom = top + self.rows * self.square;
        let width = |text: &str| LETTER * text.chars().count() as u32;
        if let Some([first, last]) = self.axes[0].map(|axis| self.ends(axis)) {
            let last_top = bottom.saturating_sub(LINE - 2).max(top + LINE - 4);
            for (text, y) in [(first, top), (last, last_top)] {
                image.text(left.saturating_sub(width(&text) + 4), y, &text, false);
            }
        }
        if let Some([first, last]) = self.axes[1].map(|axis| self.ends(axis)) {
            image.text(left, bottom + 2, &first, false);
            image.text(right.saturating_sub(width(&last)).max(left + width(&first) + LETTER), bottom + 2, &last, false);
        }
    }

    fn legend(&self) -> String {
        let rank = self.array.shape.len();
        let name = |axis: usize| {
            self.array
                .dimension_names
                .as_ref()
                .and_then(|names| names[axis].clone())
                .unwrap_or_else(|| format!("axis {axis}"))
        };
        let directions = [(self.axes[1], "across"), (self.axes[0], "down")];
        let shown = directions.into_iter().filter_map(|(axis, direction)| Some(format!("{} {direction}", name(axis?))));
        let others = (0..rank).filter(|&axis| !self.axes.contains(&Some(axis)));
        let folded = (rank > 2).then(|| format!("{} folded", others.map(name).join(" and ")));
        let binned = (self.bin != [1, 1]).then(|| format!("{} x {} a square", self.bin[0], self.bin[1]));
        shown.chain(folded).chain(binned).join(", ")
    }
}

/// The stored chunks that one square stands for.
#[derive(Clone, Copy, Default)]
struct Square {
    data: u64,
    empty: u64,
}

impl Square {
    /// `chunks` counts the absent ones too.
    fn draw(self, image: &mut Image, left: u32, top: u32, side: u32, chunks: u64) {
        // Any share at all gets a line of pixels, so that a lone chunk in a huge grid shows.
        let height = |count: u64| {
            let pixels = (count as f64 / chunks as f64 * f64::from(side)).round() as u32;
            pixels.max(u32::from(count > 0))
        };
        let line_for_empty = u32::from(self.empty > 0);
        let data_height = height(self.data).min(side - line_for_empty);
        let stored_height = height(self.data + self.empty).max(data_height + line_for_empty);
        for (height, colour) in [(side, ABSENT), (stored_height, STORED_EMPTY), (data_height, DATA)] {
            image.rectangle(left, top + side - height, side, height, colour);
        }
    }
}
