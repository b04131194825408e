//! The parameters of an endpoint: what each is, for the OpenAPI document, and reading them.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::app::App;
use crate::model::error::nearest;
use crate::model::{Error, JobId, Period, Result, Seconds, Timestamp, time_spec};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    /// From 0 up to this.
    Count(u32),
    Flag,
    Month,
    Job,
    OneOf(&'static [&'static str]),
}

#[derive(Clone, Copy)]
pub struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
    pub is_required: bool,
    pub about: &'static str,
}

pub const fn optional(name: &'static str, kind: Kind, about: &'static str) -> Parameter {
    Parameter { name, kind, is_required: false, about }
}

pub const fn required(name: &'static str, kind: Kind, about: &'static str) -> Parameter {
    Parameter { name, kind, is_required: true, about }
}

impl Parameter {
    fn check(&self, value: &str) -> Result<()> {
        let expected = match self.kind {
            Kind::Count(most) if !value.parse::<u32>().is_ok_and(|count| count <= most) => {
                format!("a whole number from 0 to {most}")
            }
            Kind::Flag if !["true", "false"].contains(&value) => "true or false".to_owned(),
            Kind::Month if value.len() != 7 || value.parse::<crate::billing::Month>().is_err() => {
                "a month like 2026-09".to_owned()
            }
            Kind::Job if JobId::parse_with_step(value).is_none() => "a job id like 123 or 123_4".to_owned(),
            Kind::OneOf(words) if !words.contains(&value) => format!("one of {}", words.join(", ")),
            _ => return Ok(()),
        };
        Err(Error::Usage(format!("{} is {value:?}; give {expected}", self.name)))
    }
}

pub struct Arguments<'a> {
    pub app: &'a App,
    values: BTreeMap<String, String>,
}

impl<'a> Arguments<'a> {
    /// Text that is empty, as a form sends it, counts as not given.
    pub fn new(
        app: &'a App,
        parameters: &[Parameter],
        given: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self> {
        let mut values = BTreeMap::new();
        for (name, value) in given {
            let Some(parameter) = parameters.iter().find(|parameter| parameter.name == name) else {
                let meant = nearest(&name, parameters.iter().map(|parameter| parameter.name))
                    .map(|meant| format!("; did you mean {meant}?"));
                return Err(Error::Usage(format!("there is no parameter {name:?}{}", meant.unwrap_or_default())));
            };
            parameter.check(&value)?;
            if values.insert(name, value).is_some() {
                return Err(Error::Usage(format!("{} is given twice", parameter.name)));
            }
        }
        values.retain(|_, value| !value.is_empty());
        match parameters.iter().find(|parameter| parameter.is_required && !values.contains_key(parameter.name)) {
            Some(missing) => Err(Error::Usage(format!("{} is missing: {}", missing.name, missing.about))),
            None => Ok(Self { app, values }),
        }
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.values.get(name).cloned()
    }

    /// For one that is required.
    pub fn text(&self, name: &str) -> String {
        self.get(name).unwrap_or_default()
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        self.values.get(name).into_iter().flat_map(|list| list.split(',')).map(str::to_owned).collect()
    }

    pub fn parsed<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<Option<T>> {
        self.values
            .get(name)
            .map(|text| text.trim().parse().map_err(|why| Error::Usage(format!("{name} is {text:?}: {why}"))))
            .transpose()
    }

    pub fn count<T: FromStr + Default>(&self, name: &str) -> T {
        self.text(name).parse().unwrap_or_default()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.text(name) == "true"
    }

    pub fn choices<T: clap::ValueEnum>(&self, name: &str) -> Result<Vec<T>> {
        let names = || {
            T::value_variants()
                .iter()
                .filter_map(|one| Some(one.to_possible_value()?.get_name().to_owned()))
                .collect::<Vec<_>>()
                .join(", ")
        };
        self.list(name)
            .iter()
            .map(|word| {
                T::from_str(word, true)
                    .map_err(|_| Error::Usage(format!("{name} has {word:?}; give any of {}", names())))
            })
            .collect()
    }

    pub fn job(&self) -> Result<JobId> {
        JobId::parse_with_step(&self.text("id"))
            .map(|(id, _)| id)
            .ok_or_else(|| Error::Usage("give a job id".to_owned()))
    }

    pub fn bounds(&self) -> Result<[Option<Timestamp>; 2]> {
        let typed = ["from", "to"].map(|name| (name, self.values.get(name).map(String::as_str)));
        time_spec::bounds(typed, self.app.site.settings.timezone, self.app.clock.now())
    }

    /// With no start, the 30 days before its end.
    pub fn recent_period(&self) -> Result<Period> {
        let ([from, to], zone) = (self.bounds()?, self.app.site.settings.timezone);
        Ok(Period::between([
            from.or(Some(zone.midnight(zone.date(to.unwrap_or(self.app.clock.now()) - Seconds::DAY * 30)))),
            to,
        ]))
    }
}
