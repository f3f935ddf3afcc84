//! Lets `fenced why` and a nested fenced ask about the policy that is really in force.

use nix::errno::Errno;

use super::caller::Caller;
use super::{Answer, Supervisor};

impl Supervisor {
    /// The arguments are a resolved path, a buffer and its size. With no path, it only says "here".
    pub(super) fn answer_question(&self, caller: &Caller) -> Answer {
        if caller.pointer(1) == 0 {
            return Answer::Return(1);
        }
        let Ok(path) = caller.path(1) else { return Answer::Fail(Errno::EFAULT) };
        let json = serde_json::to_vec(&self.evidence.policy.explain(&path)).unwrap_or_default();
        if json.len() as u64 > caller.pointer(3) || !self.listener.is_waiting(caller.id) {
            return Answer::Fail(Errno::ERANGE);
        }
        caller.write(2, &json).map_or_else(Answer::Fail, |()| Answer::Return(json.len() as i64))
    }
}
