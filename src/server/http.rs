//! The routes. A caller is known only on the Unix socket, where the kernel vouches for them.

use std::any::Any;
use std::convert::Infallible;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix_web::dev::Extensions;
use actix_web::rt::net::UnixStream;
use actix_web::{HttpRequest, HttpResponse, HttpServer, web};
use bytes::Bytes;
use nix::unistd::Uid;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{self, error::TrySendError};

use crate::app::queue::{Queue, QueueRequest};
use crate::app::remote::{Line, MAX_REQUEST_BYTES, REQUEST_PATH};
use crate::app::{App, Request};
use crate::model::{Error, Result};
use crate::runner::messages::Identity;
use crate::site::{Caller, Role};

/// Further requests wait their turn.
static AT_ONCE: Semaphore = Semaphore::const_new(1_024);
/// How long a client may leave its answer unread.
const PATIENCE: Duration = Duration::from_secs(600);
const PATIENCE_WITH_LISTS: Duration = Duration::from_secs(30);

pub(super) fn serve(app: Arc<App>, unix: UnixListener, tcp: Option<TcpListener>) -> Result<()> {
    let shared = web::Data::from(app.clone());
    let routes = move || {
        actix_web::App::new()
            .app_data(shared.clone())
            .app_data(web::PayloadConfig::new(MAX_REQUEST_BYTES))
            .route("/healthz", web::get().to(health))
            .route(REQUEST_PATH, web::post().to(request))
    };
    Ok(actix_web::rt::System::new().block_on(async {
        let server = HttpServer::new(routes)
            .on_connect(identify)
            .workers(2)
            .shutdown_timeout(2)
            .client_request_timeout(Duration::from_secs(60));
        let server = tcp.into_iter().try_fold(server.listen_uds(unix)?, HttpServer::listen)?.run();
        let handle = server.handle();
        actix_web::rt::spawn(async move {
            while !app.queue.as_ref().is_ok_and(Queue::has_stopped) {
                actix_web::rt::time::sleep(Duration::from_secs(1)).await;
            }
            handle.stop(false).await;
        });
        server.await
    })?)
}

fn identify(connection: &dyn Any, extensions: &mut Extensions) {
    if let Some(peer) = connection.downcast_ref::<UnixStream>().and_then(|stream| stream.peer_cred().ok()) {
        extensions.insert(Identity { uid: peer.uid(), gid: peer.gid() });
    }
}

async fn health(app: web::Data<App>) -> HttpResponse {
    if app.queue.as_ref().is_ok_and(Queue::has_stopped) {
        return HttpResponse::ServiceUnavailable().body("the queue has stopped\n");
    }
    HttpResponse::Ok().body("ok\n")
}

fn caller(app: &App, Identity { uid, gid }: Identity) -> Caller {
    let caller = Caller::new(uid, gid, Role::User);
    let staff = uid == 0 || uid == Uid::effective().as_raw() || app.site.settings.access.staff.contains(&caller.user);
    Caller { role: if staff { Role::Staff } else { Role::User }, ..caller }
}

async fn request(app: web::Data<App>, http: HttpRequest, body: Bytes) -> HttpResponse {
    let Some(&identity) = http.conn_data::<Identity>() else {
        return HttpResponse::Unauthorized().body("requests are taken only on the Unix socket\n");
    };
    let (permit, (lines, mut waiting)) = (AT_ONCE.acquire().await, mpsc::channel(4));
    let request = serde_json::from_slice(&body);
    let is_submission = matches!(request, Ok(Request::Queue(QueueRequest::Submit { .. })));
    let answering = move || {
        answer(&app, identity, request, &lines);
        drop(permit);
    };
    // Submissions have the pool to themselves. Others may take long, or lower their thread's priority for good.
    if is_submission {
        actix_web::rt::task::spawn_blocking(answering);
    } else if std::thread::Builder::new().spawn(answering).is_err() {
        return HttpResponse::ServiceUnavailable().finish();
    }
    let stream = futures::stream::poll_fn(move |context| {
        waiting.poll_recv(context).map(|line| line.map(Ok::<Bytes, Infallible>))
    });
    let mut response = HttpResponse::Ok().content_type("application/x-ndjson").force_close().streaming(stream);
    response.head_mut().no_chunking(true);
    response
}

fn answer(app: &App, identity: Identity, request: serde_json::Result<Request>, lines: &mpsc::Sender<Bytes>) {
    let request = request.map_err(|error| {
        Error::input(
            format!("the service cannot read the request: {error}"),
            "check that it runs the same version as this command",
        )
    });
    let is_list = matches!(&request, Ok(Request::Queue(QueueRequest::List { filter, .. })) if filter.ids.is_empty());
    let send = |line: Line| -> Result<()> {
        let mut bytes = serde_json::to_vec(&line)?;
        bytes.push(b'\n');
        let (mut bytes, give_up) =
            (Bytes::from(bytes), Instant::now() + if is_list { PATIENCE_WITH_LISTS } else { PATIENCE });
        loop {
            match lines.try_send(bytes) {
                Ok(()) => return Ok(()),
                Err(TrySendError::Full(unsent)) if Instant::now() < give_up => bytes = unsent,
                Err(_) => return Err(std::io::Error::from(std::io::ErrorKind::BrokenPipe).into()),
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    };
    let outcome =
        request.and_then(|request| app.handle(&caller(app, identity), request, &mut |reply| send(Line::Reply(reply))));
    if !outcome.as_ref().is_err_and(Error::is_closed_pipe) {
        let _ = send(outcome.map_or_else(|error| Line::Failed(error.into()), |()| Line::Done));
    }
}
