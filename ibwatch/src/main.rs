fn main() -> std::process::ExitCode {
    ibwatch::main()
}
