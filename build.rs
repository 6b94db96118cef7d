//! Writes the lexicon that language detection reads and, under the `cuda` feature, compiles the kernels.

#[path = "src/engine/language/make_lexicon.rs"]
mod make_lexicon;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    make_lexicon::write(&out);
    #[cfg(feature = "cuda")]
    compile_kernels(&out);
}

/// Writes PTX for compute capability 7.5, which the driver compiles for whichever card it has.
#[cfg(feature = "cuda")]
fn compile_kernels(out: &std::path::Path) {
    const KERNELS: &str = "src/backend/cuda/kernels";
    println!("cargo::rerun-if-changed={KERNELS}");
    println!("cargo::rerun-if-env-changed=NVCC");
    println!("cargo::rerun-if-env-changed=NVCC_CCBIN");

    // The same search as candle's, so that one toolkit compiles its kernels and ours.
    let toolkit = cudaforge::CudaToolkit::detect().expect("the cuda feature needs nvcc on PATH or in NVCC");
    let status = std::process::Command::new(&toolkit.nvcc_path)
        .args(["--ptx", "--gpu-architecture=compute_75", "--std=c++17", "-o"])
        .args([out.join("kernels.ptx"), format!("{KERNELS}/all.cu").into()])
        .status()
        .expect("nvcc could not be started");
    assert!(status.success(), "nvcc could not compile {KERNELS}");
}
