//! Signing in by a one-time link, and out. Opening a link changes nothing, since mail scanners open links.

use actix_web::http::{Method, StatusCode};
use actix_web::web;

use super::page::{self, Form, Sheet};
use super::{cookie, own_form, signed_in};
use crate::server::answer::{Answer, Outlet, Refusal};
use crate::server::api::pairs;
use crate::server::guard::SESSION_COOKIE;
use crate::server::http::{Asked, route};
use crate::site::credentials::{self, Kind};

pub fn form(asked: &Asked, status: StatusCode) -> Answer {
    let mut sheet = Sheet::titled("Sign in");
    sheet.text("Run `coreyear login` on the cluster, and open the link that it prints.");
    if asked.app.site.settings.mail.is_on() {
        sheet.forms([Form::post("/login", "Mail me a link").field("who", "Or give your username or address", "", "")]);
    }
    sheet.answer(status)
}

fn gone() -> Refusal {
    Refusal::new(StatusCode::UNAUTHORIZED, "that link has been used, or is too old", "run `coreyear login` for another")
}

fn mail_link(asked: &Asked) -> Result<Answer, Refusal> {
    asked.proof.count_as_stranger(&asked.service, 10)?;
    pairs(&asked.body)?
        .iter()
        .filter(|(name, _)| name == "who")
        .take(1)
        .try_for_each(|(_, who)| asked.app.mail_link(who.trim()))?;
    let mut sheet = Sheet::titled("Look in your mail");
    sheet.text("If we know you and have your address, a link is on its way. It works once, within 15 minutes.");
    Ok(sheet.answer(StatusCode::OK))
}

fn confirm(asked: &Asked) -> Result<Answer, Refusal> {
    asked.proof.count_as_stranger(&asked.service, 1)?;
    let link = credentials::find(&asked.app.site.db()?, &asked.named[0].1, &[Kind::Link], asked.app.clock.now())?
        .ok_or_else(gone)?;
    let mut sheet = Sheet::titled("Sign in");
    sheet.forms([Form::post(&asked.path, &format!("Continue as {}", link.user))]);
    Ok(sheet.answer(StatusCode::OK))
}

fn start_session(asked: &Asked) -> Result<Answer, Refusal> {
    asked.proof.count_as_stranger(&asked.service, 1)?;
    if asked.proof.is_cross_site {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "another site tried to sign you in", "open the link itself"));
    }
    let session = asked.app.sign_in(&asked.named[0].1)?.ok_or_else(gone)?;
    Ok(Answer::redirect("/")
        .with("Set-Cookie", cookie(asked, SESSION_COOKIE, &session, asked.app.site.settings.server.session_lasts.0)))
}

fn end_session(asked: &Asked, _: &mut Outlet) -> Option<Answer> {
    signed_in(asked, |visitor| {
        own_form(asked, visitor)?;
        let (db, now) = (asked.app.site.db()?, asked.app.clock.now());
        if let Some(session) =
            credentials::find(&db, asked.proof.session.as_deref().unwrap_or_default(), &[Kind::Session], now)?
        {
            credentials::revoke(&db, session.id, now)?;
        }
        Ok(Answer::redirect("/login").with("Set-Cookie", cookie(asked, SESSION_COOKIE, "", 0)))
    })
}

pub fn routes(routes: &mut web::ServiceConfig) {
    let open = |method, act: fn(&Asked) -> Result<Answer, Refusal>| {
        route(method, move |asked, _| Some(act(asked).unwrap_or_else(|refusal| page::refused(asked, None, &refusal))))
    };
    routes
        .service(
            web::resource("/login")
                .route(open(Method::GET, |asked| Ok(form(asked, StatusCode::OK))))
                .route(open(Method::POST, mail_link)),
        )
        .service(
            web::resource("/login/{link}").route(open(Method::GET, confirm)).route(open(Method::POST, start_session)),
        )
        .service(web::resource("/logout").route(route(Method::POST, end_session)));
}
