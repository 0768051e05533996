//! What the runner and the agent in a guest say to each other: one line of JSON per message.

use serde::{Deserialize, Serialize};
use std::{fmt, io::Write, time::Duration};

/// A request, or the outcome of the request with the same `id`. Requests run concurrently.
#[derive(Serialize, Deserialize)]
pub struct Tagged<T> {
    pub id: u64,
    pub body: T,
}

impl<T: Serialize> Tagged<T> {
    pub fn send(&self, to: &mut impl Write) -> std::io::Result<()> {
        let mut line = serde_json::to_vec(self)?;
        line.push(b'\n');
        to.write_all(&line)
    }
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Runs a script with `sh -e`.
    Shell(String),
    /// Kills the process group of an earlier `Shell` request.
    Kill(u64),
    /// Reboots at once, with whatever is loaded.
    Reboot,
    Read(String),
    /// Makes one `write` call, so that the status is the kernel's errno.
    Write {
        path: String,
        text: String,
    },
    /// Takes two `Snapshot`s without involving the host or starting a process in between.
    Sample {
        paths: Vec<String>,
        warm_up: Duration,
        window: Duration,
    },
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shell(script) => f.write_str(script),
            Self::Kill(id) => write!(f, "kill job {id}"),
            Self::Reboot => f.write_str("reboot"),
            Self::Read(path) => write!(f, "cat {path}"),
            Self::Write { path, text } => write!(f, "echo '{text}' > {path}"),
            Self::Sample { paths, .. } => write!(f, "sample {}", paths.join(" ")),
        }
    }
}

/// How a command ended.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// A script's exit status, or a file operation's positive errno. 0 is success.
    pub status: i32,
    /// Standard output and standard error together.
    pub output: String,
}

impl Outcome {
    pub fn succeeded(&self) -> bool {
        self.status == 0
    }
}

/// The contents of some files at one moment of the guest's clock.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub at: Duration,
    pub files: Vec<String>,
}
