//! Asks nvcc which commands it would run, and gives their files names that do not vary.

use super::options::{self, Meaning};
use crate::step::{
    base_name,
    dryrun::{self, Job},
    error::{Error, Result, fail},
    flags::{self, Side},
    host, own_toolchain,
    pack::Pack,
    request::Request,
    sandbox::{SDK, Sandbox, TMP, tmp},
    words,
};

/// The source that nvcc is asked about; jobs that read it get the real one.
pub const UNIT: &str = "unit.cu";
/// The name of a word that nvcc is not shown, with its index.
const HIDDEN: &str = "-DGPU_HIDDEN_WORD_";

/// An nvcc command line under construction.
#[derive(Clone)]
pub struct Driver<'a> {
    sandbox: &'a Sandbox<'a>,
    args: Vec<String>,
    host_compiler: String,
    /// Words that nvcc would split at commas and spaces or print without their quoting, and macros.
    hidden: Vec<String>,
    /// The `-std` to compile with, and whether the target's own `copts` ask for it.
    standard: Option<(String, bool)>,
}

impl<'a> Driver<'a> {
    pub fn new(sandbox: &'a Sandbox<'a>) -> Self {
        let own_compiler = own_toolchain::compiler(sandbox.request);
        let host_flags = if own_compiler.is_some() {
            words!["-fPIC"]
        } else {
            host::compile_flags(host::GCC_ROOT)
        };
        let host_compiler = own_compiler.unwrap_or(host::GXX.to_owned());
        let mut args = words![format!("{SDK}/cuda/bin/nvcc"), "-ccbin", host_compiler];
        args.extend(words!["--dryrun", "--keep", "--keep-dir", TMP, "-Wno-deprecated-gpu-targets"]);
        let mut driver = Self { sandbox, args, host_compiler, hidden: Vec::new(), standard: None };
        driver.forward("-Xcompiler", host_flags);
        if flags::has_device_debug(sandbox.request) {
            driver.add(["-G"]);
        } else if sandbox.request.has_feature("gpu_line_info") {
            driver.add(["-lineinfo"]);
        }
        driver
    }

    /// A compile of [`UNIT`] with the target's options.
    pub fn compile(sandbox: &'a Sandbox<'a>, side: Side, pack: Option<&Pack>) -> Result<Self> {
        let request = sandbox.request;
        let mut driver = Self::new(sandbox);
        driver.add(["-c", UNIT, "--expt-extended-lambda", "--expt-relaxed-constexpr"]);
        driver.add(feature_options(request));
        if own_toolchain::compiler(request).is_none() {
            driver.forward("-Xcompiler", host::mode_flags(request.one("mode")?));
        }
        if let Some(pack) = pack {
            driver.forward("-Xcompiler", pack.preprocessor_options());
            if let Some(header) = &pack.forced_header {
                driver.add_with_hidden_value("-include", header);
            }
        }
        // nvcc names its headers with -I. As system headers they come after the user's and do
        // not trip the user's warning options.
        driver.forward("-Xcompiler", [format!("-isystem{SDK}/cuda/include")]);
        driver.add_user_options(side);
        Ok(driver)
    }

    fn add_user_options(&mut self, side: Side) {
        let request = self.sandbox.request;
        for fact in ["host_flags", "cxxopts", "host_copts"] {
            let mut options = flags::options(request, fact, side).into_iter().peekable();
            while let Some(option) = options.next() {
                if let Some(name) = option.strip_prefix("-std=").or(option.strip_prefix("--std=")) {
                    self.standard = Some((name.to_owned(), false));
                } else if option == "-include" {
                    self.add_with_hidden_value("-include", &options.next().unwrap_or_default());
                } else if ["-D", "-U", "-I"].contains(&option.as_str()) {
                    self.forward("-Xcompiler", [option + &options.next().unwrap_or_default()]);
                } else if options.peek().is_some_and(|next| !next.starts_with('-')) {
                    // The value is hidden from nvcc's trial of the host compiler, so this must be too.
                    self.add_with_hidden_value("-Xcompiler", &option);
                } else {
                    self.forward("-Xcompiler", [option]);
                }
            }
        }
        for group in flags::grouped(&flags::options(request, "copts", side)) {
            match options::meaning(group) {
                Meaning::Standard(name) => self.standard = Some((name.to_owned(), true)),
                Meaning::Preprocessor(option, values) => {
                    values.iter().for_each(|value| self.add_with_hidden_value(option, value))
                }
                Meaning::Other => drop(self.add(group)),
            }
        }
    }

