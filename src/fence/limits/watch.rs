//! Samples what is free, more often as it runs short, and finds the job that has to be ended.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::stop::Tree;
use super::trend::{Amounts, Trend, most_grown};
use super::usage::{FileSources, JobUsage, Measure, SharedMemory, WatchedDisk};
use super::written::WrittenFiles;
use crate::fence::events::{Excess, Limit, LimitCause};
use crate::fence::job::Job;
use crate::rules::{Cap, GrantKind, Resource, Rules, Source};
use crate::sys::capacity::{Gauge, disk_levels};
use crate::sys::os::capacity;
use crate::sys::process::ProcessRow;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
/// The bounds of the pause while nothing falls.
const CALM_PAUSES: (Duration, Duration) = (Duration::from_millis(40), Duration::from_millis(500));
/// A cap is checked this many times as rarely as a look takes, unless the gauges point to it.
const CALM_DUTY: u32 = 300;
const URGENT_DUTY: u32 = 3;
/// Memory, which is guarded as such.
const SHARED_MEMORY: &str = "/dev/shm";

pub struct LimitWatch {
    pools: Vec<Supply>,
    caps: Vec<CapWatch>,
    to_search: Option<PathBuf>,
}

/// A gauge, and how fast it is falling.
struct Sampler {
    gauge: Gauge,
    /// How much one second can take at most.
    top_rate: u64,
    last: (Instant, u64),
    rate: u64,
    due: Instant,
}

/// Something that the command shares with the rest of the machine.
struct Supply {
    resource: Resource,
    measure: Measure,
    disk: Option<PathBuf>,
    sampler: Sampler,
    trend: Trend,
    shares: SharedMemory,
}

/// A cap that the user has set for the whole tree.
struct CapWatch {
    resource: Resource,
    cap: u64,
    sampler: Sampler,
    /// What the last look found, and what was free then or at any time since.
    amounts: Amounts,
    most_free: u64,
    looked: Instant,
    look_took: Duration,
}

/// The processes that a look has seen, and the limit that one of their jobs has reached.
pub type Runaway = (Vec<(ProcessRow, Arc<Job>)>, Limit);

/// Whether this system shows what is left of the resource.
pub fn guarded_here(resource: Resource, root: &Path) -> bool {
    match resource {
        Resource::Memory => capacity::memory_gauges().iter_mut().any(|gauge| gauge().is_some()),
        Resource::Processes => capacity::process_gauges().iter_mut().any(|gauge| gauge().is_some()),
        Resource::Disk => disk_levels(root).is_some_and(|[bytes, _]| bytes.total > 0),
    }
}

impl LimitWatch {
    pub fn new(rules: &Rules, is_supervised: bool) -> Self {
        let to_search = (!is_supervised).then(|| rules.root.clone());
        let mut watch = Self { pools: Vec::new(), caps: Vec::new(), to_search };
        for resource in Resource::ALL {
            if rules.caps.on(resource) != Cap::Off {
                watch.add_pools(resource, rules);
            }
            if let Cap::At(cap) = rules.caps.on(resource) {
                watch.caps.push(CapWatch::new(resource, cap, rules));
            }
        }
        watch
    }

    fn add_pools(&mut self, resource: Resource, rules: &Rules) {
        let mut add = |measure, disk: Option<&PathBuf>, mut gauge: Gauge| {
            let Some(level) = gauge().filter(|level| level.total > 0) else { return };
            // The command may have taken much memory already, but not much of a disk.
            let peak = if disk.is_some() { level.free } else { level.total };
            let trend = Trend::new(peak, resource == Resource::Processes);
            let sampler = Sampler::new(gauge, measure, level.free);
            self.pools.push(Supply {
                resource,
                measure,
                disk: disk.cloned(),
                sampler,
                trend,
                shares: SharedMemory::default(),
            });
        };
        match resource {
            Resource::Memory => capacity::memory_gauges()
                .into_iter()
                .for_each(|gauge| add(Measure::Memory { exact_above: 0 }, None, gauge)),
            Resource::Processes => capacity::process_gauges()
                .into_iter()
                .for_each(|gauge| add(Measure::Threads, None, gauge)),
            Resource::Disk => {
                for (disk, path) in
                    disks(rules).into_iter().filter(|(_, path)| path != Path::new(SHARED_MEMORY))
                {
                    for (index, measure) in
                        [Measure::Bytes(Some(disk)), Measure::Files(disk)].into_iter().enumerate()
                    {
                        let at = path.clone();
                        add(measure, Some(&path), Box::new(move || Some(disk_levels(&at)?[index])));
                    }
                }
            }
        }
    }

