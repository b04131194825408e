//! The templates in `reports/`, each giving way to a file of the same name in the data directory's `templates/`.

use minijinja::Environment;
use minijinja::value::Serde;
use serde::Serialize;

use crate::mail::Message;
use crate::model::{Error, Result};
use crate::site::{Site, read_text};

macro_rules! built_in {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../reports/", $name)))),*] };
}

const BUILT_IN: &[(&str, &str)] = &built_in![
    "digest.txt",
    "idle-gpu.txt",
    "monthly.html",
    "monthly.txt",
    "monthly-held.txt",
    "sign-in.txt",
    "invoice.html",
    "invoice-approval.txt",
    "invoice-issued.txt",
    "invoice-query.txt",
    "invoice-answer.txt",
    "award.txt",
    "quota.txt",
    "purge.txt",
    "role.txt"
];

/// The portal's page and a replay's, with the parts that they share. A site cannot replace these.
pub fn pages() -> Result<Environment<'static>, minijinja::Error> {
    let mut templates = Environment::new();
    for (path, text) in built_in!["portal/head.html", "portal/chart.html", "portal/page.html", "replay.html"] {
        templates.add_template(path.trim_start_matches("portal/"), text)?;
    }
    Ok(templates)
}

pub struct Templates(Environment<'static>);

fn faulty(error: minijinja::Error) -> Error {
    Error::input(
        format!("a template cannot be used: {error}"),
        "correct or remove it in the data directory's templates/",
    )
}

impl Templates {
    pub fn load(site: &Site) -> Result<Self> {
        let mut templates = Environment::new();
        for &(name, text) in BUILT_IN {
            let own = site.directory.join("templates").join(name);
            templates
                .add_template_owned(name, if own.exists() { read_text(&own)? } else { text.to_owned() })
                .map_err(faulty)?;
        }
        Ok(Self(templates))
    }

    /// Values are escaped in a template whose name ends in `.html`.
    pub fn render(&self, name: &str, facts: &impl Serialize) -> Result<String> {
        self.0.get_template(name).and_then(|template| template.render(Serde(facts))).map_err(faulty)
    }

    /// A template's first line is the subject. The outbox takes one message for each `key`.
    pub fn message(&self, name: &str, key: String, user: &str, facts: &impl Serialize) -> Result<Message> {
        let text = self.render(name, facts)?;
        let (subject, body) = text.split_once('\n').unwrap_or((&text, ""));
        Ok(Message {
            key,
            user: user.to_owned(),
            subject: subject.to_owned(),
            body: format!("{}\n", body.trim()),
            ..Message::default()
        })
    }
}
