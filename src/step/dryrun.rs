//! Reads the commands that a compiler driver prints in place of running them.

use super::error::{Result, fail};

/// Splits text at white space that no backslash and none of `quotes` protects.
fn split_with(text: &str, quotes: &[char]) -> Vec<String> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            _ if quote.map_or(quotes.contains(&c), |open| open == c) => {
                quote = quote.xor(Some(c));
                word.get_or_insert_default();
            }
            '\\' => word.get_or_insert_default().extend(chars.next()),
            _ if c.is_ascii_whitespace() && quote.is_none() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    words
}

/// Splits a line as a POSIX shell would, for the quoting that nvcc and clang use.
fn split(line: &str) -> Vec<String> {
    split_with(line, &['"'])
}

/// Splits a response file as GCC and its linker do.
pub fn split_response_file(text: &str) -> Vec<String> {
    split_with(text, &['"', '\''])
}

/// One command of a driver.
#[derive(Debug, Clone)]
pub struct Job(pub Vec<String>);

impl Job {
    pub fn tool(&self) -> &str {
        let program = self.0.first().map_or("", String::as_str);
        super::base_name(program)
    }

    pub fn has(&self, word: &str) -> bool {
        self.0.iter().any(|candidate| candidate == word)
    }

    /// The value of `option`, given as the next word or after `=`.
    pub fn value(&self, option: &str) -> Option<&str> {
        self.0.iter().enumerate().find_map(|(index, word)| match word.strip_prefix(option)? {
            "" => self.0.get(index + 1).map(String::as_str),
            rest => rest.strip_prefix('='),
        })
    }

    /// Replaces the word after `option`.
    pub fn set(&mut self, option: &str, value: &str) -> Result<()> {
        let at = self.0.iter().position(|word| word == option);
        let Some(word) = at.and_then(|at| self.0.get_mut(at + 1)) else {
            return fail!("with these options, the driver runs {} without `{option}`", self.tool());
        };
        value.clone_into(word);
        Ok(())
    }

    /// Removes `option` and the word after it.
    pub fn remove(&mut self, option: &str) {
        if let Some(at) = self.0.iter().position(|word| word == option) {
            self.0.drain(at..self.0.len().min(at + 2));
        }
    }
}

/// The jobs in the output of `nvcc --dryrun`, which also lists variables.
pub fn nvcc_jobs(output: &str) -> Vec<Job> {
    let lines = output.lines().filter_map(|line| line.strip_prefix("#$ "));
    // With `--threads`, a command's output is redirected.
    let command = |line| split(line).into_iter().take_while(|word| word != ">").collect();
    let jobs = lines.map(|line| Job(command(line)));
    jobs.filter(|job| job.0.first().is_some_and(|program| !program.contains('='))).collect()
}

/// The jobs in the output of `clang -###`.
pub fn clang_jobs(output: &str) -> Vec<Job> {
    let lines = output.lines().filter(|line| line.starts_with(" \""));
    lines.map(|line| Job(split(line))).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    #[test]
    fn reads_nvcc_quoting() {
        let output = "#$ TOP=a b\n#$ \"a b\"/g++ -DF=\"\\\"x\\\"\"  --cmdline=\"-v \" -o \"k.o\" > out 2>err\n";
        let jobs = nvcc_jobs(output);
        assert_eq!(jobs.len(), 1);
        assert_eq!(jobs[0].0, ["a b/g++", "-DF=\"x\"", "--cmdline=-v ", "-o", "k.o"]);
        assert_eq!((jobs[0].tool(), jobs[0].value("-o")), ("g++", Some("k.o")));
    }

    #[test]
    fn reads_response_files() {
        let words = split_response_file("'a \"b'\t\"c'd\"\r\ne\\ f ''");
        assert_eq!(words, ["a \"b", "c'd", "e f", ""]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn splits_what_a_driver_quotes(words in vec("[a-c \"\\\\$,é]{0,6}", 0..6)) {
            let escape = |word: &String| word.replace('\\', "\\\\").replace('"', "\\\"").replace('$', "\\$");
            let quoted: Vec<String> = words.iter().map(|word| format!("\"{}\"", escape(word))).collect();
            prop_assert_eq!(split(&quoted.join(" ")), words);
        }
    }
}
