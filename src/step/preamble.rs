//! What a source certainly does before its first code, through its own headers too.
//!
//! This is no preprocessor: the reading ends at the first line whose effect is not obvious.

use std::collections::HashMap;

use super::{base_name, includes, pack::Pack};

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// Includes a header that is not the target's.
    Header(String),
    /// Defines or undefines a macro.
    Macro(String),
    /// Gives a namespace another name, or uses one.
    Namespace,
}

/// Macros of other systems, which neither our compilers nor the SDKs define.
const FOREIGN: [&str; 7] =
    ["WIN32", "WIN64", "_WIN32", "_WIN64", "_MSC_VER", "__APPLE__", "MACOSX"];

/// The events of `pack`'s source. `options` is the text of all that may define a macro.
pub fn events(pack: &Pack, options: &str) -> Vec<Event> {
    let mut reader = Reader { pack, options, is_finished: HashMap::new(), events: Vec::new() };
    pack.forced_header.iter().chain([&pack.source]).try_for_each(|name| reader.file(name));
    reader.events
}

/// The lines of `text` without comments, up to the first that needs a real lexer.
fn lines(mut text: &str) -> impl Iterator<Item = Option<String>> {
    let mut next = move || {
        let mut line = String::new();
        let mut quote = None;
        let raw = text;
        while let Some(c) = text.chars().next() {
            if quote.is_none() && text.starts_with("/*") {
                text = text[2..].split_once("*/")?.1;
                line.push(' ');
                continue;
            } else if quote.is_none() && text.starts_with("//") {
                text = &text[text.find('\n').unwrap_or(text.len())..];
                continue;
            }
            text = &text[c.len_utf8()..];
            match c {
                '\n' => break,
                '\\' => return None,
                '"' | '\'' if quote.is_none_or(|open| open == c) => quote = quote.xor(Some(c)),
                _ => {}
            }
            line.push(c);
        }
        let raw = &raw[..raw.len() - text.len()];
        let is_odd = raw.contains("??/") || raw.trim_end().ends_with('\\');
        let is_plain = !is_odd && quote.is_none() && !line.contains("R\"");
        is_plain.then(|| (line.trim().to_owned(), text.is_empty()))
    };
    let mut is_over = false;
    let all = std::iter::from_fn(move || {
        let line = (!is_over).then(&mut next)?;
        is_over = line.as_ref().is_none_or(|(_, is_last)| *is_last);
        Some(line.map(|(line, _)| line))
    });
    all.filter(|line| line.as_deref() != Some(""))
}

/// The name of the directive in `line`, and what follows it.
fn directive(line: &str) -> Option<(&str, &str)> {
    let rest = line.strip_prefix('#')?.trim_start();
    let (name, rest) =
        rest.split_at(rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len()));
    Some((name, rest.trim_start()))
}

fn is_about_namespaces(line: &str) -> bool {
    let shape: String =
        line.chars().filter(|c| !c.is_alphanumeric() && !"_ \t".contains(*c)).collect();
    match includes::identifiers(line).collect::<Vec<_>>()[..] {
        ["namespace", _, "cooperative_groups"] => shape == "=;",
        ["using", "namespace", "cooperative_groups" | "std"] => shape == ";",
        _ => false,
    }
}

struct Reader<'a> {
    pack: &'a Pack,
    options: &'a str,
    is_finished: HashMap<String, bool>,
    events: Vec<Event>,
}

