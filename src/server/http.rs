//! The listeners and the routes.

use std::any::Any;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use actix_web::dev::Extensions;
use actix_web::http::StatusCode;
use actix_web::middleware::DefaultHeaders;
use actix_web::rt::net::UnixStream;
use actix_web::rt::signal::unix::{SignalKind, signal};
use actix_web::{HttpRequest, HttpResponse, HttpServer, web};
use bytes::Bytes;
use tokio::sync::Semaphore;

use super::answer::{Answer, Outlet, Refusal, on_thread};
use super::guard::Proof;
use super::lanes::{self, COMMANDS, PAGES, QUERIES};
use super::{Service, api, portal};
use crate::app::queue::QueueRequest;
use crate::app::remote::{Line, MAX_REQUEST_BYTES, REQUEST_PATH};
use crate::app::{App, Request};
use crate::model::{Error, Result};
use crate::runner::messages::Identity;
use crate::site::priority;

/// The KiB of requests that are still arriving from callers who are not yet known.
static ARRIVING: Semaphore = Semaphore::const_new(128 << 10);
const MAX_FORM_BYTES: usize = 8 << 20;
const ARRIVES_WITHIN: Duration = Duration::from_secs(30);
/// How long a command may leave its answer unread, unless that is a list of the queue.
const PATIENCE: Duration = Duration::from_secs(600);
const CONTENT_POLICY: &str =
    "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// A request to the API or the portal, for a thread to answer.
pub struct Asked {
    pub service: Arc<Service>,
    pub app: Arc<App>,
    pub proof: Proof,
    pub path: String,
    pub query: String,
    /// From the path.
    pub named: Vec<(String, String)>,
    pub notice: Option<String>,
    pub wants_csv: bool,
    pub body: Bytes,
}

async fn body_of(http: &HttpRequest, proof: &Proof, payload: web::Payload, most: usize) -> Result<Bytes, Refusal> {
    let too_long = || {
        Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the request is over {} MiB", most >> 20),
            "send less at a time",
        )
    };
    let stated = http.headers().get("content-length").and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    let length = stated.unwrap_or(if http.headers().contains_key("transfer-encoding") { most } else { 0 });
    if length > most {
        return Err(too_long());
    }
    let arrival = async {
        let _room = ARRIVING.acquire_many(if proof.is_on_socket() { 0 } else { (length >> 10) as u32 }).await;
        payload.to_bytes_limited(most).await
    };
    match actix_web::rt::time::timeout(ARRIVES_WITHIN, arrival).await {
        Ok(Ok(Ok(body))) => Ok(body),
        Ok(Err(_)) => Err(too_long()),
        _ => Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "the request did not arrive whole", "try again")),
    }
}

type Answering = dyn Fn(&Asked, &mut Outlet) -> Option<Answer> + Send + Sync;

pub fn route(
    method: actix_web::http::Method,
    answering: impl Fn(&Asked, &mut Outlet) -> Option<Answer> + Send + Sync + 'static,
) -> actix_web::Route {
    let answering: Arc<Answering> = Arc::new(answering);
    web::method(method).to(move |service: web::Data<Service>, http: HttpRequest, payload: web::Payload| {
        let answering = answering.clone();
        async move {
            let (service, path) = (service.into_inner(), http.path().to_owned());
            let (app, lane) = (service.app(), if path.ends_with("/sql") { &QUERIES } else { &*PAGES });
            let proof = Proof::of(&http, &app)?;
            let body = body_of(&http, &proof, payload, MAX_FORM_BYTES).await?;
            // The router leaves `%`, `/` and `+` encoded.
            let decoded = |(name, value): (&str, &str)| {
                (name.to_owned(), value.replace("%2F", "/").replace("%2B", "+").replace("%25", "%"))
            };
            let named = http.match_info().iter().map(decoded).collect();
            let notice = http.cookie(portal::NOTICE_COOKIE).map(|cookie| cookie.value().to_owned());
            let wants_csv = http.headers().get("accept").is_some_and(|kinds| kinds.as_bytes().starts_with(b"text/csv"));
            let asked = Asked {
                service,
                app,
                proof,
                path,
                query: http.query_string().to_owned(),
                named,
                notice,
                wants_csv,
                body,
            };
            let turn = lane.acquire().await.ok();
            Ok::<_, Refusal>(
                on_thread(None, false, move |outlet| {
                    outlet.turn = turn;
                    priority::lower(0, priority::QUERY);
                    answering(&asked, outlet)
                })
                .await,
            )
        }
    })
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.problem)
    }
}

