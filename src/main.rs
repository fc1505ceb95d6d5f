fn main() -> std::process::ExitCode {
    gpubuild::cli::main()
}
