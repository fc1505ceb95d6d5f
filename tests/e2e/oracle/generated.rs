//! Seeded combinations of options, macros, search paths, headers and kinds of link.

use std::{env, process::Command};

use fastrand::Rng;

use super::{
    compare,
    plain::{self, Compiler, Plain, words},
};
use crate::support::{Engine, Project, recording, run};

both_engines!(generated_programs_match_the_plain_compilers);

const DEFAULT_CASES: u64 = 6;

/// Alternatives for a part of `copts`; an empty one leaves that part out. `@` is the package.
const NVCC_OPTIONS: [&[&str]; 9] = [
    &[
        "",
        "-DA=1,B=2",
        "-D A=3",
        "--define-macro=A=4,B=5",
        "--define-macro B=A+1",
        "-Xcompiler -DA=6",
    ],
    &["", "-UFROM_RULE", "--undefine-macro=A", "-U B,FROM_RULE"],
    &[
        "-I@/one",
        "-I @/two,@/one",
        "--include-path=@/one,@/two",
        "-isystem @/two",
        "--system-include=@/one",
        "-Xcompiler=-I@/two",
    ],
    &["", "", "-include @/forced.h", "--pre-include=@/forced.h"],
    &["", "-std=c++20", "--std c++17", "-std c++20", "--std=c++14"],
    &["", "--use_fast_math", "-ftz=true", "--fmad false", "-prec-div=false --prec-sqrt=false"],
    &[
        "",
        "-maxrregcount=32",
        "-Xptxas -O1",
        "--ptxas-options=-O2,-warn-spills",
        "-lineinfo",
        "--default-stream per-thread",
    ],
    &[
        "",
        "-Xcompiler -Wall,-Wextra",
        "--compiler-options=-Wall",
        "-Werror all-warnings",
        "-w",
        "--diag-suppress 177",
    ],
    &[
        "",
        "-O1",
        "-Xcompiler=-fno-exceptions,-fno-rtti",
        "-Xcompiler -funsigned-char",
        "-D_GLIBCXX_USE_CXX11_ABI=ABI",
        "-Xcompiler=-fstack-protector-all",
    ],
];
const CLANG_OPTIONS: [&[&str]; 9] = [
    &["", "-DA=1", "-D A=3 -DB=2", "--define-macro=A=4", "--define-macro B=A+1", "-Wp,-DA=6"],
    &["", "-UFROM_RULE", "--undefine-macro=A", "-U B"],
    &[
        "-I@/one",
        "-I @/two -I@/one",
        "--include-directory=@/one",
        "-isystem @/two",
        "-idirafter@/one",
        "-iquote @/one -I@/two",
    ],
    &["", "", "", "-include @/forced.h", "--include=@/forced.h", "-imacros @/forced.h"],
    &["", "-std=c++20", "--std=c++17", "--std c++20", "-std=gnu++14"],
    &["", "-ffast-math", "-ffp-contract=off", "-fgpu-flush-denormals-to-zero"],
    &[
        "",
        "-gline-tables-only",
        "-fno-unroll-loops",
        "-Xarch_device -DB=8",
        "-fgpu-default-stream=per-thread",
    ],
    &["", "-Wall -Wextra", "-Wall", "-Wall -Werror", "-w", "-Weverything"],
    &[
        "",
        "-O1",
        "-fno-exceptions -fno-rtti",
        "-funsigned-char",
        "-D_GLIBCXX_USE_CXX11_ABI=ABI",
        "-D_GLIBCXX_ASSERTIONS",
    ],
];

