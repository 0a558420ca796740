//! The committed header is the one that cbindgen makes of the source.

use std::path::Path;
use std::{env, fs};

#[test]
fn the_header_is_up_to_date() {
    let home = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(home.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(home.join("src/lib.rs"));
    let mut fresh = Vec::new();
    builder.generate().unwrap().write(&mut fresh);

    let header = home.join("include/pmfs.h");
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&header, &fresh).unwrap();
    }
    assert!(
        fs::read(&header).unwrap() == fresh,
        "pmfs.h is out of date; renew it with: UPDATE_HEADER=1 cargo test -p pmfs-c"
    );
}
