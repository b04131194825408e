//! `/api/v1`: each endpoint's request, and its replies as JSON, CSV or a file.

pub mod arguments;
pub mod endpoints;
mod openapi;
pub mod rows;

use std::io::BufWriter;

use actix_web::http::{Method, StatusCode};
use actix_web::web;
use serde_json::{Value, json};

use self::arguments::{Arguments, Kind, Parameter, optional};
use self::endpoints::{ENDPOINTS, Endpoint, Shape};
use self::rows::{DEEPEST_ROW, MOST_ROWS, Paging, Rows};
use super::answer::{Answer, Outlet, Refusal};
use super::http::{Asked, route};
use crate::app::{App, Reply};
use crate::model::{Error, Result};
use crate::reports::table::{self, Output, Printer};
use crate::site::Caller;

pub const PREFIX: &str = "/api/v1/";
const CSV: &str = "text/csv; charset=utf-8";
const PAGING: [Parameter; 4] = [
    optional("format", Kind::OneOf(&["json", "csv"]), "CSV with no limit, offset or sort has every row"),
    optional("sort", Kind::Text, "A column, with - before it for the largest first"),
    optional("limit", Kind::Count(MOST_ROWS), "How many rows, if not 100"),
    optional("offset", Kind::Count(DEEPEST_ROW), "How many rows to pass over"),
];
/// A report has styles of its own, and may do nothing else.
const DOCUMENT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'; sandbox";

pub type Pairs = Vec<(String, String)>;

pub fn pairs(encoded: &[u8]) -> Result<Pairs> {
    serde_urlencoded::from_bytes(encoded)
        .map_err(|error| Error::Usage(format!("the parameters cannot be read: {error}")))
}

fn next_link(path: &str, mut query: Pairs, offset: usize) -> String {
    query.retain(|(name, _)| name != "offset");
    query.push(("offset".to_owned(), offset.to_string()));
    format!("<{path}?{}>; rel=\"next\"", serde_urlencoded::to_string(query).unwrap_or_default())
}

impl Endpoint {
    fn all_parameters(&self) -> Vec<Parameter> {
        [self.parameters, if self.shape == Shape::Rows { &PAGING } else { &[] }].concat()
    }

    pub fn rows(&self, app: &App, caller: &Caller, given: &Arguments<'_>, paging: &Paging) -> Result<Rows> {
        let mut rows = Rows::default();
        app.handle(caller, (self.request)(given)?, &mut |reply| {
            rows.table_of(reply, self.path, app.site.settings.timezone)?.map_or(Ok(()), |table| rows.add(table, paging))
        })?;
        rows.finish(paging)
    }

    fn as_csv(&self) -> Answer {
        let name: Vec<&str> = self.path.split('/').filter(|part| !part.starts_with('{')).collect();
        Answer::new(StatusCode::OK, CSV, "")
            .with("Content-Disposition", format!("attachment; filename=\"{}.csv\"", name.join("-")))
    }

    /// The head waits for the first rows, so that a refusal still has its status.
    fn stream(&self, app: &App, caller: &Caller, given: &Arguments<'_>, outlet: &mut Outlet) -> Result<()> {
        let (pipe, mut printer) = (std::cell::OnceCell::new(), None);
        app.handle(caller, (self.request)(given)?, &mut |reply| {
            let Some(table) = Rows::default().table_of(reply, self.path, app.site.settings.timezone)? else {
                return Ok(());
            };
            let out = || {
                Printer::new(
                    BufWriter::with_capacity(64 << 10, pipe.get_or_init(|| outlet.stream(self.as_csv()))),
                    Output::Csv,
                )
            };
            printer.get_or_insert_with(out).print(&table)
        })?;
        printer.map_or(Ok(()), Printer::finish)
    }

