fn main() -> std::process::ExitCode {
    insitu_rt::main()
}
