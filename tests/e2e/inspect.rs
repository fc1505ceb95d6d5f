//! `gpubuild inspect` agrees with the vendors' tools.

use std::{path::Path, process::Command};

use serde_json::Value;

use crate::support::{Engine, Project, assert_has, device_code, run};

const RULES: &str = r#"cuda_binary(name = "cuda", srcs = ["k.cu"], archs = ["sm_80", "sm_90a", "sm_100f", "compute_120"])
    cuda_library(name = "small", srcs = ["k.cu"], archs = ["compute_80:sm_86,compute_80"], features = ["gpu_compress"])
    cuda_binary(name = "linked", srcs = ["k.cu"], archs = ["sm_80"], rdc = True)
    hip_binary(name = "hip", srcs = ["k.cu"], archs = ["gfx90a:xnack+", "gfx1100"])
    hip_device_code(name = "generic", srcs = ["k.cu"], archs = ["gfx11-generic"], format = "fatbin")
    cuda_library(name = "tegra", srcs = ["k.cu"], archs = ["sm_87"])
    hip_library(name = "small_hip", srcs = ["k.cu"], archs = ["gfx942"], features = ["gpu_compress"])"#;
const SOURCE: &str = "#ifdef __HIP__\n#include <hip/hip_runtime.h>\n#endif\n\
    template <class T> __global__ void k(T* p) { __shared__ T s[96]; volatile T l[50]; l[p[0]] = 1; s[threadIdx.x] = l[p[1]]; __syncthreads(); p[2] = s[p[3]]; }\n\
    template __global__ void k(int*);\nint main() {}";

fn images(project: &Project, file: &Path) -> Vec<Value> {
    let json: Value = serde_json::from_str(
        &run(project.gpubuild().args(["inspect", "--json"]).arg(file)).stdout(),
    )
    .unwrap();
    json["modules"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|module| module.as_array().unwrap().clone())
        .collect()
}

fn built(version: &str) -> Project {
    let project = Project::shared(Engine::Gpubuild);
    project
        .package("seen", RULES, &[("k.cu", SOURCE)])
        .build(&["--cuda-version", version, "//seen:all"])
        .ok();
    project
}

#[test]
fn cuda_images_and_resources_are_those_of_cuobjdump() {
    for version in ["12.9", "13.2"] {
        let project = built(version);
        let cases: [(&str, &[&str]); 4] = [
            ("cuda", &["sm_80", "sm_90a", "sm_100f", "compute_120"]),
            ("libsmall.a", &["sm_86", "compute_80"]),
            ("linked", &["sm_80"]),
            ("_objs/small/k.cu.compute_80.sm_86.cubin", &["sm_86"]),
        ];
        for (file, archs) in cases {
            let file = project.bin(&format!("seen/{file}"));
            let images = images(&project, &file);
            let mut found: Vec<&str> =
                images.iter().map(|image| image["arch"].as_str().unwrap()).collect();
            found.sort_by_key(|arch| archs.iter().position(|wanted| wanted == arch));
            assert_eq!(found, archs, "{version}");
            let usage =
                run(device_code::cuobjdump(version).arg("--dump-resource-usage").arg(&file))
                    .stdout();
            for image in &images {
                let kernel = &image["kernels"][0];
                assert_eq!(kernel["name"], "void k<int>(int*)");
                if image["format"] == "cubin" {
                    assert_has(
                        &usage,
                        &[&format!(
                            "REG:{} STACK:{} SHARED:{} ",
                            kernel["registers"], kernel["stack"], kernel["shared"]
                        )],
                    );
                }
            }
        }
    }
}

