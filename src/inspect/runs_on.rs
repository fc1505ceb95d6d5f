//! Whether a GPU can run some device code.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{Format, Image, Module};
use crate::{pipeline::arch::Capability, sdk::catalog::Vendor};

/// From worst to best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    No,
    /// The driver compiles PTX when the program starts.
    Jit,
    Native,
}

/// Machine code for one of these runs on no other GPU.
const TEGRA: [u32; 7] = [32, 53, 62, 72, 87, 101, 110];
/// They run no other GPU's either, but for Orin, from this CUDA release on.
const ORIN: (u32, usize) = (87, 132);
/// CUDA 13 gave this GPU a new number.
const THOR: [u32; 2] = [101, 110];

fn on_nvidia(image: &Image, gpu: u32) -> Verdict {
    let code = Capability::parse(image.arch.rsplit('_').next().unwrap_or_default());
    let gpu = if THOR.contains(&gpu) && THOR.contains(&code.number) { code.number } else { gpu };
    // The GPU itself has all features of its own number.
    let suits = code.assembles_for(Capability { number: gpu, suffix: "a" });
    let takes_others = !TEGRA.contains(&gpu) || gpu == ORIN.0 && image.toolkit >= Some(ORIN.1);
    let is_relative = code.number / 10 == gpu / 10 && !TEGRA.contains(&code.number);
    match image.format {
        Format::Cubin if suits && (code.number == gpu || is_relative && takes_others) => {
            Verdict::Native
        }
        Format::Ptx if suits => Verdict::Jit,
        _ => Verdict::No,
    }
}

fn on_amd(image: &Image, gpu: &str) -> Verdict {
    let (mut wanted, mut present) = (image.arch.split(':'), gpu.split(':'));
    let (target, processor) =
        (wanted.next().unwrap_or_default(), present.next().unwrap_or_default());
    let members = Vendor::Rocm.catalog().generic_targets.get(target);
    let is_covered = target == processor
        || members
            .is_some_and(|members| members.split_whitespace().any(|member| member == processor));
    // A feature that only one side names suits either setting.
    let clashes = |a: &str, b: &str| {
        a != b && a.trim_end_matches(['+', '-']) == b.trim_end_matches(['+', '-'])
    };
    let has_clash = wanted.any(|a| present.clone().any(|b| clashes(a, b)));
    if image.format == Format::Hsaco && is_covered && !has_clash {
        Verdict::Native
    } else {
        Verdict::No
    }
}

/// The verdict for the module that fares worst on `gpu`, among those of its vendor.
pub fn verdict(modules: &[Module], gpu: &str) -> Result<Verdict> {
    let gpu = gpu.trim().to_lowercase();
    let number = gpu.strip_prefix("sm_").map(|name| Capability::parse(name).number);
    ensure!(
        number.map_or(gpu.starts_with("gfx"), |number| number > 0),
        "`{gpu}` is no GPU; name one as in sm_89 or gfx942"
    );
    let judge = |image: &Image| {
        number.map_or_else(|| on_amd(image, &gpu), |number| on_nvidia(image, number))
    };
    let of_vendor = modules.iter().filter(|module| {
        module.iter().any(|image| image.arch.starts_with("gfx") == number.is_none())
    });
    Ok(of_vendor.filter_map(|module| module.iter().map(judge).max()).min().unwrap_or(Verdict::No))
}
