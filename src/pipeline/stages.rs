//! The stages of each compiler, in an order in which each follows those that it reads from.

use super::stage::{
    ArchScope::{self, Last, Link, Real, Virtual},
    Per::{Flags, Source, Target},
    Stage,
};

const ONCE: ArchScope = ArchScope::None;

const NVCC_SDKS: &[&str] = &["cuda", "gcc"];
const CUDA_CLANG_SDKS: &[&str] = &["clang", "cuda", "gcc"];
const HIP_SDKS: &[&str] = &["clang", "gcc", "rocm"];

/// The last five describe a C++ toolchain of the user's, if there is one.
const OPTIONS: &[&str] = &[
    "language",
    "mode",
    "features",
    "cxxopts",
    "copts",
    "host_compiler",
    "host_flags",
    "host_env",
    "host_files",
    "host_includes",
];
const NVCC_OPTIONS: &[&str] = &["label", "host_copts"];
const PTXAS_OPTIONS: &[&str] = &["ptxasopts", "max_threads_per_block"];
const CONTEXT: &[&str] = &[
    "label",
    "language",
    "mode",
    "features",
    "cxxopts",
    "copts",
    "host_copts",
    "host_flags",
    "host_includes",
    "pch",
    "headers",
    "defines",
    "quote_includes",
    "includes",
    "system_includes",
];

