//! Who is behind an HTTP request, and whether they may make another.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use actix_web::HttpRequest;
use actix_web::http::StatusCode;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::Service;
use super::answer::Refusal;
use crate::app::App;
use crate::runner::messages::Identity;
use crate::site::credentials::{self, Kind};
use crate::site::{Caller, Power, Role, munge, read_text};

pub const SESSION_COOKIE: &str = "coreyear_session";
/// For each address: failed proofs, and requests for a link.
const STRANGERS_PER_MINUTE: u32 = 600;

/// Counts within each minute.
pub struct Rates(Mutex<(Instant, HashMap<String, u32>)>);

impl Default for Rates {
    fn default() -> Self {
        Self(Mutex::new((Instant::now(), HashMap::new())))
    }
}

impl Rates {
    fn add(&self, who: String, count: u32, most: u32) -> Result<(), Refusal> {
        let (since, counts) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if since.elapsed() >= Duration::from_secs(60) {
            (*since, *counts) = (Instant::now(), HashMap::new());
        }
        let so_far = counts.entry(who).or_default();
        *so_far = so_far.saturating_add(count);
        if *so_far <= most {
            Ok(())
        } else {
            Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, "too many requests", "wait a minute"))
        }
    }
}

/// What a request offers as proof, taken out of it so that another thread can look into it.
#[derive(Clone, Default)]
pub struct Proof {
    on_socket: Option<Identity>,
    peer: Option<IpAddr>,
    authorization: Option<String>,
    pub session: Option<String>,
    named_by_proxy: Option<String>,
    proxy_secret: Option<String>,
    /// The browser says that another site's page sent it.
    pub is_cross_site: bool,
    pub is_https: bool,
}

pub struct Visitor {
    pub caller: Caller,
    /// Where a browser gives the proof by itself, what a form must carry to show that our page sent it.
    pub form_key: Option<String>,
}

fn form_key(secret: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(credentials::hash(&format!("form {secret}")))
}

impl Visitor {
    fn of_system(app: &App, uid: u32, gid: u32) -> Self {
        Self { caller: app.with_role(Caller::new(uid, gid, Role::User)), form_key: None }
    }

    fn by_secret(app: &App, secret: &str, kinds: &[Kind], form_key: Option<String>) -> Result<Option<Self>, Refusal> {
        let db = app.site.db()?;
        let Some(found) = credentials::find(&db, secret, kinds, app.clock.now())? else { return Ok(None) };
        let caller = match found.kind {
            // Nodes go on reporting whatever becomes of the person who set them up.
            Kind::Collect => Some(Caller::named(&found.user, Role::Staff, Power::Collect)),
            kind => app.caller_named(&db, &found.user, kind.power())?,
        };
        Ok(caller.map(|caller| Self { caller, form_key }))
    }

    fn named_by_proxy(service: &Service, app: &App, user: &str) -> Result<Option<Self>, Refusal> {
        // An outside account that happens to be called root, or by the service's name, is not that user.
        let is_system =
            |caller: &Caller| caller.role == Role::Staff && !app.site.settings.access.staff.contains(&caller.user);
        let caller = app.caller_named(&app.site.db()?, user, Power::Change)?.filter(|caller| !is_system(caller));
        Ok(caller.map(|caller| Self { caller, form_key: Some(form_key(&format!("{} {user}", service.secret))) }))
    }
}

