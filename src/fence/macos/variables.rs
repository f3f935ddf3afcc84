//! Variables that keep ordinary programs clear of what Seatbelt refuses.

use crate::error::{Context, Result};
use crate::rules::Rules;
use crate::sys::process;

pub fn export(rules: &Rules) -> Result<()> {
    // Terminal's shells save each session as a script in home, which the next shell runs.
    if std::env::var_os("TERM_SESSION_ID").is_some() {
        set("SHELL_SESSION_DID_INIT", "1")?;
    }
    // Seatbelt's `localhost` misses ::ffff:127.0.0.1, which these runtimes would use for 127.0.0.1.
    if rules.network.is_some() {
        add_java_option("-Djava.net.preferIPv4Stack=true")?;
        set("DOTNET_SYSTEM_NET_DISABLEIPV6", "1")?;
    }
    Ok(())
}

pub fn add_java_option(option: &str) -> Result<()> {
    let mut options = std::env::var_os("JAVA_TOOL_OPTIONS").unwrap_or_default();
    options.push(format!(" {option}"));
    set("JAVA_TOOL_OPTIONS", options)
}

pub fn set(name: &str, value: impl AsRef<std::ffi::OsStr>) -> Result<()> {
    process::set_variable(name.as_ref(), Some(value.as_ref()))
        .context(format_args!("cannot set {name}"))
}
