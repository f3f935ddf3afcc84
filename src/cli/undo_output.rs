//! What `fenced undo` prints.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Write;
use std::path::Path;

use serde_json::{Value, json};

use super::args::UndoArgs;
use super::records::Records;
use crate::text;
use crate::undo::restore::{Act, Done, Exported, GitNote, How, Plan, PlanStep};
use crate::undo::{self, Interest, Repositories, View};

pub const MOST_LISTED: usize = 12;
/// A folder of build output, or a git directory, with more steps than this is one line of the plan.
const MOST_UNFOLDED: usize = 3;
const MOST_TO_REBUILD: usize = 3;

/// The lines at the end of an undo, apart from the id of its own record.
pub struct UndoReport {
    pub is_complete: bool,
    json: Option<Value>,
    /// The text before and after that id. The first has the counts if anything was done.
    lines: (String, String),
    has_counts: bool,
}

/// One line of a plan, which stands for `count` steps.
struct PlanRow {
    rank: (Interest, usize),
    text: String,
    count: usize,
}

pub fn plan(plan: &Plan, view: &View, records: &Records, most: usize) -> String {
    let (record, mut lines) = (view.last(), String::new());
    match &view.records[..] {
        [first, between @ .., last] if view.records.len() > most => {
            let (first, last) = (records.title(first), records.title(last));
            let _ = writeln!(lines, "{first}\n          {} more records\n{last}", between.len());
        }
        all => all.iter().for_each(|record| _ = writeln!(lines, "{}", records.title(record))),
    }
    let repositories = undo::repositories(view.head(), view.changes());
    for (act, verb) in [(Act::Restore, "restore"), (Act::Adjust, "reset"), (Act::Remove, "remove")]
    {
        let rows = rows(plan, act, view, &repositories, records);
        rows.iter().take(most).for_each(|row| _ = writeln!(lines, "  {verb:9}{}", row.text));
        let more: usize = rows.iter().skip(most).map(|row| row.count).sum();
        if more > 0 {
            let _ = writeln!(lines, "  {verb:9}{more} more; --dry-run lists them");
        }
    }
    lines += &reasons("leave", &plan.left, view, records, most);
    lines += &reasons("note", &plan.notes, view, records, most);
    for git in &plan.git {
        let _ = writeln!(
            lines,
            "  {} cannot be rewound as a whole, so it only gets missing files back: {}",
            records.path(&git.path, record),
            git.why
        );
        for (name, id) in earlier_refs(git) {
            let _ = writeln!(lines, "    {} was {id}", text::inert(name));
        }
    }
    lines
}

/// What somebody has written comes first. A virtualenv or git's objects are folded into a line.
fn rows(
    plan: &Plan,
    act: Act,
    view: &View,
    repositories: &Repositories,
    records: &Records,
) -> Vec<PlanRow> {
    let (head, record) = (view.head(), view.last());
    let is_listed =
        |step: &&PlanStep| step.act == act && (act != Act::Remove || step.how != How::ByAnother);
    let mut groups: BTreeMap<Option<&Path>, Vec<(Interest, &PlanStep)>> = BTreeMap::new();
    for step in plan.taken().filter(is_listed) {
        let interest = undo::interest(step.change, head, repositories);
        let folder = match interest {
            Interest::Output => undo::output_folder_of(step.change, head),
            Interest::Bookkeeping => repositories.holding(step.path()),
            _ => None,
        };
        groups.entry(folder).or_default().push((interest, step));
    }
    let mut rows = Vec::new();
    for (folder, steps) in groups {
        if let Some(folder) = folder
            && steps.len() > MOST_UNFOLDED
        {
            let text =
                format!("{}/ ({} files and folders)", records.path(folder, record), steps.len());
            rows.push(PlanRow { rank: (steps[0].0, 0), text, count: steps.len() });
            continue;
        }
        for (interest, step) in steps {
            let mut text = records.name(step.change, record);
            if let How::Rename { from, .. } = step.how {
                let _ =
                    write!(text, ", by renaming {}", records.path(plan.steps[from].path(), record));
            }
            rows.push(PlanRow { rank: (interest, step.path().iter().count()), text, count: 1 });
        }
    }
    // A long list of sources must not push the folded lines out of sight.
    let is_long = rows.len() > MOST_LISTED;
    rows.sort_by_key(|row| if is_long { row.rank } else { (row.rank.0, 0) });
    let folded: Vec<_> =
        rows.extract_if(MOST_LISTED.min(rows.len()).., |row| row.count > 1).collect();
    let at = MOST_LISTED.saturating_sub(folded.len()).max(MOST_LISTED / 2).min(rows.len());
    rows.splice(at..at, folded);
    rows
}

