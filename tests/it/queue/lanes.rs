//! The service works on few large answers at once.

use std::io::Read;
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

use super::service::Service;
use crate::support::TestSite;

#[test]
fn readers_who_stop_reading_hold_nobody_up() {
    let site = TestSite::new();
    site.load(site.run("demo --export - --jobs 15000"));
    let token = site.run("tokens create test");
    let mut serve = site.command("serve --listen 127.0.0.1:0");
    // With two threads, a lane has three places.
    serve.env("RAYON_NUM_THREADS", "2");
    let service = Service::through(site, serve);
    let log = service.read("serve.log");
    let port: String = log.split("127.0.0.1:").nth(1).unwrap().chars().take_while(char::is_ascii_digit).collect();

    let (began, have_begun) = mpsc::channel();
    let start_reader = |_| {
        let mut sacct = service.site.command("sacct -a -S 2000-01-01 -o ALL");
        sacct.env("COREYEAR_SERVER", format!("http://127.0.0.1:{port}")).env("COREYEAR_TOKEN", token.trim());
        let mut reader = sacct.stdout(Stdio::piped()).spawn().unwrap();
        let (mut output, began) = (reader.stdout.take().unwrap(), began.clone());
        // More than the heading, and the pipe is kept open.
        std::thread::spawn(move || began.send((output.read_exact(&mut [0; 50_000]).is_ok(), output)));
        reader
    };
    let readers: Vec<_> = (0..4).map(start_reader).collect();
    let begun: Vec<_> = readers.iter().map(|_| have_begun.recv_timeout(Duration::from_secs(120))).collect();
    for mut reader in readers {
        assert_eq!(reader.try_wait().unwrap(), None, "its answer should be unfinished");
        reader.kill().unwrap();
        reader.wait().unwrap();
    }
    assert!(begun.iter().all(|reader| matches!(reader, Ok((true, _)))));
}
