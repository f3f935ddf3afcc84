//! `fenced doctor`: shows what holds on this machine by trying it.

mod acts;
mod environment_checks;
mod trial;

use std::ffi::OsString;
use std::fmt::Write;

use acts::PROMISES;
use environment_checks::EnvironmentChecks;
use trial::{Finding, GOT_THROUGH, REFUSED, Scratch, Status};

use crate::config::{Host, Policy, Project, Request};
use crate::error::{Error, FAILED, Result};
use crate::fence::{Backend, EnforcementOptions};
use crate::text;

const BROKEN: &str = "FAILS";

pub fn run<B: Backend>(
    request: Request,
    enforcement: EnforcementOptions,
    json: bool,
) -> Result<i32> {
    if Host::current_or_gone().is_fenced() {
        let error =
            Error::new("doctor compares fenced with bare, and inside a fence nothing is bare");
        return Err(error.hint("run it outside; `fenced why PATH` asks the fence around you"));
    }
    let scratch = Scratch::new()?;
    let findings = PROMISES.iter().map(|promise| scratch.try_promise(promise, enforcement));
    let findings = findings.collect::<Result<Vec<_>>>()?;
    // A gap that the user chose is not a fault of the machine.
    let chose_gaps = enforcement.kernel_only || enforcement.best_effort;
    let is_sound = |finding: &Finding| match finding.status {
        Status::Holds | Status::NotApplicable => true,
        Status::NotEnforced => chose_gaps,
        Status::Fails => false,
    };
    // A run that claims to see blocks and reports none of these has a broken card.
    let ok = findings.iter().all(is_sound) && has_exact_card(&findings) != Some(false);
    let (system, may_interrupt) = (system::<B>(), B::may_interrupt_calls(enforcement));
    let empty = scratch.empty_project()?;
    let host = Host::current;
    // The user's own wiring can be tried from anywhere, home included.
    let root = Project::find(request.root.as_deref(), &host()?).map_or(empty.clone(), |at| at.root);
    let around = match Policy::resolve(&Request { root: Some(root), ..request }, &[], host()?) {
        Ok(policy) => {
            EnvironmentChecks::examine(&policy, &empty, B::planned_change_events(enforcement))
        }
        Err(error) => EnvironmentChecks::broken(error.message),
    };
    let all_ok = ok && around.is_sound();
    super::print(&if json {
        let mut object = serde_json::json!(around);
        (object["version"], object["ok"], object["system"]) =
            (1.into(), all_ok.into(), system.into());
        object["spurious_eintr"] = may_interrupt.into();
        object["promises"] = serde_json::json!(findings);
        format!("{object}\n")
    } else {
        table(&system, &findings, may_interrupt, ok) + &around.describe()
    })?;
    Ok(i32::from(!all_ok))
}

/// Performs the act of the named promise on the given victim.
pub fn attempt(words: &[OsString]) -> i32 {
    let [name, victim] = words else { return FAILED };
    match PROMISES.iter().find(|promise| name == promise.name).map(|promise| (promise.act)(victim))
    {
        Some(Ok(())) => GOT_THROUGH,
        Some(Err(_)) => REFUSED,
        None => FAILED,
    }
}

/// `None` where blocks are not observed.
fn has_exact_card(findings: &[Finding]) -> Option<bool> {
    let delete = findings.iter().find(|finding| finding.name == "delete")?;
    delete.observed.then_some(delete.reported)
}

fn system<B: Backend>() -> String {
    let kernel = nix::sys::utsname::uname()
        .map(|name| format!("{} {}", text::inert(name.sysname()), text::inert(name.release())));
    format!("{}, {}", kernel.unwrap_or_default(), B::mechanism())
}

fn table(system: &str, findings: &[Finding], may_interrupt: bool, ok: bool) -> String {
    let mut table = format!("fenced {} on {system}\n\n", env!("CARGO_PKG_VERSION"));
    let errors: Option<Vec<_>> = findings.iter().map(|finding| finding.error.as_deref()).collect();
    if let Some([error, ..]) = errors.as_deref() {
        let error = text::inert_lines(error);
        return format!("{table}{error}No command can be run here, so no promise was tried.\n");
    }
    for finding in findings {
        let status = match finding.status {
            Status::Holds if finding.reported => "holds, and is reported",
            Status::Holds => "holds",
            Status::NotApplicable => "holds (this user cannot do it anyway)",
            Status::NotEnforced => "NOT ENFORCED",
            Status::Fails => BROKEN,
        };
        let _ = writeln!(table, "  {:36}{status}", finding.promise);
    }
    let card = match has_exact_card(findings) {
        Some(true) => "holds",
        Some(false) => BROKEN,
        None => "no: cards are inferred from stderr",
    };
    let _ = writeln!(table, "  {:36}{card}", "blocks get an exact card");
    let eintr =
        if may_interrupt { "possible, and rare; Linux 7.4 ends it" } else { "not possible" };
    let _ = writeln!(table, "  {:36}{eintr}\n", "spurious EINTR");
    for line in
        findings.iter().find_map(|finding| finding.error.as_deref()).unwrap_or_default().lines()
    {
        let _ = writeln!(table, "{}", text::inert(line));
    }
    table.push_str(match ok {
        true if findings.iter().any(|finding| finding.status == Status::NotEnforced) => {
            "The rest holds; the gaps come with the flags that you gave.\n"
        }
        true => "Every promise holds here, of those that were tried.\n",
        false => "Some promises do not hold here. SECURITY.md says what each one needs.\n",
    });
    table
}