fn scan(sdks: &[&'static str]) -> Stage {
    Stage::new("scan", "GpuScan", Source, ONCE)
        .facts(CONTEXT)
        .facts(&["src"])
        .sdks(sdks)
        .writes("sources", "{stem}.sources")
}

const EMBED_FACTS: [&str; 4] = ["label", "language", "features", "src_name"];

/// A compile that makes a finished object, without and with split debug information.
fn with_side_files(compile: Stage) -> [Stage; 2] {
    let compile = compile.writes("object", "{stem}.o").writes("coverage_notes", "{stem}.gcno");
    let split = compile.clone().when("split_debug").writes("split_debug", "{stem}.dwo");
    [compile.unless("split_debug"), split]
}

/// The host pass over a GPU source, and what puts the device code of the roles `code` into its object
/// and the objects into an archive.
fn host_side(pass: Stage, code: &[&'static str]) -> Vec<Stage> {
    let pass = pass.reads(&["sources"]);
    let whole = pass.clone().when("whole_host").reads(code).reads(&["log"]);
    let whole = whole.facts(
        &EMBED_FACTS.into_iter().filter(|name| !pass.facts.contains(name)).collect::<Vec<_>>(),
    );
    let [whole, split] = with_side_files(whole);
    let embed = Stage::new("embed", "GpuEmbed", Source, ONCE)
        .unless("whole_host")
        .facts(&EMBED_FACTS)
        .sdks(&["gcc"])
        .reads(&["host_object", "fatbin", "bitcode", "log"])
        .writes("object", "{stem}.o");
    vec![
        pass.unless("whole_host")
            .before("fatbin")
            .writes("host_object", "{stem}.host.o")
            .writes("log", "{stem}.host.log"),
        whole,
        split,
        archive().when("whole_host"),
        // An action costs Bazel several times what `ar` does, so a lone object is archived at once.
        embed.clone().when("one_source").writes("archive", "{library}.a"),
        embed.unless("one_source"),
        archive().unless("whole_host").unless("one_source"),
    ]
}

fn archive() -> Stage {
    Stage::new("archive", "GpuArchive", Target, ONCE)
        .when("archive")
        .sdks(&["gcc"])
        .reads(&["object"])
        .writes("archive", "{library}.a")
}

/// The two stages of a device link, and the one that hands the archives of `linkopts` to the host link.
///
/// The stub's `outputs` are its archive, whose path tells the device links of one language from
/// another's, and a recipe from which a program's link can repeat both stages.
fn device_link(per_arch: Stage, stub: Stage, outputs: [&'static str; 2]) -> [Stage; 3] {
    let stub = stub
        .facts(&per_arch.facts)
        .facts(&["link_markers", "link_archs"])
        .sdks(&per_arch.sdks)
        .writes("link_archive", outputs[0])
        .writes("link_recipe", outputs[1])
        .writes("linked_fatbin", "{stem}.fatbin");
    let [per_arch, stub] = [per_arch, stub].map(|stage| {
        stage
            .when("device_link")
            .facts(&["label", "language", "features", "linkopts"])
            .facts(&["dep_archives", "dep_linkopts", "link_inputs"])
            .reads(&["archive"])
    });
    let libraries = Stage::new("link_libraries", "GpuLinkLibraries", Target, ONCE)
        .when("linkopts")
        .facts(&["linkopts", "link_inputs"])
        .writes("link_libraries", "{stem}.libraries");
    [per_arch, stub, libraries]
}

fn nvlink() -> [Stage; 3] {
    // With link-time optimisation, nvlink runs ptxas.
    let link = Stage::new("nvlink", "CudaNvlink", Target, Link)
        .facts(&["ptxasopts"])
        .sdks(NVCC_SDKS)
        .writes("linked_cubin", "{stem}.cubin")
        .writes("registrations", "{stem}.reg.c");
    let stub = Stage::new("nvlink_stub", "CudaLinkStub", Target, ONCE)
        .facts(&["virtual_archs", "fatbinopts"])
        .reads(&["linked_cubin", "registrations"]);
    device_link(link, stub, ["{library}.cuda.dlink.a", "{library}.cuda.dlink.recipe"])
}

fn ptxas(name: &'static str) -> Stage {
    Stage::new(name, "CudaPtxas", Source, Real)
        .facts(&["label"])
        .facts(PTXAS_OPTIONS)
        .sdks(&["cuda"])
        .reads(&["ptx", "assembler"])
        .writes("cubin", "{stem}.cubin")
}

pub fn nvcc() -> Vec<Stage> {
    let asks_nvcc = |stage: Stage| stage.facts(OPTIONS).facts(NVCC_OPTIONS).sdks(NVCC_SDKS);
    let preprocess = |name, arch, role| {
        asks_nvcc(Stage::new(name, "CudaPreprocess", Source, arch))
            .reads(&["sources"])
            .writes(role, "{stem}.ii")
            .writes("log", "{stem}.ii.log")
    };
    let front_end = |name, mnemonic, arch| {
        Stage::new(name, mnemonic, Source, arch).facts(&["label", "src_name"]).sdks(NVCC_SDKS)
    };
    let cicc = front_end("nvcc_cicc", "CudaCicc", Virtual)
        .reads(&["preprocessed", "cicc"])
        .writes("ptx", "{stem}.ptx")
        .writes("stub", "{stem}.stub.c")
        .writes("log", "{stem}.cicc.log");
    let quoting = cicc.clone().when("source_in_ptx").reads(&["sources"]);
    let cicc = cicc.unless("source_in_ptx");
    let compile = [
        preprocess("nvcc_preprocess_host", ONCE, "host_preprocessed")
            .writes("front_end", "{stem}.cudafe")
            .writes("empty_fatbin", "{stem}.fatbinary")
            .writes("host_compile", "{stem}.host_compile"),
        front_end("nvcc_cudafe", "CudaFrontEnd", ONCE)
            .reads(&["host_preprocessed", "front_end"])
            .writes("host_source", "{stem}.host.cpp")
            .writes("log", "{stem}.cudafe.log"),
        preprocess("nvcc_preprocess_device", Virtual, "preprocessed")
            .writes("cicc", "{stem}.cicc")
            .writes("assembler", "{stem}.ptxas"),
        cicc.clone().unless("lto"),
        cicc.when("lto").writes("ltoir", "{stem}.ltoir"),
        quoting.clone().unless("lto"),
        quoting.when("lto").writes("ltoir", "{stem}.ltoir"),
        ptxas("nvcc_ptxas"),
        asks_nvcc(Stage::new("nvcc_fatbinary", "CudaFatbinary", Source, ONCE))
            .facts(PTXAS_OPTIONS)
            .facts(&["codes", "src_name", "fatbinopts"])
            .reads(&["ptx", "ltoir", "cubin"])
            .writes("fatbin", "{stem}.fatbin"),
    ];
    let stub = Stage::new("nvcc_stub", "CudaStub", Source, Last)
        .reads(&["stub"])
        .writes("host_stub", "{stem}.stub.c");
    let host = Stage::new("nvcc_host", "CudaHostCompile", Source, ONCE)
        .facts(&["label", "host_compiler", "host_env", "host_files"])
        .sdks(NVCC_SDKS)
        .reads(&["host_source", "host_stub", "host_compile", "empty_fatbin"]);
    let scan = scan(NVCC_SDKS).facts(&["virtual_archs"]);
    [&[scan][..], &compile, &[stub], &host_side(host, &["fatbin"]), &nvlink()].concat()
}

/// The roles and paths of the shared precompiled files: a device pass's, then the host pass's. HIP has
/// the first five.
const PRECOMPILED: [(&str, &str, &str); 8] = [
    ("prelude", "host_prelude", "{stem}.prelude.pch"),
    ("prelude_words", "host_prelude_words", "{stem}.prelude.words"),
    ("layer_words", "host_layer_words", "{stem}.layer.words"),
    ("common", "host_common", "{stem}.common.pch"),
    ("common_fstream", "host_common_fstream", "{stem}.common_fstream.pch"),
    ("common_streams", "host_common_streams", "{stem}.common_streams.pch"),
    ("streams", "host_streams", "{stem}.streams.pch"),
    ("fstream", "host_fstream", "{stem}.fstream.pch"),
];

/// What clang's pipelines for CUDA and HIP are both made from.
struct Clang {
    sdks: &'static [&'static str],
    device_facts: Vec<&'static str>,
    host_facts: Vec<&'static str>,
    /// Facts that decide a pack, beside those of every language.
    scan_facts: &'static [&'static str],
    precompiled: &'static [(&'static str, &'static str, &'static str)],
}

