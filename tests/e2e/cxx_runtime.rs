//! A process has one C++ runtime, whichever programs and shared libraries it is made of.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use object::{Object, read::elf::ElfFile64};

use crate::support::{Engine, Project, assert_has, device_code, holds, run, tools};

both_engines!(a_program_shares_its_runtime_with_what_it_loads, a_lone_program_needs_only_glibc);

const API: &str = r#"#include <exception>
#include <functional>
#include <ostream>
struct Base { virtual ~Base() = default; };
struct Derived : Base {};
struct Api {
  void (*fail)(int);
  Base* (*make)();
  void (*print)(std::ostream&);
  void (*call)(const std::function<void()>&);
  int (*unwinding)();
  std::exception_ptr (*current)();
};
extern "C" Api api();"#;

/// Uses parts of libstdc++ from before and after the oldest release that it must run with.
const LIBRARY: &str = r#"#include <filesystem>
#include <iostream>
#include <regex>
#include <sstream>
#include <thread>
#include <vector>
#include "api.h"
#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif
#if defined(__CUDACC__) || defined(__HIP__)
__global__ void k() {}
#endif
struct Noisy { ~Noisy() { std::cout << "ended "; } };
static void fail(int kind) {
  std::ostringstream text;
  text << "number " << 1.5;
  if (kind == 0) throw std::runtime_error(std::regex_replace(text.str(), std::regex("[a-z]+"), "n"));
  if (kind == 1) std::vector<int>().at(0);
  std::filesystem::current_path("/no such folder");
}
static void print(std::ostream& other) {
  std::thread([] { thread_local Noisy noisy; (void)noisy; }).join();
  std::cout << "printed ";
  other << 2.5 << ' ';
}
static void call(const std::function<void()>& function) { Noisy noisy; function(); }
Api api() { return {fail, []() -> Base* { return new Derived; }, print, call, std::uncaught_exceptions, std::current_exception}; }"#;

const PROGRAM: &str = r#"#include <dlfcn.h>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <sstream>
#include "api.h"
int main(int, char** args) {
#ifdef LINKED
  Api library = api();
#else
  void* handle = dlopen(args[1], RTLD_NOW);
  if (!handle) return std::puts(dlerror()), 1;
  Api library = reinterpret_cast<decltype(&api)>(dlsym(handle, "api"))();
#endif
  std::ostringstream text;
  auto* terminal = std::cout.rdbuf(text.rdbuf());
  try { library.fail(0); } catch (const std::runtime_error& error) { text << error.what() << ' '; }
  try { library.fail(1); } catch (const std::out_of_range&) { text << "range "; }
  try { library.fail(2); } catch (const std::filesystem::filesystem_error& error) { text << error.code().value() << ' '; }
  library.print(text);
  struct Probe { Api& library; ~Probe() { std::cout << library.unwinding() << ' '; } };
  try { library.call([&] { Probe probe{library}; throw 7; }); } catch (int) { text << !!library.current() << ' '; }
  text << !!dynamic_cast<Derived*>(library.make()) << ' ' << std::uncaught_exceptions();
  std::cout.rdbuf(terminal);
  std::cout << '[' << text.str() << ']';
}"#;
const EXPECTED: &str = "[n 1.5 range 2 ended printed 2.5 1 ended 1 1 0]";
const FILES: [(&str, &str); 3] = [("api.h", API), ("library.cc", LIBRARY), ("main.cc", PROGRAM)];

/// Builds with the machine's GCC, whose libstdc++ is not the pinned one.
fn build_with_another_gcc(folder: &Path, options: &str) {
    run(Command::new("g++")
        .args(["-std=c++17", "-pthread"])
        .args(options.split(' '))
        .current_dir(folder))
    .ok();
}

/// The newest version of libstdc++'s symbols that a shared library asks for, as in 24 for 3.4.24.
fn libstdcxx_version(library: &[u8]) -> Option<u32> {
    let file = ElfFile64::<object::LittleEndian>::parse(library).unwrap();
    let names = object::ObjectSection::data(&file.section_by_name(".dynstr").unwrap()).unwrap();
    let names = names.split(|byte| *byte == 0).map(String::from_utf8_lossy);
    names.filter_map(|name| name.strip_prefix("GLIBCXX_3.4.")?.parse().ok()).max()
}

