//! Real compilers, repacked in each vendor's layout and served on loopback, through to a compile.

use std::fs;

use serde_json::json;

use crate::support::{
    Engine, Project,
    archives::{self, Member, members, pack, sha256, text},
    assert_has, device_code, run,
    server::Server,
    tools,
};

const CUDA: &str = r#"cuda_binary(name = "k", srcs = ["k.cu"], archs = ["sm_80"])"#;
const HIP: &str = r#"hip_binary(name = "k", srcs = ["k.cu"], archs = ["gfx942"])"#;
const SOURCE: (&str, &str) = (
    "k.cu",
    "#ifdef __HIP__\n#include <hip/hip_runtime.h>\n#endif\n__global__ void k() {}\nint main() {}",
);

fn served(name: &str, engine: Engine) -> (Project, Server) {
    let project = Project::new(name, engine);
    let server = Server::of_folder(project.root.join("served"));
    (project, server)
}

/// Serves `members` as the archive `path`, and returns its size and checksum.
fn publish(project: &Project, path: &str, members: &[Member]) -> (usize, String) {
    let bytes = pack(path, members);
    project.write(format!("served/{path}"), &bytes);
    (bytes.len(), sha256(&bytes))
}

/// The toolkit's files below `top`: those of the compiler, and those of the runtime.
fn cuda_files(top: [&str; 2]) -> [Vec<Member>; 2] {
    let mut all = members(&tools::component("cuda", "12.9"), "");
    all.retain(|(name, ..)| {
        !["nvvm/lib64", "include/thrust", "include/cub/"]
            .iter()
            .any(|start| name.starts_with(start))
    });
    let (compiler, runtime): (Vec<_>, Vec<_>) = all
        .into_iter()
        .partition(|(name, ..)| name.starts_with("bin/") || name.starts_with("nvvm/"));
    let below = |top: &str, files: Vec<Member>| {
        files
            .into_iter()
            .map(|(name, mode, bytes)| (format!("{top}/{name}"), mode, bytes))
            .collect()
    };
    [below(top[0], compiler), below(top[1], runtime)]
}

fn assert_builds_cuda(project: &Project) {
    assert_eq!(device_code::cuda_images(&project.bin("k"), "12.9"), ["sm_80.cubin"]);
    project.execute("k");
}

#[test]
fn nvidias_manifests_through_bazels_downloader() {
    let (project, server) = served("source-nvidia", Engine::Bazel);
    let entry = |product: &str, name: &str, members: &[Member]| {
        let path = format!("{name}/linux-x86_64/{name}-archive.tar.xz");
        let (size, sum) = publish(&project, &format!("{product}/redist/{path}"), members);
        json!({ "relative_path": path, "sha256": sum, "size": size.to_string() })
    };
    let package =
        |files| json!({ "license": "CUDA Toolkit", "version": "12.9.86", "linux-x86_64": files });
    let [compiler, runtime] = cuda_files(["cuda_nvcc-archive", "cuda_cudart-archive"]);
    let manifest = json!({
        "release_label": "12.9.9",
        "cuda_nvcc": package(entry("cuda", "cuda_nvcc", &compiler)),
        "cuda_cudart": package(entry("cuda", "cuda_cudart", &runtime)),
        "cuda_cuobjdump": package(entry("cuda", "cuda_cuobjdump", &[])),
    });
    let cudnn = entry("cudnn", "cudnn", &[text("cudnn-archive/include/cudnn.h", "")]);
    project.write("served/cuda/redist/redistrib_12.9.9.json", manifest.to_string());
    project.write(
        "served/cudnn/redist/redistrib_9.12.0.json",
        json!({ "cudnn": package(json!({ "cuda11": {}, "cuda12": cudnn })) }).to_string(),
    );

    let rules = format!(
        "{CUDA}\ncuda_library(name = 'lacking', srcs = ['k.cu'], deps = ['@cuda//:cufile'])"
    );
    project.pin("gpu.cuda(version = '12.9', source = 'nvidia', label = '12.9.9')").package(
        "",
        &rules,
        &[SOURCE],
    );
    let nvidia = ("GPUBUILD_NVIDIA_ARCHIVE", &server.url);
    assert_has(
        &run(project.gpubuild().arg("lock").envs([nvidia])).ok(),
        &["+ cudnn-12.9-nvidia-12.9.9: cudnn-archive.tar.xz"],
    );
    let lock = fs::read_to_string(project.root.join("gpu.lock.json")).unwrap();
    assert!(lock.contains("\"license\": \"CUDA Toolkit\"") && !lock.contains("127.0.0.1"));

    run(project.command(&["build", "//:k", "--repository_cache="]).envs([nvidia])).ok();
    assert_builds_cuda(&project);
    assert!(server.requests().iter().all(|request| !request.contains("cudnn-archive")));
    run(project.command(&["build", "//:lacking"]).envs([nvidia]))
        .fails_with(&["had no cufile for version 12.9"]);
}

#[test]
fn cuda_from_a_wheel_and_a_tarball() {
    let (project, server) = served("source-archives", Engine::Gpubuild);
    let [compiler, runtime] = cuda_files(["nvidia/cuda_nvcc", "nvidia/cuda_runtime"]);
    let entry = |name: &str, members: &[Member]| {
        format!("'{}/{name}': '{}'", server.url, publish(&project, name, members).1.to_uppercase())
    };
    let archives = [entry("nvcc.whl", &compiler), entry("runtime.tar.zst", &runtime)].join(", ");
    let tag = |prefix: &str| {
        format!(
            "gpu.cuda(version = '12.9', source = 'archives', strip_prefix = '{prefix}', archives = {{{archives}}})"
        )
    };
    project.pin(&tag("nvidia")).package("", CUDA, &[SOURCE]);
    run(project.gpubuild().arg("lock")).ok();
    project.build(&["//:k"]).fails_with(&["no include/cuda_runtime_api.h", "`strip_prefix`"]);
    project.pin(&tag("nvidia/*")).build(&["//:k"]).ok();
    assert_builds_cuda(&project);
}

