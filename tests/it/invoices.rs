//! Invoices, from the roster and the jobs to the ledger.

use std::collections::BTreeMap;

use fastrand::Rng;
use rust_decimal::Decimal;

use crate::support::{TestSite, cells};

const ROSTER: &str = "\
username,name,category,pi,opened,share,funding_code
oak,Sample Ôak-Łuczyńska,Faculty,,2019-03-10,,FC-1
elm,=Sample <b>Elm</b>,Faculty,,2020-01-01,,
wren,Sample Wren,PhD student,oak,2024-09-01,,
lark,Sample Lark,Undergraduate,oak,2025-09-01,,
kite,Sample Kite,Post-doc,oak,2025-09-01,50,
kite,,,elm,,50,
rook,Sample Rook,Graduate,elm,2022-09-01,,
";

fn billing_site(more_settings: &str) -> TestSite {
    let mut site = TestSite::init("--preset utsc-psych --timezone UTC");
    site.edit_settings(|text| text.replace("# start = ", "start = ").replace("payment_terms = \"\"", more_settings));
    on(&mut site, "2026-09-03");
    site.write("roster.csv", ROSTER);
    site.run("members import roster.csv");
    site
}

fn on(site: &mut TestSite, day: &str) {
    site.now = Some(format!("{day}T12:00:00Z"));
}

fn draft_of(site: &TestSite, pi: &str) -> String {
    cells(site, &format!("invoice list --pi {pi}"), "invoice").pop().unwrap()
}

fn approve_and_issue(site: &TestSite) -> Vec<String> {
    for draft in cells(site, "invoice list", "invoice status").iter().filter_map(|row| row.strip_suffix(" draft")) {
        site.run(&format!("invoice approve {draft} --on-paper signed"));
    }
    cells(site, "invoice issue", "invoice pi total")
}

#[test]
fn a_year_at_utsc_psych_from_the_september_roster_to_the_last_credit_note() {
    let mut site = billing_site("");
    // Oak: 300 + 300 + 75 + half of 300. Elm: 300 + half of 300 + 300.
    assert_eq!(cells(&site, "invoice draft", "pi total"), ["elm 750.00", "oak 825.00"]);
    assert_eq!(cells(&site, "notices", "user"), ["elm", "oak"]);
    assert!(cells(&site, "notices", "user").is_empty());
    let (elm, oak) = (draft_of(&site, "elm"), draft_of(&site, "oak"));
    assert!(site.fails(&format!("invoice issue {oak}"), 1).contains("is a draft, so"));
    assert_eq!(cells(&site, &format!("invoice drop {elm} rook"), "pi total"), ["elm 450.00"]);
    site.run(&format!("invoice query {oak} 2 'Has Lark not left?'"));
    site.fails(&format!("invoice approve {oak} --on-paper signed"), 1);
    site.run(&format!("invoice answer {oak} 2 'No, she is enrolled.'"));

    on(&mut site, "2026-09-12");
    assert!(cells(&site, "notices", "subject").iter().all(|subject| subject.starts_with("Reminder")));
    assert_eq!(
        site.json("outbox").iter().filter(|mail| mail["subject"].as_str().unwrap().starts_with("Reminder")).count(),
        2
    );
    assert_eq!(approve_and_issue(&site), ["INV-000001 elm 450.00", "INV-000002 oak 825.00"]);
    assert!(site.json("invoice draft").is_empty());
    site.run("invoice export INV-000002 --format html");
    let as_issued = std::fs::read(site.scratch.path().join("INV-000002.html")).unwrap();

    on(&mut site, "2026-10-20");
    assert_eq!(cells(&site, "invoice pay INV-000002 --amount 500", "status balance"), ["part paid 325.00"]);
    assert_eq!(cells(&site, "invoice pay INV-000001", "status"), ["paid"]);
    site.fails("invoice pay INV-000002 --amount 325.01", 1);
    assert_eq!(cells(&site, "invoice overdue", "invoice balance"), ["INV-000002 325.00"]);

    // Eight months of 300 for the newcomer, and Lark's fee goes from 75 to 225.
    on(&mut site, "2027-01-20");
    site.run("members add tern --category graduate --pi oak --opened 2027-01-15");
    site.run("members set lark --category graduate --from 2027-01-01");
    site.run("members set oak --name 'Sample Renamed'");
    site.run("invoice draft");
    assert_eq!(approve_and_issue(&site), ["INV-000003 oak 350.00"]);
    assert_eq!(cells(&site, "invoice show INV-000003", "amount"), ["150.00", "200.00"]);
    assert_eq!(cells(&site, "invoice trace INV-000003 1", "what amount"), ["undergraduate 25", "graduate 200"]);

    on(&mut site, "2027-08-30");
    site.run("fees waive wren --year 2026 --percent 50 --reason 'on leave'");
    assert_eq!(approve_and_issue(&site), ["CN-000001 oak -150.00"]);
    site.run("invoice credit INV-000003 --reason goodwill");
    assert_eq!(approve_and_issue(&site), ["CN-000002 oak -350.00"]);
    assert!(site.json("invoice draft --month 2026-09 --through 2027-08").is_empty());
    assert_eq!(cells(&site, "invoice list --pi oak", "status"), ["part paid", "credited", "issued", "issued"]);
    assert_eq!(cells(&site, "invoice statement oak", "balance"), ["825.00", "325.00", "675.00", "525.00", "175.00"]);
    site.run("invoice export INV-000002 --format html");
    assert_eq!(std::fs::read(site.scratch.path().join("INV-000002.html")).unwrap(), as_issued);
    assert!(site.run("audit --output csv").contains("on leave"));
    site.run("check");
}