    fn document(&self, app: &App, caller: &Caller, given: &Arguments<'_>) -> Result<Answer> {
        let mut file = (String::new(), Vec::new());
        app.handle(caller, (self.request)(given)?, &mut |reply| {
            if let Reply::File { name, bytes } = reply {
                file = (name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_"), bytes);
            }
            Ok(())
        })?;
        let (name, bytes) = file;
        Ok(match name.rsplit('.').next().unwrap_or_default() {
            "html" => Answer::new(StatusCode::OK, "text/html; charset=utf-8", bytes)
                .with("Content-Security-Policy", DOCUMENT_POLICY),
            "txt" => Answer::new(StatusCode::OK, "text/plain; charset=utf-8", bytes),
            ending => {
                let kind = if ending == "pdf" { "application/pdf" } else { CSV };
                Answer::new(StatusCode::OK, kind, bytes)
                    .with("Content-Disposition", format!("attachment; filename=\"{name}\""))
            }
        })
    }

    /// The members of a JSON object, each of the type that its parameter has.
    fn posted(&self, body: &[u8]) -> Result<Pairs> {
        let wrong = |why: &str| Error::Usage(format!("the body must be a JSON object of the parameters{why}"));
        let members: serde_json::Map<String, Value> =
            serde_json::from_slice(if body.is_empty() { b"{}" } else { body }).map_err(|_| wrong(""))?;
        let pair = |(name, value): (String, Value)| match (
            self.parameters.iter().find(|parameter| parameter.name == name).map(|parameter| parameter.kind),
            value,
        ) {
            (Some(Kind::Count(_)), value @ Value::Number(_)) | (Some(Kind::Flag), value @ Value::Bool(_)) => {
                Ok((name, value.to_string()))
            }
            (kind, Value::String(text)) if !matches!(kind, Some(Kind::Count(_) | Kind::Flag)) => Ok((name, text)),
            _ => Err(wrong(&format!(", and {name:?} has the wrong type"))),
        };
        members.into_iter().map(pair).collect()
    }

    fn answer(&self, asked: &Asked, outlet: &mut Outlet) -> Result<Option<Answer>, Refusal> {
        let (app, visitor) = (&*asked.app, asked.proof.visitor(&asked.service, &asked.app, None)?);
        if self.shape == Shape::Change && visitor.form_key.is_some() {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "a browser's session makes changes only through the portal's forms",
                "use a token",
            ));
        }
        let (caller, query) = (&visitor.caller, pairs(asked.query.as_bytes())?);
        let posted = if self.shape == Shape::Change { self.posted(&asked.body)? } else { Vec::new() };
        let given = Arguments::new(app, &self.all_parameters(), [asked.named.clone(), query.clone(), posted].concat())?;
        let (limit, wants_csv) =
            (given.parsed("limit")?, given.get("format").map_or(asked.wants_csv, |format| format == "csv"));
        let paging = Paging {
            sort: given.get("sort"),
            offset: given.count("offset"),
            limit: limit.unwrap_or(if wants_csv { MOST_ROWS as usize } else { 100 }),
        };
        match self.shape {
            Shape::Document => Ok(Some(self.document(app, caller, &given)?)),
            Shape::Change => {
                let Rows { table, notes, .. } =
                    self.rows(app, caller, &given, &Paging { limit: MOST_ROWS as usize, ..Paging::default() })?;
                let rows: Value = serde_json::from_slice(&table::to_bytes(&table, Output::Json)?).unwrap_or(json!([]));
                Ok(Some(Answer::json(StatusCode::OK, &json!({ "rows": rows, "notes": notes }))))
            }
            Shape::Rows if wants_csv && limit.is_none() && paging.sort.is_none() && paging.offset == 0 => {
                Ok(self.stream(app, caller, &given, outlet).map(|()| None)?)
            }
            Shape::Rows => {
                let (Rows { table, total, .. }, next) =
                    (self.rows(app, caller, &given, &paging)?, paging.offset + paging.limit);
                let answer = match wants_csv {
                    true => self.as_csv().of(table::to_bytes(&table, Output::Csv)?),
                    false => Answer::new(StatusCode::OK, "application/json", table::to_bytes(&table, Output::Json)?),
                };
                let answer = answer.with("X-Total-Count", total.to_string());
                let has_more = next < total && paging.limit > 0;
                Ok(Some(if has_more { answer.with("Link", next_link(&asked.path, query, next)) } else { answer }))
            }
        }
    }
}

pub fn routes(routes: &mut web::ServiceConfig) {
    let document = |_: &Asked, _: &mut Outlet| Some(Answer::json(StatusCode::OK, &openapi::document()));
    routes.service(web::resource(format!("{PREFIX}openapi.json")).route(route(Method::GET, document)));
    for endpoint in ENDPOINTS {
        let method = if endpoint.shape == Shape::Change { Method::POST } else { Method::GET };
        let answer = |asked: &Asked, outlet: &mut Outlet| {
            endpoint.answer(asked, outlet).unwrap_or_else(|refusal| Some(refusal.as_json()))
        };
        routes.service(web::resource(format!("{PREFIX}{}", endpoint.path)).route(route(method, answer)));
    }
    let unknown = || async {
        Err::<String, _>(Refusal::new(
            StatusCode::NOT_FOUND,
            "there is no such endpoint",
            "/api/v1/openapi.json lists them",
        ))
    };
    routes.service(web::resource("/api/{rest:.*}").to(unknown));
}
