//! Each target gets exactly the archs that it lists.

use std::{fs, process::Command};

use ::gpubuild::{
    pipeline::{Compiler, Table, arch::Archs},
    sdk::{catalog::Vendor, lock::Pins, request::Sdk, tag::SdkTag},
};

use crate::support::{Project, assert_has, device_code, holds, tools};

both_engines!(
    cuda_lists_give_exactly_their_images,
    sources_see_the_whole_arch_list,
    the_flag_serves_targets_without_archs,
    hip_lists_give_exactly_their_code_objects,
    archs_that_the_runtime_cannot_load_are_refused,
);

const KERNEL: (&str, &str) = ("k.cu", "__attribute__((global)) void k(int* p) { *p = 1; }");

fn cuda_lists_give_exactly_their_images(project: &Project) {
    let cases: [(&str, &[&str]); 4] = [
        ("sm_80,sm_86", &["sm_80.cubin", "sm_86.cubin"]),
        ("compute_80", &["sm_80.ptx"]),
        ("sm_90a", &["sm_90a.cubin"]),
        (
            "compute_80:sm_89,compute_80; compute_100:sm_103,compute_100",
            &["sm_100.ptx", "sm_103.cubin", "sm_80.ptx", "sm_89.cubin"],
        ),
    ];
    let lists = cases.map(|(list, _)| list);
    let rules = format!(
        r#"[cuda_library(name = compiler + str(index), srcs = ["k.cu"], archs = [list], compiler = compiler) for index, list in enumerate({lists:?}) for compiler in ["nvcc", "clang"]]"#
    );
    project.package("lists", &rules, &[KERNEL]).build(&["//lists:all"]).ok();
    for compiler in ["nvcc", "clang"] {
        for (index, (list, images)) in cases.iter().enumerate() {
            assert_eq!(
                device_code::cuda_images(
                    &project.bin(&format!("lists/lib{compiler}{index}.a")),
                    "12.9"
                ),
                *images,
                "{compiler} {list}"
            );
        }
        let intermediate =
            |name| project.bin(&format!("lists/_objs/{compiler}0/k.cu.{name}")).exists();
        assert!(intermediate("compute_80.sm_86.cubin") && !intermediate("compute_86.ptx"));
    }
    let family = r#"cuda_library(name = "k", srcs = ["k.cu"], archs = ["compute_100f:sm_103,compute_100f"])"#;
    project.package("family", family, &[KERNEL]).build(&["//family:k"]).ok();
    assert!(project.read_text("family/_objs/k/k.cu.compute_100f.ptx").contains(".target sm_100f"));
    project
        .build(&["--cuda-compiler=clang", "//family:k"])
        .fails_with(&["clang 21 cannot build compute_100f"]);
}

fn the_flag_serves_targets_without_archs(project: &Project) {
    let rules = r#"cuda_library(name = "flag", srcs = ["k.cu"])
        cuda_library(name = "own", srcs = ["k.cu"], archs = ["sm_80"], compiler = "nvcc")"#;
    project
        .package("flagged", rules, &[KERNEL])
        .build(&["--cuda-archs=sm_89", "--cuda-compiler=clang", "//flagged:all"])
        .ok();
    for (target, arch, compiler) in [("flag", "89", "LLVM NVPTX"), ("own", "80", "NVIDIA NVVM")] {
        assert_eq!(
            device_code::cuda_images(&project.bin(&format!("flagged/lib{target}.a")), "12.9"),
            [format!("sm_{arch}.cubin")]
        );
        assert!(
            project
                .read_text(&format!("flagged/_objs/{target}/k.cu.compute_{arch}.ptx"))
                .contains(compiler)
        );
    }
}

fn hip_lists_give_exactly_their_code_objects(project: &Project) {
    let rules = r#"hip_device_code(name = "ids", srcs = ["k.cu"], archs = ["gfx90a:xnack+,gfx90a:xnack-", "gfx11-generic"], format = "fatbin")
        hip_device_code(name = "wave32", srcs = ["k.cu"], archs = ["gfx1100"])
        hip_device_code(name = "wave64", srcs = ["k.cu"], archs = ["gfx1100"], features = ["gpu_wave64"])"#;
    project.package("ids", rules, &[KERNEL]).build(&["//ids:all"]).ok();
    let code_objects = device_code::code_objects(&project.read("ids/ids/k.cu.fatbin"));
    assert_eq!(
        Vec::from_iter(code_objects.keys()),
        ["gfx11-generic", "gfx90a:xnack+", "gfx90a:xnack-"]
    );
    assert!(code_objects.iter().all(|(arch, code)| holds(code, &format!("amdhsa--{arch}"))));
    // The metadata is MessagePack, in which a small number is one byte.
    for (target, size) in [("wave32", 32u8), ("wave64", 64)] {
        assert!(holds(
            &project.read(&format!("ids/{target}/k.cu.gfx1100.hsaco")),
            &format!(".wavefront_size{}", size as char)
        ));
    }
}