impl Clang {
    fn cuda() -> Self {
        Self {
            sdks: CUDA_CLANG_SDKS,
            device_facts: OPTIONS.to_vec(),
            host_facts: [OPTIONS, &["host_copts"]].concat(),
            scan_facts: &["virtual_archs"],
            precompiled: &PRECOMPILED,
        }
    }

    fn hip() -> Self {
        Self {
            sdks: HIP_SDKS,
            device_facts: [OPTIONS, &["max_threads_per_block"]].concat(),
            scan_facts: &[],
            precompiled: &PRECOMPILED[..5],
            ..Self::cuda()
        }
    }

    fn device_prelude(&self) -> Stage {
        let stage = Stage::new("clang_prelude", "GpuPrecompile", Flags, Virtual)
            .facts(&self.device_facts)
            .sdks(self.sdks);
        self.precompiled.iter().fold(stage, |stage, (role, _, path)| stage.writes(role, path))
    }

    fn host_prelude(&self) -> Stage {
        let stage = Stage::new("clang_prelude", "GpuPrecompile", Flags, ONCE)
            .facts(&self.host_facts)
            .sdks(self.sdks);
        self.precompiled.iter().fold(stage, |stage, (_, role, path)| stage.writes(role, path))
    }

    /// The stages that precede the device passes, but for [`Self::device_prelude`].
    fn preparation(&self) -> Vec<Stage> {
        vec![scan(self.sdks).facts(self.scan_facts), self.host_prelude()]
    }

    fn device(&self, mnemonic: &'static str) -> Stage {
        Stage::new("clang_device", mnemonic, Source, Virtual)
            .facts(&self.device_facts)
            .facts(&["label"])
            .sdks(self.sdks)
            .reads(&["sources"])
            .reads(&Vec::from_iter(self.precompiled.iter().map(|(role, ..)| *role)))
            .writes("log", "{stem}.log")
    }

    fn host(&self, mnemonic: &'static str) -> Vec<Stage> {
        let pass = Stage::new("clang_host", mnemonic, Source, ONCE)
            .facts(&self.host_facts)
            .facts(&["label"])
            .sdks(self.sdks)
            .reads(&Vec::from_iter(self.precompiled.iter().map(|(_, role, _)| *role)));
        host_side(pass, &["fatbin", "bitcode"])
    }
}

pub fn cuda_clang() -> Vec<Stage> {
    let clang = Clang::cuda();
    let compile = [
        clang.device_prelude().writes("assembler", "{stem}.ptxas"),
        clang.device("CudaDeviceCompile").writes("ptx", "{stem}.ptx"),
        ptxas("clang_ptxas"),
        Stage::new("clang_fatbinary", "CudaFatbinary", Source, ONCE)
            .facts(&["features", "codes", "fatbinopts"])
            .sdks(&["cuda"])
            .reads(&["ptx", "cubin", "assembler"])
            .writes("fatbin", "{stem}.fatbin"),
    ];
    let host = clang.host("CudaHostCompile");
    [&clang.preparation()[..], &compile, &host, &nvlink()].concat()
}