/// ROCm as AMD lays it out below `top`: headers, bitcode, the runtime and clang.
fn rocm_files(top: &str) -> [Vec<Member>; 4] {
    let rocm = tools::component("rocm", "6.4");
    [
        [
            members(&rocm.join("include"), &format!("{top}include/")),
            members(&rocm.join("share"), &format!("{top}share/")),
        ]
        .concat(),
        members(&rocm.join("amdgcn"), &format!("{top}lib/llvm/lib/clang/21/lib/amdgcn/")),
        members(&tools::component("hip_runtime", "6.4").join("lib"), &format!("{top}lib/")),
        members(&tools::component("hip_clang", "21"), &format!("{top}lib/llvm/")),
    ]
}

fn assert_builds_hip(project: &Project, clang: &str) {
    run(project.gpubuild().arg("lock")).ok();
    project.build(&["//:k"]).ok();
    project.execute("k");
    assert!(
        device_code::code_objects(&device_code::section(&project.bin("k"), ".hip_fatbin"))
            .contains_key("gfx942")
    );
    assert_has(
        &run(project.gpubuild().args(["plan", "--json"])).stdout(),
        &[&format!("sdk=clang,gpubuild-out/sdk/{clang}")],
    );
}

#[test]
fn amds_apt_repository_with_its_own_clang() {
    let (project, server) = served("source-apt", Engine::Gpubuild);
    let [headers, bitcode, runtime, clang] = rocm_files("./opt/rocm-6.4.0/");
    let (hip, needed): (Vec<_>, Vec<_>) =
        runtime.into_iter().partition(|(name, ..)| name.contains("amdhip64"));
    let extra = vec![text("./opt/rocm-6.4.0/include/extra.h", "#define EXTRA 0")];
    let packages = [
        ("hip-dev", "", headers),
        ("rocm-device-libs", "", bitcode),
        ("hip-runtime-amd", "libc6 (>= 2.28), comgr", hip),
        ("comgr", "", needed),
        ("rocm-llvm", "", clang),
        ("rocprim-dev", "", Vec::new()),
        ("rocthrust-dev", "", Vec::new()),
        ("extra-dev", "", extra),
    ];
    let stanzas = packages.map(|(name, depends, files)| {
        let (size, sum) = publish(&project, &format!("pool/{name}.deb"), &files);
        format!("Package: {name}\nVersion: 1\nDepends: {depends}\nFilename: pool/{name}.deb\nSize: {size}\nSHA256: {sum}\n\n")
    });
    project.write(
        "served/dists/jammy/main/binary-amd64/Packages.gz",
        archives::gzip(stanzas.concat().as_bytes()),
    );
    project.pin(&format!("gpu.rocm(version = '6.4', source = 'apt', url = '{}', suite = 'jammy', packages = ['extra-dev'])", server.url));
    let source = format!("#include <extra.h>\n{}", SOURCE.1);
    project.package("", &HIP.replace(')', ", deps = ['@rocm//:extra-dev'])"), &[("k.cu", &source)]);
    assert_builds_hip(&project, "rocm_clang-6.4-apt");
}

#[test]
fn a_tarball_like_therocks() {
    let (project, server) = served("source-therock", Engine::Gpubuild);
    let (_, sum) = publish(&project, "therock.tar.gz", &rocm_files("./").concat());
    project.pin(&format!("gpu.rocm(version = '6.4', source = 'archives', archives = {{'{}/therock.tar.gz': '{sum}'}})", server.url));
    assert_builds_hip(project.package("", HIP, &[SOURCE]), "rocm_clang-6.4-archives");
    fs::remove_dir_all(project.root.join("served")).unwrap();
}

#[test]
fn a_local_folder_is_checked_and_watched() {
    for engine in [Engine::Gpubuild, Engine::Bazel] {
        let project = Project::new(&format!("source-local-{engine:?}"), engine);
        let sdk = tempfile::tempdir().unwrap();
        let [compiler, runtime] = cuda_files([".", "targets/x86_64-linux"]);
        tar::Archive::new(archives::tar(&[compiler, runtime].concat()).as_slice())
            .unpack(&sdk)
            .unwrap();
        let tag = |version: &str| {
            format!(
                "gpu.cuda(version = '{version}', source = 'local', path = '{}')",
                sdk.path().display()
            )
        };
        project.package("", CUDA, &[SOURCE]);

        run(project.pin(&tag("13.2")).gpubuild().arg("lock")).ok();
        project
            .build(&["//:k"])
            .fails_with(&["is of version 12.9, and MODULE.bazel declares 13.2"]);
        run(project.pin(&tag("12.9")).gpubuild().arg("lock")).ok();
        project.build(&["//:k"]).ok();
        assert_builds_cuda(&project);

        let header = sdk.path().join("targets/x86_64-linux/include/cuda_runtime.h");
        fs::remove_file(&header).unwrap();
        fs::write(header, "#error the folder has changed\n").unwrap();
        project.build(&["//:k"]).fails_with(&["the folder has changed"]);
    }
}
