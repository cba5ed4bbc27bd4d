//! Pixels to draw a picture on, with a font.

use std::convert::Infallible;

use embedded_graphics::mono_font::MonoTextStyle;
use embedded_graphics::mono_font::iso_8859_1::{FONT_7X13, FONT_7X13_BOLD};
use embedded_graphics::pixelcolor::Rgb888;
use embedded_graphics::prelude::*;
use embedded_graphics::primitives::Rectangle;
use embedded_graphics::text::{Baseline, Text};

use crate::store::{OutputKind, starts_with};

pub(super) const PICTURE: OutputKind =
    OutputKind { extension: ".png", noun: ".png file", recognises: |path| starts_with(path, b"\x89PNG") };

pub(super) const MARGIN: u32 = 16;
pub(super) const LINE: u32 = 16;
pub(super) const LETTER: u32 = 7;
const INK: Rgb888 = Rgb888::new(0x22, 0x26, 0x2b);

pub(super) struct Image {
    /// Longer lines are cut.
    text_width: u32,
    size: Size,
    pixels: Vec<[u8; 3]>,
}

impl Image {
    pub fn new(text_width: u32, width: u32, height: u32) -> Self {
        Self { text_width, size: Size::new(width, height), pixels: vec![[0xff; 3]; (width * height) as usize] }
    }

    pub fn rectangle(&mut self, x: u32, y: u32, width: u32, height: u32, colour: Rgb888) {
        let Ok(()) = self.fill_solid(&Rectangle::new(Point::new(x as i32, y as i32), Size::new(width, height)), colour);
    }

    pub fn text(&mut self, x: u32, y: u32, text: &str, bold: bool) {
        let line: String =
            text.chars().filter(|letter| !letter.is_control()).take((self.text_width / LETTER) as usize).collect();
        let style = MonoTextStyle::new(if bold { &FONT_7X13_BOLD } else { &FONT_7X13 }, INK);
        let Ok(_) = Text::with_baseline(&line, Point::new(x as i32, y as i32), style, Baseline::Top).draw(self);
    }

    pub fn png(&self) -> Result<Vec<u8>, png::EncodingError> {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, self.size.width, self.size.height);
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(self.pixels.as_flattened())?;
        writer.finish()?;
        Ok(bytes)
    }
}

impl OriginDimensions for Image {
    fn size(&self) -> Size {
        self.size
    }
}

impl DrawTarget for Image {
    type Color = Rgb888;
    type Error = Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<Rgb888>>>(&mut self, pixels: I) -> Result<(), Infallible> {
        let area = self.bounding_box();
        for Pixel(point, colour) in pixels.into_iter().filter(|pixel| area.contains(pixel.0)) {
            self.pixels[point.y as usize * self.size.width as usize + point.x as usize] =
                [colour.r(), colour.g(), colour.b()];
        }
        Ok(())
    }
}