#[test]
fn shared_libraries_behave_as_a_part_of_any_program() {
    let project = Project::shared(Engine::Bazel);
    let rules = r#"KINDS = ["cc", "nvcc", "clang", "hip"]
        cc_library(name = "cc", srcs = ["library.cc"], hdrs = ["api.h"], alwayslink = True)
        [cuda_library(name = c, srcs = ["library.cc"], hdrs = ["api.h"], archs = ["sm_80"], compiler = c, alwayslink = True) for c in ["nvcc", "clang"]]
        hip_library(name = "hip", srcs = ["library.cc"], hdrs = ["api.h"], archs = ["gfx942"], alwayslink = True)
        [cc_shared_library(name = kind + "_shared", deps = [kind]) for kind in KINDS]
        [cc_binary(name = kind + "_linked", srcs = ["main.cc"], defines = ["LINKED"], deps = [kind], dynamic_deps = [kind + "_shared"]) for kind in KINDS]
        cc_binary(name = "libmodule.so", deps = [":cc"], linkopts = ["-lstdc++"], linkshared = True)
        cc_binary(name = "loader", srcs = ["main.cc", "api.h"])"#;
    project.package("runtime", rules, &FILES);
    let folder = project.root.join("runtime");
    build_with_another_gcc(&folder, "main.cc -o other_loader -ldl");
    let optimised = ["-c", "opt", "--copt=-flto", "--linkopt=-flto", "--cxxopt=-std=c++20"];
    let for_cc = ["//runtime:cc_linked", "//runtime:libmodule.so", "//runtime:loader"];
    for (args, kinds) in [
        (vec!["//runtime:all"], &["cc", "nvcc", "clang", "hip"][..]),
        ([&optimised[..], &for_cc].concat(), &["cc"]),
    ] {
        project.build(&args).ok();
        for kind in kinds {
            assert_eq!(project.execute(&format!("runtime/{kind}_linked")), EXPECTED, "{kind}");
        }
        let libraries = kinds.iter().map(|kind| format!("runtime/lib{kind}_shared.so"));
        for library in libraries.chain(["runtime/libmodule.so".to_owned()]) {
            assert!(libstdcxx_version(&project.read(&library)).is_some_and(|last| last <= 24));
            for loader in [project.bin("runtime/loader"), folder.join("other_loader")] {
                let mut loader = Command::new(loader);
                // The HIP runtime itself needs a newer libstdc++ than the machine's may be.
                let newer = tools::component("hip_runtime", "6.4").join("lib");
                loader.envs(library.contains("hip").then_some(("LD_LIBRARY_PATH", newer)));
                assert_eq!(run(loader.arg(project.bin(&library))).ok(), EXPECTED, "{library}");
            }
        }
    }
}

#[test]
fn a_module_prints_in_a_process_that_has_no_cxx() {
    let project = Project::shared(Engine::Bazel);
    let rules = r#"cc_binary(name = "libmodule.so", srcs = ["module.cc"], linkshared = True)
        cc_binary(name = "libwhole.so", srcs = ["module.cc"], linkopts = ["-static-libstdc++"], linkshared = True)
        cc_binary(name = "main", srcs = ["main.c"])"#;
    let module = "#include <iostream>\nstatic bool printed = !!(std::cout << 1.5 << std::flush);";
    let main = "#include <dlfcn.h>\nint main(int count, char** args) { return !dlopen(args[1], RTLD_NOW); }";
    project.package("streams", rules, &[("module.cc", module), ("main.c", main)]);
    project.build(&["//streams:all"]).ok();
    for (module, is_shared) in [("streams/libmodule.so", true), ("streams/libwhole.so", false)] {
        let mut program = Command::new(project.bin("streams/main"));
        assert_eq!(run(program.arg(project.bin(module))).ok(), "1.5");
        assert_eq!(
            holds(&device_code::section(&project.bin(module), ".dynstr"), "libstdc++.so.6"),
            is_shared
        );
    }
}

