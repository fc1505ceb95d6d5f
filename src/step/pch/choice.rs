//! Which precompiled header a pass loads. That depends on the action's inputs alone, so it is the
//! same on every machine.

use std::collections::HashSet;

use super::{
    layers::{PRELUDE, include_pch, layers, role, stack, write_source},
    words::Words,
};
use crate::step::{
    error::Result,
    flags,
    pack::Pack,
    preamble::{self, Event},
    request::Request,
    sandbox::Sandbox,
    words,
};

/// Headers that may precede a layer's, and so be read after it: the C and C++ standards let theirs
/// be included in any order, and the prelude has read CUDA's, or they declare only C functions.
const UNORDERED_HEADERS: &str = "algorithm array assert.h cassert cfloat chrono climits cmath \
    cstddef cstdint cstdio cstdlib cstring ctime cuda.h cuda_profiler_api.h cuda_runtime.h \
    cuda_runtime_api.h deque exception float.h fstream functional iomanip iostream istream \
    iterator limits limits.h list map math.h memory numeric ostream queue random set sstream \
    stddef.h stdexcept stdint.h stdio.h stdlib.h string string.h time.h tuple type_traits \
    unistd.h unordered_map unordered_set utility vector";
/// Headers that start by including `<istream>`, which is most of each.
const STREAM_HEADERS: [&str; 4] = ["fstream", "iostream", "istream", "sstream"];
const HIP_GROUPS: &str = "hip/hip_cooperative_groups.h";

/// The highest layer whose headers the source includes before it does anything that they could see.
fn choose_layer(request: &Request, pack: &Pack, words: &Words) -> &'static str {
    let options = pack.defines.iter().chain(flags::user_options(request));
    let options: String = options.flat_map(|option| [option, " "]).collect();
    let common = stack(request, "common").next().map_or("", |layer| layer.header);
    let (mut included, mut is_common_next) = (HashSet::from([PRELUDE.header]), true);
    for event in preamble::events(pack, &options) {
        match event {
            Event::Header(name) if name == common => {
                included.extend(is_common_next.then_some(common))
            }
            // It reads nothing that the runtime's header has not, and has a namespace of its own.
            Event::Header(name) if name == HIP_GROUPS && included.contains(common) => {}
            Event::Header(name) => {
                let Some(name) = UNORDERED_HEADERS.split(' ').find(|other| *other == name) else {
                    break;
                };
                included.insert(name);
                included.extend(STREAM_HEADERS.contains(&name).then_some("istream"));
            }
            Event::Namespace => is_common_next = false,
            Event::Macro(name) if !words.has(&name) => {}
            Event::Macro(_) => break,
        }
    }
    let is_included =
        |name: &&str| stack(request, name).all(|layer| included.contains(layer.header));
    layers(request).iter().map(|layer| layer.name).rfind(is_included).unwrap_or(PRELUDE.name)
}

/// Makes one precompiled header visible as `name`.
fn place(sandbox: &Sandbox, name: &str, header: &str) -> Result<()> {
    write_source(sandbox, name, header)?;
    sandbox.link_input(&role(sandbox.request, name), name).map(drop)
}

/// The options that load the layer `name`, and so those below it.
fn load(sandbox: &Sandbox, name: &str) -> Result<Vec<String>> {
    stack(sandbox.request, name).try_for_each(|layer| place(sandbox, layer.name, layer.header))?;
    Ok(include_pch(name))
}

/// The options that load the most that has been precompiled for this pass over `pack`.
pub fn options(sandbox: &Sandbox, pack: &Pack) -> Result<Vec<String>> {
    let request = sandbox.request;
    if let Some(header) = &pack.forced_header {
        let is_precompiled = request.inputs(&role(request, "project_pch")).next().is_some();
        return if is_precompiled {
            place(sandbox, "project_pch", "").map(|()| include_pch("project_pch"))
        } else {
            Ok(words!["-include", header])
        };
    }
    let words = Words::read(request, "layer_words")?;
    if words.suit(request, pack) {
        load(sandbox, choose_layer(request, pack, &words))
    } else if Words::read(request, "prelude_words")?.suit(request, pack) {
        load(sandbox, PRELUDE.name)
    } else {
        Ok(Vec::new())
    }
}
