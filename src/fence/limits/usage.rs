//! One look at the command's processes: how much of a resource each job has.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::statvfs::statvfs;

use super::trend::Amounts;
use super::written::{Additions, WrittenFiles};
use crate::fence::events::Taker;
use crate::fence::job::Job;
use crate::sys::os::capacity;
use crate::sys::process::ProcessRow;

/// What is counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    /// Below `exact_above`, shared pages may count twice, which is quicker.
    Memory {
        exact_above: u64,
    },
    Processes,
    Threads,
    /// On one disk, or with `None` on all.
    Bytes(Option<WatchedDisk>),
    Files(WatchedDisk),
}

#[derive(Clone, Copy)]
pub struct WatchedDisk {
    device: u64,
    filesystem: u64,
}

impl WatchedDisk {
    // The id is narrower on macOS.
    #[allow(clippy::useless_conversion)]
    pub fn at(path: &Path) -> Option<Self> {
        Some(Self {
            device: path.metadata().ok()?.dev(),
            filesystem: statvfs(path).ok()?.filesystem_id().into(),
        })
    }
}

/// On overlayfs a file and its folder can have different devices, and older kernels give tmpfs no id.
impl PartialEq for WatchedDisk {
    fn eq(&self, other: &Self) -> bool {
        self.device == other.device || self.filesystem != 0 && self.filesystem == other.filesystem
    }
}

impl Eq for WatchedDisk {}

#[derive(Default)]
pub struct JobUsage {
    pub amounts: Amounts,
    /// For each job, what its programs have taken.
    takers: HashMap<u64, HashMap<OsString, Taker>>,
    largest_files: HashMap<u64, (u64, PathBuf)>,
}

/// Where to learn of files.
pub struct FileSources<'a> {
    pub written: &'a WrittenFiles,
    /// With no supervisor to name the files, this folder is searched.
    pub to_search: Option<&'a Path>,
}

/// How much of each process's memory is counted for others too. Finding that out walks all its pages,
/// which takes too long to repeat while memory runs out.
#[derive(Default)]
pub struct SharedMemory {
    by_process: HashMap<i32, u64>,
    found: Option<Instant>,
}

impl SharedMemory {
    const LASTS: Duration = Duration::from_secs(1);

    /// A fork or an exit changes everybody's share.
    fn refresh(&mut self, processes: &[(ProcessRow, Arc<Job>)]) {
        let is_same = self.by_process.len() == processes.len()
            && processes.iter().all(|(process, _)| self.by_process.contains_key(&process.pid));
        if !is_same || self.found.is_none_or(|found| found.elapsed() > Self::LASTS) {
            let shared = |process| {
                capacity::most_memory_of(process).saturating_sub(capacity::memory_of(process))
            };
            self.by_process =
                processes.iter().map(|(process, _)| (process.pid, shared(process))).collect();
            self.found = Some(Instant::now());
        }
    }

    fn memory_of(&self, process: &ProcessRow) -> u64 {
        capacity::most_memory_of(process)
            .saturating_sub(*self.by_process.get(&process.pid).unwrap_or(&0))
    }
}

impl JobUsage {
    pub fn of(
        measure: Measure,
        processes: &[(ProcessRow, Arc<Job>)],
        files: &FileSources,
        shares: &mut SharedMemory,
    ) -> Self {
        let by_process = |amount: &dyn Fn(&ProcessRow) -> u64| {
            let mut usage = Self::default();
            for (process, job) in processes {
                let amount = amount(process);
                *usage.amounts.entry(job.number).or_default() += amount;
                usage.credit(job, process, amount);
            }
            usage
        };
        match measure {
            Measure::Memory { exact_above } => {
                let most = (exact_above > 0).then(|| by_process(&capacity::most_memory_of));
                most.filter(|most| most.total() <= exact_above).unwrap_or_else(|| {
                    shares.refresh(processes);
                    by_process(&|process| shares.memory_of(process))
                })
            }
            Measure::Processes => by_process(&|_| 1),
            Measure::Threads => by_process(&|process| process.threads),
            Measure::Bytes(disk) => Self::on_disk(disk, false, processes, files),
            Measure::Files(disk) => Self::on_disk(Some(disk), true, processes, files),
        }
    }

    pub fn total(&self) -> u64 {
        self.amounts.values().sum()
    }

    /// The program of a job that has taken the most.
    pub fn taker(&self, job: u64) -> Option<Taker> {
        self.takers.get(&job)?.values().max_by_key(|taker| taker.amount).cloned()
    }

    pub fn largest_file(&self, job: u64) -> Option<(u64, PathBuf)> {
        self.largest_files.get(&job).cloned()
    }

    fn credit(&mut self, job: &Job, process: &ProcessRow, amount: u64) {
        let first =
            || Taker { program: process.name.clone(), pid: process.pid, processes: 0, amount: 0 };
        let taker = self
            .takers
            .entry(job.number)
            .or_default()
            .entry(process.name.clone())
            .or_insert_with(first);
        taker.processes += 1;
        taker.amount += amount;
    }

    fn on_disk(
        disk: Option<WatchedDisk>,
        counts_files: bool,
        processes: &[(ProcessRow, Arc<Job>)],
        files: &FileSources,
    ) -> Self {
        let (mut usage, mut others, mut written) = (Self::default(), Vec::new(), Amounts::new());
        others.extend(
            files
                .to_search
                .iter()
                .flat_map(|folder| files.written.new_files_in(folder))
                .map(|file| (0, file)),
        );
        for (process, job) in processes {
            others.extend(
                capacity::files_written_by(process.pid).into_iter().map(|file| (job.number, file)),
            );
            let bytes = capacity::bytes_written_by(process.pid);
            *written.entry(job.number).or_default() += bytes;
            usage.credit(job, process, bytes);
        }
        let additions: Additions =
            files.written.additions(others, |job| *written.get(&job).unwrap_or(&0));
        for ((device, job), added) in additions {
            let is_on_disk = |disk: WatchedDisk| {
                disk.device == device || WatchedDisk::at(&added.largest.1) == Some(disk)
            };
            if disk.is_none_or(is_on_disk) {
                *usage.amounts.entry(job).or_default() +=
                    if counts_files { added.files } else { added.bytes };
                let largest = usage.largest_files.entry(job).or_default();
                *largest = added.largest.max(largest.clone());
            }
        }
        usage
    }
}
