//! The judge, against a table of made-up files and processes.

use std::path::Path;

use super::Action::*;
use super::*;

const TOOL: Program = Program { name: "vcs", options_with_value: &["-C"], delegating: &["shelve"] };
const SWITCHING: Task = Task { program: &TOOL, subcommands: Some(&["switch", "shelve"]) };
const PLUGINS: Nested =
    Nested { folder: "run", beside: &["MARK"], regexes: ["", ""], except_extension: "sample" };
const DATABASE: Layout = Layout {
    names: &["data", "copies"],
    repeated_in: "copies",
    is_pinned: false,
    scratch: ("tmp_", ".lock"),
};

/// Pids below 100 are outside, and 404 does not exist. Group N holds N and N + 100.
#[derive(Default)]
struct Table {
    /// The command lines of the caller and of its parent.
    lines: [&'static str; 2],
}

impl Facts for Table {
    fn entry(&self, path: &Path) -> EntryKind {
        match path.to_str().unwrap() {
            closed if closed.starts_with("/p/closed/") => EntryKind::Unknown,
            "/p" | "/p/conf" | "/p/run" | "/p/draft" | "/p/empty" | "/p/closed" => {
                EntryKind::Folder
            }
            "/p/conf/key" | "/p/draft/key" | "/p/sub/a/MARK" => EntryKind::Other,
            "/p/link" => EntryKind::Symlink,
            _ => EntryKind::Missing,
        }
    }

    fn invocation(&self, of: Relative) -> Option<Invocation> {
        let arguments: Vec<_> = self.lines[of as usize].split(' ').map(str::to_owned).collect();
        Some(Invocation { executable: arguments[0].clone().into(), arguments })
    }

    fn is_inside(&self, pid: i32) -> Option<bool> {
        (pid % 100 != 4).then_some(pid >= 100)
    }

    fn members_of(&self, group: i32) -> Vec<i32> {
        vec![group, group + 100]
    }

    fn owns_terminal(&self, path: &Path) -> bool {
        path.ends_with("1")
    }

