//! Data directories of other formats.

use std::io::Read;

use crate::support::{TestSite, maple, project};

pub fn of_format_1() -> TestSite {
    let (mut site, source) = (TestSite::bare(), project("tests/data/format-1/data"));
    for entry in walkdir::WalkDir::new(&source).into_iter().map(Result::unwrap) {
        let target = site.data().join(entry.path().strip_prefix(&source).unwrap());
        if entry.file_type().is_dir() {
            std::fs::create_dir(target).unwrap();
        } else if entry.file_name() == "coreyear.db.gz" {
            let mut bytes = Vec::new();
            flate2::read::GzDecoder::new(std::fs::File::open(entry.path()).unwrap()).read_to_end(&mut bytes).unwrap();
            std::fs::write(target.with_extension(""), bytes).unwrap();
        } else {
            std::fs::copy(entry.path(), target).unwrap();
        }
    }
    site.now = Some("2027-02-02T00:00:00Z".to_owned());
    site
}

#[test]
fn format_1_opens_whole() {
    let (old, mut fresh) = (of_format_1(), TestSite::maple());
    fresh.run(&format!("ingest {}", maple("all.psv.gz")));
    fresh.now = old.now.clone();
    assert_eq!(old.sql("SELECT count(*), (SELECT count(*) FROM step_records) AS steps FROM job_records"), ["71,137"]);
    assert_eq!(old.contents(), fresh.contents());
    assert_eq!(old.run("sshare -a -l"), fresh.run("sshare -a -l"));
    for (command, listed) in [("invoice", "invoices.csv"), ("members", "members.csv")] {
        let listed = std::fs::read_to_string(project("tests/data/format-1").join(listed)).unwrap();
        assert_eq!(old.run(&format!("{command} list --output csv")), listed);
    }
    old.run("check");
    old.run("imports undo 1");
    assert_eq!(old.contents(), [""; 0]);
}
