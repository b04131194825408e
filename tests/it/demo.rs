use crate::support::TestSite;

#[test]
fn the_demo_walks_through_the_whole_loop() {
    let site = TestSite::bare();
    let output = site.command("demo --no-serve --jobs 3000").env("TMPDIR", site.scratch.path()).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    for part in ["core_equivalent_years", "Memory Efficiency:", "12 of 12 months", "What weighs most"] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
    let start_of = |name: &str| {
        text.lines()
            .find(|line| line.contains(name) && line.contains("COMPLETED"))
            .unwrap()
            .split_whitespace()
            .nth(4)
            .unwrap()
            .to_owned()
    };
    assert!(start_of("sent-second") < start_of("sent-first"), "{text}");
}

#[test]
fn the_sample_is_the_same_for_the_same_seed() {
    let mut site = TestSite::bare();
    site.now = Some("2026-01-01T00:00:00Z".to_owned());
    let export = |seed: u32| site.run(&format!("demo --export - --jobs 500 --seed {seed}"));
    assert!(export(1) == export(1) && export(1) != export(2));
    assert_eq!(export(1).lines().count(), 1 + 3 * 500);
}
