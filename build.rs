//! Links the queue's small program at a fixed address, which spares each `sbatch` some 30,000 relocations.
//! It holds no privilege. The other programs, which may run as root, stay position-independent.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("TARGET").is_ok_and(|target| target.ends_with("-linux-gnu")) {
        println!("cargo::rustc-link-arg-bin=coreyear-queue=-no-pie");
    }
}
