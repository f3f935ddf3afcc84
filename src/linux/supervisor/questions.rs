//! Answers a fenced that runs inside: about the policy in force, a new record, or a pass.

use nix::errno::Errno;

use super::caller::Caller;
use super::{Answer, Supervisor};
use crate::linux::calls::Question;
use crate::policy::Passes;

impl Supervisor {
    pub(super) fn answer_question(&self, caller: &Caller) -> Answer {
        let Ok(path) = caller.path(1) else { return Answer::Fail(Errno::EFAULT) };
        if caller.int(4) == Question::NewRecord as i32 {
            let Some(live) = &self.evidence.undo else { return Answer::Fail(Errno::ENOSYS) };
            let label = Some(path.to_string_lossy().into_owned()).filter(|label| !label.is_empty());
            let (listener, id) = (self.listener.clone(), caller.id);
            live.cut_later(label, move || listener.settle(id, Ok(0)));
            return Answer::Later;
        } else if caller.int(4) == Question::Pass as i32 {
            let (text, passes) = (path.to_string_lossy(), Passes::of(&self.evidence.policy.host));
            let had_one =
                text.split_once(' ').zip(passes).map(|((id, line), at)| at.present(id, line));
            return had_one
                .map_or(Answer::Fail(Errno::ENOSYS), |had_one| Answer::Return(had_one.into()));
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
