//! Charts, laid out here and drawn as SVG by the template `chart.html`.

use serde::Serialize;

use crate::model::units::figure;

const WIDTH: f64 = 480.0;
const HEIGHT: f64 = 190.0;
const LEFT: f64 = 48.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 24.0;
const RIGHT: f64 = WIDTH - 10.0;
const MOST_SERIES: usize = 6;

/// Places are from 0 to 1 along the axis. A line breaks where the value is unknown.
pub struct Series {
    pub name: String,
    pub points: Vec<(f64, Option<f64>)>,
}

#[derive(Serialize)]
struct Mark {
    at: f64,
    label: String,
}

#[derive(Serialize)]
struct Bar {
    x: f64,
    y: f64,
    width: f64,
    height: f64,
    series: usize,
    title: String,
}

#[derive(Default, Serialize)]
pub struct Chart {
    title: String,
    /// Its left, right, top and bottom, and then its size.
    frame: [f64; 6],
    levels: Vec<Mark>,
    labels: Vec<Mark>,
    names: Vec<String>,
    paths: Vec<String>,
    bars: Vec<Bar>,
    limit: Option<Mark>,
    /// For those who cannot see it.
    summary: String,
    #[serde(skip)]
    most: f64,
}

fn tenth(number: f64) -> f64 {
    (number * 10.0).round() / 10.0
}

impl Chart {
    /// The axis goes from zero to a round number.
    fn up_to(title: &str, unit: &str, values: impl Iterator<Item = f64>, limit: Option<f64>) -> Self {
        let largest = values.fold(0.0, f64::max);
        let reach = Some(largest.max(limit.unwrap_or(0.0))).filter(|reach| *reach > 0.0).unwrap_or(1.0);
        let power = 10_f64.powf((reach / 4.0).log10().floor());
        let step = [1.0, 2.0, 2.5, 5.0]
            .into_iter()
            .map(|size| size * power)
            .find(|step| step * 4.0 >= reach)
            .unwrap_or(10.0 * power);
        let steps = (reach / step).ceil();
        let mut chart = Self {
            title: if title.to_lowercase().starts_with(unit) { title.to_owned() } else { format!("{title} ({unit})") },
            frame: [LEFT, RIGHT, TOP, BOTTOM, WIDTH, HEIGHT],
            most: step * steps,
            ..Self::default()
        };
        let short = |value: f64| match value {
            1e6.. => format!("{}M", figure(value / 1e6)),
            1e4.. => format!("{}k", figure(value / 1e3)),
            _ => figure(value),
        };
        chart.levels = (0..=steps as u32)
            .map(|count| step * f64::from(count))
            .map(|value| Mark { at: chart.y(value), label: short(value) })
            .collect();
        chart.summary = format!("{title}: at most {} {unit}", figure(largest));
        chart
    }

    fn y(&self, value: f64) -> f64 {
        tenth(BOTTOM - (BOTTOM - TOP) * value / self.most)
    }

    fn x(place: f64) -> f64 {
        tenth(LEFT + (RIGHT - LEFT) * place)
    }

    /// `labels` are spread evenly from one end to the other, and `limit` is drawn as a named level.
    pub fn lines(
        title: &str,
        unit: &str,
        mut series: Vec<Series>,
        labels: Vec<String>,
        limit: Option<(f64, &str)>,
    ) -> Self {
        let title = if series.len() > MOST_SERIES {
            format!("{title}, the first {MOST_SERIES} of {}", series.len())
        } else {
            title.to_owned()
        };
        series.truncate(MOST_SERIES);
        let mut chart = Self::up_to(
            &title,
            unit,
            series.iter().flat_map(|series| &series.points).filter_map(|(_, value)| *value),
            limit.map(|(level, _)| level),
        );
        let path = |series: &Series| {
            let known = series.points.split(|(_, value)| value.is_none()).filter(|run| !run.is_empty());
            let spot =
                |(place, value): &(f64, Option<f64>)| format!("{},{}", Self::x(*place), chart.y(value.unwrap_or(0.0)));
            // The last move of no length shows a lone point as a dot.
            known.map(|run| format!("M{}h0", run.iter().map(spot).collect::<Vec<_>>().join(" "))).collect::<String>()
        };
        chart.paths = series.iter().map(path).collect();
        chart.names = series.into_iter().map(|series| series.name).collect();
        let last = (labels.len().max(2) - 1) as f64;
        chart.labels = labels
            .into_iter()
            .enumerate()
            .map(|(index, label)| Mark { at: Self::x(index as f64 / last), label })
            .collect();
        chart.limit = limit.map(|(level, name)| Mark { at: chart.y(level), label: name.to_owned() });
        chart
    }

    /// A group of bars for each label, with a value for each of `names`.
    pub fn bars(title: &str, unit: &str, names: &[&str], groups: &[(String, Vec<f64>)]) -> Self {
        let mut chart = Self::up_to(title, unit, groups.iter().flat_map(|(_, values)| values.iter().copied()), None);
        let room = 1.0 / groups.len().max(1) as f64;
        for (index, (label, values)) in groups.iter().enumerate() {
            let width = ((RIGHT - LEFT) * room * 0.78 / values.len() as f64).min(44.0);
            let middle = Self::x((index as f64 + 0.5) * room);
            for (series, value) in values.iter().enumerate() {
                let (x, y) = (tenth(middle + width * (series as f64 - values.len() as f64 / 2.0)), chart.y(*value));
                chart.bars.push(Bar {
                    x,
                    y,
                    width: tenth(width),
                    height: tenth(BOTTOM - y),
                    series,
                    title: format!("{label}: {} {unit}", figure(*value)),
                });
            }
            chart
                .labels
                .extend((index % groups.len().div_ceil(6) == 0).then(|| Mark { at: middle, label: label.clone() }));
        }
        chart.names = names.iter().map(|name| (*name).to_owned()).collect();
        chart
    }
}
