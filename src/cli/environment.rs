//! How variables differ from flags: blank means unset, and a bad value is blamed on the variable.

use std::{error::Error, ffi::OsString};

use clap::{
    CommandFactory,
    error::{ContextKind, ContextValue},
};

/// Turns the Hub client's telemetry off, trims our variables, and removes the blank ones that compose files
/// and `.env` files leave behind.
///
/// # Safety
///
/// No other thread may be running.
pub unsafe fn prepare() {
    // SAFETY: the caller promises that nothing reads the environment meanwhile.
    unsafe { std::env::set_var("HF_HUB_DISABLE_TELEMETRY", "1") };
    for (name, value) in std::env::vars_os() {
        let is_ours =
            name.to_str().is_some_and(|name| name.starts_with("LAYA_") || name.starts_with("LAYAD_"));
        // SAFETY: as above.
        match value.to_str().filter(|_| is_ours).map(str::trim) {
            Some("") => unsafe { std::env::remove_var(name) },
            Some(value) => unsafe { std::env::set_var(name, value) },
            None => {}
        }
    }
}

/// One line that names the variable, if `error` is about a value that came from one. clap names only the flag.
pub fn blame<Cli: CommandFactory>(error: &clap::Error, arguments: &[OsString]) -> Option<String> {
    let flag = error.get(ContextKind::InvalidArg)?.to_string();
    let value = error.get(ContextKind::InvalidValue)?.to_string();
    let mut cli = Cli::command();
    cli.build();
    let command = arguments.iter().skip(1).find_map(|argument| cli.find_subcommand(argument))?;
    let variable = command.get_arguments().find(|argument| argument.to_string() == flag)?.get_env()?;
    let whole = std::env::var(variable).ok().filter(|whole| whole.contains(&value))?;
    let reason = match (error.source(), error.get(ContextKind::ValidValue)) {
        (Some(cause), _) => cause.to_string(),
        (None, Some(ContextValue::Strings(valid))) => format!("expected one of {}", valid.join(", ")),
        (None, _) => error.kind().to_string(),
    };
    Some(format!("{}={whole:?} is not valid: {reason}", variable.display()))
}

/// Parses a switch.
pub fn switch(text: &str) -> Result<bool, &'static str> {
    match text.to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("expected 1, true, yes or on; or 0, false, no or off"),
    }
}
