//! What a monthly report says.

use std::collections::BTreeMap;

use super::{Bar, Facts, MONTHS_SHOWN, Monthly, Report, Section};
use crate::billing::Month;
use crate::billing::invoices::Invoice;
use crate::efficiency::advice;
use crate::efficiency::cost::Cost;
use crate::efficiency::survey::{Blame, Family};
use crate::model::units::{figure, grouped, in_words, size_in_words};
use crate::model::{Bytes, Cell, Money, Seconds, Summary, Table};
use crate::row;
use crate::usage::awards::{Progress, Standing};
use crate::usage::totals::{Totals, in_years};

const TOP_WASTE: usize = 3;
const MOST_ROWS: usize = 20;

/// A row of the spreadsheet, by column.
type Figures = BTreeMap<&'static str, Cell>;

fn hours(seconds: Option<f64>) -> f64 {
    seconds.unwrap_or(0.0) / 3_600.0
}

fn percent(part: f64) -> String {
    format!("{:.0} %", 100.0 * part)
}

/// Names come from rosters and jobs, and must not break a row.
fn one_line(text: &str) -> String {
    text.split(char::is_control).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

fn within(wait: Seconds) -> String {
    if wait.0 == 0 { "at once".to_owned() } else { format!("within {}", in_words(wait)) }
}

fn resource(progress: &Progress) -> String {
    progress.resource.replace("rgu", "RGU").replace("gpu", "GPU")
}

fn plain(text: String) -> (String, Vec<String>) {
    (text, Vec::new())
}

fn section(heading: &str) -> Section {
    Section { heading: heading.to_owned(), ..Section::default() }
}

fn bar(label: String, value: String, part: f64, is_marked: bool) -> Bar {
    Bar { label: one_line(&label), value, percent: (100.0 * part).ceil().clamp(0.0, 100.0) as u32, is_marked }
}

fn in_hours(core_hours: f64, gpu_hours: f64) -> String {
    let cores = (core_hours > 0.0 || gpu_hours == 0.0).then(|| format!("{} core-equivalent-hours", figure(core_hours)));
    cores
        .into_iter()
        .chain((gpu_hours > 0.0).then(|| format!("{} GPU-hours", figure(gpu_hours))))
        .collect::<Vec<_>>()
        .join(" and ")
}

fn change(now: f64, before: f64) -> String {
    match now / before - 1.0 {
        _ if before == 0.0 => if now == 0.0 { "" } else { "new" }.to_owned(),
        part => format!("{:+.0} %", 100.0 * part),
    }
}

impl Facts {
    fn total(&self, month: Month) -> Totals {
        let mut total = Totals::default();
        self.usage.values().filter_map(|months| months.get(&month)).for_each(|totals| total.absorb(totals.clone()));
        total
    }

    /// What accrues over time, the furthest ahead of its pace first.
    fn paced(&self) -> Vec<(&Standing, Progress)> {
        let all = self
            .awards
            .iter()
            .flat_map(|standing| standing.resources.iter().map(move |progress| (standing, *progress)));
        let mut paced: Vec<_> =
            all.filter(|(_, progress)| progress.target > 0.0 && progress.pace().is_some()).collect();
        paced.sort_by(|a, b| b.1.pace().unwrap_or(0.0).total_cmp(&a.1.pace().unwrap_or(0.0)));
        paced
    }

    fn blames(&self) -> Vec<(&Family, &Blame)> {
        let mut blames: Vec<_> = self
            .wasteful
            .iter()
            .flat_map(|family| family.sums.blames.values().map(move |blame| (family, blame)))
            .collect();
        blames.retain(|(_, blame)| blame.finding.cost.weight > 0.0);
        blames.sort_by(|a, b| a.1.finding.cost.rank(&b.1.finding.cost));
        blames
    }

    fn balance(&self) -> Money {
        self.invoices
            .iter()
            .filter(|invoice| invoice.number.is_some() && invoice.corrects.is_none())
            .map(|invoice| invoice.balance())
            .sum()
    }
}

fn pace_line((standing, progress): &(&Standing, Progress)) -> String {
    format!(
        "{} has used {} of its {} {} with {} of the time gone, and at this pace will end at {}.",
        standing.award.account,
        percent(progress.used.unwrap_or(0.0) / progress.target),
        figure(progress.target),
        resource(progress),
        percent(progress.elapsed.unwrap_or(0.0)),
        percent(progress.pace().unwrap_or(0.0))
    )
}

impl Monthly<'_> {
    fn name_of(&self, user: &str) -> String {
        one_line(self.people.name_of(user))
    }

    fn priced(&self, cost: Cost) -> String {
        let worth = cost.money().map(|money| format!(" (worth {})", self.money(money))).unwrap_or_default();
        format!("{}{worth}", in_hours(cost.core_hours, cost.gpu_hours))
    }

    fn money(&self, amount: Money) -> String {
        format!("{} {}", grouped(&amount.to_string()), self.snapshot.settings().billing.currency)
    }

    fn headlines(&self, facts: &mut Facts, is_site: bool) -> [String; 3] {
        let (now, before) = (facts.total(self.month), facts.total(self.month.back(1)));
        let (used, earlier, last) =
            (hours(now.core_equivalents), hours(before.core_equivalents), self.month.back(1).first_day().format("%B"));
        let against = match 100.0 * (used / earlier - 1.0) {
            _ if earlier == 0.0 => format!("after none in {last}"),
            percent if percent.abs() < 0.5 => format!("as much as in {last}"),
            percent => format!("{:.0} % {} than in {last}", percent.abs(), if percent > 0.0 { "more" } else { "less" }),
        };
        let cards = Some(hours(now.gpus))
            .filter(|hours| *hours > 0.0)
            .map(|hours| format!(", and {} GPU-hours", figure(hours)))
            .unwrap_or_default();
        let who = if is_site { "The site" } else { "Your group" };
        let usage = format!(
            "{who} used {} core-equivalent-hours in {}, {against}{cards}.",
            figure(used),
            self.month.in_words()
        );
        let waited = facts.waits.quantile(0.5).map(|wait| format!("Half of the jobs started {}.", within(wait)));
        let paced = facts.paced();
        let ahead = paced.iter().filter(|(_, progress)| progress.pace() > Some(1.0)).count();
        let of_awards = paced.first().map(|first| {
            if is_site {
                format!("Awards on course to be overrun: {ahead} of {}.", paced.len())
            } else {
                pace_line(first)
            }
        });
        let (blames, mut cost) = (facts.blames(), Cost::default());
        blames.iter().for_each(|(_, blame)| cost.absorb(blame.finding.cost));
        let waste = blames.first().map_or("No job stood out as wasteful.".to_owned(), |(family, _)| {
            format!(
                "Jobs held {} that they did not use; the largest case is {}'s.",
                self.priced(cost),
                self.name_of(&family.user)
            )
        });
        let owing = Some(facts.balance())
            .filter(|balance| *balance > Money::ZERO)
            .map(|balance| format!(" {} is owing.", self.money(balance)));
        [usage, of_awards.or(waited).unwrap_or("No job started.".to_owned()), waste + &owing.unwrap_or_default()]
    }

    fn over_time(&self, facts: &Facts) -> Section {
        let months: Vec<(Month, f64)> = self
            .month
            .back(MONTHS_SHOWN - 1)
            .through(self.month)
            .map(|month| (month, hours(facts.total(month).core_equivalents)))
            .collect();
        let most = months.iter().map(|(_, used)| *used).fold(0.0, f64::max);
        let bars = months
            .into_iter()
            .skip_while(|(_, used)| *used == 0.0)
            .map(|(month, used)| bar(month.in_words(), figure(used), used / most, month == self.month));
        Section { bars: bars.collect(), ..section("Core-equivalent-hours by month") }
    }

    fn awards(&self, facts: &Facts) -> Section {
        let paced = facts.paced();
        let bars = paced.iter().take(MOST_ROWS).flat_map(|(standing, progress)| {
            let (used, gone) = (progress.used.unwrap_or(0.0) / progress.target, progress.elapsed.unwrap_or(0.0));
            [
                bar(
                    format!(
                        "{}: {}",
                        standing.award.account,
                        resource(progress).trim_end_matches("-years").replace("core-equivalent", "cores")
                    ),
                    format!("{} used", percent(used)),
                    used,
                    true,
                ),
                bar("Time".to_owned(), format!("{} gone", percent(gone)), gone, false),
            ]
        });
        Section {
            paragraphs: paced.iter().take(MOST_ROWS).map(pace_line).map(plain).collect(),
            bars: bars.collect(),
            ..section("Against the award")
        }
    }

    /// For a spreadsheet: a row for each member or PI, award and invoice, with the cells that its kind has.
    fn figures(&self, facts: &Facts, is_site: bool, usage: Vec<Figures>) -> Table {
        let who = if is_site { "pi" } else { "user" };
        let columns = [
            ["month", "kind", who, "name", "jobs", "core_hours", "core_equivalent_hours"].as_slice(),
            &["core_equivalent_hours_before", "gpu_hours", "rgu_years"],
            &Cost::COLUMNS,
            &["resource", "target", "used", "projected", "status", "total", "balance"],
        ]
        .concat();
        let awards = facts.paced().into_iter().map(|(standing, progress)| {
            let cells = row![
                "award",
                standing.award.account.as_str(),
                progress.resource,
                progress.target,
                progress.used,
                progress.projected()
            ];
            ["kind", "name", "resource", "target", "used", "projected"].into_iter().zip(cells).collect()
        });
        let is_news = |invoice: &&Invoice| {
            invoice.month == self.month || invoice.number.is_some() && invoice.balance() > Money::ZERO
        };
        let invoices = facts.invoices.iter().filter(is_news).map(|invoice| {
            let cells = row![
                "invoice",
                invoice.pi.as_str(),
                invoice.name(),
                invoice.status(),
                invoice.total(),
                invoice.balance()
            ];
            ["kind", who, "name", "status", "total", "balance"].into_iter().zip(cells).collect()
        });
        let row = |mut figures: Figures| {
            figures.insert("month", self.month.to_string().into());
            columns.iter().map(|column| figures.remove(column).unwrap_or(Cell::Null)).collect()
        };
        Table {
            rows: usage.into_iter().chain(awards).chain(invoices).map(row).collect(),
            ..Table::new(columns.iter().copied())
        }
    }

    /// The section, and all of its figures.
    fn members(&self, facts: &Facts, is_site: bool) -> (Section, Vec<Figures>) {
        let of = |months: &BTreeMap<Month, Totals>, month| months.get(&month).cloned().unwrap_or_default();
        let mut members: Vec<_> = facts
            .usage
            .iter()
            .map(|(who, months)| (who, of(months, self.month), hours(of(months, self.month.back(1)).core_equivalents)))
            .collect();
        members.retain(|(_, now, before)| now.jobs > 0 || hours(now.core_equivalents) + before > 0.0);
        members.sort_by(|a, b| hours(b.1.core_equivalents).total_cmp(&hours(a.1.core_equivalents)));
        let (who, heading) = if is_site { ("PI", "By PI") } else { ("Member", "By member") };
        let mut table =
            vec![[who, "Jobs", "Core-hours", "Core-eq.-hours", "Change", "GPU-hours"].map(str::to_owned).to_vec()];
        let mut waste = BTreeMap::<&str, Cost>::new();
        for (family, blame) in facts.blames() {
            let payer = || self.people.payer(&family.account, &family.user, self.month.first_day());
            waste.entry(if is_site { payer() } else { &family.user }).or_default().absorb(blame.finding.cost);
        }
        let mut figures = Vec::new();
        for (index, (who, now, before)) in members.iter().enumerate() {
            let (name, [cores, equivalents, gpus]) =
                (self.name_of(who), [now.cores, now.core_equivalents, now.gpus].map(hours));
            let mut cells = Figures::from([
                ("kind", "usage".into()),
                (if is_site { "pi" } else { "user" }, who.as_str().into()),
                ("name", name.as_str().into()),
                ("jobs", now.jobs.into()),
                ("core_hours", cores.into()),
                ("core_equivalent_hours", equivalents.into()),
                ("core_equivalent_hours_before", (*before).into()),
                ("gpu_hours", gpus.into()),
                ("rgu_years", in_years(now.rgu()).into()),
            ]);
            cells.extend(Cost::COLUMNS.into_iter().zip(waste.remove(who.as_str()).unwrap_or_default().cells()));
            figures.push(cells);
            let shown = [
                name,
                grouped(&now.jobs.to_string()),
                figure(cores),
                figure(equivalents),
                change(equivalents, *before),
                figure(gpus),
            ];
            table.extend((index < MOST_ROWS).then(|| shown.to_vec()));
        }
        let more = (members.len() > MOST_ROWS).then(|| {
            plain(format!("These are the first {MOST_ROWS} of {}; the CSV file has them all.", members.len()))
        });
        (
            Section {
                table: if members.is_empty() { Vec::new() } else { table },
                paragraphs: more.into_iter().collect(),
                ..section(heading)
            },
            figures,
        )
    }

    fn queueing(&self, facts: &mut Facts) -> Section {
        let (jobs, quantiles) =
            (grouped(&facts.waits.jobs().to_string()), facts.waits.quantile(0.5).zip(facts.waits.quantile(0.9)));
        let waits = quantiles.map(|(half, most)| match [half, most].map(within) {
            [half, most] if half == most => format!("Of {jobs} jobs, nine in ten started {most}."),
            [half, most] => format!("Of {jobs} jobs, half started {half} and nine in ten {most}."),
        });
        let standing = |(account, factors): (&String, &Vec<f64>)| {
            let mean = factors.iter().sum::<f64>() / factors.len() as f64;
            bar(account.clone(), format!("{mean:.2}"), mean, true)
        };
        let bars: Vec<Bar> = facts.factors.iter().take(MOST_ROWS).map(standing).collect();
        let meaning = "The bars show your members' mean fair-share in each account at the end of the month. It runs from 0 to 1, falls with use and recovers with time; a higher one starts jobs sooner.";
        let paragraphs = waits.into_iter().chain((!bars.is_empty()).then(|| meaning.to_owned())).map(plain).collect();
        Section { paragraphs, bars, ..section("Waits and fair-share") }
    }

    fn waste(&self, facts: &Facts) -> Section {
        let item = |(family, blame): (&Family, &Blame)| {
            let (advice, who) = (advice::explain(blame, &family.needs), self.name_of(&family.user));
            let jobs = format!("{} job{}", grouped(&blame.jobs.to_string()), if blame.jobs == 1 { "" } else { "s" });
            let named =
                if family.name.is_empty() { String::new() } else { format!(" named \"{}\"", one_line(&family.name)) };
            let latest = blame.examples.first().map(|(_, id)| id.as_str()).unwrap_or_default();
            (
                format!(
                    "{who}: {} unused in {jobs}{named}. The latest is job {latest}. {} {}",
                    self.priced(blame.finding.cost),
                    advice.problem,
                    advice.fix
                ),
                advice.lines,
            )
        };
        Section {
            paragraphs: facts.blames().into_iter().take(TOP_WASTE).map(item).collect(),
            ..section("Where the most could be saved")
        }
    }

    fn storage(&self, facts: &mut Facts) -> Section {
        let fullness = |reading: &crate::store::storage::Reading| {
            reading.bytes.fraction().unwrap_or(0.0).max(reading.files.fraction().unwrap_or(0.0))
        };
        facts.storage.sort_by(|a, b| fullness(b).total_cmp(&fullness(a)));
        let place = |reading: &crate::store::storage::Reading| {
            let by_files = reading.files.fraction() > reading.bytes.fraction();
            let show = |amount: i64| {
                if by_files { format!("{} files", figure(amount as f64)) } else { size_in_words(Bytes(amount)) }
            };
            let amount = if by_files { reading.files } else { reading.bytes };
            let value = [amount.used, amount.quota].into_iter().flatten().map(show).collect::<Vec<_>>().join(" of ");
            bar(format!("{} ({})", reading.filesystem, reading.owner), value, fullness(reading), true)
        };
        Section { bars: facts.storage.iter().take(MOST_ROWS / 2).map(place).collect(), ..section("Storage") }
    }

    fn money_matters(&self, facts: &Facts, is_site: bool) -> Section {
        let of_month = || facts.invoices.iter().filter(|invoice| invoice.month == self.month);
        let each = of_month().filter(|_| !is_site).map(|invoice| {
            let status = match invoice.status() {
                "draft" => "awaits your approval".to_owned(),
                "queried" => "awaits the staff's answer".to_owned(),
                "part paid" => "is paid in part".to_owned(),
                other => format!("has been {other}"),
            };
            format!("{}, for {}, {status}.", invoice.name(), self.money(invoice.total()))
        });
        let charged = self.money(of_month().map(|invoice| invoice.total()).sum());
        let sum = (!facts.invoices.is_empty()).then(|| {
            format!(
                "Fees and charges for the month come to {charged}. The balance of issued invoices is {}.",
                self.money(facts.balance())
            )
        });
        Section { paragraphs: sum.into_iter().chain(each).map(plain).collect(), ..section("Fees and balance") }
    }

    /// Of a PI's group, or of the site. It takes their facts, so ask once.
    pub fn report(&mut self, pi: Option<&str>) -> Report {
        let (mut facts, is_site) = (self.groups.remove(&pi.map(str::to_owned)).unwrap_or_default(), pi.is_none());
        let (members, usage) = self.members(&facts, is_site);
        let figures = self.figures(&facts, is_site, usage);
        let (queueing, storage) = (self.queueing(&mut facts), self.storage(&mut facts));
        let sections = [
            self.over_time(&facts),
            self.awards(&facts),
            members,
            queueing,
            self.waste(&facts),
            storage,
            self.money_matters(&facts, is_site),
        ];
        let so_far = if self.as_of < self.month.period(self.snapshot.zone()).end { " so far" } else { "" };
        let whose = pi.map_or("the whole site".to_owned(), |pi| format!("{}'s group", self.name_of(pi)));
        Report {
            title: format!("{}{so_far}: computing by {whose}", self.month.in_words()),
            headlines: self.headlines(&mut facts, is_site),
            sections: sections
                .into_iter()
                .filter(|section| {
                    !(section.paragraphs.is_empty() && section.bars.is_empty() && section.table.is_empty())
                })
                .collect(),
            signature: self.snapshot.settings().outreach.signature.clone(),
            figures,
            file_stem: format!(
                "{}-{}",
                self.month,
                pi.map_or("_site".to_owned(), |pi| pi
                    .replace(|c: char| !c.is_alphanumeric() && !"-_.".contains(c), "_"))
            ),
        }
    }
}