    /// What nvcc prints. A standard for all C++ may be newer than it knows, and gives way to the
    /// newest that it does.
    fn dry_run(&self) -> Result<String> {
        let Some((standard, is_own)) = &self.standard else {
            return self.sandbox.capture(&self.args);
        };
        let standard = options::by_year(standard);
        // nvcc's own front end must know the standard too, and knows no GNU dialects.
        let mut driver = self.clone();
        driver.add([format!("-std={}", standard.replace("gnu++", "c++"))]);
        driver
            .forward("-Xcompiler", standard.starts_with("gnu").then(|| format!("-std={standard}")));
        match (self.sandbox.capture(&driver.args), options::previous(&standard)) {
            (Err(Error::Rejected(message)), Some(previous))
                if !is_own && message.contains("for option 'std'") =>
            {
                Self { standard: Some((previous, false)), ..self.clone() }.dry_run()
            }
            (result, _) => result,
        }
    }

    pub fn add(&mut self, args: impl IntoIterator<Item = impl Into<String>>) -> &mut Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    fn hide(&mut self, word: &str) -> String {
        self.hidden.push(word.to_owned());
        format!("{HIDDEN}{}", self.hidden.len() - 1)
    }

    /// `word` with the hidden word that its end stands for.
    fn revealed(&self, word: &str) -> Option<String> {
        let (start, index) = word.split_once(HIDDEN)?;
        Some(format!("{start}{}", self.hidden.get(index.parse::<usize>().ok()?)?))
    }

    fn add_with_hidden_value(&mut self, option: &str, value: &str) {
        let value = self.hide(value);
        self.add([format!("{option}={value}")]);
    }

    /// Passes each word, intact, to the tool that `option` stands for.
    pub fn forward(&mut self, option: &str, words: impl IntoIterator<Item = String>) -> &mut Self {
        for word in words {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=+./:".contains(c);
            // nvcc tries the host compiler's options on a test file, away from the user's files.
            let names_file = option == "-Xcompiler" && !word.starts_with('-');
            let is_special = names_file || word.starts_with("-i") || word.starts_with("-D");
            if word.chars().all(is_plain) && !is_special {
                self.add([format!("{option}={word}")]);
            } else {
                self.add_with_hidden_value(option, &word);
            }
        }
        self
    }

    pub fn gencode(&mut self, virtual_arch: &str, code: &str) -> &mut Self {
        self.add([format!("-gencode=arch={virtual_arch},code={code}")])
    }

    /// Adds the archs that the source is to see in `__CUDA_ARCH_LIST__`.
    pub fn list_archs(&mut self, archs: &[String]) -> &mut Self {
        archs.iter().fold(self, |driver, arch| driver.gencode(arch, arch))
    }

    pub fn jobs(&self) -> Result<Jobs> {
        let mut jobs = dryrun::nvcc_jobs(&self.dry_run()?);
        let renames = stable_names(&jobs);
        for job in &mut jobs {
            job.0[0] = match job.tool() {
                tool if base_name(&self.host_compiler) == tool => self.host_compiler.clone(),
                "cicc" => format!("{SDK}/cuda/nvvm/bin/cicc"),
                tool => format!("{SDK}/cuda/bin/{tool}"),
            };
            if job.0[0] == self.host_compiler && job.has("-c") && !job.has("-E") {
                // Its source is preprocessed, and would have the macros expanded a second time.
                job.0
                    .retain(|word| !self.revealed(word).is_some_and(|word| word.starts_with("-D")));
            }
            for word in &mut job.0[1..] {
                if let Some(original) = self.revealed(word) {
                    *word = original;
                    continue;
                }
                *word = word.replace("/bin/../", "/").replace("/bin/..", "");
                if let Some((old, new)) = renames.iter().find(|(old, _)| word.ends_with(old)) {
                    *word = format!("{}{new}", &word[..word.len() - old.len()]);
                }
            }
        }
        Ok(Jobs(jobs))
    }
}

