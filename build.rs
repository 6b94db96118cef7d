//! Writes the lexicon that language detection reads.

#[path = "src/engine/language/make_lexicon.rs"]
mod make_lexicon;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    make_lexicon::write(&out);
}
