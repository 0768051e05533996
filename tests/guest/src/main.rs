use clap::Parser;
use o2ib_guest::{bench, demo, runner, script, stopwatch, vm};
use std::process::ExitCode;

/// Tests, demonstrates and measures ko2iblnd in QEMU guests
#[derive(Parser)]
enum Command {
    /// Run the scenarios
    Test(runner::Args),
    /// Move verified traffic in one guest and say what happened
    Demo(demo::Args),
    /// Measure speed and memory beside the C driver
    Bench(bench::Args),
    /// Run a shell script in each of some guests
    Run(script::Args),
    /// Time something of LNet's, from inside a guest
    #[command(hide = true, subcommand)]
    Stopwatch(stopwatch::Task),
    /// Serve as a guest's init
    #[command(hide = true)]
    Agent,
}

fn main() -> ExitCode {
    let succeeded = match Command::parse() {
        Command::Test(args) => runner::run(args),
        Command::Demo(args) => demo::run(args).map(|()| true),
        Command::Bench(args) => bench::run(args).map(|()| true),
        Command::Run(args) => script::run(args),
        Command::Stopwatch(task) => stopwatch::run(task).map(|()| true),
        Command::Agent => vm::agent::serve().map(|()| true),
    };
    match succeeded {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("o2ib-guest: {error:#}");
            ExitCode::FAILURE
        }
    }
}