impl Proof {
    pub fn of(http: &HttpRequest, app: &App) -> Result<Self, Refusal> {
        let (settings, peer) = (&app.site.settings.server, http.peer_addr().map(|peer| peer.ip().to_canonical()));
        let (is_proxy, is_tls) = (peer.is_some_and(|peer| settings.is_proxy(peer)), http.app_config().secure());
        if !(is_tls || is_proxy || settings.allow_plain_http || peer.is_none_or(|peer| peer.is_loopback())) {
            let help = "set server.certificate and server.key, or name the proxy in server.proxies";
            return Err(Refusal::new(StatusCode::FORBIDDEN, "other machines are answered only over TLS", help));
        }
        // A header that is there twice may have one from the proxy and one from its client.
        let header = |name: &str| match http.headers().get_all(name).collect::<Vec<_>>().as_slice() {
            [only] => only.to_str().ok().map(str::to_owned).filter(|value| !value.is_empty()),
            _ => None,
        };
        Ok(Self {
            on_socket: http.conn_data::<Identity>().copied(),
            peer,
            authorization: header("authorization"),
            session: http.cookie(SESSION_COOKIE).map(|cookie| cookie.value().to_owned()),
            named_by_proxy: settings.user_header.as_deref().filter(|_| is_proxy).and_then(header),
            proxy_secret: header("x-proxy-secret"),
            is_cross_site: header("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none"),
            is_https: is_tls || settings.url.as_ref().is_some_and(|url| url.starts_with("https:")),
        })
    }

    pub fn is_on_socket(&self) -> bool {
        self.on_socket.is_some()
    }

    pub fn is_offered(&self) -> bool {
        self.on_socket.is_some() || self.authorization.is_some()
    }

    pub fn count_as_stranger(&self, service: &Service, count: u32) -> Result<(), Refusal> {
        service.rates.add(format!("address {:?}", self.peer), count, STRANGERS_PER_MINUTE)
    }

    fn by_proxy(&self, app: &App) -> crate::model::Result<Option<&str>> {
        let secret = app
            .site
            .settings
            .server
            .proxy_secret_file
            .as_ref()
            .map(|path| read_text(&app.site.directory.join(path)))
            .transpose()?;
        let holds = secret.is_none_or(|secret| {
            self.proxy_secret.as_deref().map(credentials::hash) == Some(credentials::hash(secret.trim()))
        });
        Ok(self.named_by_proxy.as_deref().filter(|_| holds))
    }

    /// `body` is what a MUNGE credential must have been made for; without one, MUNGE does not count.
    pub fn visitor(&self, service: &Service, app: &App, body: Option<&[u8]>) -> Result<Visitor, Refusal> {
        let settings = &app.site.settings.server;
        let scheme = self.authorization.as_deref().and_then(|header| header.split_once(' '));
        let offered = |name: &str| Some(scheme.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(name))?.1.trim());
        let visitor = match (offered("bearer"), offered("munge"), self.on_socket, self.by_proxy(app)?) {
            (Some(token), _, _, None) => Visitor::by_secret(app, token, Kind::TOKENS, None)?,
            (_, Some(credential), ..) => {
                self.count_as_stranger(service, 0)?;
                let body = body.filter(|_| settings.munge && credential.len() <= munge::MAX_CREDENTIAL_BYTES);
                let ids = body.and_then(|body| munge::decode(settings.munge_socket.as_deref(), credential, body));
                ids.map(|(uid, gid)| Visitor::of_system(app, uid, gid))
            }
            (_, _, Some(Identity { uid, gid }), _) => return Ok(Visitor::of_system(app, uid, gid)),
            (.., Some(user)) => Visitor::named_by_proxy(service, app, user)?,
            _ => match &self.session {
                Some(secret) => Visitor::by_secret(app, secret, &[Kind::Session], Some(form_key(secret)))?,
                None => None,
            },
        };
        let Some(visitor) = visitor else {
            self.count_as_stranger(service, 1)?;
            let help = "sign in, or send `Authorization: Bearer` with a token from `coreyear tokens create`";
            return Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "who you are is not proven: the token, session or credential is missing, wrong or over",
                help,
            ));
        };
        let who = if visitor.caller.power == Power::Collect {
            format!("node {:?}", self.peer)
        } else {
            format!("user {}", visitor.caller.user)
        };
        service.rates.add(who, 1, settings.requests_per_minute).map(|()| visitor)
    }
}
