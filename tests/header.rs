//! include/gpuwire.h must be what cbindgen makes of the source.

use std::fs;
use std::path::Path;

/// In the order in which the header lists them.
const SOURCES: [&str; 9] =
    ["constants", "mpi_table", "communicator", "group", "irregular", "reduction", "distribution", "failure", "reports"];

fn generate(root: &Path) -> String {
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let capi = root.join("src/capi");
    let builder = SOURCES
        .iter()
        .fold(cbindgen::Builder::new(), |builder, name| builder.with_src(capi.join(format!("{name}.rs"))));
    let mut header = Vec::new();
    builder.with_src(capi.join("handles.rs")).with_config(config).generate().unwrap().write(&mut header);
    String::from_utf8(header).unwrap()
}

#[test]
fn the_committed_header_has_not_drifted() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (path, generated) = (root.join("include/gpuwire.h"), generate(root));
    if std::env::var_os("GPUWIRE_UPDATE_HEADER").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == generated, "run GPUWIRE_UPDATE_HEADER=1 cargo test --test header");
}