impl actix_web::ResponseError for Refusal {
    fn error_response(&self) -> HttpResponse {
        self.as_json().into()
    }
}

pub(super) fn serve(
    service: Arc<Service>,
    unix: UnixListener,
    tcp: Option<(TcpListener, Option<rustls::ServerConfig>)>,
    ready: impl FnOnce(),
) -> Result<()> {
    let shared = web::Data::from(service.clone());
    let routes = move || {
        let headers = [
            ("Content-Security-Policy", CONTENT_POLICY),
            ("X-Content-Type-Options", "nosniff"),
            ("Referrer-Policy", "same-origin"),
            ("Cache-Control", "no-store"),
        ];
        actix_web::App::new()
            .wrap(headers.into_iter().fold(DefaultHeaders::new(), DefaultHeaders::add))
            .app_data(shared.clone())
            .service(web::resource(REQUEST_PATH).post(command))
            .service(web::resource("/healthz").get(health).head(health))
            .service(
                web::resource("/metrics")
                    .route(route(actix_web::http::Method::GET, |asked, _| Some(metrics(&asked.app)))),
            )
            .configure(api::routes)
            .configure(portal::routes)
    };
    Ok(actix_web::rt::System::new().block_on(async {
        let server = HttpServer::new(routes)
            .on_connect(identify)
            .workers(2)
            .shutdown_timeout(2)
            .client_request_timeout(Duration::from_secs(60))
            .disable_signals();
        let server = match (server.listen_uds(unix)?, tcp) {
            (server, Some((listener, Some(tls)))) => server.listen_rustls_0_23(listener, tls)?,
            (server, Some((listener, None))) => server.listen(listener)?,
            (server, None) => server,
        };
        let server = server.run();
        let (handle, mut hangups) = (server.handle(), signal(SignalKind::hangup())?);
        let (mut interrupts, mut terminations) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        ready();
        actix_web::rt::spawn(async move {
            while !service.app().queue.as_ref().is_ok_and(|queue| queue.has_stopped()) {
                tokio::select! {
                    _ = hangups.recv() => {
                        let service = service.clone();
                        let _ = web::block(move || service.reload()).await;
                    }
                    _ = interrupts.recv() => break,
                    _ = terminations.recv() => break,
                    () = actix_web::rt::time::sleep(Duration::from_secs(1)) => {}
                }
            }
            handle.stop(true).await;
        });
        server.await
    })?)
}

fn identify(connection: &dyn Any, extensions: &mut Extensions) {
    if let Some(peer) = connection.downcast_ref::<UnixStream>().and_then(|stream| stream.peer_cred().ok()) {
        extensions.insert(Identity { uid: peer.uid(), gid: peer.gid() });
    }
}

