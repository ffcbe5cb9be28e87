//! The `sealpipe` command: arguments and output. Exit status: 0 fine, 1 a check failed, 2 wrong usage or config.

mod apply;
mod archive;
mod attach;
mod chunks;
mod completions;
mod config_path;
mod gates;
mod init;
mod logging;
mod mcp_proxy;
mod module;
mod produce;
mod reconcile;
mod replay;
mod report;
mod run;
mod schema;
mod schema_report;
mod signing;
mod spans;
mod tap;
mod terminal;
mod test;
mod top;
mod validate;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Logging,
}

#[derive(Subcommand)]
enum Command {
    Init(init::Init),
    Run(run::Run),
    Validate(validate::Validate),
    Top(top::Top),
    Tap(tap::Tap),
    Apply(apply::Apply),
    Test(test::Test),
    SchemaReport(schema_report::SchemaReport),
    Replay(replay::Replay),
    Population(reconcile::SignPopulation),
    Reconcile(reconcile::Reconcile),
    Report(report::Report),
    McpProxy(mcp_proxy::McpProxy),
    Keygen(signing::Keygen),
    Sign(signing::Sign),
    Verify(signing::Verify),
    VerifyReceipt(chunks::VerifyReceipt),
    VerifyGates(gates::VerifyGates),
    #[command(subcommand)]
    Produce(produce::Produce),
    /// Verify a sealed archive, prove an event, or test a bucket
    #[command(subcommand)]
    Archive(archive::ArchiveCommand),
    /// Work with WebAssembly modules
    #[command(subcommand)]
    Module(module::Module),
    Schema(schema::Schema),
    Completions(completions::Completions),
}

/// glibc would make eight arenas a core, and each keeps its own peak. Threads that come and go, as at
/// a reload, would fill them one after another for hours.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code)]
fn keep_one_malloc_arena_a_core() {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // SAFETY: it takes two integers, and no other thread exists yet.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, cores as libc::c_int) };
}

fn main() -> ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    keep_one_malloc_arena_a_core();
    let arguments = Arguments::parse();
    arguments.logging.start();
    let result = match arguments.command {
        Command::Init(command) => command.run(),
        Command::Top(command) => command.run(),
        Command::Tap(command) => command.run(),
        Command::Completions(command) => command.run(),
        Command::Run(command) => command.run(),
        Command::Validate(command) => command.run(),
        Command::Apply(command) => command.run(),
        Command::Test(command) => command.run(),
        Command::Schema(command) => command.run(),
        Command::SchemaReport(command) => command.run(),
        Command::Replay(command) => command.run(),
        Command::Population(command) => command.run(),
        Command::Reconcile(command) => command.run(),
        Command::Report(command) => command.run(),
        Command::McpProxy(command) => command.run(),
        Command::Keygen(command) => command.run(),
        Command::Sign(command) => command.run(),
        Command::Verify(command) => command.run(),
        Command::VerifyReceipt(command) => command.run(),
        Command::VerifyGates(command) => command.run(),
        Command::Produce(command) => command.run(),
        Command::Archive(command) => command.run(),
        Command::Module(command) => command.run(),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}
