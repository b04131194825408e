//! The sample site's job records. The order in which random numbers are drawn decides what a seed gives.

use std::io::{self, Write};

use fastrand::Rng;

use super::sample::{CLUSTER, CORES_PER_NODE, Habit, Person, Sample};
use crate::model::units::{MICROS, push_cpu_time};
use crate::model::{Bytes, Seconds, Timestamp};

const FIRST_JOB_ID: i64 = 100_001;
const HEADER: &str = "JobID|JobIDRaw|Cluster|JobName|User|Group|Account|Partition|QOS|State|ExitCode|Submit|Eligible|\
                      Start|End|Elapsed|Timelimit|Priority|NNodes|NCPUS|NTasks|NodeList|ReqCPUS|ReqMem|ReqTRES|\
                      AllocTRES|TotalCPU|MaxRSS|MaxDiskRead|WorkDir";

fn exponential(rng: &mut Rng, mean: f64) -> f64 {
    -mean * (1.0 - rng.f64()).ln()
}

/// How a job ends: its state, its exit code and its length.
fn outcome(rng: &mut Rng, habit: &Habit, limit: Seconds) -> (&'static str, &'static str, Seconds) {
    let wanted = Seconds(20 + exponential(rng, 60.0 * habit.minutes) as i64);
    match rng.u8(..100) {
        _ if wanted > limit => ("TIMEOUT", "0:0", limit),
        0..6 => ("FAILED", "1:0", Seconds(1 + wanted.0 / 20)),
        6..9 => ("CANCELLED", "0:0", Seconds(1 + wanted.0 / 2)),
        9 if habit.memory_use > 0.7 => ("OUT_OF_MEMORY", "0:125", wanted),
        _ => ("COMPLETED", "0:0", wanted),
    }
}

impl Sample {
    /// As `sacct -P` prints them. Those that would end after the period are still running.
    pub fn write_jobs(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{HEADER}")?;
        let (mut rng, nodes, mut written) = (Rng::with_seed(!self.size.seed), self.nodes(), 0);
        let jobs = i64::from(self.size.jobs);
        while written < jobs {
            // A few people submit most of the jobs.
            let person = &self.people[(rng.f64().powi(2) * self.people.len() as f64) as usize];
            let tasks =
                if person.habit.uses_arrays && rng.u8(..20) == 0 { rng.i64(2..30).min(jobs - written) } else { 1 };
            let (first_id, submit) =
                (FIRST_JOB_ID + written, self.period.start + Seconds((self.period.length().0 - 60) * written / jobs));
            for task in 1..=tasks {
                // The last task of an array keeps the array's raw id.
                let id = if tasks == 1 { first_id.to_string() } else { format!("{first_id}_{task}") };
                self.write_job(out, &mut rng, person, (&id, first_id + task % tasks), submit, nodes)?;
            }
            written += tasks;
        }
        Ok(())
    }

    fn write_job(
        &self,
        out: &mut impl Write,
        rng: &mut Rng,
        person: &Person,
        (id, raw): (&str, i64),
        submit: Timestamp,
        nodes: i64,
    ) -> io::Result<()> {
        let Person { username, habit, .. } = person;
        let (limit, now) = (Seconds::MINUTE * (habit.minutes as i64 * 6), self.period.end);
        let start = (submit + Seconds(exponential(rng, 60.0 + 20.0 * habit.cpus as f64) as i64)).min(now - Seconds(1));
        let (state, exit, length) = outcome(rng, habit, limit);
        let running = start + length > now;
        let (state, end, elapsed) = if running {
            ("RUNNING", "Unknown".to_owned(), now - start)
        } else {
            (state, self.zone.format(start + length), length)
        };
        let (cpus, node_count, memory) =
            (habit.cpus, (habit.cpus - 1) / CORES_PER_NODE + 1, Bytes::from_mib(habit.cpus * habit.mib_per_cpu));
        let node = rng.i64(1..=nodes - node_count + 1);
        let (partition, node_list) = match (habit.gpus, node_count) {
            (1.., _) => ("gpu", format!("g{}", node / 4 + 1)),
            (_, 1) => ("cpu", format!("c{node}")),
            _ => ("cpu", format!("c[{node}-{}]", node + node_count - 1)),
        };
        let cards = if habit.gpus > 0 { "gres/gpu:a100_40gb=1,gres/gpu=1," } else { "" };
        let held = format!("cpu={cpus},{cards}mem={memory},node={node_count}");
        let billed = format!("billing={},{held}", cpus + memory.mib() / 4_096 + 8 * habit.gpus);
        let mut cpu_time = String::new();
        push_cpu_time(
            &mut cpu_time,
            if running {
                0
            } else {
                ((elapsed.0 * cpus * MICROS) as f64 * habit.cpu_use * (0.9 + 0.1 * rng.f64())) as i64
            },
        );
        let peak = if state == "OUT_OF_MEMORY" { 1.0 } else { habit.memory_use * (0.8 + 0.3 * rng.f64()) };
        let measured = if running {
            "|".to_owned()
        } else {
            let on_a_node = peak * memory.exact_mib() / node_count as f64;
            format!("{}K|{:.2}M", (on_a_node * 1_024.0) as i64, exponential(rng, 900.0))
        };

        let (account, program, group) = (self.account(person), habit.program, &self.people[person.pi].username);
        let (submit, start, priority) = (self.zone.format(submit), self.zone.format(start), rng.u32(1..100_000));
        let size = format!("{node_count}|{cpus}");
        writeln!(
            out,
            "{id}|{raw}|{CLUSTER}|{program}|{username}|{group}|{account}|{partition}|normal|{state}|{exit}|\
             {submit}|{submit}|{start}|{end}|{elapsed}|{limit}|{priority}|{size}||{node_list}|{cpus}|{memory}|\
             {billed}|{billed}|{cpu_time}|||/scratch/{username}/{program}"
        )?;
        let (extern_state, extern_used) =
            if running { ("RUNNING", "00:00:00||") } else { ("COMPLETED", "00:00.002|1660K|0.43M") };
        let batch_state = if state == "TIMEOUT" { "CANCELLED" } else { state };
        for (step, state, exit, used) in [
            ("batch", batch_state, exit, format!("{cpu_time}|{measured}")),
            ("extern", extern_state, "0:0", extern_used.to_owned()),
        ] {
            writeln!(
                out,
                "{id}.{step}|{raw}.{step}|{CLUSTER}|{step}|||{account}|||{state}|{exit}|\
                 {start}|{start}|{start}|{end}|{elapsed}|||{size}|1|{node_list}|{cpus}|||{held}|{used}|"
            )?;
        }
        Ok(())
    }
}