    /// Takes the samples that are due.
    pub fn check(&mut self, tree: Tree, written: &WrittenFiles) -> Option<Runaway> {
        written.sum_up_if_many();
        let files = FileSources { written, to_search: self.to_search.as_deref() };
        let of_caps = self.caps.iter_mut().find_map(|cap| cap.check(tree, &files));
        of_caps.or_else(|| self.pools.iter_mut().find_map(|pool| pool.check(tree, &files)))
    }

    /// `None` if there is nothing to watch.
    pub fn next_check(&self) -> Option<Instant> {
        let of_caps = self.caps.iter().map(|cap| cap.sampler.due);
        self.pools.iter().map(|pool| pool.sampler.due).chain(of_caps).min()
    }
}

/// One writable place on each filesystem that the command can fill.
fn disks(rules: &Rules) -> Vec<(WatchedDisk, PathBuf)> {
    let mut disks: Vec<(WatchedDisk, PathBuf)> = Vec::new();
    for grant in &rules.grants {
        let is_redirection = grant.source == Source::Inherited && grant.path.is_file();
        if (grant.kind == GrantKind::Tree || is_redirection)
            && let Some(disk) = WatchedDisk::at(&grant.path)
            && disks.iter().all(|(known, _)| *known != disk)
        {
            disks.push((disk, grant.path.clone()));
        }
    }
    disks
}

impl Sampler {
    fn new(gauge: Gauge, measure: Measure, free: u64) -> Self {
        let top_rate = match measure {
            Measure::Memory { .. } => 16 << 30,
            Measure::Bytes(_) => 4 << 30,
            Measure::Processes | Measure::Threads => 30_000,
            Measure::Files(_) => 200_000,
        };
        Self { gauge, top_rate, last: (Instant::now(), free), rate: 0, due: Instant::now() }
    }

    /// What is free, if a sample is due.
    fn sample(&mut self) -> Option<u64> {
        let now = Instant::now();
        // Samples that are nearly due share one wake-up.
        if self.due.saturating_duration_since(now) > (now - self.last.0) / 2 {
            return None;
        }
        self.due = now + CALM_PAUSES.1;
        let free = (self.gauge)()?.free;
        let (then, before) = std::mem::replace(&mut self.last, (now, free));
        let rate =
            before.saturating_sub(free) as f64 / (now - then).max(SHORTEST_PAUSE).as_secs_f64();
        // The kernel updates its counts in batches, so one sample may show no fall at all.
        self.rate = (rate as u64).max(self.rate - self.rate.div_ceil(4));
        Some(free)
    }

    /// Sets the time of the next sample, so that several come before `room` has gone.
    fn plan(&mut self, room: u64) {
        let lasts =
            |rate: u64| Duration::from_secs_f64((room as f64 / rate.max(1) as f64).min(60.0));
        let calm = lasts(self.top_rate).clamp(CALM_PAUSES.0, CALM_PAUSES.1);
        let pause =
            if self.rate == 0 { calm } else { (lasts(self.rate) / 12).clamp(SHORTEST_PAUSE, calm) };
        self.due = Instant::now() + pause;
    }
}

