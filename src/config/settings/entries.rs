//! Lists settings as flat entries.

use std::path::PathBuf;
use std::time::Duration;

use super::Settings;
use crate::config::{GuardRule, Leftovers, NetworkMode, OnBlock, TempMode, UndoMethod, name_of};
use crate::rules::{Cap, Endpoint, Source, Sourced};

/// How a value is shown. Approvals of settings are stored in this spelling.
pub trait Spell {
    fn spell(&self) -> String;
}

macro_rules! spell {
    ($($kind:ty),* => $how:expr) => {
        $(impl Spell for $kind {
            fn spell(&self) -> String {
                $how(self)
            }
        })*
    };
}

spell!(String, bool, u64, Endpoint => ToString::to_string);
spell!(GuardRule, Leftovers, NetworkMode, OnBlock, TempMode, UndoMethod => name_of);
spell!(PathBuf => |path: &PathBuf| path.to_string_lossy().into_owned());
spell!(Duration => |duration| format!("{duration:?}"));
spell!(Cap => |cap: &Cap| match cap {
    Cap::At(amount) => amount.to_string(),
    Cap::Auto => "auto".to_owned(),
    Cap::Off => "off".to_owned(),
});

#[derive(Default)]
struct FlatEntries(Vec<(&'static str, String, Source)>);

impl FlatEntries {
    fn add<'a, T: Spell + 'a>(
        &mut self,
        key: &'static str,
        values: impl IntoIterator<Item = &'a Sourced<T>>,
    ) {
        self.0.extend(
            values.into_iter().map(|entry| (key, entry.value.spell(), entry.source.clone())),
        );
    }
}

impl Settings {
    /// Each value with its key and source. The tables under `profile` are left out.
    pub fn entries(&self) -> Vec<(&'static str, String, Source)> {
        // Naming every field makes the compiler ask for a new key to be listed here.
        let Self {
            profiles,
            writable,
            protect,
            unprotect,
            sockets,
            hide,
            readable,
            earlier_readable: _,
            empty,
            keep_env,
            hosts,
            noise,
            audit,
            trust_ref,
            network,
            is_network_implied,
            temp,
            leftovers,
            on_block,
            timeout,
            report,
            quiet,
            kernel_only,
            best_effort,
            learn,
            default_profiles,
            root,
            locked,
            limits,
            undo,
            guard,
            tables: _,
        } = self;
        let mut all = FlatEntries::default();
        all.add("profiles", profiles);
        all.add("writable", writable);
        all.add("protect", protect);
        all.add("unprotect", unprotect);
        all.add("sockets", sockets);
        all.add("hide", hide);
        all.add("readable", readable);
        all.add("empty", empty);
        all.add("keep_env", keep_env);
        all.add("hosts", hosts);
        all.add("noise", noise);
        all.add("audit", audit);
        all.add("trust_ref", trust_ref);
        if !is_network_implied {
            all.add("network", network);
        }
        all.add("temp", temp);
        all.add("leftovers", leftovers);
        all.add("on_block", on_block);
        all.add("timeout", timeout);
        all.add("report", report);
        all.add("quiet", quiet);
        all.add("kernel_only", kernel_only);
        all.add("best_effort", best_effort);
        all.add("learn", learn);
        all.add("default_profiles", default_profiles);
        all.add("root", root);
        all.add("locked", locked);
        all.add("limits.memory", &limits.memory);
        all.add("limits.processes", &limits.processes);
        all.add("limits.disk", &limits.disk);
        all.add("limits.runaway_delete", &limits.runaway_delete);
        all.add("undo.enabled", &undo.enabled);
        all.add("undo.method", &undo.method);
        all.add("undo.skip", &undo.skip);
        all.add("undo.max_file_size", &undo.max_file_size);
        all.add("undo.max_size", &undo.max_size);
        all.add("undo.max_age", &undo.max_age);
        all.add("guard.off", &guard.off);
        all.add("guard.messages", &guard.messages);
        all.0
    }
}
