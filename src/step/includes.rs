//! Reads `#include` lines without preprocessing, erring towards "this file may be included".

/// The file in which an SDK lists every name that its headers include.
pub const INCLUDE_INDEX: &str = "include-index.txt";
/// A file that changes with an SDK, for those that do not look into its folders, as Bazel 7.
pub const IDENTITY: &str = "identity.txt";

/// The text as the preprocessor sees it: no byte-order mark, continued lines joined.
pub fn logical_text(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_start_matches('\u{feff}');
    text.replace("\r\n", "\n").replace('\r', "\n").replace("\\\n", "")
}

/// Whether `c` can stand next to a file's base name in a directive, a macro or an option.
pub fn delimits_name(c: char) -> bool {
    c.is_ascii_whitespace() || "\"<>/\\'(),=".contains(c)
}

pub fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !is_identifier_char(c));
    words.filter(|word| !word.is_empty())
}

fn is_identifier_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// What an `#include`, `#embed` or `__has_include` asks for.
#[derive(Debug, PartialEq, Eq, Clone, Copy)]
pub enum Include<'a> {
    Named(&'a str),
    /// A macro gives the name.
    Computed,
}

/// Every include in `text`, under whatever conditions, in comments too.
pub fn includes(text: &str) -> impl Iterator<Item = Include<'_>> {
    let keywords = ["include", "import", "embed"].into_iter();
    let found = keywords.flat_map(|keyword| text.match_indices(keyword));
    found.filter_map(|(start, keyword)| {
        let before = &text[..start];
        let after = &text[start + keyword.len()..];
        let after = after.strip_prefix("_next").unwrap_or(after);
        if before.ends_with("__has_") {
            return operand(skip_blanks(after).strip_prefix('(')?);
        }
        let before = before.trim_end_matches([' ', '\t']);
        let is_directive = ["#", "%:", "*/"].iter().any(|mark| before.ends_with(mark));
        (is_directive && !after.starts_with(is_identifier_char)).then(|| operand(after))?
    })
}

fn operand(text: &str) -> Option<Include<'_>> {
    let text = skip_blanks(text);
    let close = match text.chars().next()? {
        '"' => '"',
        '<' => '>',
        c if is_identifier_char(c) => return Some(Include::Computed),
        _ => return None,
    };
    let end = text[1..].find([close, '\n'])?;
    Some(Include::Named(&text[1..=end]))
}

fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches([' ', '\t']);
        match text.strip_prefix("/*").and_then(|rest| rest.split_once("*/")) {
            Some((_, rest)) => text = rest,
            None => return text,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_macro_operand_is_computed() {
        for text in ["#include CONFIG", "#if __has_include(NAME)", "# /**/ include X(a)"] {
            assert_eq!(includes(text).collect::<Vec<_>>(), [Include::Computed], "{text}");
        }
        assert_eq!(includes("// these include nothing\n#includes x").count(), 0);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn finds_an_include_however_it_is_spelled(
            name in "[a-zé0-9_/. ]{1,12}",
            gap in "( |\t|/\\* x \\*/|\\\\\n){0,3}",
            end in "\n|\r\n|\r",
            bom in "\u{feff}?",
        ) {
            let source = format!("{bom}#{gap}include{gap}\"{name}\"{end}int x;{end}");
            let text = logical_text(source.as_bytes());
            prop_assert!(includes(&text).any(|found| found == Include::Named(&name)));
        }

        #[test]
        fn any_text_gives_names_that_it_holds(text in "(#|include|__has_|[\"<>(/*\n é]|a){0,24}") {
            for found in includes(&text) {
                prop_assert!(!matches!(found, Include::Named(name) if !text.contains(name)));
            }
        }
    }
}
