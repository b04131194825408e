//! A page as a list of blocks, and what it needs to fetch and link.

use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;

use actix_web::http::StatusCode;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use minijinja::Environment;
use minijinja::value::Serde;
use serde::Serialize;
use serde_json::{Value, json};

use super::{NOTICE_COOKIE, cookie};
use crate::model::{Error, Result};
use crate::reports::chart::Chart;
use crate::server::answer::{Answer, Refusal};
use crate::server::api::arguments::Arguments;
use crate::server::api::endpoints::{ENDPOINTS, Endpoint};
use crate::server::api::rows::{DEEPEST_ROW, Paging, Rows};
use crate::server::api::{Pairs, pairs};
use crate::server::guard::Visitor;
use crate::server::http::Asked;
use crate::site::{Caller, Role};

static TEMPLATES: LazyLock<Result<Environment<'static>, minijinja::Error>> = LazyLock::new(crate::reports::pages);

pub fn encoded(text: &str) -> String {
    serde_urlencoded::to_string([("", text)]).unwrap_or_default().trim_start_matches('=').replace('+', "%20")
}

/// Parameters that are empty are left out.
pub fn url<N: AsRef<str>, V: AsRef<str>>(path: &str, query: &[(N, V)]) -> String {
    let given = query
        .iter()
        .filter(|(_, value)| !value.as_ref().is_empty())
        .map(|(name, value)| format!("{}={}", encoded(name.as_ref()), encoded(value.as_ref())));
    Some(given.collect::<Vec<_>>().join("&"))
        .filter(|query| !query.is_empty())
        .map_or(path.to_owned(), |query| format!("{path}?{query}"))
}

/// For a table whose rows have a `job_id`.
pub fn job_link(cluster: &str) -> String {
    url("/jobs/{job_id}", &[("cluster", cluster)])
}

#[derive(Serialize)]
pub struct Form {
    method: &'static str,
    action: String,
    button: String,
    is_quiet: bool,
    fields: Vec<Value>,
    kept: Pairs,
}

impl Form {
    pub fn post(action: &str, button: &str) -> Self {
        Self {
            method: "post",
            action: action.to_owned(),
            button: button.to_owned(),
            is_quiet: false,
            fields: Vec::new(),
            kept: Vec::new(),
        }
    }

    /// To one of the API's changes.
    pub fn change(path: &str, button: &str) -> Self {
        Self::post(&format!("/do/{path}"), button)
    }

    pub fn get(action: &str, button: &str) -> Self {
        Self { method: "get", ..Self::post(action, button) }
    }

    pub fn quiet(self) -> Self {
        Self { is_quiet: true, ..self }
    }

    pub fn keeping(mut self, name: &str, value: &str) -> Self {
        self.kept.extend((!value.is_empty()).then(|| (name.to_owned(), value.to_owned())));
        self
    }

    pub fn field(self, name: &str, label: &str, value: &str, hint: &str) -> Self {
        self.area(name, label, value, hint, 0)
    }

    pub fn area(mut self, name: &str, label: &str, value: &str, hint: &str, lines: usize) -> Self {
        self.fields.push(json!({ "name": name, "label": label, "value": value, "hint": hint, "lines": lines }));
        self
    }
}

#[derive(Serialize)]
pub struct Tile {
    pub label: String,
    pub value: String,
    pub detail: String,
    pub part: Option<f64>,
}

pub fn tile(label: &str, value: String, detail: impl Into<String>, part: Option<f64>) -> Tile {
    Tile { label: label.to_owned(), value, detail: detail.into(), part: part.filter(|part| part.is_finite()) }
}

/// What the template is given.
#[derive(Default, Serialize)]
pub struct Sheet {
    pub title: String,
    who: String,
    may_sign_out: bool,
    menu: Vec<(&'static str, &'static str, bool)>,
    form_key: String,
    /// Where a form leads back to.
    pub here: String,
    notice: Option<String>,
    blocks: Vec<Value>,
}

impl Sheet {
    pub fn titled(title: &str) -> Self {
        Self { title: title.to_owned(), ..Self::default() }
    }

