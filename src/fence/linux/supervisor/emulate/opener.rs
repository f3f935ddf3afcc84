//! A thread that has no right which the command lacks.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{Sender, channel, sync_channel};

use nix::errno::Errno;

use crate::sys::{linux, thread};

type OpenersWork = Box<dyn FnOnce() + Send>;

/// The thread's Landlock domain has the command's rules, but is not the command's domain. So the command
/// can neither trace nor signal the thread. The thread ends when this is dropped.
pub struct Opener(Sender<OpenersWork>);

impl Opener {
    /// The thread adds `ruleset` to the domain of the thread that calls this.
    pub fn start(ruleset: Option<OwnedFd>, dropped_capabilities: u64) -> nix::Result<Self> {
        let (sender, queue) = channel::<OpenersWork>();
        thread::spawn_small(move || queue.iter().for_each(|work| work()))
            .map_err(|_| Errno::EAGAIN)?;
        let opener = Self(sender);
        opener.run(move || {
            linux::drop_capabilities(dropped_capabilities)?;
            ruleset.iter().try_for_each(|ruleset| linux::restrict_self(ruleset.as_fd()))
        })?;
        Ok(opener)
    }

    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> nix::Result<T> + Send + 'static,
    ) -> nix::Result<T> {
        let (reply, answer) = sync_channel(1);
        self.0.send(Box::new(move || _ = reply.send(work()))).map_err(|_| Errno::EIO)?;
        answer.recv().map_err(|_| Errno::EIO)?
    }
}
