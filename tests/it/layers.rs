use std::path::Path;

const ORDER: [&str; 22] = [
    "model",
    "db",
    "site",
    "store",
    "ingest",
    "slurm",
    "fairshare",
    "usage",
    "telemetry",
    "billing",
    "efficiency",
    "scheduler",
    "mail",
    "runner",
    "replay",
    "reports",
    "outreach",
    "app",
    "compat",
    "server",
    "demo",
    "cli",
];

#[test]
fn each_folder_imports_only_those_before_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for file in walkdir::WalkDir::new(&source)
        .min_depth(2)
        .into_iter()
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file())
    {
        let folder = file.path().strip_prefix(&source).unwrap().iter().next().unwrap();
        if folder == "bin" {
            continue;
        }
        let place = ORDER
            .iter()
            .position(|name| folder == *name)
            .unwrap_or_else(|| panic!("{folder:?} has no place in the order"));
        let text = std::fs::read_to_string(file.path()).unwrap();
        // What `crate::` names: one path, or several between braces.
        for import in text.split("crate::").skip(1) {
            let named = import
                .strip_prefix('{')
                .map_or(import.split(|c: char| !c.is_alphanumeric()).next(), |list| list.split('}').next())
                .unwrap();
            let later = named
                .split(',')
                .map(|path| path.trim().split("::").next().unwrap())
                .find(|name| ORDER[place + 1..].contains(name));
            assert_eq!(later, None, "{} imports a later folder", file.path().display());
        }
    }
}
