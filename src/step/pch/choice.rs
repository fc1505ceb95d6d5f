//! Which precompiled header a pass loads. That depends on the action's inputs alone, so it is the
//! same on every machine.

use std::collections::HashSet;

use super::{
    check,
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

/// The options that load the most that has been precompiled for this pass over `pack`, if anything.
pub fn options(sandbox: &Sandbox, pack: &Pack) -> Result<Option<Vec<String>>> {
    let request = sandbox.request;
    let words = Words::read(request, "layer_words")?;
    let name = if words.suit(request, pack) {
        choose_layer(request, pack, &words)
    } else if Words::read(request, "prelude_words")?.suit(request, pack) {
        PRELUDE.name
    } else {
        return Ok(None);
    };
    for layer in stack(request, name) {
        write_source(sandbox, layer.name, layer.header)?;
        sandbox.link_input(&role(request, layer.name), layer.name)?;
    }
    Ok(Some([include_pch(name), check::options(request)].concat()))
}
