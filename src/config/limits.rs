//! Settles `[limits]`.

use super::admission::Admission;
use super::layers::Layers;
use super::precedence::{Key, Order, default};
use crate::rules::{Cap, Caps, Sourced};

/// Each limit with its key under `[limits]`, and the same as the fence takes them.
pub(super) fn settle(
    layers: &Layers,
    admission: &mut Admission,
) -> (Vec<(&'static str, Sourced<Cap>)>, Caps) {
    let keys = [
        Key::new("limits.memory", |settings| &settings.limits.memory),
        Key::new("limits.processes", |settings| &settings.limits.processes),
        Key::new("limits.disk", |settings| &settings.limits.disk),
        Key::new("limits.runaway_delete", |settings| &settings.limits.runaway_delete),
    ];
    let settled = keys.map(|key| {
        let name = key.name.trim_start_matches("limits.");
        (name, key.ordered(Order::LessIsStricter).settle(layers, default(Cap::Auto), admission))
    });
    let [memory, processes, disk, runaway_delete] = settled.each_ref().map(|(_, cap)| cap.value);
    (settled.into(), Caps { memory, processes, disk, runaway_delete })
}