    pub fn block(&mut self, block: Value) {
        self.blocks.push(block);
    }

    pub fn text(&mut self, text: &str) {
        self.block(json!({ "text": text }));
    }

    pub fn heading(&mut self, text: &str) {
        self.block(json!({ "heading": text }));
    }

    pub fn tiles(&mut self, tiles: impl IntoIterator<Item = Tile>) {
        self.block(json!({ "tiles": Vec::from_iter(tiles) }));
    }

    pub fn charts(&mut self, charts: impl IntoIterator<Item = Chart>) {
        self.block(json!({ "charts": Vec::from_iter(charts) }));
    }

    pub fn forms(&mut self, forms: impl IntoIterator<Item = Form>) {
        self.block(json!({ "forms": Vec::from_iter(forms) }));
    }

    pub fn links(&mut self, label: &str, links: impl IntoIterator<Item = (String, String)>) {
        self.block(json!({ "label": label, "links": Vec::from_iter(links) }));
    }

    pub fn advice(&mut self, title: &str, text: &str, lines: &[String]) {
        self.block(json!({ "advice": { "title": title, "text": text, "lines": lines.join("\n") } }));
    }

    pub fn answer(&self, status: StatusCode) -> Answer {
        let rendered = TEMPLATES.as_ref().map_err(ToString::to_string).and_then(|templates| {
            templates
                .get_template("page.html")
                .and_then(|page| page.render(Serde(self)))
                .map_err(|error| error.to_string())
        });
        match rendered {
            Ok(html) => Answer::new(status, "text/html; charset=utf-8", html),
            Err(why) => Refusal::from(Error::Io(std::io::Error::other(why))).as_json(),
        }
    }
}

/// An endpoint, with the values of its parameters.
pub struct Source {
    pub endpoint: &'static Endpoint,
    pub given: Pairs,
}

pub fn source(path: &str, given: &[(&str, &str)]) -> Source {
    let endpoint = ENDPOINTS.iter().find(|endpoint| endpoint.path == path);
    debug_assert!(endpoint.is_some(), "there is no endpoint {path}");
    let given = given
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| ((*name).to_owned(), (*value).to_owned()));
    Source { endpoint: endpoint.unwrap_or(&ENDPOINTS[0]), given: given.collect() }
}

impl Source {
    /// Its address in the API.
    pub fn url(&self, more: &[(&str, &str)]) -> String {
        let (mut path, mut query) = (format!("{}{}", crate::server::api::PREFIX, self.endpoint.path), more.to_vec());
        for (name, value) in &self.given {
            match format!("{{{name}}}") {
                slot if path.contains(&slot) => path = path.replace(&slot, &encoded(value)),
                _ => query.push((name, value)),
            }
        }
        url(&path, &query)
    }
}

pub struct Page<'a> {
    sheet: Sheet,
    pub asked: &'a Asked,
    pub caller: &'a Caller,
    pub query: Pairs,
    /// The PIs whom the caller acts for.
    pub groups: Vec<String>,
    pub clusters: Vec<String>,
}

impl Deref for Page<'_> {
    type Target = Sheet;
    fn deref(&self) -> &Sheet {
        &self.sheet
    }
}

impl DerefMut for Page<'_> {
    fn deref_mut(&mut self) -> &mut Sheet {
        &mut self.sheet
    }
}

