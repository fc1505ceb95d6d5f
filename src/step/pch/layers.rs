//! The precompiled headers that targets share, and the names of their files.

use crate::step::{
    clang,
    error::Result,
    flags::Side,
    request::Request,
    sandbox::{Sandbox, tmp},
    words,
};

/// A shared precompiled header.
pub struct Layer {
    pub name: &'static str,
    pub below: &'static str,
    pub header: &'static str,
}

/// What clang includes before every source, and the bottom of every stack of layers.
pub const PRELUDE: Layer = Layer { name: "prelude", below: "", header: "" };

/// Each layer follows the one below it, and saves more than all before it.
const CUDA_LAYERS: [Layer; 6] = [
    PRELUDE,
    Layer { name: "streams", below: "prelude", header: "istream" },
    Layer { name: "fstream", below: "streams", header: "fstream" },
    Layer { name: "common", below: "prelude", header: "cooperative_groups.h" },
    Layer { name: "common_streams", below: "common", header: "istream" },
    Layer { name: "common_fstream", below: "common_streams", header: "fstream" },
];
/// HIP's prelude has `<istream>` in it.
const HIP_LAYERS: [Layer; 3] = [
    PRELUDE,
    Layer { name: "common", below: "prelude", header: "hip/hip_runtime.h" },
    Layer { name: "common_fstream", below: "common", header: "fstream" },
];

pub fn layers(request: &Request) -> &'static [Layer] {
    if clang::is_hip(request) { &HIP_LAYERS } else { &CUDA_LAYERS }
}

/// The layer `name` and those below it.
pub fn stack(request: &Request, name: &str) -> impl Iterator<Item = &'static Layer> + use<> {
    let all = layers(request);
    let find = move |name: &str| all.iter().find(|layer| layer.name == name);
    std::iter::successors(find(name), move |layer| find(layer.below))
}

/// Writes the source of the precompiled header `name`, which clang also wants when it loads that.
pub fn write_source(sandbox: &Sandbox, name: &str, header: &str) -> Result<String> {
    let text = if header.is_empty() { String::new() } else { format!("#include <{header}>\n") };
    let source = tmp(&format!("{name}.h"));
    sandbox.write_dated(&source, text.as_bytes()).map(|()| source)
}

pub fn include_pch(name: &str) -> Vec<String> {
    words!["-Xclang", "-include-pch", "-Xclang", tmp(name)]
}

/// The role of a precompiled file on the action's side.
pub fn role(request: &Request, name: &str) -> String {
    match clang::side(request) {
        Side::Host => format!("host_{name}"),
        Side::Device => name.to_owned(),
    }
}
