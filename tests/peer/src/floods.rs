// SPDX-License-Identifier: GPL-2.0
//! The verbs that repeat a handshake many times.

use crate::connection::Settings;
use crate::handshake::{self, Dialled, Request};
use crate::rdma::Endpoint;
use crate::step::Step;
use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{fs, path::Path, thread};

pub const FLAG_POLL: Duration = Duration::from_millis(20);

pub fn until_raised(
    flag: &str,
    settings: &Settings,
    mut work: impl FnMut() -> Result<()>,
) -> Result<()> {
    let start = Instant::now();
    while !Path::new(flag).exists() {
        ensure!(start.elapsed() < settings.patience, "{flag} was not raised");
        work()?;
    }
    Ok(fs::remove_file(flag)?)
}

pub fn reject_until(listener: &Endpoint, settings: &Settings, step: &mut Step) -> Result<()> {
    let flag = step.subject()?;
    let (original, mut count) = (step.clone(), 0);
    until_raised(flag, settings, || {
        let Some(request) = Request::next(listener, settings, FLAG_POLL)? else {
            return Ok(());
        };
        count += 1;
        *step = original.clone();
        request.reject(settings, step)
    })?;
    ensure!(count > 0, "no request came");
    println!("rejects={count}");
    Ok(())
}

pub fn reject_late(listener: &Endpoint, settings: &Settings, step: &mut Step) -> Result<()> {
    let (delay, pause) = (step.duration()?, step.size("every", 0)?);
    let mut requests = Vec::from_iter(Request::next(listener, settings, settings.patience)?);
    let due = Instant::now() + delay;
    while let Some(left) = due.checked_duration_since(Instant::now()) {
        requests.extend(Request::next(listener, settings, left)?);
    }
    println!("requests={}", requests.len());
    let original = step.clone();
    for request in requests {
        *step = original.clone();
        // The driver may have withdrawn it.
        let _ = request.reject(settings, step);
        thread::sleep(Duration::from_millis(pause as u64));
    }
    Ok(())
}

/// Hangs up on each connection at once, and prints how many dials had each answer.
pub fn dial_until(settings: &Settings, step: &mut Step) -> Result<()> {
    let flag = step.subject()?;
    let (original, mut answers) = (step.clone(), BTreeMap::<_, usize>::new());
    until_raised(flag, settings, || {
        *step = original.clone();
        let answer = match handshake::dial(settings, step)? {
            Dialled::Connected(_) => "accepted".into(),
            Dialled::Rejected(reject) => format!("reason-{}", reject.get("reason")),
            Dialled::TurnedAway(status) => format!("cm-{status}"),
        };
        *answers.entry(answer).or_default() += 1;
        Ok(())
    })?;
    answers
        .iter()
        .for_each(|(answer, count)| println!("{answer}={count}"));
    Ok(())
}
