//! The sections of a monthly report.

use super::facts::Facts;
use super::words::{change, hours, one_line, pace_line, resource, within};
use super::{Bar, MONTHS_SHOWN, Monthly, Report, Section};
use crate::billing::Month;
use crate::efficiency::advice;
use crate::efficiency::sums::{Blame, Family};
use crate::model::Bytes;
use crate::model::units::percent;
use crate::model::units::{figure, grouped, size_in_words};
use crate::store::storage::Reading;

const TOP_WASTE: usize = 3;
const MOST_ROWS: usize = 20;

fn plain(text: String) -> (String, Vec<String>) {
    (text, Vec::new())
}

fn section(heading: &str) -> Section {
    Section { heading: heading.to_owned(), ..Section::default() }
}

fn bar(label: String, value: String, part: f64, is_marked: bool) -> Bar {
    Bar { label: one_line(&label), value, percent: (100.0 * part).ceil().clamp(0.0, 100.0) as u32, is_marked }
}

impl Monthly<'_> {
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

    fn members(&self, facts: &Facts, is_site: bool) -> Section {
        let members = facts.members(self.month);
        let (who, heading) = if is_site { ("PI", "By PI") } else { ("Member", "By member") };
        let columns = [who, "Jobs", "Core-hours", "Core-eq.-hours", "Change", "GPU-hours"].map(str::to_owned).to_vec();
        let rows = members.iter().take(MOST_ROWS).map(|(who, now, before)| {
            let [cores, equivalents, gpus] = [now.cores, now.core_equivalents, now.gpus].map(hours);
            let (jobs, change) = (grouped(&now.jobs.to_string()), change(equivalents, *before));
            vec![self.name_of(who), jobs, figure(cores), figure(equivalents), change, figure(gpus)]
        });
        let more = (members.len() > MOST_ROWS).then(|| {
            plain(format!("These are the first {MOST_ROWS} of {}; the CSV file has them all.", members.len()))
        });
        Section {
            table: (!members.is_empty()).then_some(columns).into_iter().chain(rows).collect(),
            paragraphs: more.into_iter().collect(),
            ..section(heading)
        }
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
        let meaning = "The bars show your members' mean fair-share in each account at the end of the month. \
                       It runs from 0 to 1, falls with use and recovers with time; a higher one starts jobs sooner.";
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
        let fullness =
            |reading: &Reading| reading.bytes.fraction().unwrap_or(0.0).max(reading.files.fraction().unwrap_or(0.0));
        facts.storage.sort_by(|a, b| fullness(b).total_cmp(&fullness(a)));
        let place = |reading: &Reading| {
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
        let figures = self.figures(&facts, is_site);
        let (queueing, storage) = (self.queueing(&mut facts), self.storage(&mut facts));
        let sections = [
            self.over_time(&facts),
            self.awards(&facts),
            self.members(&facts, is_site),
            queueing,
            self.waste(&facts),
            storage,
            self.money_matters(&facts, is_site),
        ];
        let so_far = if self.as_of < self.month.period(self.snapshot.zone()).end { " so far" } else { "" };
        let whose = pi.map_or("the whole site".to_owned(), |pi| format!("{}'s group", self.name_of(pi)));
        let is_unsafe = |letter: char| !letter.is_alphanumeric() && !"-_.".contains(letter);
        let stem = pi.map_or("_site".to_owned(), |pi| pi.replace(is_unsafe, "_"));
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
            file_stem: format!("{}-{stem}", self.month),
        }
    }
}