#[test]
fn hip_images_are_those_of_the_bundler() {
    let project = built("12.9");
    for (file, bundle) in [("hip", "hip.lib"), ("libsmall_hip.a", "small_hip")] {
        let expected =
            device_code::code_objects(&project.read(&format!("seen/_objs/{bundle}/k.cu.fatbin")));
        let images = images(&project, &project.bin(&format!("seen/{file}")));
        assert_eq!(images.len(), expected.len());
        for image in images {
            assert_eq!(image["size"], expected[image["arch"].as_str().unwrap()].len());
            let kernel = &image["kernels"][0];
            assert_eq!(
                (&kernel["name"], &kernel["shared"]),
                (&"void k<int>(int*)".into(), &384.into())
            );
            assert!(
                kernel["stack"].as_u64() >= Some(200) && kernel["registers"].as_u64() > Some(0)
            );
        }
    }
    assert_has(
        &run(project.gpubuild().args(["inspect", "//seen:hip"])).stdout(),
        &["gfx90a:xnack+ hsaco", "384"],
    );
}

#[test]
fn runs_on_follows_the_vendors_rules() {
    let project = built("12.9");
    let cases = [
        ("cuda", "sm_89 sm_90 SM_103", "sm_121", "sm_75 sm_87 sm_101 sm_110 gfx942"),
        ("libsmall.a", "sm_86", "sm_80 sm_87 sm_90", "sm_70"),
        ("libtegra.a", "sm_87", "", "sm_86 sm_89"),
        ("hip", "gfx90a gfx90a:xnack+:sramecc- gfx1100", "", "gfx90a:xnack- gfx1102 gfx942 sm_80"),
        ("generic/k.cu.fatbin", "gfx1100 gfx1102", "", "gfx1030"),
    ];
    for (file, native, jit, never) in cases {
        for (gpus, answer, code) in
            [(native, "as machine code", 0), (jit, "its PTX", 0), (never, "No: ", 4)]
        {
            for gpu in gpus.split_whitespace() {
                let output = project
                    .gpubuild()
                    .args(["inspect", "--runs-on", gpu])
                    .arg(project.bin(&format!("seen/{file}")))
                    .output()
                    .unwrap();
                assert!(
                    String::from_utf8_lossy(&output.stdout).contains(answer)
                        && output.status.code() == Some(code),
                    "{file} on {gpu}: {output:?}"
                );
            }
        }
    }
}

#[test]
fn orin_runs_desktop_code_from_cuda_13_2() {
    let project = built("13.2");
    let mut inspect = project.gpubuild();
    inspect.args(["inspect", "--runs-on=sm_87"]).arg(project.bin("seen/linked"));
    assert_has(&run(&mut inspect).ok(), &["as machine code"]);
}

#[test]
fn a_hip_device_link_shows_the_kernels_of_every_source() {
    let project = Project::shared(Engine::Gpubuild);
    let rules = "hip_binary(name = 'k', srcs = glob(['*.hip']), archs = ['gfx942'], rdc = True)";
    project.package("notes", rules, &[("main.hip", "int main() {}")]);
    for index in 0..5 {
        let source = format!(
            "#include <hip/hip_runtime.h>\n__global__ void k{index}(int* p) {{ *p = {index}; }}"
        );
        project.write(format!("notes/k{index}.hip"), source);
    }
    project.build(&["//notes:k"]).ok();
    let images = images(&project, &project.bin("notes/k"));
    let kernels = images[0]["kernels"].as_array().unwrap().iter();
    let mut names: Vec<&str> = kernels.map(|kernel| kernel["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(names, ["k0(int*)", "k1(int*)", "k2(int*)", "k3(int*)", "k4(int*)"]);
}

#[test]
fn cut_and_foreign_files_get_a_message() {
    let project = built("12.9");
    let inspect = |bytes: &[u8]| {
        run(Command::new(crate::support::GPUBUILD)
            .arg("inspect")
            .arg(project.write("seen/cut", bytes).root.join("seen/cut")))
    };
    inspect(b"plain text").fails_with(&["is not an ELF file"]);
    for file in [
        "libsmall.a",
        "_objs/small/k.cu.fatbin",
        "_objs/hip.lib/k.cu.fatbin",
        "_objs/small_hip/k.cu.fatbin",
    ] {
        let bytes = project.read(&format!("seen/{file}"));
        for tenths in [1, 5, 9] {
            inspect(&bytes[..bytes.len() * tenths / 10]).fails_with(&["cannot inspect", "damaged"]);
        }
    }
}
