//! Seatbelt cannot name a host. So under `hosts` the command reaches only localhost, where the relay
//! waits as an HTTP proxy.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use crate::error::{Context, Result};
use crate::fence::net::{Asker, Gate, Route};
use crate::sys::{process, thread};

const LOCAL: &str = "localhost,127.0.0.1,::1";

/// Opens the relay's port, and sets the variables that send programs there.
pub fn open() -> Result<TcpListener> {
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot open a port for the relay")?;
    let port = listener.local_addr().context("cannot open a port for the relay")?.port();
    let url = format!("http://127.0.0.1:{port}");
    // Seatbelt's `localhost` misses the mapped addresses that Java would use.
    let mut java = std::env::var_os("JAVA_TOOL_OPTIONS").unwrap_or_default();
    java.push(" -Djava.net.preferIPv4Stack=true");
    for scheme in ["http", "https"] {
        java.push(format!(" -D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}"));
    }
    let set = |name: &str, value: &std::ffi::OsStr| {
        process::set_variable(name.as_ref(), Some(value)).context(format_args!("cannot set {name}"))
    };
    for (name, value) in
        [("HTTP_PROXY", &*url), ("HTTPS_PROXY", &url), ("ALL_PROXY", &url), ("NO_PROXY", LOCAL)]
    {
        set(name, value.as_ref()).and(set(&name.to_lowercase(), value.as_ref()))?;
    }
    set("NODE_USE_ENV_PROXY", "1".as_ref()).and(set("JAVA_TOOL_OPTIONS", &java)).map(|()| listener)
}

pub fn serve(listener: TcpListener, gate: Arc<Gate>) -> Result<()> {
    let accept = move || {
        loop {
            match listener.accept() {
                Ok((client, _)) => gate.relay(client, Route::Proxy, Asker::default()),
                // Out of descriptors, until a connection ends.
                Err(_) => std::thread::sleep(std::time::Duration::from_millis(50)),
            }
        }
    };
    thread::spawn(accept).map(drop).context("cannot start a thread")
}
