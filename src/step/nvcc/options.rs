//! How nvcc reads its own options, as far as the rules need to know.

use crate::step::flags;

/// The short and the long name of each option that takes a list for the preprocessor.
const PREPROCESSOR: [[&str; 2]; 5] = [
    ["-D", "--define-macro"],
    ["-U", "--undefine-macro"],
    ["-I", "--include-path"],
    ["-isystem", "--system-include"],
    ["-include", "--pre-include"],
];

#[derive(Debug, PartialEq, Eq)]
pub enum Meaning<'a> {
    Standard(&'a str),
    /// An option's short name, and its values.
    Preprocessor(&'static str, Vec<String>),
    Other,
}

/// Splits at commas, unless they follow a backslash or stand in a string, whose text stays as it is.
fn split_list(list: &str) -> Vec<String> {
    let (mut items, mut item) = (Vec::new(), String::new());
    let mut is_quoted = false;
    let mut chars = list.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => item.extend(is_quoted.then_some(c).into_iter().chain(chars.next())),
            ',' if !is_quoted => items.push(std::mem::take(&mut item)),
            _ => {
                is_quoted ^= c == '"';
                item.push(c);
            }
        }
    }
    items.into_iter().chain([item]).filter(|item| !item.is_empty()).collect()
}

/// What an option of `copts`, with its value, asks for.
pub fn meaning(group: &[String]) -> Meaning<'_> {
    if let Some(standard) = flags::value_of(group, &["-std", "--std"]) {
        return Meaning::Standard(standard);
    }
    let list = |names: &[&'static str; 2]| Some((names[0], flags::value_of(group, names)?));
    let Some((option, list)) = PREPROCESSOR.iter().find_map(list) else {
        return Meaning::Other;
    };
    let mut values = split_list(list);
    // Quotes are a part of a macro, and only protect a path.
    if option != "-D" {
        values.iter_mut().for_each(|value| value.retain(|c| c != '"'));
    }
    Meaning::Preprocessor(option, values)
}

/// A standard by its year, and not by the name of its draft.
pub fn by_year(standard: &str) -> String {
    let drafts =
        [("0x", "11"), ("1y", "14"), ("1z", "17"), ("2a", "20"), ("2b", "23"), ("2c", "26")];
    drafts.iter().fold(standard.to_owned(), |name, (draft, year)| name.replace(draft, year))
}

/// The standard before `standard`, unless every release of nvcc knows that.
pub fn previous(standard: &str) -> Option<String> {
    let (dialect, year) = standard.split_once("++")?;
    let year = year.parse::<u8>().ok().filter(|year| (23..98).contains(year))?;
    Some(format!("{dialect}++{}", year - 3))
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    #[test]
    fn every_spelling_means_the_same() {
        for spelling in ["-DA=1,B", "-D=A=1,B,", "-D A=1,B", "--define-macro=A=1,B"] {
            let group: Vec<String> = spelling.split(' ').map(str::to_owned).collect();
            assert_eq!(
                meaning(&group),
                Meaning::Preprocessor("-D", vec!["A=1".into(), "B".into()])
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn splits_only_between_items(items in vec("([a=é ]|\"[a, ]{0,3}\"){1,4}", 0..4)) {
            prop_assert_eq!(split_list(&items.join(",")), items.clone());
            let bare: Vec<String> = items.iter().map(|item| item.replace('"', "'")).collect();
            let escaped: Vec<String> = bare.iter().map(|item| item.replace(',', "\\,")).collect();
            prop_assert_eq!(split_list(&escaped.join(",")), bare);
        }
    }
}
