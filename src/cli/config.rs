//! `--config`: reads the routing configuration, and starts what it describes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use super::input;
use crate::{
    engine::Engine,
    proxy::Proxy,
    router::{Config, Routing, config, store::Store},
};

/// What `layad init` writes, and `layad route` looks for.
pub const USUAL_FILE: &str = "layad.toml";

/// Reads and checks the file at `path`.
pub fn load(path: &Path) -> Result<Config> {
    let config = Config::load(path, &|path| input::read(path).map_err(|error| format!("{error:#}")));
    config.with_context(|| input::name(path))
}

/// Where decisions are kept.
pub fn store_path(config: &Config) -> Result<PathBuf> {
    // `dirs` knows a state folder on Linux alone.
    let named = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let usual = named.or_else(dirs::state_dir).or_else(dirs::data_local_dir);
    let path = config.store.path.clone().or(usual.map(|folder| folder.join("layad/routing.sqlite")));
    path.ok_or_else(|| {
        anyhow!("there is no home folder for the decision store; set XDG_STATE_HOME or `store.path`")
    })
}

/// What an error about the store at `path` begins with.
pub fn store_problem(path: &Path) -> String {
    format!("cannot use the decision store {}", path.display())
}

/// That the engine has each checkpoint that a router names.
pub fn check_checkpoints(config: &Config, engine: &Engine) -> Result<()> {
    for router in config.routers.values() {
        if let Some(name) = &router.checkpoint {
            let key = format!("routers.{}.checkpoint", router.name);
            engine.resolve(name).map_err(|error| config::Error::new(key, error.message))?;
        }
    }
    Ok(())
}

/// The routers and the proxy of a server. Without a configuration they refuse every name, and no store is made.
pub fn start_proxy(config: Option<Config>, engine: &Engine, own_key: Option<String>) -> Result<Proxy> {
    let store = match &config {
        Some(config) => {
            check_checkpoints(config, engine)?;
            allow_many_streams();
            match store_path(config)
                .inspect_err(|error| tracing::warn!("decisions will not be recorded: {error}"))
            {
                Ok(path) => Store::open(&path, &config.store).with_context(|| store_problem(&path))?,
                Err(_) => Store::without_file(&config.store),
            }
        }
        None => Store::without_file(&Default::default()),
    };
    let routing = Routing::new(config.unwrap_or_default(), engine.clone(), store);
    Ok(Proxy::new(routing, own_key, &|name| std::env::var(name).ok())?)
}

/// Each relayed stream takes two descriptors, and the usual soft limit is 1,024, or 256 on macOS.
fn allow_many_streams() {
    #[cfg(unix)]
    {
        /// The most that macOS grants whatever the hard limit says.
        const WANTED: libc::rlim_t = if cfg!(target_os = "macos") { 10_240 } else { 65_536 };
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: both calls get a pointer to `limit`, which is a whole `rlimit` and outlives them.
        unsafe {
            if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 && limit.rlim_cur < WANTED {
                limit.rlim_cur = WANTED.min(limit.rlim_max);
                libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
            }
        }
    }
}