fn feature_options(request: &Request) -> Vec<String> {
    let mut options = Vec::new();
    let flush = request.has_feature("gpu_flush_denormals");
    if request.has_feature("gpu_fast_math") {
        options.extend(words!["--use_fast_math"]);
    } else if request.has_feature("gpu_approx_transcendentals") {
        // nvcc has this only as a part of fast maths, so switch the other parts off.
        options.extend(words![
            "--use_fast_math",
            "--prec-div=true",
            "--prec-sqrt=true",
            format!("--ftz={flush}")
        ]);
    } else if flush {
        options.extend(words!["--ftz=true"]);
    }
    options.extend(request.has_feature("rdc").then(|| "-rdc=true".to_owned()));
    options
}

/// The name of the cubin for `real_arch`. nvcc adds the `f` of a family's PTX by itself.
pub fn cubin_name(virtual_arch: &str, real_arch: &str) -> String {
    format!("{virtual_arch}.{}.cubin", real_arch.trim_end_matches('f'))
}

/// nvcc's names depend on the whole arch list. Pairs each with one that depends on its own arch.
fn stable_names(jobs: &[Job]) -> Vec<(String, String)> {
    let mut names: Vec<(String, String)> = Vec::new();
    for job in jobs {
        let output = job.value("-o").map(str::to_owned);
        let with_suffix = |suffix| job.0.iter().find(|word| word.ends_with(suffix)).cloned();
        let arch = job.value("-arch").or(job.value("--arch")).unwrap_or_default();
        let found = match job.tool() {
            "cicc" => [".cpp1.ii", ".ptx", ".ltoir"]
                .map(|suffix| (with_suffix(suffix), format!("{arch}{suffix}")))
                .to_vec(),
            "cudafe++" => vec![(with_suffix(".cudafe1.cpp"), "host.cpp".to_owned())],
            "ptxas" => {
                let ptx = names.iter().find(|(old, _)| job.has(old)).map(|(_, new)| new.as_str());
                let virtual_arch = ptx.unwrap_or_default().trim_end_matches(".ptx");
                vec![(output, cubin_name(base_name(virtual_arch), arch))]
            }
            "nvlink" => vec![(output, cubin_name("", arch))],
            _ => Vec::new(),
        };
        names.extend(found.into_iter().filter_map(|(old, new)| Some((old?, tmp(&new)))));
    }
    names
}

/// The commands of one dry run.
pub struct Jobs(pub Vec<Job>);

impl Jobs {
    pub fn find(&self, what: &str, matches: impl Fn(&Job) -> bool) -> Result<Job> {
        match self.0.iter().find(|job| matches(job)) {
            Some(job) => Ok(job.clone()),
            None => {
                fail!("with these `copts` nvcc runs no {what}; remove options that choose a phase")
            }
        }
    }

    pub fn of(&self, tool: &str) -> Result<Job> {
        self.find(tool, |job| job.tool() == tool)
    }

    pub fn host_compile(&self) -> Result<Job> {
        let toolkit = format!("{SDK}/cuda/");
        let mut job = self.find("host compile", |job| {
            !job.0[0].starts_with(&toolkit) && job.has("-c") && !job.has("-E")
        })?;
        job.remove("-o");
        Ok(job)
    }

    /// The jobs of `tool` that only check their input: nvcc runs them for archs with no cubin.
    pub fn checks<'a>(&'a self, tool: &'a str) -> impl Iterator<Item = &'a Job> {
        self.0.iter().filter(move |job| job.tool() == tool && !job.has("-o"))
    }
}
