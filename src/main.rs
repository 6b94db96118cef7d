//! The `layad` binary.

fn main() -> std::process::ExitCode {
    layad::cli::main()
}