const RATES: &str = r#"
tax_percent = "13"
[[billing.rate]]
per = "core-hour"
price = "0.10"
free = "10"
[[billing.rate]]
per = "core-hour"
price = "0.50"
partition = "gpu"
from = "2026-10-02"
[[billing.rate]]
per = "gpu-hour"
price = "2"
gpu_model = "a40"
[[billing.rate]]
per = "tb-month"
price = "30"
"#;

const JOBS: &str = "JobID|User|Account|Partition|NodeList|State|Start|End|AllocTRES\n";

fn use_charges(site: &TestSite) -> Vec<String> {
    let mut rows = cells(site, "invoice charges", "month pi amount description");
    rows.retain(|row| !row.contains("Account fee"));
    rows.iter().map(|row| row.split(' ').take(3).collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn use_is_split_at_month_ends_and_changes_of_rate_and_node_failures_are_free() {
    let mut site = billing_site(RATES);
    on(&mut site, "2026-10-31");
    site.load(format!(
        "{JOBS}1|wren|lab|cpu|debug1|COMPLETED|2026-08-31T00:00:00|2026-09-02T00:00:00|cpu=10\n\
         2|wren|lab|gpu|debug1|COMPLETED|2026-09-30T12:00:00|2026-10-02T12:00:00|cpu=2,gres/gpu=1,gres/gpu:a40=1\n\
         3|wren|lab|cpu|debug1|NODE_FAIL|2026-09-05T00:00:00|2026-09-06T00:00:00|cpu=10\n\
         4|nobody|lab|cpu|debug1|COMPLETED|2026-09-05T00:00:00|2026-09-06T00:00:00|cpu=10\n"
    ));
    site.load("date,group,filesystem,bytes\n2026-09-16,def-elm,/project,2T\n2026-10-01,def-elm,/project,0\n");
    let expected = [
        // 240 core-hours after the start of billing and 24 more, less 10 free.
        "2026-09 oak 25.40",
        "2026-09 unassigned 23.00",
        // Twelve hours of a card, and half a month of 2 TB.
        "2026-09 oak 24.00",
        "2026-09 elm 30.00",
        // 48 core-hours less 10 at the old rate, 24 at the new, and 36 hours of a card.
        "2026-10 oak 3.80",
        "2026-10 oak 12.00",
        "2026-10 oak 72.00",
        "2026-10 elm 0.00",
    ];
    assert_eq!(use_charges(&site), expected);
    site.run("invoice draft --month 2026-09");
    // 825 in fees and 49.40 of use, with 13 % on top.
    assert_eq!(cells(&site, "invoice list --pi oak", "subtotal tax total"), ["874.40 113.67 988.07"]);
    let trace = format!("invoice trace {} 5", draft_of(&site, "oak"));
    assert_eq!(cells(&site, &trace, "job_id quantity"), ["1 240", "2 24"]);
}

#[test]
fn invoices_less_credits_equal_the_sum_over_the_jobs_in_whatever_order_they_arrive() {
    let mut credit_notes = 0;
    for seed in 0..3 {
        let (mut rng, mut site) = (
            Rng::with_seed(seed),
            billing_site("tax_percent = \"13\"\n[[billing.rate]]\nper = \"core-hour\"\nprice = \"0.07\""),
        );
        let mut expected = BTreeMap::from([("elm", Decimal::from(750)), ("oak", Decimal::from(825))]);
        let mut dumps = vec![JOBS.to_owned(); 4];
        for id in 1..40 {
            let ((user, pi), cpus, hours) =
                ([("wren", "oak"), ("rook", "elm")][rng.usize(..2)], rng.i64(1..9), rng.i64(1..200));
            let start = 1_788_220_800 + 3_600 * rng.i64(0..1_800);
            let row = |state: &str, end: &str, elapsed: i64| {
                format!("{id}|{user}|lab|cpu|debug1|{state}|{start}|{end}|cpu={cpus}|{elapsed}\n")
            };
            // Each job is also seen running, and billed for that, before or after its end is known.
            let state = if rng.u8(..4) == 0 { "NODE_FAIL" } else { "COMPLETED" };
            dumps[rng.usize(..4)] += &row("RUNNING", "Unknown", 3_600 * rng.i64(1..=hours));
            dumps[rng.usize(..4)] += &row(state, &(start + 3_600 * hours).to_string(), 3_600 * hours);
            *expected.get_mut(pi).unwrap() += Decimal::new(if state == "COMPLETED" { 7 * cpus * hours } else { 0 }, 2);
        }
        for (dump, day) in dumps.iter().zip(["2026-12-01", "2026-12-02", "2027-01-01", "2027-02-01"]) {
            on(&mut site, day);
            site.load(dump.replacen("AllocTRES", "AllocTRES|ElapsedRaw", 1));
            site.run("invoice draft");
            approve_and_issue(&site);
        }
        let mut billed = BTreeMap::<&str, Decimal>::new();
        let listed = site.json("invoice list");
        for invoice in &listed {
            *billed.entry(invoice["pi"].as_str().unwrap()).or_default() +=
                invoice["subtotal"].as_str().unwrap().parse::<Decimal>().unwrap();
        }
        assert_eq!(billed, expected, "seed {seed}");
        credit_notes += listed.iter().filter(|invoice| invoice["kind"] == "credit note").count();
        site.run("check");
    }
    assert!(credit_notes > 0);
}

#[test]
fn names_stay_text_in_the_page_and_the_journal() {
    let site = billing_site("");
    site.run("invoice draft");
    approve_and_issue(&site);
    site.run("invoice export --month 2026-09 --format html");
    let page = std::fs::read_to_string(site.scratch.path().join("INV-000001.html")).unwrap();
    assert!(page.contains("=Sample &lt;b&gt;Elm") && !page.contains("<b>Elm"));
    let journal = site.run("invoice journal --output csv");
    assert!(journal.contains(",'=Sample <b>Elm") && journal.contains("Sample Ôak-Łuczyńska,FC-1"), "{journal}");
}

#[test]
#[ignore = "needs pdftotext"]
fn the_pdf_has_accented_names_and_the_total() {
    let site = billing_site("");
    site.run("invoice draft");
    approve_and_issue(&site);
    site.run("invoice export INV-000002");
    let read =
        std::process::Command::new("pdftotext").arg(site.scratch.path().join("INV-000002.pdf")).arg("-").output();
    let text = String::from_utf8(read.unwrap().stdout).unwrap();
    assert!(["Sample Ôak-Łuczyńska", "INV-000002", "FC-1", "825.00"].iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn check_finds_a_ledger_that_does_not_balance() {
    let site = billing_site("");
    site.run("invoice draft");
    approve_and_issue(&site);
    let db = coreyear::site::Site::open(&site.data()).unwrap().db().unwrap();
    assert!(db.execute("UPDATE invoices SET subtotal = 1", []).is_err());
    db.execute("INSERT INTO ledger VALUES (1, '2026-09-03', 1, 'tax', 1, '')", []).unwrap();
    assert!(site.fails("check", 1).contains("ledger entry 1 does not balance"));
}

#[test]
fn a_restored_directory_gives_out_no_number_twice() {
    let site = billing_site("");
    site.run("invoice draft");
    site.run("backup copy");
    approve_and_issue(&site);
    std::fs::remove_dir_all(site.data()).unwrap();
    site.run("restore copy");
    assert!(site.fails("invoice issue", 1).contains("paused"));
    site.run("restore --confirm --last-invoice 2");
    assert_eq!(approve_and_issue(&site), ["INV-000003 elm 750.00", "INV-000004 oak 825.00"]);
    site.run("check");
}

#[test]
fn a_pi_reaches_only_their_own_invoices() {
    use coreyear::app::{App, InvoiceRequest, Request};
    use coreyear::site::{Caller, Role, Site};
    let site = billing_site("");
    site.run("invoice draft");
    let app = App::new(Site::open(&site.data()).unwrap(), coreyear::model::clock::Clock::System);
    let oak = Caller {
        uid: 4_000,
        gid: 4_000,
        user: "oak".to_owned(),
        role: Role::User,
        power: coreyear::site::Power::Login,
    };
    let may = |request| app.handle(&oak, Request::Invoice(request), &mut |_| Ok(())).is_ok();
    let approve = |pi| InvoiceRequest::Approve { invoices: vec![draft_of(&site, pi)], on_paper: Some("x".to_owned()) };
    assert!(!may(InvoiceRequest::Show { invoice: draft_of(&site, "elm") }) && !may(approve("elm")));
    assert!(!may(InvoiceRequest::Statement { pi: Some("elm".to_owned()) }));
    assert!(may(approve("oak")) && !may(InvoiceRequest::Issue { invoices: Vec::new(), reprice: false }));
    assert_eq!(cells(&site, "invoice list", "pi status"), ["elm draft", "oak approved"]);
}

#[test]
fn next_septembers_prices_and_roster_leave_the_last_year_as_it_was_billed() {
    let mut site = billing_site(
        "[[billing.rate]]\nper = \"core-hour\"\nprice = \"1\"\n[[billing.rate]]\nper = \"tb-month\"\nprice = \"10\"",
    );
    site.load(format!("{JOBS}1|wren|lab|cpu|debug1|COMPLETED|2026-09-01T00:00:00|2026-09-02T00:00:00|cpu=1\n"));
    site.load("date,user,filesystem,bytes\n2026-09-01,wren,/home,1T\n2026-10-01,wren,/home,0\n");
    site.run("invoice draft");
    assert_eq!(approve_and_issue(&site), ["INV-000001 elm 750.00", "INV-000002 oak 859.00"]);
    assert!(cells(&site, "outbox", "subject").contains(&"Invoice INV-000002: CAD 859.00".to_owned()));
    on(&mut site, "2027-09-05");
    site.edit_settings(|text| text.replace("\"300.00\"", "\"400.00\""));
    site.write(
        "next.csv",
        "username,category,pi,start date,account\nnew,Graduate,oak,,\nwren,Post-doc,,2027-09-01,\nelm,,,,lab\n",
    );
    site.run("members import next.csv");
    site.run("members set rook --pi oak --from 2027-08-15");
    site.load("date,group,filesystem,bytes\n2027-09-01,def-elm,/home,0\n");
    // Elm: 400 and half of 400. Oak: three members and herself at 400, half of 400, and 75.
    assert_eq!(cells(&site, "invoice draft", "kind pi total"), ["invoice elm 600.00", "invoice oak 1875.00"]);
}

#[test]
fn a_draft_that_now_asks_too_much_is_not_issued_and_a_drop_can_be_taken_back() {
    let site = billing_site("");
    site.run("invoice draft");
    let oak = draft_of(&site, "oak");
    site.run(&format!("invoice drop {oak} lark"));
    assert_eq!(cells(&site, "fees waive lark --year 2026 --percent 0 --reason mistake", "total"), ["825.00"]);
    site.run("members set wren --closed 2026-08-31");
    assert_eq!(approve_and_issue(&site), ["INV-000001 elm 750.00"]);
    assert!(site.fails(&format!("invoice issue {oak}"), 1).contains("out of date"));
    site.run("invoice draft");
    assert_eq!(approve_and_issue(&site), ["INV-000002 oak 525.00"]);
    site.fails("invoice pay INV-000002 --date 2062-01-01", 1);
    site.run("invoice pay INV-000002 --amount 10 --reference cheque");
    site.fails("invoice pay INV-000002 --amount 10 --reference cheque", 1);
}

#[test]
fn a_price_reaches_back_into_invoiced_days_only_when_staff_say_so() {
    const RATE: &str = "[[billing.rate]]\nper = \"core-hour\"\nprice = \"1\"";
    let mut site = billing_site(RATE);
    let day_on_ten_cores = |id: u32, month: u32| {
        format!(
            "{JOBS}{id}|wren|lab|cpu|debug1|COMPLETED|2026-{month:02}-10T00:00:00|2026-{month:02}-11T00:00:00|cpu=10\n"
        )
    };
    on(&mut site, "2026-10-02");
    site.load(day_on_ten_cores(1, 9));
    site.run("invoice draft --month 2026-09");
    // 825 in fees, and 240 core-hours at 1.
    assert_eq!(approve_and_issue(&site), ["INV-000001 elm 750.00", "INV-000002 oak 1065.00"]);

    // Meant for October, the edit would charge 240 more for September too.
    on(&mut site, "2026-11-02");
    site.load(day_on_ten_cores(2, 10));
    site.edit_settings(|text| text.replace("price = \"1\"", "price = \"2\""));
    assert!(site.fails("invoice draft --month 2026-10", 0).contains("--reprice"));
    assert_eq!(
        cells(&site, &format!("invoice approve {} --on-paper signed", draft_of(&site, "oak")), "total"),
        ["720.00"]
    );
    assert!(site.fails("invoice issue", 1).contains("from 2026-09-01"));
    site.edit_settings(|text| text.replace("price = \"2\"", &format!("price = \"2\"\nfrom = \"2026-10-01\"\n{RATE}")));
    site.run("invoice draft --month 2026-10");
    assert_eq!(approve_and_issue(&site), ["INV-000003 oak 480.00"]);

    // October's price was a mistake: 240 hours at 0.50 less.
    site.edit_settings(|text| text.replace("price = \"2\"", "price = \"1.50\""));
    site.run("invoice draft");
    assert!(site.fails("invoice issue", 1).contains("from 2026-10-01"));
    assert_eq!(cells(&site, "invoice issue --reprice", "invoice total"), ["CN-000001 -120.00"]);
    assert!(site.json("invoice issue").is_empty());
}

#[test]
fn a_rate_that_has_never_applied_is_named() {
    let mut site = TestSite::new();
    site.now = Some("2025-04-01T00:00:00Z".to_owned());
    let rate = |partition| format!("[[billing.rate]]\nper = 'core-hour'\nprice = '1'\npartition = '{partition}'\n");
    site.edit_settings(|text| {
        text.replace("# start = \"2026-09-01\"", "start = \"2025-01-01\"") + &rate("cpu") + &rate("gpuu")
    });
    let job = |id, partition| format!("{id}|ua|def-pa|{partition}|2025-03-03T08:00:00|2025-03-03T09:00:00|2\n");
    site.load(format!("JobID|User|Account|Partition|Start|End|NCPUS\n{}{}", job(1, "cpu"), job(2, "gpu")));
    for line in ["invoice charges", "invoice draft"] {
        let notes = site.fails(line, 0);
        assert!(notes.contains("partition gpuu; check") && !notes.contains("partition cpu"), "{notes}");
    }
}
