//! Command lines as Slurm reads them, by the rules of getopt_long: `-pdebug`, `-aX`, `--acc=x`, options after operands.

use crate::model::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    Nothing,
    Value,
    /// Only a value that is joined to the option.
    OptionalValue,
}

/// An option. The first of `names` is the one that the parser reports, and `short` is a space if it has no letter.
#[derive(Clone, Copy)]
pub struct Spec {
    pub names: &'static [&'static str],
    pub short: char,
    pub takes: Takes,
    pub help: &'static str,
}

pub const fn flag(names: &'static [&'static str], short: char, help: &'static str) -> Spec {
    Spec { names, short, takes: Takes::Nothing, help }
}

pub const fn valued(names: &'static [&'static str], short: char, help: &'static str) -> Spec {
    Spec { names, short, takes: Takes::Value, help }
}

pub const fn optional(names: &'static [&'static str], short: char, help: &'static str) -> Spec {
    Spec { names, short, takes: Takes::OptionalValue, help }
}

#[derive(Debug, Default)]
pub struct Parsed {
    /// In the order given. The value is empty where there is none.
    pub options: Vec<(&'static str, String)>,
    pub operands: Vec<String>,
}

impl Parsed {
    pub fn has(&self, name: &str) -> bool {
        self.last(name).is_some()
    }

    pub fn last(&self, name: &str) -> Option<&str> {
        self.options.iter().rfind(|(given, _)| *given == name).map(|(_, value)| value.as_str())
    }

    /// Which of these options was given last.
    pub fn last_of(&self, names: &[&str]) -> Option<&str> {
        self.options.iter().map(|(given, _)| *given).rfind(|given| names.contains(given))
    }

    /// The items of an option that takes a list with commas, however many times it was given.
    pub fn list(&self, name: &str) -> Vec<String> {
        let values = self.options.iter().filter(|(given, _)| *given == name);
        values
            .flat_map(|(_, value)| value.split(','))
            .map(|item| item.trim().trim_matches(['"', '\'']))
            .filter(|item| !item.is_empty())
            .map(str::to_owned)
            .collect()
    }
}

/// Whether options may follow an operand. They may not where the operands are another command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operands {
    Anywhere,
    EndOptions,
}

pub fn parse(command: &str, specs: &[Spec], arguments: &[String], operands: Operands) -> Result<Parsed> {
    let refuse =
        |why: String| Error::Worded(format!("{command}: {why}\nTry \"{command} --help\" for more information"));
    let mut parsed = Parsed::default();
    let mut rest = arguments.iter();
    while let Some(argument) = rest.next() {
        if argument == "--" {
            break;
        } else if let Some(long) = argument.strip_prefix("--") {
            let (name, joined) = long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
            let exact = specs.iter().find(|spec| spec.names.contains(&name));
            let begun: Vec<&Spec> =
                specs.iter().filter(|spec| spec.names.iter().any(|known| known.starts_with(name))).collect();
            let spec = match (exact, begun.as_slice()) {
                (Some(spec), _) | (None, &[spec]) => spec,
                (None, []) => return Err(refuse(format!("unrecognized option '{argument}'"))),
                _ => return Err(refuse(format!("option '--{name}' is ambiguous"))),
            };
            let value = match (spec.takes, joined) {
                (Takes::Nothing, Some(_)) => {
                    return Err(refuse(format!("option '--{name}' doesn't allow an argument")));
                }
                (Takes::Value, None) => {
                    rest.next().ok_or_else(|| refuse(format!("option '--{name}' requires an argument")))?
                }
                _ => joined.unwrap_or_default(),
            };
            parsed.options.push((spec.names[0], value.to_owned()));
        } else if let Some(letters) = argument.strip_prefix('-').filter(|letters| !letters.is_empty()) {
            for (at, letter) in letters.char_indices() {
                let spec = specs
                    .iter()
                    .find(|spec| spec.short == letter && letter != ' ')
                    .ok_or_else(|| refuse(format!("invalid option -- '{letter}'")))?;
                let value = match (spec.takes, &letters[at + letter.len_utf8()..]) {
                    (Takes::Nothing, _) => "",
                    (Takes::Value, "") => {
                        rest.next().ok_or_else(|| refuse(format!("option requires an argument -- '{letter}'")))?
                    }
                    (_, joined) => joined,
                };
                parsed.options.push((spec.names[0], value.to_owned()));
                if spec.takes != Takes::Nothing {
                    break;
                }
            }
        } else {
            parsed.operands.push(argument.clone());
            if operands == Operands::EndOptions {
                break;
            }
        }
    }
    parsed.operands.extend(rest.cloned());
    Ok(parsed)
}

pub fn help(usage: &str, specs: &[Spec]) -> String {
    let line = |spec: &Spec| {
        let short = if spec.short == ' ' { "    ".to_owned() } else { format!("-{}, ", spec.short) };
        let value = ["", "=VALUE", "[=VALUE]"][spec.takes as usize];
        format!("  {short}{:<26} {}\n", format!("--{}{value}", spec.names[0]), spec.help)
    };
    format!("Usage: {usage}\n\n{}", specs.iter().filter(|spec| !spec.help.is_empty()).map(line).collect::<String>())
}