fn archs_that_the_runtime_cannot_load_are_refused(project: &Project) {
    for arch in ["gfx950", "gfx950:xnack+", "gfx11-generic"] {
        let rules =
            format!("hip_library(name = 'k', srcs = ['k.cu'], archs = ['gfx942', '{arch}'])");
        let cause = format!("runtime is 6.3.3, which cannot load code for {arch}");
        project
            .package("unloadable", &rules, &[KERNEL])
            .build(&["//unloadable:k"])
            .fails_with(&[&cause, "gpu.rocm("]);
    }
}

#[test]
fn the_pinned_hip_runtime_knows_every_arch_that_is_not_refused() {
    let sdk = Sdk::new(Vendor::Rocm, &SdkTag::of_version("6.4")).unwrap();
    let table = Table::new(Compiler::Hip, &sdk, &Pins::load(None).unwrap()).unwrap();
    let runtime =
        fs::read(tools::component("hip_runtime", "6.4").join("lib/libamdhip64.so.6")).unwrap();
    for arch in sdk.release.archs.split_whitespace() {
        assert_eq!(
            holds(&runtime, &format!("{arch}\0")),
            !table.unloadable_archs.contains_key(arch),
            "{arch}"
        );
    }
}

#[test]
fn the_tables_allow_the_pairs_of_archs_that_ptxas_takes() {
    let folder = tempfile::tempdir().unwrap();
    for (version, ptx_version) in [("12.9", "8.8"), ("13.2", "9.2")] {
        let archs = Archs::of(
            &Sdk::new(Vendor::Cuda, &SdkTag::of_version(version)).unwrap(),
            Compiler::Nvcc,
        );
        let ptxas = tools::component("cuda", version).join("bin/ptxas");
        // Below 80, there is only the order of the numbers.
        let named = |start| {
            archs
                .known
                .iter()
                .filter(move |(name, arch)| name.starts_with(start) && arch.rank >= 800)
        };
        for (from, _) in named("compute_") {
            let ptx = format!(
                ".version {ptx_version}\n.target {}\n.address_size 64\n",
                from.replace("compute", "sm")
            );
            fs::write(folder.path().join("k.ptx"), ptx).unwrap();
            for (gpu, arch) in named("sm_") {
                let mut command = Command::new(&ptxas);
                let output =
                    command.args(["-arch", gpu, "k.ptx"]).current_dir(&folder).output().unwrap();
                assert_eq!(
                    arch.made_from.contains(from),
                    output.status.success(),
                    "{version}: {from}:{gpu}"
                );
            }
        }
    }
}

fn sources_see_the_whole_arch_list(project: &Project) {
    let own = "#define JOIN(a, b) a##b\nconstexpr int kArchs[] = {JOIN(__CUDA_ARCH_LIST, __)};\n__device__ int count = 7000 + sizeof(kArchs);";
    let through_sdk = "#include <cub/util_namespace.cuh>\nCUB_NAMESPACE_BEGIN __device__ int inner; CUB_NAMESPACE_END";
    for (archs, size, name) in
        [("'sm_90', 'sm_80'", 8, "SM_800_900"), ("'sm_80'", 4, "SM_8005inner")]
    {
        let rules = format!(
            "[cuda_device_code(name = c, srcs = ['own.cu', 'sdk.cu'], archs = [{archs}], compiler = c) for c in ['nvcc', 'clang']]"
        );
        project
            .package("listed", &rules, &[("own.cu", own), ("sdk.cu", through_sdk)])
            .build(&["//listed:all"])
            .ok();
        for compiler in ["nvcc", "clang"] {
            let ptx = |source| {
                project.read_text(&format!("listed/{compiler}/{source}.cu.compute_80.ptx"))
            };
            assert_has(&ptx("own"), &[&format!("count = {};", 7000 + size)]);
            assert_has(&ptx("sdk"), &[name]);
        }
    }
}
