//! The routing configuration. A [`Config`] that exists has been checked: every name in it is defined, and
//! every condition suits its question. A mistake is reported with its key's path.

mod check;
mod class_router;
mod model;
mod router;
pub(super) mod values;

use std::fmt;
use std::path::Path;

use indexmap::IndexMap;
pub use model::{Api, Capability, Model, Price, Quality, Timeouts};
pub use router::{Mode, PRESETS, Router};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use wildmatch::WildMatch;

use super::{breaker, store};

/// The router that answers when none is named, and that a `class-router.json` becomes.
pub const DEFAULT_ROUTER: &str = "auto";

/// Gives the text of a file, or says why it cannot.
pub type ReadFile<'a> = &'a dyn Fn(&Path) -> Result<String, String>;

/// A mistake in a configuration.
#[derive(Debug)]
pub struct Error {
    key: String,
    problem: String,
}

impl Error {
    /// A mistake at this path, such as `routers.auto.default`; an empty path stands for the whole file.
    pub fn new(key: impl Into<String>, problem: impl ToString) -> Self {
        Self { key: key.into(), problem: problem.to_string() }
    }

    /// `name` is not one of the `known` things of its sort.
    fn unknown<'a>(
        key: impl Into<String>,
        sort: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let known: Vec<_> = known.into_iter().map(|name| format!("`{name}`")).collect();
        let valid = if known.is_empty() {
            "there are none".into()
        } else {
            format!("expected one of {}", known.join(", "))
        };
        Self::new(key, format!("unknown {sort} `{name}`, {valid}"))
    }

    fn at(path: &serde_path_to_error::Path, problem: impl ToString) -> Self {
        Self::new(if path.iter().len() == 0 { String::new() } else { path.to_string() }, problem)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{}{}", self.key, if self.key.is_empty() { "" } else { ": " }, self.problem)
    }
}

impl std::error::Error for Error {}

/// The `[proxy]` table.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The largest request, whole reply or single event, in MiB.
    #[serde(deserialize_with = "values::positive")]
    max_body_mib: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_body_mib: 64 }
    }
}

impl Limits {
    /// The largest request, whole reply or single event.
    pub fn max_body_bytes(&self) -> usize {
        (self.max_body_mib as usize).saturating_mul(1 << 20)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    models: IndexMap<String, Model>,
    routers: IndexMap<String, router::Table>,
    breaker: Option<breaker::Settings>,
    store: store::Settings,
    proxy: Limits,
}

/// Everything that routing is told. The default has no models and no routers.
#[derive(Debug, Default)]
pub struct Config {
    /// By name, in the file's order.
    pub models: IndexMap<String, Model>,
    /// By name, in the file's order.
    pub routers: IndexMap<String, Router>,
    /// For every model's circuit.
    pub breaker: breaker::Settings,
    /// For the decision store.
    pub store: store::Settings,
    /// For the proxy.
    pub proxy: Limits,
}

/// The message gives the line's number and never its text, which may hold a key pasted by mistake.
fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    // The parser keeps CRLF inside a multi-line string, where the model would read it.
    let text = &text.replace("\r\n", "\n");
    let describe = |error: &toml::de::Error| match error.span().and_then(|span| text.get(..span.start)) {
        Some(before) => format!("{} (line {})", error.message().trim(), before.matches('\n').count() + 1),
        None => error.message().to_owned(),
    };
    let document = toml::Deserializer::parse(text)
        .map_err(|error| Error::new("", format!("not TOML: {}", describe(&error))))?;
    serde_path_to_error::deserialize(document)
        .map_err(|error| Error::at(error.path(), describe(error.inner())))
}

impl Config {
    /// Reads a TOML file, or a `class-router.json` if the name ends in `.json`. Paths within it start at its folder.
    pub fn load(path: &Path, read: ReadFile) -> Result<Self, Error> {
        let text = read(path).map_err(|problem| Error::new("", problem))?;
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            let imported = class_router::read(&text)?;
            let models = imported.table.model_names().map(|name| (name.clone(), Model::default())).collect();
            let routers = [(DEFAULT_ROUTER.to_owned(), imported.table)].into();
            return Self::build(File { models, routers, breaker: imported.breaker, ..File::default() }, read);
        }
        let mut file: File = parse_toml(&text)?;
        let imports = file.routers.values_mut().filter_map(|table| table.import.as_mut());
        for named in imports.chain(&mut file.store.path) {
            *named = match (named.strip_prefix("~"), dirs::home_dir()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => path.with_file_name("").join(&named),
            };
        }
        Self::build(file, read)
    }

    /// Reads TOML that imports nothing.
    pub fn from_toml(text: &str) -> Result<Self, Error> {
        Self::build(parse_toml(text)?, &|_| {
            Err("only a configuration that is read from a file can import".into())
        })
    }

    fn build(mut file: File, read: ReadFile) -> Result<Self, Error> {
        let mut config =
            Self { models: file.models, store: file.store, proxy: file.proxy, ..Self::default() };
        for (name, model) in &mut config.models {
            model.name.clone_from(name);
        }
        check::models(&config)?;
        for (name, table) in file.routers {
            let (router, breaker) = table.build(&name, &config, read)?;
            file.breaker = file.breaker.or(breaker);
            config.routers.insert(name, router);
        }
        config.breaker = file.breaker.unwrap_or_default();
        Ok(config)
    }

    /// The model of this name, or else the first with a matching alias.
    pub fn model(&self, name: &str) -> Option<&Model> {
        let has_alias =
            |model: &&Model| model.aliases.iter().any(|alias| WildMatch::new(alias).matches(name));
        self.models.get(name).or_else(|| self.models.values().find(has_alias))
    }

    /// The names of the routers, then of the models.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.routers.keys().chain(self.models.keys()).map(String::as_str)
    }
}

#[cfg(test)]
mod tests;
