//! Why a driver shows no card, as far as the cause lies around it: in the hardware, the kernel, a container, a
//! scheduler or the environment. The facts are gathered once, and what is concluded depends on them alone.

mod gather;

pub use gather::mapped_library;
use tensorweft_graph::{Error, ErrorKind};

/// Where one vendor's cards show on Linux, and the remedies that are particular to them.
pub struct Vendor {
    pub name: &'static str,
    pub pci_vendor: u16,
    pub kernel_module: &'static str,
    /// The device node through which every card is reached.
    pub control_node: &'static str,
    /// A folder, and how the names of the nodes of single cards in it begin.
    pub card_nodes: (&'static str, &'static str),
    /// The environment variables that choose among cards.
    pub selectors: &'static [&'static str],
    /// What `docker run` needs to pass the cards on.
    pub container_flags: &'static str,
}

#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// Whether the PCI bus can be seen, and has no GPU of this vendor.
    pub no_card_on_bus: bool,
    /// Whether the kernel's modules can be seen, and the vendor's is not among them.
    pub module_missing: bool,
    pub module_version: Option<String>,
    /// The device node that keeps this process from the cards.
    pub barrier: Option<(String, Barrier)>,
    pub in_container: bool,
    /// The scheduler, if this process is in a job that was given no GPU.
    pub job_without_gpu: Option<Scheduler>,
    /// Those of the vendor's selectors that are set, with their values.
    pub selectors: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Barrier {
    Missing,
    /// By the file's owner and mode.
    Denied,
    /// By the control group, whatever the mode.
    Forbidden,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scheduler {
    pub name: &'static str,
    /// How a job asks for a GPU.
    pub request: &'static str,
}

/// A reason and its remedy.
pub struct Cause(String, String);

impl Cause {
    /// The error for `symptom`, which this explains.
    pub fn of(self, symptom: &str) -> Error {
        unavailable(format!("{symptom}: {}", self.0), self.1)
    }
}

pub fn unavailable(reason: impl Into<String>, remedy: impl Into<String>) -> Error {
    Error::new(ErrorKind::DeviceUnavailable, reason).with_help(remedy)
}

impl Machine {
    /// Why no card could be reached even with the vendor's libraries installed.
    pub fn why_no_hardware(&self, vendor: &Vendor) -> Option<Cause> {
        self.job().or_else(|| self.absence(vendor))
    }

    /// Why libraries that load cannot start.
    pub fn why_no_start(&self, vendor: &Vendor) -> Option<Cause> {
        self.job().or_else(|| self.refusal(vendor)).or_else(|| self.absence(vendor)).or_else(|| self.kernel(vendor))
    }

    /// Why libraries that work show no card. Whether a selector names one cannot be seen, so it is blamed last.
    pub fn why_no_card(&self, vendor: &Vendor) -> Option<Cause> {
        self.why_no_start(vendor).or_else(|| self.hidden())
    }

    fn job(&self) -> Option<Cause> {
        self.job_without_gpu.map(|Scheduler { name, request }| {
            Cause(format!("this {name} job asked for no GPU"), format!("ask for one, for example with `{request}`"))
        })
    }

    /// Drivers read a selector up to its first entry that names no card, and `0` names one if there is any.
    fn hidden(&self) -> Option<Cause> {
        let (name, value) = self.selectors.iter().find(|(_, value)| value.split(',').next() != Some("0"))?;
        Some(Cause(
            format!("{name}={value:?} hides every card"),
            format!("unset {name}, or set it to the number of a card, counting from 0"),
        ))
    }

    fn refusal(&self, vendor: &Vendor) -> Option<Cause> {
        match self.barrier.as_ref()? {
            (node, Barrier::Denied) => Some(Cause(
                format!("this user has no permission to open {node}"),
                format!(
                    "join the group that `ls -l {node}` shows (`sudo usermod -aG GROUP $USER`) and log in again; a \
                     container takes `--group-add`"
                ),
            )),
            (node, Barrier::Forbidden) => Some(Cause(
                format!("this process's control group has no permission to open {node}"),
                format!("give the job or service a GPU, or start the container with `{}`", vendor.container_flags),
            )),
            (_, Barrier::Missing) => None,
        }
    }

    fn absence(&self, vendor: &Vendor) -> Option<Cause> {
        let Vendor { name, container_flags, .. } = vendor;
        match &self.barrier {
            _ if self.no_card_on_bus => Some(Cause(
                format!("this machine has no {name} GPU"),
                "choose a device that `weft devices` lists; a virtual machine needs the GPU passed through".into(),
            )),
            Some((node, Barrier::Missing)) if self.in_container => Some(Cause(
                format!("this container was started without an {name} GPU, and has no {node}"),
                format!("on a host that has one, start the container with `{container_flags}`"),
            )),
            _ => None,
        }
    }

    fn kernel(&self, vendor: &Vendor) -> Option<Cause> {
        let module = vendor.kernel_module;
        match &self.barrier {
            _ if self.module_missing => Some(Cause(
                format!("the kernel module {module} is not loaded"),
                format!("run `sudo modprobe {module}`; if that fails, reinstall the driver for the running kernel"),
            )),
            Some((node, Barrier::Missing)) => Some(Cause(
                format!("the device node {node} does not exist"),
                format!("look for errors from {module} in `dmesg`, and restart the machine"),
            )),
            _ => None,
        }
    }
}

/// The system loader's own words, which are the innermost cause of a failure to open a library.
pub fn loader_message(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), loader_message)
}
