//! Flags and their values as people type them: in any letter case, and with `-` or `_`.

use std::ffi::{OsStr, OsString};

use clap::{
    Arg, Command, ValueEnum,
    builder::{EnumValueParser, PossibleValue, TypedValueParser},
};

fn plain(word: &str) -> String {
    word.trim().to_lowercase().replace('_', "-")
}

/// Parses one of an enum's values.
#[derive(Clone)]
pub struct AnySpelling<T: ValueEnum + Send + Sync + 'static>(EnumValueParser<T>);

pub fn any_spelling<T: ValueEnum + Send + Sync>() -> AnySpelling<T> {
    AnySpelling(EnumValueParser::new())
}

impl<T: ValueEnum + Send + Sync> TypedValueParser for AnySpelling<T> {
    type Value = T;

    fn parse_ref(&self, command: &Command, arg: Option<&Arg>, value: &OsStr) -> Result<T, clap::Error> {
        let typed = plain(&value.to_string_lossy());
        let meant =
            self.possible_values().into_iter().flatten().find(|known| plain(known.get_name()) == typed);
        self.0.parse_ref(command, arg, meant.as_ref().map_or(value, |meant| meant.get_name().as_ref()))
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

/// Respells the long flags that `command` or its subcommands have.
pub fn respelled(command: &Command, arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let all = command.get_subcommands().chain([command]).flat_map(Command::get_arguments);
    let known: Vec<_> = all.filter_map(Arg::get_long).chain(["help", "version"]).collect();
    let mut has_ended = false;
    let mut respell = |argument: &OsString| {
        has_ended |= argument == "--";
        let flag = argument.to_str().filter(|_| !has_ended)?.strip_prefix("--")?;
        let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
        known.contains(&plain(name).as_str()).then(|| format!("--{}{value}", plain(name)).into())
    };
    arguments.map(|argument| respell(&argument).unwrap_or(argument)).collect()
}
