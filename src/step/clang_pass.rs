//! One pass of clang over a CUDA or HIP source, with precompiled headers where they change nothing.

use std::collections::BTreeSet;

use super::{
    arch_list,
    clang::{driver, for_cc1, is_hip},
    error::{Error, Result},
    outside,
    pack::Pack,
    pch,
    sandbox::{Sandbox, tmp},
    words,
};

/// clang would only warn, and leave the variable's host and device copies apart.
const NO_MANAGED_VARIABLES: &str = "#undef __managed__\n#define __managed__ _Pragma(\"GCC error \
    \\\"clang has no __managed__ variables for CUDA. Set compiler = 'nvcc' on this target.\\\"\")\n";

/// Writes the macros that CUDA sources get, and returns the options that include them. They are in
/// headers, because clang refuses a `-D` that a precompiled header was made without.
///
/// Not every clang defines the arch list. Without it, CUB builds its kernels for all GPUs' tunings.
fn cuda_macros(sandbox: &Sandbox, pack: &Pack) -> Result<Vec<String>> {
    let mut text = format!("#pragma clang system_header\n{NO_MANAGED_VARIABLES}");
    let mut options = words!["-include", tmp("macros.h")];
    let numbers: BTreeSet<u32> =
        pack.arch_list.iter().filter_map(|arch| arch_number(arch)).collect();
    if numbers.is_empty() {
        options.extend(words!["-include", arch_list::write_poison(sandbox)?]);
    } else {
        let list: Vec<String> = numbers.iter().map(|number| format!("{number}0")).collect();
        text.extend(["#define ", arch_list::MACRO, " ", &list.join(","), "\n"]);
    }
    sandbox.write_dated(&tmp("macros.h"), text.as_bytes()).map(|()| options)
}

/// One pass over the action's source.
pub struct Pass<'a> {
    sandbox: &'a Sandbox<'a>,
    pub pack: Pack,
    /// Without a phase and an output.
    pub command: Vec<String>,
}

impl<'a> Pass<'a> {
    pub fn new(sandbox: &'a Sandbox<'a>) -> Result<Self> {
        let request = sandbox.request;
        let pack = Pack::unpack(sandbox, "sources")?;
        let mut command = driver(sandbox, request.optional("virtual_arch"))?;
        // Before the options, which may override them.
        let macros = if is_hip(request) { Vec::new() } else { cuda_macros(sandbox, &pack)? };
        command.splice(1..1, [pack.preprocessor_options(), macros].concat());
        command.extend(pack.forced_header.iter().flat_map(|header| words!["-include", header]));
        command.extend(for_cc1(&outside::cc1_options(request)));
        command.extend(words![format!("-cuid={}", pack.id), pack.source_argument()]);
        Ok(Self { sandbox, pack, command })
    }

    /// Runs `command`, which completes [`Self::command`], with the result of the plain compiler.
    pub fn run(&self, command: &[String]) -> Result<()> {
        if !self.run_precompiled(command)? {
            self.sandbox.run(command)?;
        }
        outside::refuse_files_read(self.sandbox)
    }

    /// Runs `command` with precompiled headers, and says whether its result stands.
    fn run_precompiled(&self, command: &[String]) -> Result<bool> {
        let sandbox = self.sandbox;
        let Some(options) = pch::options(sandbox, &self.pack)? else {
            return Ok(false);
        };
        let output = match sandbox.capture(&[command, &options].concat()) {
            Ok(output) if !pch::changes_messages(&output) => output,
            Ok(_) | Err(Error::Rejected(_)) => return Ok(false),
            Err(error) => return Err(error),
        };
        if pch::may_hide_error(sandbox, &self.pack)? {
            sandbox.capture(&[self.command.clone(), words!["-fsyntax-only"]].concat())?;
        }
        sandbox.warn(&output);
        Ok(true)
    }

    /// Runs the pass with the `options` that choose its phase and output.
    pub fn run_with(&self, options: Vec<String>) -> Result<()> {
        self.run(&[self.command.clone(), options].concat())
    }
}

fn arch_number(arch: &str) -> Option<u32> {
    arch.strip_prefix("compute_")?.trim_end_matches(['a', 'f']).parse().ok()
}