impl UndoReport {
    /// `shown` is the plan as it was printed, to which keeping may have added reasons.
    pub fn of(
        plan: &Plan,
        done: &Done,
        shown: &str,
        view: &View,
        records: &Records,
        args: &UndoArgs,
    ) -> Self {
        let is_complete = plan.is_complete(view) && done.failed.is_empty();
        let has_counts = done.restored + done.removed > 0;
        if args.output.json {
            let json = Some(as_json(plan, done, view, records, args.dry_run));
            return Self { is_complete, json, lines: Default::default(), has_counts };
        }
        let shown: HashSet<_> = shown.split_inclusive('\n').collect();
        let left = reasons(
            "leave",
            &plan.left,
            view,
            records,
            if args.dry_run { usize::MAX } else { MOST_LISTED },
        );
        let mut first: String =
            left.split_inclusive('\n').filter(|line| !shown.contains(line)).collect();
        first += &reasons("failed", &done.failed, view, records, usize::MAX);
        if has_counts {
            let rest = match plan.left.len() + done.failed.len() {
                0 if is_complete => String::new(),
                0 => ", but not all is as it was".to_owned(),
                1 => ", and left 1 that is not as before".to_owned(),
                unfinished => format!(", and left {unfinished} that are not as before"),
            };
            let _ = write!(first, "Restored {}, removed {}{rest}.", done.restored, done.removed);
        }
        let last = to_rebuild(plan, view, records)
            + &git_advice(plan, view, records)
            + &way_to_finish(plan, view, args);
        Self { is_complete, json: None, lines: (first, last), has_counts }
    }

    pub fn with_record(&self, own: Option<&str>) -> String {
        if let Some(mut object) = self.json.clone() {
            object["record"] = json!(own);
            return format!("{object}\n");
        }
        let back =
            own.map(|id| format!(" To take this back: fenced undo {id}")).unwrap_or_default();
        let end_of_counts = if self.has_counts { back + "\n" } else { String::new() };
        format!("{}{end_of_counts}{}", self.lines.0, self.lines.1)
    }
}

fn to_rebuild(plan: &Plan, view: &View, records: &Records) -> String {
    // In a `node_modules` that has tracked files, each package is left out by itself.
    let is_named_so = |folder: &&Path| records.is_regenerated(folder);
    let folders: BTreeSet<_> = plan
        .to_rebuild
        .iter()
        .map(|path| path.ancestors().filter(is_named_so).last().unwrap_or(path))
        .collect();
    let mut folders: Vec<_> =
        folders.into_iter().filter(|folder| !folder.ends_with("__pycache__")).collect();
    if folders.is_empty() {
        return String::new();
    }
    folders.sort_by_key(|folder| folder.iter().count());
    let mut names: Vec<_> = folders
        .iter()
        .take(MOST_TO_REBUILD)
        .map(|at| records.path(at, view.last()) + "/")
        .collect();
    names.extend(
        (folders.len() > MOST_TO_REBUILD)
            .then(|| format!("{} more", folders.len() - MOST_TO_REBUILD)),
    );
    let it = if folders.len() == 1 { "it" } else { "those" };
    format!("Undo does not keep {}. Install or build {it} again.\n", text::list(&names))
}

fn git_advice(plan: &Plan, view: &View, records: &Records) -> String {
    let mut lines = String::new();
    for git in plan.git.iter().filter(|git| git.is_incomplete) {
        let (commands, id) = (commands(git, records), &view.first().id);
        let name = records.path(&git.path, view.last());
        if commands.is_empty() {
            let _ = writeln!(
                lines,
                "{name} still has what was staged later. `git reset` unstages it, and `fenced undo --since {id}` takes back later records too."
            );
        } else {
            let _ = writeln!(
                lines,
                "{name} was not rewound. To move its refs back, which takes any later commits off them:"
            );
            commands.iter().for_each(|command| _ = writeln!(lines, "  {command}"));
        }
    }
    lines
}

/// The whole command, since a bare `undo` may pick another record next time.
fn way_to_finish(plan: &Plan, view: &View, args: &UndoArgs) -> String {
    let has = |words: &str| plan.left.iter().any(|(_, why)| why.ends_with(words));
    let (start, force) = if has("--force takes it too") {
        ("To take what has changed since too, which is kept first", " --force")
    } else if has("and undo again") {
        ("To undo again", if args.force { " --force" } else { "" })
    } else {
        return String::new();
    };
    let is_bare_only = args.id.is_none() && args.since.is_none() && !args.only.is_empty();
    let stretch = match &view.records[..] {
        [only] if args.since.is_none() => format!(" {}", only.id),
        _ if is_bare_only => String::new(),
        _ => format!(
            " --since {}",
            view.since.map_or(view.first().id.clone(), |time| time.to_string())
        ),
    };
    let only: String =
        args.only.iter().map(|path| format!(" --only {}", text::quote(path))).collect();
    format!("{start}: fenced undo{stretch}{only}{force}\n")
}

