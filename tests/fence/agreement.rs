//! For random trees, symlinks and policies: `why`, the report and what really happened agree.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use serde_json::Value;

use crate::support::{Mode, Run, World};

const NAMES: [&str; 3] = ["a", "b", "c"];

struct Scene {
    world: World,
    /// Ways to spell a path, through links and `..`, that end in a file or a free name.
    spellings: Vec<PathBuf>,
    protect: Vec<String>,
    writable: Vec<String>,
}

impl Scene {
    fn random(random: &mut Rng, in_temp: bool) -> Self {
        let world = if in_temp { World::under("/tmp") } else { World::new() };
        let mut folders = vec![world.root.clone(), world.sibling.clone()];
        let (mut files, mut links) = (vec![world.sibling.join("file")], Vec::new());
        for _ in 0..30 {
            let path = pick(random, &folders).join(*pick(random, &NAMES));
            if path.symlink_metadata().is_ok() {
                continue;
            }
            match random.u8(..4) {
                0 | 1 => std::fs::create_dir(&path).map(|()| folders.push(path)),
                2 => std::fs::write(&path, "").map(|()| files.push(path)),
                _ => symlink(pick(random, &[&folders[..], &files[..]].concat()), &path)
                    .map(|()| links.push(path)),
            }
            .unwrap();
        }
        let starts = [&folders[..], &files[..], &links[..], &links[..]].concat();
        let endings = ["", "", "new", "a", "b/new", "../new", "../a"];
        let spell = |random: &mut Rng| {
            pick(random, &starts).iter().chain(Path::new(*pick(random, &endings))).collect()
        };
        let is_usable =
            |path: &PathBuf| path.is_file() || !path.exists() && path.parent().unwrap().is_dir();
        let spellings =
            std::iter::repeat_with(|| spell(random)).filter(is_usable).take(12).collect();
        let mut some = |among: &[PathBuf]| {
            (0..random.u8(..3)).map(|_| pick(random, among).to_str().unwrap().to_owned()).collect()
        };
        let (protect, writable) = (some(&starts[1..]), some(&[&folders[1..], &files[..]].concat()));
        Self { world, spellings, protect, writable }
    }

    fn flags(&self, mode: Mode) -> Vec<&str> {
        let protect = self
            .protect
            .iter()
            .filter(|_| mode == Mode::Supervised)
            .flat_map(|path| ["--protect", path]);
        protect.chain(self.writable.iter().flat_map(|path| ["--writable", path])).collect()
    }
}

fn pick<'a, T>(random: &mut Rng, among: &'a [T]) -> &'a T {
    &among[random.usize(..among.len())]
}

#[test]
fn why_the_report_and_the_kernel_agree() {
    let mut seen = std::collections::BTreeSet::new();
    for seed in 0..24 {
        let mode = if seed % 3 == 0 { Mode::KernelOnly } else { Mode::Supervised };
        let scene = Scene::random(&mut Rng::with_seed(seed), seed % 3 == 1);
        let (world, flags) = (&scene.world, scene.flags(mode));
        for path in &scene.spellings {
            let why = world.fenced().args(&flags).args(["why", "--json"]).arg(path).run();
            let why: Value = serde_json::from_str(&why.stdout).unwrap();
            let context = format!("seed {seed}, {path:?}, {flags:?}: {why}");
            let real = why["path"].as_str().unwrap();
            let size = || Path::new(real).metadata().map(|found| found.len()).ok();

            let before = size();
            world.in_mode(mode).args(&flags).args(["-c", "echo x >> \"$0\""]).arg(path).run();
            let blocked = world.report_without_noise()["blocked"].take();
            assert_eq!(why["writable"], size() != before, "{context}");
            assert_eq!(why["writable"], blocked[0].is_null(), "{context}");
            if !blocked[0].is_null() {
                assert_eq!(
                    (&blocked[0]["target"], &blocked[0]["rule"]),
                    (&why["path"], &why["rule"]),
                    "{context}"
                );
            }

            if size().is_some() {
                world.in_mode(mode).args(&flags).args(["rm", "-f", real]).run();
                assert_eq!(why["removable"], size().is_none(), "{context}");
                assert_eq!(why["removable"], world.blocks().is_empty(), "{context}");
                std::fs::write(real, "").unwrap();
            }
            seen.insert(format!("{} {}", why["rule"].as_str().unwrap(), why["removable"]));
        }
    }
    assert_eq!(
        Vec::from_iter(seen),
        ["granted false", "granted true", "outside false", "protected false"]
    );
}
