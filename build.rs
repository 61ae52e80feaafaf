//! Lays out a release binary so that less of it is resident; `rarely-run.ld` says how.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=rarely-run.ld");
    // gold and mold do not take such a script, so it is used only where the linker is known to be Rust's default.
    let flags = var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let default_linker = var("RUSTC_LINKER").is_err() && !flags.contains("link") && !flags.contains("fuse-ld");
    let is = |name, value: &str| var(name).is_ok_and(|found| found == value);
    if default_linker && is("PROFILE", "release") && is("TARGET", "x86_64-unknown-linux-gnu") {
        println!("cargo::rustc-link-arg-bins=-T{}/rarely-run.ld", env!("CARGO_MANIFEST_DIR"));
    }
}
