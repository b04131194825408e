//! The roster, and yearly fees.

use crate::support::TestSite;

/// The worked values that the fee rules were specified with.
const WORKED: &str = "\
username,category,pi,opened,closed,discount,from
a,Faculty,,2019-03-10,,,
b,Graduate,a,2027-01-15,,,
c,Undergraduate,a,2026-11-03,,,
d,Undergraduate,a,2025-09-01,,,
d,Graduate,,,,,2027-01-01
e,Post-doc,a,2026-10-01,,50,
f,Graduate,a,2024-09-01,2026-08-31,,
g,Graduate,a,2024-09-01,2026-12-15,,
";

fn with_roster(text: &str) -> TestSite {
    let mut site = TestSite::new();
    site.now = Some("2027-01-20T00:00:00Z".to_owned());
    site.write("roster.csv", text);
    site.run("members import roster.csv");
    site
}

fn fees(site: &TestSite, options: &str) -> Vec<String> {
    let line = |row: serde_json::Value| {
        ["user", "pi", "amount"].map(|column| row[column].as_str().unwrap().to_owned()).join(" ")
    };
    site.json(&format!("fees {options}")).into_iter().map(line).collect()
}

#[test]
fn the_worked_fees_come_out_by_month_and_by_day() {
    let site = with_roster(WORKED);
    assert_eq!(
        fees(&site, "--year 2026"),
        ["a a 300.00", "b a 200.00", "c a 62.50", "d a 225.00", "e a 137.50", "g a 300.00"]
    );
    site.edit_settings(|text| text.replace("prorate = \"month\"", "prorate = \"day\""));
    assert_eq!(
        fees(&site, "--year 2026"),
        ["a a 300.00", "b a 188.22", "c a 62.05", "d a 224.79", "e a 137.67", "g a 300.00"]
    );
}

#[test]
fn closing_earns_a_refund_only_where_the_site_gives_one() {
    let site = with_roster(WORKED);
    site.edit_settings(|text| text.replace("refund_on_closing = false", "refund_on_closing = true"));
    assert_eq!(fees(&site, "--year 2026").last().unwrap(), "g a 100.00");
}

#[test]
fn one_fee_goes_to_one_pi_or_is_split_so_that_the_parts_add_up() {
    let site = with_roster(
        "username,category,pi,opened,share\nx,undergraduate,p,2026-11-03,33.33\nx,,q,,33.33\nx,,r,,33.34\n\
         y,graduate,p,,\ny,,q,,\n",
    );
    assert_eq!(fees(&site, "--year 2026"), ["x p 20.83", "x q 20.83", "x r 20.84", "y p 300.00"]);
}

#[test]
fn a_roster_reads_the_same_as_people_save_it() {
    let expected = fees(&with_roster(WORKED), "--year 2026");
    let european =
        WORKED.replace(',', ";").replace("2027-01-15", "15.01.2027").replace(";50;", ";50,0 %;").replace('\n', "\r\n");
    let american = WORKED
        .replace("2027-01-15", "1/15/2027")
        .replace("2026-11-03", "11/3/2026")
        .replace("2026-10-01", "\"Oct 1, 2026\"")
        .replace("b,Graduate", "b , PhD student ");
    for text in [
        format!("\u{feff}Members 2026;;\r\n;;\r\n{european}\r\n;;;;;;\r\n"),
        american.replace("username,category,pi", "User Name,Category,Supervisor"),
    ] {
        assert_eq!(fees(&with_roster(&text), "--year 2026"), expected, "{text}");
    }
}

#[test]
fn a_bad_roster_names_every_bad_row_and_changes_nothing() {
    let site = with_roster("username\n");
    site.write(
        "bad.csv",
        "username,category,opened,discount\na,faculty,2020-01-01,\nb,visitor,,\n\
         c,faculty,03/04/2026,\nd,faculty,,0.5\n",
    );
    let message = site.fails("members import bad.csv", 1);
    for part in [
        "bad.csv:3: category is \"visitor\"",
        "bad.csv:4: opened is \"03/04/2026\"",
        "--date-order",
        "bad.csv:5: discount is 0.5",
    ] {
        assert!(message.contains(part), "{message}");
    }
    site.write("good.csv", "username,category,pi,opened\nc,graduate,a,03/04/2027\n");
    assert_eq!(site.json("members import good.csv --date-order dmy --dry-run")[0]["opened"], "2027-04-03");
    assert!(site.json("members list").is_empty());
}

#[test]
fn a_new_roster_leaves_earlier_years_and_absent_people_alone() {
    let site = with_roster(WORKED);
    assert!(site.fails("members import roster.csv", 0).contains("0 added, 0 changed, 7 as before"));
    site.write("listed.csv", site.run("members list --output csv"));
    assert!(site.fails("members import listed.csv", 0).contains("0 changed"));
    let last_year = fees(&site, "--year 2025");
    site.write("new.csv", "username,category\ng,undergraduate\nc,graduate\n");
    site.run("members import new.csv");
    site.run("members set b --discount 100");
    assert_eq!(fees(&site, "--year 2025"), last_year);
    assert_eq!(
        fees(&site, "--year 2026"),
        ["a a 300.00", "b a 0.00", "c a 250.00", "d a 225.00", "e a 137.50", "g a 75.00"]
    );
}

#[test]
fn a_member_who_comes_back_pays_again_and_keeps_the_earlier_years() {
    let site = with_roster("username,category,pi,opened,closed\nr,Undergraduate,oak,2020-01-01,2022-05-01\n");
    site.write("back.csv", "username,category,pi,opened\nr,Graduate,oak,2026-11-01\n");
    for file in ["back.csv", "roster.csv", "back.csv"] {
        site.run(&format!("members import {file}"));
        let years = [2021, 2024, 2026].map(|year| fees(&site, &format!("--year {year}")));
        // November to August is ten months of 300.
        assert_eq!(years, [vec!["r oak 75.00"], vec![], vec!["r oak 250.00"]]);
    }
}

#[test]
fn a_total_row_is_no_member_and_a_login_has_one_spelling() {
    let site = with_roster("username,category,pi,from\nr,Graduate,oak,2027-01-01\nTotal,,,\n");
    assert_eq!([fees(&site, "--year 2010"), fees(&site, "--year 2026")], [vec![], vec!["r oak 200.00"]]);
    assert_eq!(site.json("members list").len(), 1);
    site.write("more.csv", "username,category,pi\ns,Graduate,Oak\n");
    assert!(site.fails("members import more.csv", 1).contains("oak is also written Oak"));
}

/// The workbook was saved by openpyxl, with a title, real dates and a cell formatted as a percentage.
#[test]
fn a_workbook_gives_the_same_fees_as_its_text() {
    let site = with_roster("username\n");
    site.run(&format!("members import {}", crate::support::project("tests/data/roster.xlsx").display()));
    assert_eq!(fees(&site, "--year 2026"), ["a a 300.00", "b a 200.00", "e a 137.50"]);
}

#[test]
fn a_new_pi_or_discount_carries_past_a_later_change_of_category() {
    let site = with_roster(WORKED);
    site.run("members set d --pi b --discount 50");
    assert!(fees(&site, "--year 2026").contains(&"d b 112.50".to_owned()));
    assert!(fees(&site, "--year 2027").contains(&"d b 150.00".to_owned()));
}
