//! The root of the `gpustep` program; `build.rs` compiles it.

#[path = "mod.rs"]
mod step;

fn main() -> std::process::ExitCode {
    step::main()
}
