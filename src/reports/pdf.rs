//! Text and rules on pages, in a font that is embedded so that every name shows as it is spelled.

use krilla::Document;
use krilla::color::rgb;
use krilla::geom::{PathBuilder, Point, Rect};
use krilla::metadata::Metadata;
use krilla::page::PageSettings;
use krilla::paint::Fill;
use krilla::text::{Font, TextDirection};
use ttf_parser::Face;

use crate::model::{Error, Result};

/// As wide as A4 and as high as Letter, in points, so that it prints whole on either.
pub const WIDTH: f32 = 595.0;
const HEIGHT: f32 = 792.0;
pub const MARGIN: f32 = 54.0;
const LINE_SPACING: f32 = 1.45;

#[derive(Clone, Copy)]
pub enum Ink {
    Text,
    Quiet,
    Accent,
    Rule,
    Tint,
}

impl Ink {
    fn fill(self) -> Fill {
        let [red, green, blue] =
            [[28, 33, 40], [95, 104, 116], [24, 74, 126], [208, 214, 222], [237, 242, 248]][self as usize];
        Fill { paint: rgb::Color::new(red, green, blue).into(), ..Fill::default() }
    }
}

#[derive(Clone, Copy)]
pub struct Style {
    pub size: f32,
    pub bold: bool,
    pub ink: Ink,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Align {
    Left,
    Right,
}

enum Mark {
    Text(Point, Style, String),
    Band(Rect, Ink),
}

pub struct Pages {
    /// Regular, then bold.
    fonts: [(Font, Face<'static>); 2],
    pages: Vec<Vec<Mark>>,
    /// The baseline of the next text, from the top.
    pub y: f32,
}

fn failed(what: impl std::fmt::Debug) -> Error {
    Error::Worded(format!("the PDF could not be made: {what:?}"))
}

impl Pages {
    pub fn new() -> Result<Self> {
        let font = |data: &'static [u8]| {
            Font::new(data.into(), 0).zip(Face::parse(data, 0).ok()).ok_or_else(|| failed("the font"))
        };
        Ok(Self {
            fonts: [font(dejavu::sans_condensed::regular())?, font(dejavu::sans_condensed::bold())?],
            pages: vec![Vec::new()],
            y: MARGIN,
        })
    }

    fn width(&self, style: Style, text: &str) -> f32 {
        let face = &self.fonts[usize::from(style.bold)].1;
        let advances =
            text.chars().filter_map(|letter| face.glyph_hor_advance(face.glyph_index(letter).unwrap_or_default()));
        advances.map(f32::from).sum::<f32>() * style.size / f32::from(face.units_per_em())
    }

    /// Breaks between words, and inside one that is too long by itself.
    fn wrap(&self, width: f32, style: Style, text: &str) -> Vec<String> {
        let mut lines = Vec::new();
        for paragraph in text.lines() {
            let mut line = String::new();
            for letter in paragraph.chars().map(|letter| if letter.is_control() { ' ' } else { letter }) {
                line.push(letter);
                if self.width(style, line.trim_end()) > width {
                    let rest =
                        line.split_off(line.rfind(' ').map_or(line.len() - letter.len_utf8(), |space| space + 1));
                    lines.push(std::mem::replace(&mut line, rest));
                }
            }
            lines.push(line);
        }
        lines
    }

    pub fn height(&self, width: f32, style: Style, text: &str) -> f32 {
        self.wrap(width, style, text).len() as f32 * style.size * LINE_SPACING
    }

    fn mark(&mut self, mark: Mark) {
        self.pages.last_mut().into_iter().zip([mark]).for_each(|(page, mark)| page.push(mark));
    }

    /// One line, which leaves `y` where it is.
    pub fn text(&mut self, x: f32, align: Align, style: Style, text: &str) {
        let x = if align == Align::Right { x - self.width(style, text) } else { x };
        self.mark(Mark::Text(Point::from_xy(x, self.y), style, text.to_owned()));
    }

    pub fn paragraph(&mut self, x: f32, width: f32, style: Style, text: &str) {
        for line in self.wrap(width, style, text) {
            self.turn_unless_room(0.0);
            self.text(x, Align::Left, style, &line);
            self.y += style.size * LINE_SPACING;
        }
    }

    /// A stripe from margin to margin.
    pub fn band(&mut self, top: f32, height: f32, ink: Ink) {
        self.bar([MARGIN, top], [WIDTH - 2.0 * MARGIN, height], ink);
    }

    pub fn bar(&mut self, [left, top]: [f32; 2], [width, height]: [f32; 2], ink: Ink) {
        Rect::from_xywh(left, top, width, height).into_iter().for_each(|band| self.mark(Mark::Band(band, ink)));
    }

    /// Says whether it began a new page.
    pub fn turn_unless_room(&mut self, height: f32) -> bool {
        let is_full = self.y + height > HEIGHT - MARGIN - 10.0;
        if is_full {
            self.pages.push(Vec::new());
            self.y = MARGIN + 14.0;
        }
        is_full
    }

    /// Puts the title and the page's number at the foot of each.
    pub fn finish(mut self, title: &str) -> Result<Vec<u8>> {
        let mut document = Document::new();
        document.set_metadata(Metadata::new().title(title.to_owned()).creator("Coreyear".to_owned()));
        let (pages, footer) = (std::mem::take(&mut self.pages), Style { size: 7.5, bold: false, ink: Ink::Quiet });
        for (index, marks) in pages.iter().enumerate() {
            let number = format!("Page {} of {}", index + 1, pages.len());
            let at = |x: f32| Point::from_xy(x, HEIGHT - 34.0);
            let foot = [
                Mark::Text(at(MARGIN), footer, title.to_owned()),
                Mark::Text(at(WIDTH - MARGIN - self.width(footer, &number)), footer, number),
            ];
            let mut page =
                document.start_page_with(PageSettings::from_wh(WIDTH, HEIGHT).ok_or_else(|| failed("the page"))?);
            let mut surface = page.surface();
            for mark in marks.iter().chain(&foot) {
                match mark {
                    Mark::Text(start, style, text) => {
                        surface.set_fill(Some(style.ink.fill()));
                        surface.draw_text(
                            *start,
                            self.fonts[usize::from(style.bold)].0.clone(),
                            style.size,
                            text,
                            false,
                            TextDirection::Auto,
                        );
                    }
                    Mark::Band(band, ink) => {
                        let mut path = PathBuilder::new();
                        path.push_rect(*band);
                        surface.set_fill(Some(ink.fill()));
                        path.finish().iter().for_each(|path| surface.draw_path(path));
                    }
                }
            }
        }
        document.finish().map_err(failed)
    }
}