/// The first line is `ok`, and the rest say how old the data is.
async fn health(service: web::Data<Service>) -> HttpResponse {
    static CHECKS: Semaphore = Semaphore::const_new(2);
    let check = move |_: &mut Outlet| {
        let app = service.app();
        let (status, text) = match app.gauges() {
            _ if app.queue.as_ref().is_ok_and(|queue| queue.has_stopped()) => {
                (StatusCode::SERVICE_UNAVAILABLE, "the queue has stopped\n".to_owned())
            }
            Ok(gauges) => {
                let ages = gauges.iter().filter(|gauge| gauge.name.ends_with("_age_seconds"));
                (
                    StatusCode::OK,
                    ages.fold("ok\n".to_owned(), |text, gauge| text + &format!("{} {}\n", gauge.name, gauge.value)),
                )
            }
            Err(error) => (StatusCode::SERVICE_UNAVAILABLE, Refusal::from(error).problem + "\n"),
        };
        Some(Answer::new(status, "text/plain; charset=utf-8", text))
    };
    on_thread(CHECKS.acquire().await.ok(), false, check).await
}

fn metrics(app: &App) -> Answer {
    let text = |gauge: &crate::app::Gauge| {
        let name = format!("coreyear_{}", gauge.name);
        format!("# HELP {name} {}.\n# TYPE {name} gauge\n{name} {}\n", gauge.help, gauge.value)
    };
    match app.gauges() {
        Ok(gauges) => Answer::new(
            StatusCode::OK,
            "text/plain; version=0.0.4; charset=utf-8",
            gauges.iter().map(text).collect::<String>(),
        ),
        Err(error) => Refusal::from(error).as_json(),
    }
}

/// Our own commands' way in. A browser's session does not count here.
async fn command(
    service: web::Data<Service>,
    http: HttpRequest,
    payload: web::Payload,
) -> Result<HttpResponse, Refusal> {
    let app = service.app();
    let proof = Proof::of(&http, &app)?;
    let body = body_of(&http, &proof, payload, if proof.is_offered() { MAX_REQUEST_BYTES } else { 1 << 20 }).await?;
    // A stranger's request is not even parsed.
    let known = proof.is_on_socket().then(|| serde_json::from_slice::<Request>(&body));
    let (is_submission, is_on_socket) =
        (matches!(known, Some(Ok(Request::Queue(QueueRequest::Submit { .. })))), proof.is_on_socket());
    let answer = move |outlet: &mut Outlet| {
        let caller = match proof.visitor(&service, &app, Some(&body)) {
            Ok(visitor) if visitor.form_key.is_none() => visitor.caller,
            Ok(_) => {
                return Some(
                    Refusal::new(StatusCode::UNAUTHORIZED, "a browser's session does not count here", "use a token")
                        .as_json(),
                );
            }
            Err(refusal) => return Some(refusal.as_json()),
        };
        let help = "check that it runs the same version as this command";
        let request = known.unwrap_or_else(|| serde_json::from_slice(&body));
        let request =
            request.map_err(|error| Error::input(format!("the service cannot read the request: {error}"), help));
        let lane = request.as_ref().ok().and_then(lanes::of_command);
        outlet.turn = lane.and_then(|lane| futures::executor::block_on(lane.acquire()).ok());
        let mut pipe = outlet.stream(Answer::new(StatusCode::OK, "application/x-ndjson", ""));
        if !matches!(&request, Ok(Request::Queue(QueueRequest::List { filter, .. })) if filter.ids.is_empty()) {
            pipe.patience = PATIENCE;
        }
        let send = |line: Line| -> Result<()> {
            let mut bytes = serde_json::to_vec(&line)?;
            bytes.push(b'\n');
            Ok(pipe.send(bytes)?)
        };
        let outcome = request.and_then(|request| app.handle(&caller, request, &mut |reply| send(Line::Reply(reply))));
        if !outcome.as_ref().is_err_and(Error::is_closed_pipe) {
            let _ = send(outcome.map_or_else(|error| Line::Failed(error.into()), |()| Line::Done));
        }
        None
    };
    let mut response = on_thread(COMMANDS.acquire().await.ok(), is_submission, answer).await;
    if is_on_socket {
        response.head_mut().set_connection_type(actix_web::http::ConnectionType::Close);
        response.head_mut().no_chunking(true);
    }
    Ok(response)
}