fn as_json(plan: &Plan, done: &Done, view: &View, records: &Records, dry_run: bool) -> Value {
    let paths = |removes: bool| -> Vec<_> {
        let steps = plan.taken().filter(|step| (step.act == Act::Remove) == removes);
        steps.map(|step| step.change.shown_path().to_string_lossy()).collect()
    };
    let git = plan.git.iter().map(|git| {
        let refs: serde_json::Map<_, _> = earlier_refs(git).map(|(name, id)| (name, json!(id))).collect();
        json!({"path": git.path.to_string_lossy(), "earlier_refs": refs, "commands": commands(git, records)})
    });
    let mut object = outline(Some(view), dry_run);
    (object["restore"], object["remove"], object["git"]) =
        (json!(paths(false)), json!(paths(true)), git.collect());
    (object["left"], object["failed"]) = (as_objects(&plan.left), as_objects(&done.failed));
    object["not_kept"] = plan.to_rebuild.iter().map(|path| path.to_string_lossy()).collect();
    object
}

pub fn nothing(dry_run: bool) -> String {
    format!("{}\n", outline(None, dry_run))
}

pub fn exported(
    all: &[Exported],
    folder: &Path,
    view: &View,
    records: &Records,
    args: &UndoArgs,
) -> String {
    let failed: Vec<_> =
        all.iter().filter_map(|file| Some((&*file.from, file.flaw.clone()?))).collect();
    let written = || all.iter().filter(|file| file.flaw.is_none());
    if args.output.json {
        let mut object = outline(Some(view), args.dry_run);
        object["restore"] = written().map(|file| file.to.to_string_lossy()).collect();
        object["failed"] = as_objects(&failed);
        return format!("{object}\n");
    }
    let mut lines: String =
        view.records.iter().take(MOST_LISTED).map(|at| records.title(at) + "\n").collect();
    for file in written().take(if args.dry_run { usize::MAX } else { MOST_LISTED }) {
        let _ = writeln!(lines, "  {:9}{}", "copy", records.path(&file.from, view.last()));
    }
    let (verb, count) = (if args.dry_run { "Would put" } else { "Put" }, written().count() as u64);
    let (files, folder) =
        (text::count(count, "earlier file", "earlier files"), records.host.show(folder));
    format!(
        "{lines}{}{verb} {files} in {folder}.\n",
        reasons("failed", &failed, view, records, usize::MAX)
    )
}

fn outline(view: Option<&View>, dry_run: bool) -> Value {
    let ids: Vec<_> = view.iter().flat_map(|view| &view.records).map(|record| &record.id).collect();
    json!({
        "version": 1, "id": ids.last(), "dry_run": dry_run, "restore": [], "remove": [], "left": [],
        "failed": [], "git": [], "not_kept": [], "record": null, "records": ids,
        "incomplete": view.and_then(View::incompleteness),
    })
}

fn as_objects(list: &[(&Path, String)]) -> Value {
    list.iter().map(|(path, why)| json!({"path": path.to_string_lossy(), "reason": why})).collect()
}

/// Of the paths that have one reason, the first `most` are named.
fn reasons(
    verb: &str,
    list: &[(&Path, String)],
    view: &View,
    records: &Records,
    most: usize,
) -> String {
    let (mut lines, mut counts) = (String::new(), BTreeMap::<_, usize>::new());
    for (path, why) in list {
        let count = counts.entry(why).or_default();
        *count += 1;
        if *count <= most {
            let _ = writeln!(
                lines,
                "  {verb:9}{}: {}",
                records.path(path, view.last()),
                text::inert(why)
            );
        }
    }
    for (why, count) in counts.into_iter().filter(|(_, count)| *count > most) {
        let _ = writeln!(
            lines,
            "  {verb:9}{} more, which --dry-run lists: {}",
            count - most,
            text::inert(why)
        );
    }
    lines
}

/// Each by its path in the git directory.
fn earlier_refs(git: &GitNote) -> impl Iterator<Item = (String, &str)> {
    git.refs.iter().filter_map(|moved| {
        let name = moved.git.strip_prefix(&git.path).ok()?.join(&moved.name);
        Some((
            name.to_string_lossy().into_owned(),
            moved.was.as_deref().filter(|was| !was.contains(' '))?,
        ))
    })
}

fn commands(git: &GitNote, records: &Records) -> Vec<String> {
    let pending = git.pending.iter().filter_map(|&index| git.refs.get(index));
    let mut pending: Vec<_> = pending.filter(|moved| !moved.has_lost_its_commit()).collect();
    // A branch is deleted only once HEAD has left it.
    pending.sort_by_key(|moved| (moved.was.is_none(), moved.name == "HEAD"));
    pending.iter().map(|moved| moved.command(&records.host.working_dir)).collect()
}
