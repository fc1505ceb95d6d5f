use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};

const FILES: [(&str, &str); 3] = [
    ("MODULE.bazel", include_str!("template/MODULE.bazel.in")),
    ("BUILD.bazel", include_str!("template/BUILD.bazel.in")),
    ("hello.cu", include_str!("template/hello.cu.in")),
];

/// Start a workspace with one program in the working folder
#[derive(clap::Args)]
#[command(after_help = "Example: gpubuild init && gpubuild run //:hello")]
pub struct Args {
    /// Write the program in HIP, not in CUDA
    #[arg(long)]
    hip: bool,
}

pub fn run(args: &Args) -> Result<()> {
    for name in FILES.map(|(name, _)| name).into_iter().chain(["BUILD"]) {
        ensure!(
            !Path::new(name).is_file(),
            "{name} exists already; run `gpubuild init` in an empty folder"
        );
    }
    let (language, header) =
        if args.hip { ("hip", "hip/hip_runtime.h") } else { ("cuda", "cuda_runtime.h") };
    for (name, template) in FILES {
        let text = template
            .replace("{language}", language)
            .replace("{header}", header)
            .replace("{version}", env!("CARGO_PKG_VERSION"));
        fs::write(name, text).with_context(|| format!("cannot write {name}"))?;
    }
    eprintln!("Next: gpubuild run //:hello");
    Ok(())
}
