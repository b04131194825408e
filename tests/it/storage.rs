//! Storage reports, and the notices that come of them.

use crate::support::{TestSite, cells, shared};

const REPQUOTA: &str = "\
*** Report for user quotas on device /dev/sdb1
Block grace time: 7days; Inode grace time: 7days
                        Block limits                File limits
User            used    soft    hard  grace    used  soft  hard  grace
----------------------------------------------------------------------
ana       +- 1153434 1048576 2097152  6days      12     0     0
bo        --    2048 1048576 2097152             95   100   120
cy        --    2048 1048576 2097152              5   100   120
";

#[test]
fn readings_are_kept_by_day_and_those_near_a_quota_are_told_once() {
    let mut site = TestSite::new();
    site.now = Some("2026-10-02T12:00:00Z".to_owned());
    site.write("before", REPQUOTA.replace("1153434", "1024"));
    site.run("ingest before --date 2026-10-01");
    site.load(REPQUOTA);
    assert_eq!(site.sql("SELECT bytes / 1024 FROM storage WHERE owner = 'ana' ORDER BY day"), ["1024", "1153434"]);
    assert_eq!(
        cells(&site, "notices", "user subject"),
        ["ana /dev/sdb1 is at 110 % of its quota of space", "bo /dev/sdb1 is at 95 % of its quota of files"]
    );
    assert!(site.json("notices").is_empty());
    let report = site.run("diskusage_report -u bo");
    assert_eq!(
        report.split_whitespace().collect::<Vec<_>>().join(" "),
        "Description Space # of files /dev/sdb1 (user bo) 2M/1G 95/100"
    );
    site.run("imports undo 2");
    assert_eq!(site.sql("SELECT count(*) FROM storage"), ["3"]);
}

#[test]
fn a_purge_notice_names_files_that_will_be_too_old_and_deletes_none() {
    let site = TestSite::new();
    let old = site.write("old file", "kept");
    site.write("ages", format!("ana 48 4 {}\nana 47 4 /scratch/young\nbo 3 4 /scratch/new\n", old.display()));
    assert_eq!(cells(&site, "notices --purge ages", "user"), ["ana"]);
    let body = cells(&site, "outbox", "body").remove(0);
    assert!(body.contains("old file") && !body.contains("young") && old.exists(), "{body}");
}

#[test]
#[ignore = "needs ../shared"]
fn real_quota_reports_load() {
    let expected: [(&str, usize, &str); 7] = [
        ("alliance-diskusage-gerudo.txt", 11, "/project,rrg-labpi01-ad,39936,76800,1316000,5000000"),
        ("alliance-diskusage-hyrule.txt", 11, "/project,def-labpi01,971,1000,791000,1005000"),
        ("diskusage-grex.txt", 2, "/project,def-professor,131,2147,992000,1000000"),
        ("lfs-grex.txt", 2, "/project/123456,123456,150,5000,208654,2000000"),
        ("mmrepquota-Y.txt", 3, "project,PZS1003,325,2048,6286,2000000"),
        ("quota-s-grex.txt", 1, "192.168.x.y:/,someuser,0,100,4953,500000"),
        ("xdmod-storage.json", 10, "/data,ibech,457,23283,796285,"),
    ];
    for (file, count, row) in expected {
        let site = TestSite::new();
        site.run(&format!("ingest {}", shared("samples/quota").join(file).display()));
        let rows =
            site.sql("SELECT filesystem, owner, bytes >> 30, bytes_quota >> 30, files, files_quota FROM storage");
        assert!(rows.len() == count && rows.contains(&row.to_owned()), "{file}: {rows:?}");
    }
}