impl Reader<'_> {
    /// Reads a file of the pack; `None` if the reading ends in it.
    fn file(&mut self, name: &str) -> Option<()> {
        // Reading a finished file again would add no event that the first time did not.
        if let Some(&is_finished) = self.is_finished.get(name) {
            return is_finished.then_some(());
        }
        self.is_finished.insert(name.to_owned(), false);
        let text = includes::logical_text(self.pack.content(name)?);
        let mut lines = lines(&text)
            .filter(|line| line.as_deref().and_then(directive) != Some(("pragma", "once")));
        let mut is_first = true;
        while let Some(line) = lines.next() {
            let line = line?;
            match directive(&line) {
                None if is_about_namespaces(&line) => self.events.push(Event::Namespace),
                Some(("include", operand)) => self.include(name, operand)?,
                Some(("define" | "undef", rest)) => {
                    self.events.push(Event::Macro(includes::identifiers(rest).next()?.to_owned()))
                }
                Some(("ifndef", guard)) if is_first && !self.may_be_defined(guard) => {
                    let definition = lines.next()??;
                    let (keyword, rest) = directive(&definition)?;
                    (keyword == "define" && includes::identifiers(rest).next()? == guard)
                        .then_some(())?;
                    self.events.push(Event::Macro(guard.to_owned()));
                }
                Some(("if" | "ifdef", condition)) if self.is_foreign(condition) => {
                    skip_branch(&mut lines)?
                }
                Some(("endif", _)) => {}
                _ => return None,
            }
            is_first = false;
        }
        self.is_finished.insert(name.to_owned(), true);
        Some(())
    }

    fn may_be_defined(&self, name: &str) -> bool {
        self.options.contains(name) || self.events.contains(&Event::Macro(name.to_owned()))
    }

    /// Whether `condition` asks only if this is another system.
    fn is_foreign(&self, condition: &str) -> bool {
        let is_false =
            |name: &str| name == "defined" || FOREIGN.contains(&name) && !self.may_be_defined(name);
        condition.chars().all(|c| c.is_alphanumeric() || "_()|& \t".contains(c))
            && includes::identifiers(condition).all(is_false)
    }

    fn include(&mut self, from: &str, operand: &str) -> Option<()> {
        let quoted = operand.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let name = quoted.or_else(|| operand.strip_prefix('<')?.strip_suffix('>'))?;
        // Only one file may have the name, so the order of the search does not matter.
        let mut namesakes =
            self.pack.file_names().filter(|file| base_name(file) == base_name(name));
        let Some(file) = namesakes.next() else {
            self.events.push(Event::Header(name.to_owned()));
            return Some(());
        };
        let own_folder = quoted.map(|_| from.rsplit_once('/').map_or(".", |(folder, _)| folder));
        let searched = self
            .pack
            .search_path
            .iter()
            .filter(|(option, _)| quoted.is_some() || option != "-iquote");
        let mut folders = searched.map(|(_, folder)| folder.as_str()).chain(own_folder);
        let is_found = folders.any(|folder| super::scan::name_in(folder, file) == Some(name));
        (is_found && namesakes.next().is_none()).then(|| self.file(file))?
    }
}

/// Passes over a branch that is not taken, to its `#else` or `#endif`.
fn skip_branch(lines: &mut impl Iterator<Item = Option<String>>) -> Option<()> {
    let mut depth = 0;
    loop {
        let line = lines.next()??;
        match directive(&line).map(|(name, _)| name) {
            Some("if" | "ifdef" | "ifndef") => depth += 1,
            Some("else" | "endif") if depth == 0 => return Some(()),
            Some("endif") => depth -= 1,
            Some(name) if depth == 0 && name.starts_with("elif") => return None,
            None if line.starts_with(['%', '?']) => return None,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The events of `source`, in short, beside a header `lib/h.h`.
    fn read(source: &str, header: &str, options: &str) -> String {
        let pack = Pack {
            source: "k.cu".to_owned(),
            search_path: vec![("-I".to_owned(), "lib".to_owned())],
            files: vec![("k.cu".to_owned(), source.into()), ("lib/h.h".to_owned(), header.into())],
            ..Pack::default()
        };
        let word = |event| match event {
            Event::Header(name) => format!("<{name}>"),
            Event::Macro(name) => name,
            Event::Namespace => "::".to_owned(),
        };
        events(&pack, options).into_iter().map(word).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn reads_through_guards_and_other_systems_branches() {
        let header = "#pragma once\n#ifndef H\n#define H 1\n#if defined(_WIN32) || WIN32\n#if A\n#endif\nint x;\n#else\n#include <b>\n#endif\n#endif";
        let source = "/* #include <no> */ #include <a> // b\n#include <h.h>\n#include \"h.h\"\nnamespace cg = cooperative_groups;\n#include <c>\nint x;\n#include <d>";
        assert_eq!(read(source, header, ""), "<a> H <b> :: <c>");
        assert_eq!(read(source, header, "-DH"), "<a>");
        assert_eq!(read(source, header, "-DWIN32"), "<a> H");
    }

    #[test]
    fn ends_where_an_include_is_not_certain() {
        for start in [
            "#ifdef A",
            "#if !defined(_WIN32)",
            "#if _WIN32 || 1",
            "#ifndef A\n#define B",
            "#ifdef _WIN32\n#elif A",
            "#pragma pack(1)",
            "// a \\ ",
            "// a ??/",
            "#define A R\"(\"",
            "namespace a {",
            "#include NAME",
            "#include <other/h.h>",
            "#include \"k.cu\"",
            "/*",
        ] {
            assert_eq!(read(&format!("{start}\n#include <a>\n"), "", ""), "", "{start}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn spelling_changes_nothing(
            gap in "( |\t|/\\* x\n \\*/|\\\\\n){0,3}",
            end in "(// '\")?(\n|\r\n|\r)",
            bom in "\u{feff}?",
        ) {
            let source = format!("{bom}{gap}#{gap}include{gap}<h.h>{gap}{end}#include{gap}\"b\"{end}");
            prop_assert_eq!(read(&source, &format!("#{gap}define {gap}A \"/*\"{end}"), ""), "A <b>");
        }

        #[test]
        fn any_text_gives_names_that_it_holds(text in "(#|include|if|endif|_WIN32|[\"'<>/*\n é\\\\]|a){0,24}") {
            let events = read(&text, "", "");
            prop_assert!(events.is_empty() || text.contains("include"));
        }
    }
}
