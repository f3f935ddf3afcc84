//! A refusal, on its way to the event log.

use serde::{Deserialize, Serialize};

use super::verdict::{Refusal, Subject};
use crate::config::event_log::{self, EventKind, Incident};
use crate::config::{Masker, Policy, name_of};
use crate::rules::AgentSession;
use crate::text;

/// The masker needs a secret whole, so a line is cut well after what the log keeps of it.
const LONGEST_LINE: usize = 20_000;

/// A hook inside a fence sends this to the supervisor, so no field is trusted.
#[derive(Serialize, Deserialize)]
pub struct RefusalNote {
    refusal: Refusal,
    line: String,
    pass: Option<String>,
    pub session: Option<AgentSession>,
}

impl RefusalNote {
    pub fn new(
        refusal: Refusal,
        subject: &Subject,
        pass: Option<String>,
        session: Option<AgentSession>,
    ) -> Self {
        Self { refusal, line: text::shorten(&subject.text(), LONGEST_LINE), pass, session }
    }

    pub fn log(self, policy: &Policy) {
        let reason =
            Masker::new(&policy.host).command(&[self.refusal.reason.into()]).join(" ".as_ref());
        let pass = self
            .pass
            .filter(|id| id.len() <= 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let incident = Incident {
            kind: EventKind::Refusal,
            command: &["/bin/sh".into(), "-c".into(), self.line.into()],
            session: self.session,
            what: format!("{}: {}", name_of(&self.refusal.rule), reason.to_string_lossy()),
            next: pass.map_or("nothing was run".to_owned(), |id| {
                format!("fenced pass {id}   # only if it was meant")
            }),
            record: None,
        };
        event_log::append(incident, policy);
    }
}
