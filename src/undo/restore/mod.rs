//! Plans an undo and carries it out. Its own changes are recorded like those of any job.

mod export;
mod groups;
mod keeper;
mod layout;
mod plan;
mod repositories;
mod sources;
mod step;
mod tree_writer;
mod work;

pub use export::{Exported, export};
pub use keeper::{Keeper, OwnKeeper, conclude};
pub use plan::Plan;
pub use repositories::GitNote;
pub use step::{Act, How, Options, PlanStep};
pub use work::{Done, carry_out};
