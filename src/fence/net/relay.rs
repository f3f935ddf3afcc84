//! The life of one relayed connection: learn where it goes, check that, dial, and copy.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::dial::Failure;
use super::hello::{self, Hello};
use super::pump::{self, Flow};
use super::{Asker, Gate, proxy};
use crate::fence::events::Target;
use crate::rules::Endpoint;
use crate::rules::network::HTTPS;
use crate::sys::{net, thread};

const MOST_CONNECTIONS: usize = 4096;

/// How long a host may take no data, once the command has exited.
const STALLED: Duration = Duration::from_secs(20);

#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    /// An endpoint that the rules have already allowed.
    To(Endpoint),
    /// The client takes the relay for an HTTP proxy, and will name the host in its request.
    Proxy,
}

/// Adds one to a counter of the `Gate` until it is dropped.
struct Counted(Arc<Gate>, fn(&Gate) -> &AtomicUsize);

impl Counted {
    fn new(gate: &Arc<Gate>, counter: fn(&Gate) -> &AtomicUsize) -> Self {
        counter(gate).fetch_add(1, SeqCst);
        Self(gate.clone(), counter)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1(&self.0).fetch_sub(1, SeqCst);
    }
}

impl Gate {
    /// Serves the client on a thread of its own.
    pub fn relay(self: &Arc<Self>, client: TcpStream, route: Route, asker: Asker) {
        // Unless the relay finishes cleanly, the client sees a reset, and cannot take a cut download for a whole one.
        net::reset_on_close(&client, true);
        if self.connections.load(SeqCst) >= MOST_CONNECTIONS {
            return self.failed(
                "further hosts",
                &format!("the relay holds {MOST_CONNECTIONS} connections at most"),
            );
        }
        let connection = Counted::new(self, |gate| &gate.connections);
        let upload = Counted::new(self, |gate| &gate.uploads);
        let serve = move || {
            if connection.0.serve(&client, route, &asker, upload).is_ok() {
                net::reset_on_close(&client, false);
            }
        };
        if let Err(error) = thread::spawn_small(serve) {
            self.failed(
                "further hosts",
                &format!("cannot start a thread: {}", crate::error::describe(&error)),
            );
        }
    }

    /// Waits until what the command sent before it exited has left.
    pub fn finish_uploads(&self) {
        let mut last = (self.progress.load(SeqCst), Instant::now());
        while self.uploads.load(SeqCst) > 0 {
            match self.progress.load(SeqCst) {
                now if now != last.0 => last = (now, Instant::now()),
                _ if last.1.elapsed() > STALLED => {
                    return self.failed(
                        "a host",
                        "it took no data for 20 seconds after the command had exited",
                    );
                }
                _ => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    fn serve(
        &self,
        mut client: &TcpStream,
        route: Route,
        asker: &Asker,
        upload: Counted,
    ) -> io::Result<()> {
        let (mut to, login, forward) = match route {
            Route::To(to) => (to, None, None),
            Route::Proxy => {
                let request = proxy::parse_request(&proxy::read_head(client)?);
                let proxy::ProxyRequest { to, login, forward } =
                    request.ok_or(io::ErrorKind::InvalidData)?;
                if !self.admits(&to) {
                    self.refused(Target::Host(to.clone()), asker);
                    if !self.is_audit() {
                        return client.write_all(proxy::FORBIDDEN);
                    }
                }
                client.write_all(if forward.is_none() { proxy::ESTABLISHED } else { b"" })?;
                (to, login, forward)
            }
        };
        let mut first = forward.unwrap_or_default();
        if to.port == HTTPS && to.address().is_none() && !self.is_audit() {
            match self.check_hello(client, &to, &mut first)? {
                Ok(named) => to = named,
                Err(refused) => {
                    self.refused(Target::Host(refused), asker);
                    return Err(io::ErrorKind::PermissionDenied.into());
                }
            }
        }
        let mut host = match self.dial(&to, login.as_deref()) {
            Ok(host) => host,
            Err(Failure::Refused) => {
                self.refused(Target::Host(to), asker);
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            Err(Failure::Error(error)) => {
                self.failed(&to.to_string(), &crate::error::describe(&error));
                return Err(error);
            }
        };
        host.write_all(&std::mem::take(&mut first))?;
        // Unless the upload finishes, the host sees a reset, and cannot take a cut upload for a whole one.
        net::reset_on_close(&host, true);
        let (mut upload, host) = (Some(upload), &host);
        let pumped = pump::run(client, host, move |flow| {
            self.progress.fetch_add(1, SeqCst);
            if flow == Flow::Ended
                && let Some(_upload) = upload.take()
            {
                net::reset_on_close(host, false);
            }
        });
        // The coming reset discards unsent data, so first wait until the client has been sent everything.
        pumped.inspect_err(|_| net::await_sent(client))
    }

    /// One address can serve many sites, so the name in TLS has to be allowed too. Returns the host
    /// to dial or the one that is refused, and leaves what it has read in `bytes`.
    fn check_hello(
        &self,
        mut client: &TcpStream,
        to: &Endpoint,
        bytes: &mut Vec<u8>,
    ) -> io::Result<Result<Endpoint, Endpoint>> {
        loop {
            match hello::read(bytes) {
                Hello::Incomplete if bytes.len() < hello::LONGEST => {}
                // With no name, a server answers as its address's own site.
                Hello::Ssh | Hello::Unnamed => return Ok(Ok(to.clone())),
                Hello::Names(host) => {
                    // The resolver may have added a search domain to a short name.
                    if to.host.split('.').next() == Some(&host) {
                        return Ok(Ok(to.clone()));
                    }
                    let named = Endpoint::new(host, HTTPS);
                    return Ok(if self.admits(&named) { Ok(named) } else { Err(named) });
                }
                Hello::Incomplete | Hello::Unclear => return Ok(Err(to.clone())),
            }
            let mut more = [0; 1024];
            match client.read(&mut more)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                length => bytes.extend(&more[..length]),
            }
        }
    }

    fn failed(&self, to: &str, why: &str) {
        self.dispatch.observers.iter().for_each(|observer| observer.relay_failed(to, why));
    }
}
