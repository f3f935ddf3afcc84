//! Seatbelt cannot name a host. So under `hosts` the command reaches only localhost, where the relay
//! waits as an HTTP proxy.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use super::variables::{add_java_option, set};
use crate::error::{Context, Result};
use crate::fence::net::{Asker, Gate, Route};
use crate::sys::thread;

const LOCAL: &str = "localhost,127.0.0.1,::1";

/// Opens the relay's port, and sets the variables that send programs there.
pub fn open() -> Result<TcpListener> {
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot open a port for the relay")?;
    let port = listener.local_addr().context("cannot open a port for the relay")?.port();
    let url = format!("http://127.0.0.1:{port}");
    for scheme in ["http", "https"] {
        add_java_option(&format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}"))?;
    }
    for (name, value) in
        [("HTTP_PROXY", &*url), ("HTTPS_PROXY", &url), ("ALL_PROXY", &url), ("NO_PROXY", LOCAL)]
    {
        set(name, value).and(set(&name.to_lowercase(), value))?;
    }
    set("NODE_USE_ENV_PROXY", "1").map(|()| listener)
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