fn a_program_shares_its_runtime_with_what_it_loads(project: &Project) {
    let folder = project.root.join("loading");
    let rules = format!(
        r#"cc_binary(name = "loader", srcs = ["main.cc", "api.h"])
        cuda_binary(name = "cuda_loader", srcs = ["main.cc", "api.h"], archs = ["sm_80"])
        cc_binary(name = "linked", srcs = ["main.cc", "api.h"], defines = ["LINKED"], linkopts = ["-L{0}", "-lother", "-Wl,-rpath,{0}"])
        cc_binary(name = "oddly_linked", srcs = ["main.cc", "api.h"], defines = ["LINKED"], linkopts = ["-Wl,--library-path={0},--library=other,-rpath,{0}"])"#,
        folder.display()
    );
    project.package("loading", &rules, &FILES);
    build_with_another_gcc(&folder, "-shared -fPIC library.cc -o libother.so");
    project.build(&["//loading:all"]).ok();
    for program in
        ["loading/loader", "loading/cuda_loader", "loading/linked", "loading/oddly_linked"]
    {
        let mut program = Command::new(project.bin(program));
        assert_eq!(run(program.arg(folder.join("libother.so"))).ok(), EXPECTED);
    }
}

fn a_lone_program_needs_only_glibc(project: &Project) {
    let rules = r#"SOURCES = ["main.cc", "library.cc", "api.h"]
        cc_binary(name = "cc", srcs = SOURCES, defines = ["LINKED"], linkopts = ["-lstdc++", "-lm"])
        cuda_binary(name = "cuda", srcs = SOURCES, defines = ["LINKED"], archs = ["sm_80"])
        cc_binary(name = "exits", srcs = ["exits.cc"])"#;
    let exits = "#include <pthread.h>\n#include <cstdio>\nstruct Noisy { ~Noisy() { std::printf(\"ended\"); } };\n\
        int main() { pthread_t thread; pthread_create(&thread, 0, [](void*) -> void* { Noisy noisy; pthread_exit(0); }, 0); pthread_join(thread, 0); }";
    project
        .package("lone", rules, &FILES)
        .write("lone/exits.cc", exits)
        .build(&["//lone:all"])
        .ok();
    for program in ["lone/cc", "lone/cuda"] {
        assert_eq!(project.execute(program), EXPECTED);
        let names = device_code::section(&project.bin(program), ".dynstr");
        assert!(!holds(&names, "libstdc++") && !holds(&names, "libgcc_s"), "{program}");
    }
    // glibc unwinds a thread with the machine's unwinder, which must then be the only one.
    assert_eq!(project.execute("lone/exits"), "ended");
}

#[test]
#[ignore = "downloads PyTorch; docs/testing.md has the command"]
fn a_failed_check_in_a_pytorch_operator_is_a_python_exception() {
    let prefix = tools::installed("pytorch", |prefix| {
        tools::create_conda_environment(prefix, &["python=3.12", "pytorch-cpu"])
    });
    let project = Project::new("pytorch", Engine::Bazel);
    let rules = r#"cc_library(name = "torch", hdrs = glob(["include/**/*.h"]), includes = ["include"])
        [cuda_library(name = c, srcs = ["op.cu"], archs = ["sm_80"], compiler = c, copts = ["-std=c++20"], deps = [":torch"], alwayslink = True) for c in ["nvcc", "clang"]]
        [cc_shared_library(name = c + "_op", deps = [c]) for c in ["nvcc", "clang"]]"#;
    let source = "#include <iostream>\n#include <ATen/core/Tensor.h>\n#include <torch/library.h>\n__global__ void k() {}\n\
        static int64_t checked(const at::Tensor& x) { TORCH_CHECK(x.is_cuda(), \"not on a GPU: \", x.sizes(), x.device()); return 0; }\n\
        TORCH_LIBRARY(example, library) { library.def(\"checked\", checked); }";
    project.package("", rules, &[("op.cu", source)]);
    fs::create_dir(project.root.join("include")).unwrap();
    for folder in ["ATen", "c10", "caffe2", "torch"] {
        symlink(prefix.join("include").join(folder), project.root.join("include").join(folder))
            .unwrap();
    }
    project.build(&["//:nvcc_op", "//:clang_op"]).ok();
    let script = "import sys, ctypes, torch\n\
        for name in 'libc10.so', 'libtorch_cpu.so': ctypes.CDLL(name, ctypes.RTLD_GLOBAL)\n\
        torch.ops.load_library(sys.argv[1])\n\
        try: torch.ops.example.checked(torch.ones(2, 3))\nexcept RuntimeError as error: print('caught', error)";
    for library in ["libnvcc_op.so", "libclang_op.so"] {
        let mut python = Command::new(prefix.join("bin/python"));
        let output = run(python.args(["-c", script]).arg(project.bin(library))).ok();
        assert_has(&output, &["caught not on a GPU: [2, 3]cpu"]);
    }
}
