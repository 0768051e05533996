//! The built things that a run uses: a kernel, an LNet, the drivers and the scripted peer.

use crate::adapter::Profile;
use crate::lnet::{Host, Lnet, Lustre, Net};
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};
use tempfile::TempDir;
use xshell::{Shell, cmd};

/// How many times longer everything may take under KASAN or lockdep.
const DEBUG_KERNEL_SLOWDOWN: u32 = 6;

#[derive(Clone, clap::Args)]
pub struct InputArgs {
    /// The built guest kernel's directory
    #[arg(long, value_name = "DIR")]
    kernel: PathBuf,
    /// The ko2iblnd.ko under test
    #[arg(long, value_name = "FILE")]
    driver: PathBuf,
    /// A built Lustre tree, for its LNet, its tools and its C driver
    #[arg(long, value_name = "DIR")]
    lustre: Option<PathBuf>,
    /// The directory of the modules of tests/host, whose LNet is used unless Lustre's is given
    #[arg(long, value_name = "DIR")]
    host: PathBuf,
    /// The scripted peer's binary
    #[arg(long, value_name = "FILE")]
    peer: Option<PathBuf>,
    /// The binary of o2ibctl
    #[arg(long, value_name = "FILE", requires = "peer")]
    ctl: Option<PathBuf>,
    /// An out-of-tree RDMA stack, whose modules replace the kernel's
    #[arg(long, value_name = "DIR")]
    stack: Option<PathBuf>,
    /// For an arm64 kernel: the programs to put in place of /usr
    #[arg(long, value_name = "DIR", requires = "agent")]
    usr: Option<PathBuf>,
    /// This program, built for the guests' machine
    #[arg(long, value_name = "FILE", default_value = "/proc/self/exe")]
    agent: PathBuf,
    /// Module options for every load of the driver under test
    #[arg(long, value_name = "OPTIONS", default_value = "")]
    driver_options: String,
    /// What the RDMA devices' mappings do
    #[arg(long, value_enum, default_value_t = Dma::Virtual)]
    dma: Dma,
    /// Give rxe the behaviour of this adapter
    #[arg(long, value_enum, value_name = "PROFILE")]
    adapter: Option<Profile>,
    /// Run the scenarios that repeat or last for their full length
    #[arg(long)]
    long: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Dma {
    /// Nothing, as soft devices have it
    Virtual,
    /// They go through the DMA API
    Direct,
    /// The same, and every buffer is bounced
    Bounced,
}

impl Dma {
    pub const BOUNCE_ALL: &'static str = "swiotlb=65536,force";
}

#[derive(Clone, Copy, PartialEq)]
pub enum Driver {
    /// The driver under test
    Ours,
    /// Lustre's own
    C,
    /// Lustre's driver for TCP
    Socklnd,
}

impl Driver {
    pub fn module(self) -> &'static str {
        match self {
            Self::Ours | Self::C => "ko2iblnd",
            Self::Socklnd => "ksocklnd",
        }
    }

    /// The first network of its kind.
    pub fn net(self) -> Net {
        match self {
            Self::Ours | Self::C => Net::O2IB,
            Self::Socklnd => Net {
                name: "tcp",
                ..Net::O2IB
            },
        }
    }
}

impl std::fmt::Display for Driver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Ours => "ours",
            Self::C => "c",
            Self::Socklnd => "socklnd",
        })
    }
}

enum Backend {
    Lustre(Lustre),
    Host(Host),
}

/// All paths are absolute, and so the same in a guest.
pub struct Inputs {
    pub kernel: PathBuf,
    pub peer: Option<PathBuf>,
    pub ctl: Option<PathBuf>,
    pub driver_options: String,
    pub dma: Dma,
    pub adapter: Option<Profile>,
    long: bool,
    /// This binary, for the guests' init.
    pub agent: PathBuf,
    pub arm64_usr: Option<PathBuf>,
    stack: Option<PathBuf>,
    driver: PathBuf,
    fixtures: PathBuf,
    backend: Backend,
    kernel_config: String,
    module_directory: PathBuf,
    stage: TempDir,
    logs: PathBuf,
}

impl Inputs {
    pub fn new(args: InputArgs) -> Result<Rc<Self>> {
        let fixtures = existing(args.host)?;
        let backend = match args.lustre {
            Some(tree) => Backend::Lustre(Lustre::new(&existing(tree)?)?),
            None => Backend::Host(Host::new(&fixtures)?),
        };
        let kernel = existing(args.kernel)?;
        existing(kernel.join("vmlinux"))?;
        let release = fs::read_to_string(kernel.join("include/config/kernel.release"))?;
        let started = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
        // Guests use copies of what is often rebuilt, so that a build does not disturb a run.
        let stage = TempDir::with_prefix("o2ib-stage-")?;
        let copy = |from: &Path, name: &str| -> Result<PathBuf> {
            let to = stage.path().join(name);
            fs::copy(from, &to).with_context(|| format!("cannot read {}", from.display()))?;
            Ok(to)
        };
        let inputs = Self {
            kernel_config: fs::read_to_string(existing(kernel.join(".config"))?)?,
            kernel,
            peer: args.peer.map(|peer| copy(&peer, "o2ib-peer")).transpose()?,
            ctl: args.ctl.map(|ctl| copy(&ctl, "o2ibctl")).transpose()?,
            driver_options: args.driver_options,
            dma: args.dma,
            adapter: args.adapter,
            long: args.long,
            agent: copy(&args.agent, "o2ib-guest")?,
            arm64_usr: args.usr,
            stack: args.stack,
            driver: copy(&args.driver, "ko2iblnd.ko")?,
            fixtures,
            backend,
            module_directory: stage.path().join("lib/modules").join(release.trim()),
            stage,
            logs: workspace().join(format!(
                "target/guest-logs/{started}-{}",
                std::process::id()
            )),
        };
        inputs.index_modules(release.trim())?;
        Ok(Rc::new(inputs))
    }