    fn is_foreign_socket(&self, socket: &Path) -> bool {
        !socket.ends_with("own")
    }
}

fn rules() -> Rules {
    let grant = |path: &str, kind| Grant::new(path.into(), kind, Source::Flag);
    let protect = |path: &str, extent, yields_to| Protection {
        extent,
        yields_to,
        ..Protection::new(path.into(), Source::Flag)
    };
    let entry = |path: &str| Sourced { value: path.into(), source: Source::Flag };
    let temp = Grant::new("/tmp".into(), GrantKind::Tree, Source::Temp);
    Rules {
        grants: vec![
            grant("/p", GrantKind::Tree),
            Grant { except: vec!["/tmp/x".into()], ..temp },
            grant("/h/file", GrantKind::File),
            grant("/h/.rc", GrantKind::Names),
            grant("/dev/null", GrantKind::Stream),
            grant("/dev/pts", GrantKind::Terminals),
            grant("/proc", GrantKind::Processes),
        ],
        protections: vec![
            protect("/p/.env", Extent::Everything, None),
            protect("/p/conf/key", Extent::Everything, None),
            protect("/p/closed/key", Extent::Everything, None),
            protect("/p/absent/key", Extent::Everything, None),
            protect("/p/tracked", Extent::Everything, Some(SWITCHING)),
            protect("/p/tracked/firm", Extent::Everything, None),
            protect("/p/run", Extent::Contents { except_extension: "sample" }, None),
            protect("/p/sub", Extent::Nested(&PLUGINS), None),
            protect("/p/db", Extent::Deletion(&DATABASE), None),
        ],
        sockets: vec![entry("/run/listed"), entry("@name*")],
        hidden: vec![
            Hidden {
                path: "/h/secret".into(),
                pattern: None,
                kind: HiddenKind::Apart,
                source: Source::Flag,
            },
            Hidden {
                path: "/g".into(),
                pattern: None,
                kind: HiddenKind::Around,
                source: Source::Flag,
            },
            Hidden {
                path: "/g/tools/token".into(),
                pattern: None,
                kind: HiddenKind::Apart,
                source: Source::Flag,
            },
            Hidden {
                path: "/p/.env".into(),
                pattern: None,
                kind: HiddenKind::Inside,
                source: Source::Flag,
            },
        ],
        readable: vec![entry("/h/secret/open"), entry("/g/tools")],
        optional_writes: vec![("cache.lock", SWITCHING)],
        ..Rules::default()
    }
}

#[test]
fn paths_and_sockets() {
    let [outside, protected] = [Some(Rule::Outside), Some(Rule::Protected)];
    for (action, path, expected) in [
        (Write, "/p/a", None),
        (Write, "/pa", outside),
        (Delete, "/p", outside),
        (Chmod, "/p", None),
        (Chmod, "/tmp", outside),
        (Write, "/tmp/y", None),
        (Write, "/tmp/x/y", outside),
        (Write, "/h/file", None),
        (Delete, "/h/file", outside),
        (Rename, "/h/.rc.tmp", None),
        (Create, "/h/.rc.link", outside),
        (Write, "/h/.rc/below", outside),
        (Write, "/dev/null", None),
        (Chmod, "/dev/null", outside),
        (Write, "/dev/pts/1", None),
        (Write, "/dev/pts/2", Some(Rule::Terminal)),
        (Write, "/proc/101/comm", None),
        (Write, "/proc/1/comm", outside),
        (Write, "/proc/sys/x", outside),
        (Write, "/p/conf/key", protected),
        (Write, "/p/conf/other", None),
        (Rename, "/p/conf", protected),
        (Rename, "/p/closed", protected),
        (Rename, "/p/absent", None),
        (Mkdir, "/p/absent", None),
        (Create, "/p/absent", protected),
        (Write, "/p/run/hook", protected),
        (Write, "/p/run/hook.sample", None),
        (Delete, "/p/run", None),
        (Rename, "/p/run", protected),
        (Write, "/p/sub/a/run/hook", protected),
        (Write, "/p/sub/b/run/hook", None),
        (Write, "/p/db/data/1", None),
        (Delete, "/p/db/data/1", protected),
        (Delete, "/p/db/data/1.lock", None),
        (Delete, "/p/db/copies/c/data", protected),
        (Delete, "/p/db/copies/c/note", None),
        (Read, "/h/secret/key", Some(Rule::Hidden)),
        (Read, "/h/secret/open/file", None),
        (Read, "/g/toolshed", Some(Rule::Hidden)),
        (Read, "/g/tools/bin", None),
        (Read, "/g/tools/token", Some(Rule::Hidden)),
        (Read, "/p/.env", Some(Rule::Hidden)),
        (Delete, "/p/.env", Some(Rule::Hidden)),
        (Read, "/p/.env.example", None),
        (Read, "/h/secrets", None),
        (Connect, "/run/listed/s", None),
        (Connect, "@name-1", None),
        (Connect, "/tmp/own", None),
        (Connect, "/tmp/other", Some(Rule::Socket)),
    ] {
        let operation = Operation::Path(action, path.as_ref());
        assert_eq!(
            rules().judge(operation, &Table::default()).refusal(),
            expected,
            "{operation:?}"
        );
    }
}

#[test]
fn a_rename_cannot_bring_anything_to_a_protected_path() {
    for (from, is_refused) in
        [("/p/draft", true), ("/p/link", true), ("/p/closed", true), ("/p/empty", false)]
    {
        let operation = Operation::Carry { from: from.as_ref(), to: "/p/absent".as_ref() };
        let refusal = rules().judge(operation, &Table::default()).refusal();
        assert_eq!(refusal.is_some(), is_refused, "{from}");
    }
}

#[test]
fn a_protection_yields_only_to_the_real_program_at_that_task() {
    for (lines, yields) in [
        (["/bin/vcs switch", ""], true),
        (["/bin/vcs -C apply --x switch", ""], true),
        (["/bin/vcs-helper switch", ""], true),
        (["/bin/vcs clean", "/bin/vcs shelve"], true),
        (["/bin/vcs clean", "/bin/other shelve"], false),
        (["/bin/vcs -C switch apply", ""], false),
        (["/bin/vcsx switch", ""], false),
        (["/p/vcs switch", ""], false),
    ] {
        let (rules, facts) = (rules(), Table { lines });
        let refusal =
            |path: &str| rules.judge(Operation::Path(Write, path.as_ref()), &facts).refusal();
        assert_eq!(refusal("/p/tracked/a").is_none(), yields, "{lines:?}");
        assert_eq!(refusal("/p/tracked/firm"), Some(Rule::Protected));
        assert_eq!(rules.is_optional_write("/x/cache.lock".as_ref(), &facts), yields);
    }
}

#[test]
fn processes() {
    let term = ProcessOp::Signal(15);
    for (op, aim, expected) in [
        (term, Aim::Inside, "Unrestricted"),
        (term, Aim::Process(101), "Unrestricted"),
        (term, Aim::Process(1), "ForeignProcess(Some(1))"),
        (term, Aim::Process(404), "NoSuchProcess"),
        (term, Aim::Everyone, "ForeignProcess(None)"),
        (term, Aim::Group(101), "Unrestricted"),
        (term, Aim::Group(404), "NoSuchProcess"),
        (term, Aim::Group(7), "OnlyTo { inside: [107], outsider: Some(7) }"),
        (ProcessOp::Priority, Aim::Group(7), "ForeignProcess(Some(7))"),
        (ProcessOp::Limit, Aim::Process(7), "ForeignProcess(Some(7))"),
    ] {
        let verdict =
            format!("{:?}", rules().judge(Operation::Process(op, aim), &Table::default()));
        assert_eq!(verdict, expected, "{op:?} {aim:?}");
    }
}

#[test]
fn containment_goes_by_whole_names() {
    assert!(paths::is_within("/a/b".as_ref(), "/a".as_ref()));
    assert!(paths::is_within("/a".as_ref(), "/".as_ref()));
    assert!(!paths::is_within("/ab".as_ref(), "/a".as_ref()));
    assert!(!paths::is_below("/a".as_ref(), "/a".as_ref()));
}
