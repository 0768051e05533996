//! The guest's init: this same binary, run from the shared root, serving the runner's requests.

use super::protocol::{Outcome, Request, Snapshot, Tagged};
use anyhow::{Context, Result, ensure};
use rustix::mount::{MountFlags, mount, mount_bind};
use rustix::process::{Pid, Signal, kill_process_group};
use rustix::system::{RebootCommand, reboot};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

/// The one writable directory. `/tmp` stays the host's, because a checkout may live there.
const SCRATCH: &str = "/dev/shm";

/// The process groups of running scripts, by request.
static GROUPS: Mutex<BTreeMap<u64, Pid>> = Mutex::new(BTreeMap::new());

pub fn serve() -> Result<()> {
    ensure!(
        std::process::id() == 1,
        "the agent runs only as a guest's init"
    );
    mount_file_systems()?;
    let port = open_port()?;
    let replies = Mutex::new(&port);
    thread::scope(|scope| {
        for line in BufReader::new(&port).lines() {
            let Tagged { id, body } = serde_json::from_str(&line?)?;
            let finish = begin(id, body);
            let replies = &replies;
            scope.spawn(move || {
                let body = finish.and_then(|finish| finish()).unwrap_or_else(failure);
                let mut port = replies.lock().expect("no holder panics");
                Tagged { id, body }.send(&mut *port)
            });
        }
        Ok(())
    })
}

fn mount_file_systems() -> Result<()> {
    fs::create_dir(SCRATCH)?;
    std::os::unix::fs::symlink("/proc/self/fd", "/dev/fd")?;
    // The host's programs are for another machine.
    if let Some(usr) = std::env::var_os("usr") {
        mount_bind(usr, "/usr")?;
    }
    for (kind, place) in [
        ("proc", "/proc"),
        ("sysfs", "/sys"),
        ("debugfs", "/sys/kernel/debug"),
        ("tmpfs", SCRATCH),
    ] {
        mount(kind, place, kind, MountFlags::empty(), None)
            .with_context(|| format!("mounting {place}"))?;
    }
    Ok(())
}

/// The kernel adds virtio ports asynchronously, so ours may not exist yet.
fn open_port() -> Result<File> {
    loop {
        if let Some(port) = fs::read_dir("/sys/class/virtio-ports")?.next() {
            let device = format!("/dev/{}", port?.file_name().display());
            if let Ok(file) = File::options().read(true).write(true).open(device) {
                return Ok(file);
            }
        }
        thread::sleep(Duration::from_millis(10));
    }
}

type Finish = Box<dyn FnOnce() -> io::Result<Outcome> + Send>;

/// Does the part of a request that must keep its order (a kill follows the start of its script)
/// and returns the part that may block.
fn begin(id: u64, request: Request) -> io::Result<Finish> {
    Ok(match request {
        Request::Shell(script) => {
            let output = tempfile::tempfile_in(SCRATCH)?;
            let child = start_script(&script, &output)?;
            groups().insert(id, Pid::from_child(&child));
            Box::new(move || finish_script(id, child, output))
        }
        Request::Kill(job) => {
            if let Some(group) = groups().get(&job) {
                // The script may have ended a moment ago, which is as good.
                let _ = kill_process_group(*group, Signal::KILL);
            }
            Box::new(|| Ok(Outcome::default()))
        }
        Request::Reboot => Box::new(|| {
            reboot(RebootCommand::Restart)?;
            Ok(Outcome::default())
        }),
        Request::Read(path) => Box::new(|| fs::read_to_string(path).map(success)),
        Request::Write { path, text } => Box::new(move || {
            let mut file = File::options().write(true).open(path)?;
            file.write_all(format!("{text}\n").as_bytes())?;
            Ok(Outcome::default())
        }),
        Request::Sample {
            paths,
            warm_up,
            window,
        } => Box::new(move || {
            let start = Instant::now();
            let snapshots = [
                snapshot_after(warm_up, &paths, start)?,
                snapshot_after(window, &paths, start)?,
            ];
            Ok(success(serde_json::to_string(&snapshots)?))
        }),
    })
}

fn groups() -> std::sync::MutexGuard<'static, BTreeMap<u64, Pid>> {
    GROUPS.lock().expect("no holder panics")
}

/// Output goes to a file, not a pipe, so that a background child cannot hold the reply back.
fn start_script(script: &str, output: &File) -> io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-ec", script])
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .env("HOME", SCRATCH)
        .env("TMPDIR", SCRATCH)
        .current_dir(SCRATCH)
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?)
        .process_group(0)
        .spawn()
}

fn finish_script(id: u64, mut child: Child, mut output: File) -> io::Result<Outcome> {
    let status = child.wait()?;
    groups().remove(&id);
    let mut bytes = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut bytes)?;
    Ok(Outcome {
        status: status.code().unwrap_or(128 + status.signal().unwrap_or(0)),
        output: String::from_utf8_lossy(&bytes).into_owned(),
    })
}

fn snapshot_after(delay: Duration, paths: &[String], start: Instant) -> io::Result<Snapshot> {
    thread::sleep(delay);
    let files = paths
        .iter()
        .map(fs::read_to_string)
        .collect::<io::Result<_>>()?;
    Ok(Snapshot {
        at: start.elapsed(),
        files,
    })
}

fn success(output: String) -> Outcome {
    Outcome { status: 0, output }
}

fn failure(error: io::Error) -> Outcome {
    Outcome {
        status: error.raw_os_error().unwrap_or(-1),
        output: error.to_string(),
    }
}
