//! A monthly report on paper.

use super::{Report, Section};
use crate::model::Result;
use crate::reports::pdf::{Align, Ink, MARGIN, Pages, Style, WIDTH};

const RIGHT: f32 = WIDTH - MARGIN;
const BODY: Style = Style { size: 9.5, bold: false, ink: Ink::Text };
const LABEL_WIDTH: f32 = 150.0;
const BAR_WIDTH: f32 = 190.0;

fn draw(pages: &mut Pages, section: &Section) {
    pages.y += 16.0;
    pages.turn_unless_room(60.0);
    pages.paragraph(MARGIN, RIGHT - MARGIN, Style { size: 12.0, bold: true, ink: Ink::Accent }, &section.heading);
    for (text, lines) in &section.paragraphs {
        pages.paragraph(MARGIN, RIGHT - MARGIN, BODY, text);
        lines
            .iter()
            .for_each(|line| pages.paragraph(MARGIN + 14.0, RIGHT - MARGIN, Style { bold: true, ..BODY }, line));
        pages.y += 4.0;
    }
    for bar in &section.bars {
        pages.turn_unless_room(14.0);
        let corner = [MARGIN + LABEL_WIDTH + 6.0, pages.y - 8.5];
        pages.bar(corner, [BAR_WIDTH, 10.0], Ink::Tint);
        pages.bar(
            corner,
            [BAR_WIDTH * bar.percent as f32 / 100.0, 10.0],
            if bar.is_marked { Ink::Accent } else { Ink::Rule },
        );
        pages.text(corner[0] + BAR_WIDTH + 8.0, Align::Left, BODY, &bar.value);
        pages.paragraph(MARGIN, LABEL_WIDTH, BODY, &bar.label);
    }
    for (index, row) in section.table.iter().enumerate() {
        let (style, step) = (
            if index == 0 { Style { size: 8.0, bold: true, ink: Ink::Quiet } } else { BODY },
            (RIGHT - MARGIN - LABEL_WIDTH) / (row.len() - 1) as f32,
        );
        pages.turn_unless_room(16.0);
        (1..).zip(&row[1..]).for_each(|(place, cell)| {
            pages.text(MARGIN + LABEL_WIDTH + step * place as f32, Align::Right, style, cell)
        });
        pages.paragraph(MARGIN, LABEL_WIDTH, style, &row[0]);
        pages.band(pages.y - 9.0, 0.5, Ink::Rule);
        pages.y += 3.0;
    }
}

impl Report {
    pub(super) fn pdf(&self) -> Result<Vec<u8>> {
        let mut pages = Pages::new()?;
        pages.y += 12.0;
        pages.paragraph(MARGIN, RIGHT - MARGIN, Style { size: 17.0, bold: true, ink: Ink::Accent }, &self.title);
        for line in &self.headlines {
            pages.y += 4.0;
            pages.paragraph(MARGIN, RIGHT - MARGIN, Style { size: 11.0, ..BODY }, line);
        }
        self.sections.iter().for_each(|section| draw(&mut pages, section));
        pages.finish(&self.title)
    }
}