/// A source starts with some of these, in any order.
const STARTS: [&str; 9] = [
    "#include <iostream>",
    "#include <fstream>",
    "#include <vector>",
    "#include <algorithm>",
    "#include GROUPS",
    "#undef NDEBUG\n#include <cassert>",
    "#define OWN 1",
    "using namespace std;",
    "#define _GLIBCXX_USE_DEPRECATED 0",
];
/// It ends with one of these, most of which some compiler has something to say about.
const ENDS: [&str; 10] = [
    "",
    "",
    "",
    "static __device__ int idle() { int unused; return 1; }",
    "[[deprecated]] static int old() { return 1; }\nint NAME_old() { return old(); }",
    "#if __CUDA_ARCH__ == 900 || defined(__gfx1100__)\n#warning for one arch\n#endif",
    "#include <typeinfo>\nconst char* NAME_type() { return typeid(Local).name(); }",
    "#include <array>\n__global__ void NAME_at(int* p) { std::array<int, 3> a{}; *p = a[*p] + std::max(p[1], p[2]); }",
    "#include <cstdlib>\n__host__ __device__ inline void NAME_both() { std::system(\"\"); }\n__global__ void NAME_wrong() { NAME_both(); }",
    "#include <string>\n__global__ void NAME_length(int* p) { *p = std::wstring::traits_type::length((wchar_t*)p); }",
];
const BODY: &str = r#"#include <cstdio>
#include <string>
#include <which.h>
#define JOIN(a, b) a##b
#define QUOTE(...) #__VA_ARGS__
#define TEXT(...) QUOTE(__VA_ARGS__)
#define HAS __has_include
#define SHOWN TEXT(A|B|FROM_RULE|WHICH|FORCED|__cplusplus|NDEBUG|__OPTIMIZE__)
void NAME_runs();
namespace { struct Local { float scale = 2; }; }
__constant__ char NAME_text[] = SHOWN;
__device__ float NAME_half(float x) { return x / 2 + NAME_text[0]; }
template <class T> __global__ void kernel(T local, float* p, int n) {
  for (int i = 0; i < n; ++i) p[i] = NAME_half(p[i]) * local.scale + sqrtf(p[n]) / p[n + 1];
}
__global__ void NAME_unlaunched(char* p) { *p = *p < 0; }
#if defined(RELOCATABLE) && defined(IS_FIRST)
__device__ float second_half(float);
__global__ void across(float* p) { *p = second_half(*p); }
#endif
void NAME_runs() {
  kernel<<<1, 1>>>(Local{}, nullptr, 0);
#if HAS(TEXT(JOIN(pre, sent).h))
  std::printf("present - NAME\n");
#endif
  std::printf("shown - %s,%zu,%d\n", SHOWN, sizeof(std::string), char(200) < 0);
}
"#;
const MAIN: &str = "void first_runs(), second_runs();\nint main() { first_runs(), second_runs(); }";
const NAMES: [&str; 2] = ["first", "second"];

#[derive(Debug)]
struct Case {
    package: String,
    compiler: Compiler,
    archs: &'static [&'static str],
    mode: &'static str,
    has_rdc: bool,
    is_shared: bool,
    defines: Vec<&'static str>,
    copts: Vec<String>,
}

fn pick<T: Copy>(random: &mut Rng, items: &[T]) -> T {
    items[random.usize(..items.len())]
}

impl Case {
    fn new(seed: u64, random: &mut Rng, engine: Engine) -> Self {
        let compiler = Compiler::ALL[usize::try_from(seed % 3).unwrap()];
        // Bazel shows no warning of an action that an earlier run of the tests has cached.
        let package = format!("generated/{}/{seed}", std::process::id());
        let parts = if compiler == Compiler::Nvcc { NVCC_OPTIONS } else { CLANG_OPTIONS };
        let copts = parts.map(|choices| pick(random, choices)).join(" ").replace('@', &package);
        let archs: [&[&str]; 2] = match compiler {
            Compiler::Hip => [&["gfx942"], &["gfx1100", "gfx942"]],
            _ => [&["sm_80"], &["sm_80", "sm_90"]],
        };
        let has_rdc = random.u8(..3) == 0;
        let defines =
            [pick(random, &["ABI=0", "ABI=1"]), pick(random, &["FROM_RULE", "FROM_RULE=7"])];
        Self {
            package,
            compiler,
            archs: pick(random, &archs),
            mode: pick(random, &["fastbuild", "opt"]),
            has_rdc,
            is_shared: random.bool() && engine == Engine::Bazel,
            defines: defines.into_iter().chain(has_rdc.then_some("RELOCATABLE")).collect(),
            copts: words(&copts),
        }
    }

    fn source(&self, name: &str, random: &mut Rng) -> String {
        let mut starts = STARTS.to_vec();
        random.shuffle(&mut starts);
        starts.truncate(random.usize(..4));
        let (runtime, groups) = match self.compiler {
            Compiler::Hip => ("#include <hip/hip_runtime.h>", "<hip/hip_cooperative_groups.h>"),
            _ => ("", "<cooperative_groups.h>"),
        };
        let (own, end) =
            if name == NAMES[0] { ("#define IS_FIRST", pick(random, &ENDS)) } else { ("", "") };
        let text = [runtime, &starts.join("\n"), own, BODY, end].join("\n");
        text.replace("GROUPS", groups).replace("NAME", name)
    }

