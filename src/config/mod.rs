//! Resolves flags, policy files, profiles and approvals into `Rules` and each feature's settings.
#![forbid(unsafe_code)]

mod admission;
pub mod advised;
mod approvals;
mod audit;
mod devices;
mod disposable;
pub mod event_log;
mod explain;
pub mod git;
mod github;
mod guard;
pub mod held;
mod hidden;
mod host;
mod keys;
mod layers;
mod limits;
mod network;
mod noise;
mod path_set;
mod patterns;
mod policy;
mod precedence;
mod profiles;
mod protected;
mod resolve;
mod root;
mod run_keys;
mod safe_grants;
mod secrets;
pub mod settings;
mod sockets;
mod temp;
mod temp_folders;
#[cfg(test)]
mod tests;
mod tool_settings;
mod toolchain_paths;
mod trusted_ref;
mod undo;
mod variables;
mod widening;
mod writable;

pub use admission::{Admitted, Fate, PolicyEntry};
pub use approvals::Approvals;
pub use disposable::{CACHE_TAG, Disposable, is_output_file};
pub use explain::{Explanation, HostExplanation, Standing};
pub use guard::{CommandRule, GuardSettings};
pub use host::Host;
pub use keys::{fnv, key_of};
pub use layers::own_report;
pub use patterns::is_pattern;
pub use policy::{Policy, ProjectFiles, RunSettings, on_disk};
pub use profiles::{
    AGENTS_MARKS, Needs, Profile, SHELLS, command_line, is_advisable_profile,
    is_shell_without_script, that_would_allow, warning_of, with_service,
};
pub use resolve::OuterFence;
pub use root::Project;
pub use safe_grants::{Adviser, without_random_name};
pub use secrets::remembered::forget as forget_found_secrets;
pub use secrets::{Masker, is_secret_file};
pub use settings::{
    GuardRule, Leftovers, NetworkMode, OnBlock, Request, RunKeys, TempMode, UndoMethod, name_of,
};
pub use temp::durable_temps;
pub use temp_folders::lies_in_temp;
pub use trusted_ref::held_at as held_refs_at;
pub use undo::{LARGEST_COPY, LeftOut, Limits, UndoSettings, is_skipped};
pub use widening::Widening;
pub use writable::too_wide;