    pub fn lnet(&self) -> &dyn Lnet {
        match &self.backend {
            Backend::Lustre(lustre) => lustre,
            Backend::Host(host) => host,
        }
    }

    pub fn lustre(&self) -> Result<&Lustre> {
        match &self.backend {
            Backend::Lustre(lustre) => Ok(lustre),
            Backend::Host(_) => anyhow::bail!("this needs a built Lustre tree (LUSTRE=)"),
        }
    }

    pub fn driver(&self, driver: Driver) -> Result<&Path> {
        match driver {
            Driver::Ours => Ok(&self.driver),
            Driver::C => self.lustre()?.c_driver(),
            Driver::Socklnd => Ok(&self.lustre()?.socklnd),
        }
    }

    /// The file of a module of `tests/host`.
    pub fn fixture(&self, module: &str) -> PathBuf {
        self.fixtures.join(module).with_extension("ko")
    }

    /// Whether `CONFIG_<option>` is built in.
    pub fn kernel_has(&self, option: &str) -> bool {
        self.kernel_config.contains(&format!("\nCONFIG_{option}=y"))
    }

    /// The minor number of the Lustre release that the driver was built for, such as 17.
    pub fn read_lustre_minor(&self) -> Result<u32> {
        let (shell, driver) = (Shell::new()?, &self.driver);
        let version = cmd!(shell, "/sbin/modinfo -F lustre {driver}").read()?;
        let minor = version.split('.').nth(1).and_then(|text| text.parse().ok());
        minor.with_context(|| format!("Lustre's version {version:?} has no minor number"))
    }

    /// The tree that the driver was built against.
    pub fn lnet_tree(&self) -> &Path {
        self.lustre().map_or(&self.fixtures, |lustre| &lustre.tree)
    }

    /// Whether this is the kernel, and these the devices, of a run without options.
    pub fn is_plain(&self) -> bool {
        self.kernel_has("INFINIBAND")
            && self.arm64_usr.is_none()
            && !self.kernel_has("KASAN")
            && self.dma == Dma::Virtual
            && self.adapter.is_none()
    }

    /// A time limit, stretched if the kernel is a slow one.
    pub fn scaled(&self, limit: Duration) -> Duration {
        if self.kernel_has("KASAN") || self.kernel_has("PROVE_LOCKING") {
            limit * DEBUG_KERNEL_SLOWDOWN
        } else {
            limit
        }
    }

    /// The size of a scenario that can be cut short.
    pub fn length<T>(&self, short: T, long: T) -> T {
        match self.long {
            true => long,
            false => short,
        }
    }

    /// The root to give to `modprobe -d`.
    pub fn module_root(&self) -> &Path {
        self.stage.path()
    }

    pub fn new_log_directory(&self) -> PathBuf {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        self.logs
            .join(NEXT.fetch_add(1, Ordering::Relaxed).to_string())
    }

    pub fn stack_modules(&self) -> Result<Vec<PathBuf>> {
        self.stack.as_deref().map_or(Ok(Vec::new()), built_modules)
    }

    pub fn has_module(&self, name: &str) -> bool {
        self.module_directory
            .join(name)
            .with_extension("ko")
            .exists()
    }

    /// Neither the kernel's modules nor LNet's are installed, so `depmod` gets a tree of links.
    /// The drivers stay out of it: both have one name, and a scenario chooses between them.
    fn index_modules(&self, release: &str) -> Result<()> {
        fs::create_dir_all(&self.module_directory)?;
        let by_rank = [
            self.stack_modules()?,
            built_modules(&self.kernel)?,
            self.lnet().modules(),
        ];
        for module in by_rank.concat() {
            let name = module.file_name().context("a module has no name")?;
            let link = self.module_directory.join(name);
            if !link.exists() {
                std::os::unix::fs::symlink(&module, link)?;
            }
        }
        let depmod = Command::new("/sbin/depmod")
            .arg("-b")
            .arg(self.module_root())
            .arg(release)
            .output()
            .context("running depmod (package kmod)")?;
        ensure!(
            depmod.status.success(),
            "depmod: {}",
            String::from_utf8_lossy(&depmod.stderr)
        );
        Ok(())
    }
}

/// The modules that Kbuild has built in a directory.
pub fn built_modules(directory: &Path) -> Result<Vec<PathBuf>> {
    let order = fs::read_to_string(directory.join("modules.order"))?;
    // Linux 4.18 puts "kernel/" before each absolute path.
    let file = |line: &str| {
        let absolute = line
            .strip_prefix("kernel")
            .filter(|rest| rest.starts_with("//"));
        directory
            .join(absolute.unwrap_or(line))
            .with_extension("ko")
    };
    Ok(order.lines().map(file).collect())
}

/// The checkout that this binary was built from.
pub fn workspace() -> &'static Path {
    let guest_crate = Path::new(env!("CARGO_MANIFEST_DIR"));
    guest_crate
        .ancestors()
        .nth(2)
        .expect("the crate is tests/guest")
}

/// The absolute form of a path that must exist.
pub fn existing(path: impl AsRef<Path>) -> Result<PathBuf> {
    let path = path.as_ref();
    path.canonicalize()
        .with_context(|| format!("cannot find {}", path.display()))
}

/// The first of several places that exists under `tree`.
pub fn first_existing(tree: &Path, places: &[&str]) -> Result<PathBuf> {
    let found = places
        .iter()
        .map(|place| tree.join(place))
        .find(|path| path.exists());
    found.with_context(|| format!("{} has no {}; is it built?", tree.display(), places[0]))
}
