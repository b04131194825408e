//! Several users. These take other uids, so they need root.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output};

use super::service::{Service, is_alive, shell, small_site, text};
use crate::support::{BINARY, TestSite};

const OWNER: u32 = 61_000;
const ANA: u32 = 61_001;
const BEN: u32 = 61_002;

/// A site that others can reach, with programs that they can run, and its directory given to an ordinary user.
fn shared_site() -> (TestSite, Command) {
    let site = small_site("");
    let scratch = site.scratch.path();
    fs::set_permissions(scratch, Permissions::from_mode(0o1777)).unwrap();
    for name in ["coreyear", "coreyear-queue"] {
        let (built, copy) = (Path::new(BINARY).with_file_name(name), scratch.join(name));
        fs::hard_link(&built, &copy).or_else(|_| Command::new("cp").args([&built, &copy]).status().map(drop)).unwrap();
    }
    assert!(shell(&site, &format!("chown -R {OWNER}:{OWNER} data")).status().unwrap().success());
    let serve = shell(&site, "exec ./coreyear serve --listen 127.0.0.1:0");
    (site, serve)
}

fn as_user(service: &Service, uid: u32, line: &str) -> Output {
    shell(&service.site, &format!("PATH=$PWD/data/bin:/usr/bin:/bin; {line}")).uid(uid).gid(uid).output().unwrap()
}

fn said(output: Output) -> (i32, String) {
    (output.status.code().unwrap(), text(&[output.stdout, output.stderr].concat()).trim().to_owned())
}

#[test]
#[ignore = "needs root"]
fn each_job_runs_as_its_submitter_and_only_the_launcher_keeps_root() {
    let (site, serve) = shared_site();
    let service = Service::through(site, serve);
    assert_eq!(fs::metadata(format!("/proc/{}/task", service.pid())).unwrap().uid(), OWNER);
    let ran = as_user(&service, ANA, "USER=root sbatch -WQ -o ana.out --wrap 'id -u; id -G; srun id -u'; cat ana.out");
    assert_eq!(said(ran), (0, format!("{ANA}\n{ANA}\n{ANA}")));
    assert_eq!(fs::metadata(service.path("ana.out")).unwrap().uid(), ANA);
    // A file that she could not write herself stays as it is.
    service.site.write("roots", "kept");
    assert_eq!(said(as_user(&service, ANA, "sbatch -WQ -o roots --wrap 'echo lost'")).0, 1);
    assert_eq!(service.read("roots"), "kept");
    assert!(service.fails("sbatch --wrap true", 1).contains("runs no job as root"));
}

#[test]
#[ignore = "needs root"]
fn a_user_sees_the_queue_and_controls_only_their_own_jobs() {
    let (site, serve) = shared_site();
    let service = Service::through(site, serve);
    as_user(&service, ANA, "sbatch -t 10 --comment=private --wrap 'sleep 600'; sbatch --begin=now+1hour --wrap true");
    service.reaches("1", "RUNNING");
    service.sh("scontrol hold 2");
    let answer = |uid, line| said(as_user(&service, uid, line));
    assert_eq!(
        answer(BEN, "scancel 1"),
        (210, "scancel: error: Kill job error on job id 1: Access/permission denied".to_owned())
    );
    assert_eq!(answer(BEN, "scancel -t R; squeue -h -j 1 -o '%u %t %k'"), (0, format!("{ANA} R (null)")));
    assert_eq!(answer(BEN, "sacct -a -n -j 1"), (0, String::new()));
    assert!(answer(BEN, "srun --jobid=1 true").1.contains("is not yours"));
    assert!(
        answer(BEN, "scontrol update NodeName=n1 State=DRAIN Reason=x")
            .1
            .starts_with("slurm_update error: Invalid user id")
    );
    assert!(answer(BEN, "sbatch --nice=-5 --wrap true").1.contains("Invalid --nice value"));
    assert_eq!(answer(ANA, "sacct -n -P -j 1 -o State,Comment"), (0, "RUNNING|private".to_owned()));
    assert_eq!(
        answer(ANA, "scontrol update JobId=1 TimeLimit=20"),
        (1, "Access/permission denied for job 1".to_owned())
    );
    assert_eq!(answer(ANA, "scontrol release 2"), (1, "Access/permission denied for job 2".to_owned()));
    assert_eq!(answer(ANA, "scancel 1 2"), (0, String::new()));
}

#[test]
#[ignore = "needs root"]
fn a_service_that_is_not_root_takes_only_its_own_users_jobs() {
    let (site, mut serve) = shared_site();
    serve.uid(OWNER).gid(OWNER);
    let service = Service::through(site, serve);
    assert_eq!(said(as_user(&service, OWNER, "srun id -u")), (0, OWNER.to_string()));
    let (status, message) = said(as_user(&service, ANA, "sbatch --wrap true"));
    assert!(status == 1 && message.contains("the service is not root"), "{message}");
}

#[test]
#[ignore = "needs root and a writable cgroup v2"]
fn a_delegated_cgroup_holds_and_measures_each_job() {
    let myself = procfs::process::Process::myself().unwrap();
    let mount = myself.mountinfo().unwrap().into_iter().find(|mount| mount.fs_type == "cgroup2").unwrap().mount_point;
    let own = myself.cgroups().unwrap().0.into_iter().find(|cgroup| cgroup.hierarchy == 0).unwrap().pathname;
    let cgroup = mount.join(own.trim_start_matches('/')).join(format!("coreyear-test-{}", std::process::id()));
    fs::create_dir(&cgroup).unwrap();
    let site = small_site("");
    let serve =
        shell(&site, &format!("echo $$ >{}/cgroup.procs; exec {BINARY} serve --listen 127.0.0.1:0", cgroup.display()));
    let service = Service::through(site, serve);
    assert!(service.read("serve.log").contains(&format!("cgroup v2 under {}", cgroup.display())));
    let script = "grep ^0: /proc/self/cgroup >where; bash burn 1; setsid sleep 600 & echo $! >left";
    service.submit("-W", script);
    assert!(service.read("where").contains("/run-") && !is_alive(service.pid_in("left")));
    let used = service.site.json("sql 'SELECT cpu_used_seconds FROM jobs'")[0]["cpu_used_seconds"].as_f64().unwrap();
    assert!((0.9..1.5).contains(&used), "{used}");
    drop(service);
    // This succeeds only if the job's own cgroup is gone too.
    super::service::eventually("the cgroups emptying", || fs::remove_dir(cgroup.join("coreyear")).ok());
    fs::remove_dir(cgroup).unwrap();
}

#[test]
#[ignore = "needs root"]
fn what_root_adds_to_the_directory_belongs_to_its_owner() {
    let (site, _) = shared_site();
    site.load(site.run("demo --export - --jobs 100"));
    site.run("usage");
    site.run("clusters add second");
    let list = |test: &str| text(&shell(&site, &format!("find data {test}")).output().unwrap().stdout);
    assert!(list("-name '*.parquet'").contains("store/jobs") && list("-type f").contains("cache/parts"));
    assert_eq!(list(&format!("! -uid {OWNER}")), "");
}
