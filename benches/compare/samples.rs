//! The benchmark's sources: NVIDIA's CUDA samples, from Debian, downloaded when it runs.

use std::{fs, path::Path};

use crate::support::{Project, tools};

/// Of the samples' first and third chapters, every second source that both compilers accept.
const CUDA: &str = "asyncAPI/asyncAPI clock/clock concurrentKernels/concurrentKernels \
    cppIntegration/cppIntegration matrixMul/matrixMul mergeSort/mergeSort \
    simpleAttributes/simpleAttributes simpleCallback/simpleCallback \
    simpleCubemapTexture/simpleCubemapTexture simpleIPC/simpleIPC simpleMPI/simpleMPI \
    simpleOccupancy/simpleOccupancy simplePitchLinearTexture/simplePitchLinearTexture \
    simpleTemplates/simpleTemplates simpleTexture3D/simpleTexture3D_kernel \
    systemWideAtomics/systemWideAtomics vectorAdd/vectorAdd boxFilter/boxFilter_kernel \
    convolutionTexture/convolutionTexture histogram/histogram64 radixSortThrust/radixSortThrust \
    scan/scan sortingNetworks/bitonicSort streamOrderedAllocation/streamOrderedAllocation \
    streamOrderedAllocationP2P/streamOrderedAllocationP2P";
/// Sources of those chapters that become HIP by renaming.
const HIP: &str = "clock/clock concurrentKernels/concurrentKernels cppIntegration/cppIntegration \
    simpleAssert/simpleAssert simpleCooperativeGroups/simpleCooperativeGroups \
    simpleOccupancy/simpleOccupancy simplePrintf/simplePrintf simpleTemplates/simpleTemplates \
    template/template vectorAdd/vectorAdd convolutionSeparable/convolutionSeparable \
    histogram/histogram64 scan/scan sortingNetworks/bitonicSort";
const CHAPTERS: [&str; 2] = ["0_Introduction", "2_Concepts_and_Techniques"];

/// Stands in for the samples' `helper_cuda.h`, which names too much that only CUDA has.
const HIP_HELPER: &str = "#pragma once\n#include <helper_string.h>\n\
    #define checkCudaErrors(call) ((call) == hipSuccess ? (void)0 : abort())\n\
    #define getLastCudaError(message) checkCudaErrors(hipGetLastError())\n\
    inline int findCudaDevice(int, const char**) { return 0; }\n";

pub struct Sample {
    pub name: String,
    pub source: String,
    pub headers: Vec<String>,
}

fn to_hip(text: &str) -> String {
    let mut text = text
        .replace("cudaDeviceProp ", "hipDeviceProp_t ")
        .replace("cuda_runtime.h", "hip/hip_runtime.h")
        .replace("cooperative_groups.h", "hip/hip_cooperative_groups.h");
    for letter in 'A'..='Z' {
        text = text.replace(&format!("cuda{letter}"), &format!("hip{letter}"));
    }
    format!("#include <hip/hip_runtime.h>\n{text}")
}

/// Copies the headers of `from` to the folder `to`, and returns their new paths.
fn copy_headers(project: &Project, from: &Path, to: &str) -> Vec<String> {
    let files = fs::read_dir(from).unwrap().map(|entry| entry.unwrap().path());
    let headers = files
        .filter(|file| file.extension().is_some_and(|suffix| suffix == "h" || suffix == "cuh"));
    let copy = |header: std::path::PathBuf| {
        let path = format!("{to}/{}", header.file_name().unwrap().display());
        project.write(&path, fs::read(header).unwrap());
        path
    };
    headers.map(copy).collect()
}

pub fn write(project: &Project, as_hip: bool) -> Vec<Sample> {
    let root = tools::cuda_samples();
    copy_headers(project, &root.join("Common"), "Common");
    edit_header(project, 0);
    if as_hip {
        project.write("Common/helper_cuda.h", HIP_HELPER);
    }
    let sample = |path: &str| {
        let (folder, name) = path.split_once('/').unwrap();
        let from = CHAPTERS
            .iter()
            .map(|chapter| root.join("Samples").join(chapter).join(folder))
            .find(|from| from.exists())
            .unwrap();
        let mut text = fs::read_to_string(from.join(format!("{name}.cu"))).unwrap();
        if name == "vectorAdd" {
            text += "\n#include <one_user.h>\n";
        }
        let source = format!("{path}.cu");
        project.write(&source, if as_hip { to_hip(&text) } else { text });
        Sample {
            name: format!("{name}_lib"),
            source,
            headers: copy_headers(project, &from, folder),
        }
    };
    if as_hip { HIP } else { CUDA }.split(' ').map(sample).collect()
}

/// Changes the device code in a header that all targets declare and one source includes.
pub fn edit_header(project: &Project, value: u32) {
    project.write(
        "Common/one_user.h",
        format!("__global__ void edited(int* p) {{ *p = {value}; }}\n"),
    );
}

pub fn edit_host_code(project: &Project, sample: &Sample, value: usize) {
    let text = fs::read_to_string(project.root.join(&sample.source)).unwrap();
    project
        .write(&sample.source, format!("{text}\nint host_edit_{value}() {{ return {value}; }}\n"));
}
