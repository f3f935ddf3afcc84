//! Whether a run is an audit, which reports what the policy would have blocked.

use super::admission::Admission;
use super::layers::Layers;
use super::precedence::Key;
use super::run_keys::forbiddable;
use super::{Host, Request};
use crate::error::{Error, Result};

pub(super) fn settle(
    layers: &Layers,
    request: &Request,
    host: &Host,
    admission: &mut Admission,
) -> Result<bool> {
    let Some(source) =
        forbiddable(Key::new("audit", |settings| &settings.audit), layers, host, admission)?
    else {
        return Ok(false);
    };
    let authority = &admission.authority;
    // An audit lets everything through, and so gets round any lock.
    if let Some((lock, key)) = authority.locks.iter().find_map(|lock| {
        authority.lock_against(&lock.key.value, &source).zip(Some(&lock.key.value))
    }) {
        let error =
            Error::new(format!("{} locks `{key}`, which rules out an audit", host.describe(lock)));
        return Err(error.hint("ask whoever keeps the system's policy"));
    } else if request.learn {
        return Err(Error::new("--learn cannot go with an audit")
            .hint("an audit's card has the same advice"));
    }
    Ok(true)
}

/// What keeps an enforced run from starting is only said in an audit.
pub(super) fn tolerate<T: Default>(
    result: Result<T>,
    is_audit: bool,
    notes: &mut Vec<String>,
) -> Result<T> {
    match result {
        Err(error) if is_audit => {
            notes.push(format!("an enforced run would not start: {}", error.message));
            Ok(T::default())
        }
        other => other,
    }
}
