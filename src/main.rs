//! The `collsim` command.

/// Every rank is a few small allocations. This allocator packs them into huge pages, which halves the time
/// of a large job.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    collsim::command_line()
}