pub fn hip() -> Vec<Stage> {
    let clang = Clang::hip();
    let device = clang.device("HipDeviceCompile").facts(&["instrument_lib"]);
    let compile = [
        clang.device_prelude().writes("linker", "{stem}.lld"),
        device.clone().unless("rdc").reads(&["linker"]).writes("hsaco", "{stem}.hsaco"),
        device.when("rdc").writes("bitcode", "{stem}.bc"),
        Stage::new("hip_bundle", "HipBundle", Source, ONCE)
            .unless("rdc")
            .facts(&["features"])
            .sdks(&["clang"])
            .reads(&["hsaco"])
            .writes("fatbin", "{stem}.fatbin"),
        Stage::new("hip_bitcode", "HipBitcode", Source, ONCE)
            .when("library")
            .facts(OPTIONS)
            .facts(&["label"])
            .sdks(HIP_SDKS)
            .reads(&["sources"])
            .writes("library", "{name}.bc"),
    ];
    let link = Stage::new("hip_link", "HipDeviceLink", Target, Link)
        .facts(&["mode", "cxxopts", "copts"])
        .sdks(HIP_SDKS)
        .writes("linked_hsaco", "{stem}.hsaco");
    let stub = Stage::new("hip_link_stub", "HipLinkStub", Target, ONCE).reads(&["linked_hsaco"]);
    let link = device_link(link, stub, ["{library}.hip.dlink.a", "{library}.hip.dlink.recipe"]);
    let host = clang.host("HipHostCompile");
    [&clang.preparation()[..], &compile, &host, &link].concat()
}

pub fn openmp() -> Vec<Stage> {
    const SDKS: &[&str] = &["clang", "cuda", "gcc", "openmp"];
    let pass = |name, mnemonic, arch| {
        Stage::new(name, mnemonic, Source, arch)
            .facts(OPTIONS)
            .facts(&["label"])
            .sdks(SDKS)
            .reads(&["file_id_library"])
    };
    let compile = [
        scan(SDKS),
        Stage::new("openmp_file_ids", "OpenmpPrepare", Flags, ONCE)
            .sdks(&["gcc"])
            .writes("file_id_library", "{stem}.so"),
        pass("openmp_host_ir", "OpenmpFrontEnd", ONCE)
            .facts(&["host_copts"])
            .reads(&["sources"])
            .writes("host_ir", "{stem}.host.bc")
            .writes("log", "{stem}.log"),
        pass("openmp_device", "OpenmpDeviceCompile", Virtual)
            .reads(&["sources", "host_ir"])
            .writes("device_code", "{stem}.code")
            .writes("log", "{stem}.log"),
        Stage::new("openmp_package", "OpenmpPackage", Source, ONCE)
            .sdks(&["clang"])
            .reads(&["device_code"])
            .writes("fatbin", "{stem}.fatbin"),
    ];
    let host =
        pass("openmp_host", "OpenmpHostCompile", ONCE).facts(&["host_copts"]).reads(&["host_ir"]);
    let link = Stage::new("openmp_link", "OpenmpDeviceLink", Target, Link)
        .facts(&["device_runtime", "ptxasopts"])
        .sdks(SDKS)
        .writes("linked_image", "{stem}.image");
    let stub =
        Stage::new("openmp_link_stub", "OpenmpLinkStub", Target, ONCE).reads(&["linked_image"]);
    let link =
        device_link(link, stub, ["{library}.openmp.dlink.a", "{library}.openmp.dlink.recipe"]);
    [&compile[..], &host_side(host, &["fatbin"]), &link].concat()
}

/// C and C++ under `gpubuild`. Under Bazel, its own C++ rules do this.
pub fn cc() -> Vec<Stage> {
    let compile = Stage::new("cc_compile", "CppCompile", Source, ONCE)
        .reads(&["sources"])
        .facts(OPTIONS)
        .facts(&["label", "conlyopts"])
        .sdks(&["gcc"]);
    let [compile, split] = with_side_files(compile);
    vec![
        scan(&["gcc"]).facts(&["conlyopts"]),
        compile,
        split,
        archive(),
        Stage::new("link", "CppLink", Target, ONCE)
            .when("program")
            .facts(&["label", "link_line"])
            .sdks(&["gcc"])
            .reads(&["object"])
            .writes("program", "{name}"),
    ]
}