impl Supply {
    fn check(&mut self, tree: Tree, files: &FileSources) -> Option<Runaway> {
        let free = self.sampler.sample()?;
        self.sampler.plan(free);
        if !self.trend.needs_look(free) {
            return None;
        }
        let processes = tree.by_job();
        let mut look = || JobUsage::of(self.measure, &processes, files, &mut self.shares);
        let usage = if self.disk.is_some() { files.written.holding_calls(look) } else { look() };
        let job = self.trend.cause(free, usage.amounts.clone())?;
        // On a machine that a runaway keeps busy, a look takes long.
        let free = (self.sampler.gauge)()?.free;
        self.sampler.plan(free);
        if free >= self.trend.reserve(free + usage.amounts[&job], self.sampler.rate) {
            return None;
        }
        self.trend.forget_earlier_looks();
        let excess = Excess {
            counts_files: matches!(self.measure, Measure::Files(_)),
            free: Some(free),
            disk: self.disk.clone(),
            ..excess_of(self.resource, usage.amounts[&job], job, &usage)
        };
        finding(processes, job, excess)
    }
}

impl CapWatch {
    fn new(resource: Resource, cap: u64, rules: &Rules) -> Self {
        // A fall on the machine hints that the command has grown.
        let mut gauge: Gauge = match resource {
            Resource::Memory => capacity::memory_gauges().into_iter().last(),
            Resource::Processes => capacity::process_gauges().into_iter().next(),
            Resource::Disk => None,
        }
        .unwrap_or_else(|| all_disks(rules));
        let most_free = gauge().map_or(0, |level| level.free);
        let sampler = Sampler::new(gauge, measure_for(resource, cap), most_free);
        Self {
            resource,
            cap,
            sampler,
            amounts: Amounts::new(),
            most_free,
            looked: Instant::now(),
            look_took: Duration::ZERO,
        }
    }

    fn check(&mut self, tree: Tree, files: &FileSources) -> Option<Runaway> {
        let free = self.sampler.sample()?;
        self.most_free = self.most_free.max(free);
        let room = self.cap.saturating_sub(self.amounts.values().sum());
        let fall = self.most_free - free;
        self.sampler.plan(room.saturating_sub(fall));
        let duty = if fall > room / 2 { URGENT_DUTY } else { CALM_DUTY };
        if self.looked.elapsed() < self.look_took * duty {
            return None;
        }
        let started = thread_time();
        let processes = tree.by_job();
        let usage = JobUsage::of(
            measure_for(self.resource, self.cap),
            &processes,
            files,
            &mut SharedMemory::default(),
        );
        (self.looked, self.look_took, self.most_free) =
            (Instant::now(), thread_time().saturating_sub(started), free);
        let earlier = std::mem::replace(&mut self.amounts, usage.amounts.clone());
        if usage.total() <= self.cap {
            return None;
        }
        let (job, _) = most_grown(&earlier, &usage.amounts)?;
        let excess =
            Excess { cap: Some(self.cap), ..excess_of(self.resource, usage.total(), job, &usage) };
        finding(processes, job, excess)
    }
}

/// The time that this thread has run, which waiting for a busy machine does not add to.
fn thread_time() -> Duration {
    nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}

fn measure_for(resource: Resource, cap: u64) -> Measure {
    match resource {
        Resource::Memory => Measure::Memory { exact_above: cap / 2 },
        Resource::Processes => Measure::Processes,
        Resource::Disk => Measure::Bytes(None),
    }
}

fn all_disks(rules: &Rules) -> Gauge {
    let disks = disks(rules);
    Box::new(move || {
        let levels = disks.iter().filter_map(|(_, path)| Some(disk_levels(path)?[0].free));
        let free = levels.fold(0, u64::saturating_add);
        Some(crate::sys::capacity::Level { free, total: free })
    })
}

fn excess_of(resource: Resource, used: u64, job: u64, usage: &JobUsage) -> Excess {
    let (taker, largest_file) = (usage.taker(job), usage.largest_file(job));
    Excess {
        resource,
        used,
        counts_files: false,
        cap: None,
        free: None,
        disk: None,
        taker,
        largest_file,
    }
}

/// `None` if the job has no process left.
fn finding(processes: Vec<(ProcessRow, Arc<Job>)>, job: u64, excess: Excess) -> Option<Runaway> {
    let job = processes.iter().find(|(_, of)| of.number == job)?.1.clone();
    Some((processes, Limit { job, cause: LimitCause::Excess(excess) }))
}
