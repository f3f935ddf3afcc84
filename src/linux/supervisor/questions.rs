//! Answers a fenced that runs inside: about the policy really in force, and for a new record.

use nix::errno::Errno;

use super::caller::Caller;
use super::{Answer, Supervisor};
use crate::linux::calls::Question;

impl Supervisor {
    pub(super) fn answer_question(&self, caller: &Caller) -> Answer {
        let Ok(path) = caller.path(1) else { return Answer::Fail(Errno::EFAULT) };
        if caller.int(4) == Question::NewRecord as i32 {
            let Some(live) = &self.evidence.undo else { return Answer::Fail(Errno::ENOSYS) };
            let label = Some(path.to_string_lossy().into_owned()).filter(|label| !label.is_empty());
            let (listener, id) = (self.listener.clone(), caller.id);
            live.cut_later(label, move || listener.settle(id, Ok(0)));
            return Answer::Later;
        } else if path.as_os_str().is_empty() {
            return Answer::Return(1);
        }
        let json = serde_json::to_vec(&self.evidence.policy.explain(&path)).unwrap_or_default();
        if json.len() as u64 > caller.pointer(3) || !self.listener.is_waiting(caller.id) {
            return Answer::Fail(Errno::ERANGE);
        }
        caller.write(2, &json).map_or_else(Answer::Fail, |()| Answer::Return(json.len() as i64))
    }
}