    fn write(&self, project: &Project, random: &mut Rng) {
        let Self { archs, defines, copts, .. } = self;
        let link = match self.is_shared {
            true => {
                "cc_shared_library(name = 'shared', deps = ['//recording:runtime', ':k'])\ncc_binary(dynamic_deps = [':shared'], deps = [':k'],"
            }
            false => "cc_binary(deps = ['//recording:runtime', ':k'],",
        };
        let rules = format!(
            "{}, name = 'k', srcs = ['first.cu', 'second.cu'], hdrs = glob(['**/*.h']), archs = {archs:?}, rdc = {}, \
             defines = {defines:?}, copts = {copts:?})\n\
             {link} name = 'main', srcs = ['main.cc'])",
            self.compiler.rule("library"),
            if self.has_rdc { "True" } else { "False" },
        );
        let sources = NAMES.map(|name| self.source(name, random));
        let files = [
            ("first.cu", sources[0].as_str()),
            ("second.cu", &sources[1]),
            ("main.cc", MAIN),
            ("one/which.h", "#define WHICH one"),
            ("two/which.h", "#define WHICH two"),
            ("forced.h", "#define FORCED A"),
            ("present.h", ""),
        ];
        project.package(&self.package, &rules, &files);
    }

    /// What the manual says that the attributes and the mode mean, and then `copts`.
    fn plain_options(&self) -> Vec<String> {
        let is_nvcc = self.compiler == Compiler::Nvcc;
        let mode = if self.mode == "opt" { "-O2 -DNDEBUG" } else { "" };
        let rule =
            words(mode).into_iter().chain(self.defines.iter().map(|define| format!("-D{define}")));
        let mut options: Vec<String> = match is_nvcc {
            true => rule.map(|option| format!("-Xcompiler={option}")).collect(),
            false => rule.chain(words("-Xarch_device -O3")).collect(),
        };
        options.extend(
            self.has_rdc.then(|| (if is_nvcc { "-rdc=true" } else { "-fgpu-rdc" }).to_owned()),
        );
        [options, self.compiler.arch_options(self.archs), self.copts.clone()].concat()
    }

    fn check(&self, project: &Project) -> Result<bool, String> {
        let build = |name: &str| {
            project.build(&["-k", "-c", self.mode, &format!("//{}:{name}", self.package)])
        };
        let ours = build("k");
        let plain = Plain::new(project, self.compiler, &[&self.package, "recording"]);
        let sources = NAMES.map(|name| format!("{}/{name}.cu", self.package));
        let stems = NAMES.map(|name| format!("{}/_objs/k/{name}.cu", self.package));
        let compile = |(source, stem): (&String, &String)| {
            let id = (self.compiler != Compiler::Nvcc)
                .then(|| format!("-cuid={}", plain::id_of(project, stem)));
            let files = words(&format!("-c {source} -o {source}.o"));
            plain.drive(&[self.plain_options(), Vec::from_iter(id), files].concat())
        };
        let mut theirs: Vec<_> = sources.iter().zip(&stems).map(compile).collect();
        let objects = sources.map(|source| format!("{source}.o"));
        // Our library has its device link in it.
        if theirs.iter().all(|outcome| outcome.is_success) {
            let others = [&format!("{}/main.cc", self.package), "recording/runtime.cc"];
            let inputs = [objects.clone(), others.map(|source| plain.compile_cxx(source))].concat();
            theirs.push(plain.link(&inputs, if self.has_rdc { self.archs } else { &[] }));
        }
        if !compare::outcomes(ours, theirs)? {
            return Ok(false);
        }
        build("main").ok();
        for (stem, object) in stems.iter().zip(&objects) {
            compare::objects(
                &project.bin(&format!("{stem}.o")),
                &plain.path(object),
                self.compiler,
            )?;
        }

        let recording =
            recording::record(project, &format!("{}/main", self.package), self.archs.len());
        let expected =
            run(Command::new(plain.path("program")).current_dir(plain.path(""))).stdout();
        compare::programs(&recording.output, &expected).map(|()| true)
    }
}

fn generated_programs_match_the_plain_compilers(project: &Project) {
    let number = |name: &str| env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let count = number("ORACLE_CASES").unwrap_or(DEFAULT_CASES);
    // Each engine gets cases of its own.
    let first = number("ORACLE_SEED").unwrap_or(0) + count * project.engine as u64;
    recording::add_runtime(project);
    let (mut programs, mut differences) = (0, Vec::new());
    for seed in first..first + count {
        let mut random = Rng::with_seed(seed);
        let case = Case::new(seed, &mut random, project.engine);
        case.write(project, &mut random);
        match case.check(project) {
            Ok(is_built) => programs += u64::from(is_built),
            Err(difference) => differences.push(format!("{case:?}\n{difference}")),
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    println!("{programs} of {count} cases gave a program");
    assert!(programs * 3 >= count, "too few cases compile");
}