impl<'a> Page<'a> {
    pub fn new(asked: &'a Asked, visitor: &'a Visitor) -> Result<Self> {
        let query = pairs(asked.query.as_bytes())?;
        let mut page = Self {
            sheet: Sheet::default(),
            asked,
            caller: &visitor.caller,
            query,
            groups: Vec::new(),
            clusters: Vec::new(),
        };
        let me = page.all(&source("me", &[]))?;
        let cell = |column| me.table.rows.first().map(|row| me.words(row, column)).unwrap_or_default();
        let list = |column| cell(column).split(',').filter(|name| !name.is_empty()).map(str::to_owned).collect();
        (page.groups, page.clusters) = (list("groups"), list("clusters"));
        let for_all = [("Cluster", "/"), ("Jobs", "/jobs"), ("My account", "/me")];
        let for_staff = [
            ("Waste", "/waste"),
            ("People", "/people"),
            ("Billing", "/billing"),
            ("Health", "/health"),
            ("SQL", "/sql"),
        ];
        let of_group = (!page.groups.is_empty()).then_some(("My group", "/group"));
        let menu =
            for_all.into_iter().chain(of_group).chain(for_staff.into_iter().filter(|_| visitor.caller.reads_all()));
        page.sheet = Sheet {
            who: cell("name"),
            may_sign_out: asked.proof.session.is_some(),
            menu: menu.map(|(label, href)| (label, href, asked.path.split('/').nth(1) == Some(&href[1..]))).collect(),
            form_key: visitor.form_key.clone().unwrap_or_default(),
            here: url(&asked.path, &page.query),
            notice: asked
                .notice
                .as_ref()
                .and_then(|notice| String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(notice).ok()?).ok()),
            ..Sheet::default()
        };
        Ok(page)
    }

    /// From the path or the query. Empty if it is not given.
    pub fn given(&self, wanted: &str) -> String {
        self.asked
            .named
            .iter()
            .chain(&self.query)
            .find(|(name, _)| name == wanted)
            .map(|(_, value)| value.trim().to_owned())
            .unwrap_or_default()
    }

    /// This page's address, with some parameters changed.
    pub fn with(&self, changes: &[(&str, &str)]) -> String {
        let kept = self
            .query
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
        url(&self.asked.path, &kept.chain(changes.iter().copied()).collect::<Vec<_>>())
    }

    pub fn optional(&self, wanted: &str) -> Option<String> {
        Some(self.given(wanted)).filter(|value| !value.is_empty())
    }

    pub fn today(&self) -> chrono::NaiveDate {
        self.asked.app.site.settings.timezone.date(self.asked.app.clock.now())
    }

    pub fn is_staff(&self) -> bool {
        self.caller.role == Role::Staff
    }

    pub fn arguments(&self, source: &Source) -> Result<Arguments<'a>> {
        Arguments::new(&self.asked.app, source.endpoint.parameters, source.given.clone())
    }

    pub fn fetch(&self, source: &Source, paging: &Paging) -> Result<Rows> {
        source.endpoint.rows(&self.asked.app, self.caller, &self.arguments(source)?, paging)
    }

    pub fn all(&self, source: &Source) -> Result<Rows> {
        self.fetch(source, &Paging { limit: DEEPEST_ROW as usize, ..Paging::default() })
    }

    /// The cluster that the page is about, with links to the others.
    pub fn cluster(&mut self) -> String {
        let links: Vec<_> = self
            .clusters
            .iter()
            .enumerate()
            .map(|(place, name)| (name.clone(), self.with(&[("cluster", if place == 0 { "" } else { name })])))
            .collect();
        if links.len() > 1 {
            self.links("Cluster", links);
        }
        self.given("cluster")
    }

    pub fn finish(self, status: StatusCode) -> Answer {
        let cleared = self.sheet.notice.as_ref().map(|_| cookie(self.asked, NOTICE_COOKIE, "", 0));
        cleared.into_iter().fold(self.sheet.answer(status), |answer, cleared| answer.with("Set-Cookie", cleared))
    }
}

pub fn refused(asked: &Asked, visitor: Option<&Visitor>, refusal: &Refusal) -> Answer {
    let mut sheet =
        visitor.and_then(|visitor| Page::new(asked, visitor).ok()).map(|page| page.sheet).unwrap_or_default();
    let title = match refusal.status {
        StatusCode::FORBIDDEN => "Not for you",
        StatusCode::NOT_FOUND => "Not found",
        _ => "That did not work",
    };
    (sheet.title, sheet.notice) = (title.to_owned(), None);
    sheet.block(json!({ "words": refusal.in_words() }));
    sheet.links("", [("To the first page".to_owned(), "/".to_owned())]);
    sheet.answer(refusal.status)
}
