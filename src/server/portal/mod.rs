//! The portal: pages that are rendered here from the API's endpoints, with no script and nothing from outside.

mod cells;
mod cluster;
mod group;
mod invoice;
mod jobs;
mod own;
mod page;
mod sign_in;
mod staff;
mod table;

use actix_web::http::{Method, StatusCode};
use actix_web::web;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use self::page::Page;
use super::answer::{Answer, Outlet, Refusal};
use super::api::arguments::Arguments;
use super::api::endpoints::{ENDPOINTS, Endpoint, Shape};
use super::api::rows::Paging;
use super::api::{Pairs, pairs};
use super::guard::Visitor;
use super::http::{Asked, route};
use crate::model::Result;
use crate::site::credentials;

/// Carries what a change did to the page that follows it.
pub const NOTICE_COOKIE: &str = "coreyear_notice";
const MAX_NOTICE_BYTES: usize = 1_500;

type Build = fn(&mut Page<'_>) -> Result<()>;

pub const PAGES: [(&str, Build); 14] = [
    ("/", cluster::now),
    ("/shares", cluster::shares),
    ("/jobs", jobs::search),
    ("/jobs/{id}", jobs::job),
    ("/me", own::account),
    ("/group", group::overview),
    ("/invoices/{invoice}", invoice::invoice),
    ("/invoices/{invoice}/lines/{line}", invoice::line),
    ("/waste", staff::waste),
    ("/waste/drafts/{draft}", staff::draft),
    ("/people", staff::people),
    ("/billing", staff::billing),
    ("/health", staff::health),
    ("/sql", staff::sql),
];

fn cookie(asked: &Asked, name: &str, value: &str, seconds: i64) -> String {
    format!(
        "{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{}",
        if asked.proof.is_https { "; Secure" } else { "" }
    )
}

/// Runs `act` for someone who is signed in, and turns a refusal into a page.
fn signed_in(asked: &Asked, act: impl FnOnce(&Visitor) -> Result<Answer, Refusal>) -> Option<Answer> {
    let visitor = asked.proof.visitor(&asked.service, &asked.app, None);
    Some(match visitor.as_ref().map(act) {
        Ok(Ok(answer)) => answer,
        Err(refusal) if refusal.status == StatusCode::UNAUTHORIZED => sign_in::form(asked, refusal.status),
        Ok(Err(refusal)) => page::refused(asked, visitor.as_ref().ok(), &refusal),
        Err(refusal) => page::refused(asked, None, refusal),
    })
}

/// The fields of a form, once it is sure that our own page sent it; and the page to go back to.
fn own_form(asked: &Asked, visitor: &Visitor) -> Result<(Pairs, String), Refusal> {
    let (ours, fields): (Pairs, Pairs) = pairs(&asked.body)?.into_iter().partition(|(name, _)| name.starts_with('_'));
    let given = |wanted: &str| ours.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str());
    if asked.proof.is_cross_site
        || visitor
            .form_key
            .as_deref()
            .is_some_and(|key| given("_key").map(credentials::hash) != Some(credentials::hash(key)))
    {
        return Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "that form did not come from this session's page, so nothing was changed",
            "load the page again",
        ));
    }
    let is_ours = |path: &&str| {
        path.starts_with('/')
            && !path.starts_with("//")
            && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
    };
    Ok((fields, given("_back").filter(is_ours).unwrap_or("/").to_owned()))
}

fn change(endpoint: &Endpoint, asked: &Asked, visitor: &Visitor) -> Result<Answer, Refusal> {
    let (fields, back) = own_form(asked, visitor)?;
    let given = [asked.named.clone(), pairs(asked.query.as_bytes())?, fields]
        .concat()
        .into_iter()
        .filter(|(_, value)| !value.is_empty());
    let given = Arguments::new(&asked.app, endpoint.parameters, given)?;
    let done = endpoint.rows(&asked.app, &visitor.caller, &given, &Paging::default())?;
    let notice = if done.notes.is_empty() { "Done.".to_owned() } else { done.notes.join(" ") };
    let notice = BASE64_URL_SAFE_NO_PAD.encode(&notice[..notice.floor_char_boundary(MAX_NOTICE_BYTES)]);
    Ok(Answer::redirect(&back).with("Set-Cookie", cookie(asked, NOTICE_COOKIE, &notice, 60)))
}

pub fn routes(routes: &mut web::ServiceConfig) {
    let assets = [
        ("/portal.css", "text/css; charset=utf-8", include_str!("../../../reports/portal/portal.css")),
        ("/icon.svg", "image/svg+xml", include_str!("../../../reports/portal/icon.svg")),
    ];
    for (path, kind, text) in assets {
        let asset = move || async move {
            actix_web::HttpResponse::from(Answer::new(StatusCode::OK, kind, text).with("Cache-Control", "max-age=600"))
        };
        routes.service(web::resource(path).get(asset));
    }
    for (path, build) in PAGES {
        let show = move |asked: &Asked, _: &mut Outlet| {
            signed_in(asked, |visitor| {
                let mut page = Page::new(asked, visitor)?;
                build(&mut page)?;
                Ok(page.finish(StatusCode::OK))
            })
        };
        routes.service(web::resource(path).route(route(Method::GET, show)));
    }
    for endpoint in ENDPOINTS.iter().filter(|endpoint| endpoint.shape == Shape::Change) {
        let act = |asked: &Asked, _: &mut Outlet| signed_in(asked, |visitor| change(endpoint, asked, visitor));
        routes.service(web::resource(format!("/do/{}", endpoint.path)).route(route(Method::POST, act)));
    }
    sign_in::routes(routes);
    let unknown = |asked: &Asked, _: &mut Outlet| {
        signed_in(asked, |_| Err(Refusal::new(StatusCode::NOT_FOUND, "there is no such page", "the menu has them all")))
    };
    routes.service(web::resource("/{rest:.*}").route(route(Method::GET, unknown)));
}
