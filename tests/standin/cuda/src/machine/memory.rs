//! The memory that a block sees. Every access is checked for bounds and alignment.

mod hopper;

use std::collections::VecDeque;

pub use self::hopper::{Accumulators, Wgmmas};
use super::races::Races;
use super::{Faults, Finding, Heap, Kernel, Lanes, Launch, POISON, Proxy, TensorMap, Traffic, lanes};
use crate::status::Status;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Global,
    Shared,
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    Read,
    /// A read whose data goes to other lanes.
    ReadForWarp,
    Write,
    Atomic,
    StartCopy,
    /// The address must be valid, and is not used.
    Name,
}

/// Variables are this far apart, so that an index past the end of one does not land in the next.
const SPACING_BITS: u32 = 20;

/// The variables of shared or local memory.
#[derive(Clone)]
pub struct Layout {
    variables: Vec<Variable>,
    /// The position of the variable whose size a launch gives.
    dynamic: Option<usize>,
    /// The two spaces share no address.
    first_span: u64,
}

#[derive(Clone)]
struct Variable {
    name: String,
    address: u64,
    /// Where its bytes are kept.
    offset: usize,
    len: usize,
}

impl Layout {
    pub fn new(space: Space) -> Self {
        Self { variables: Vec::new(), dynamic: None, first_span: if space == Space::Shared { 1 } else { 1024 } }
    }

    /// Gives an address that has the declared alignment and no more.
    pub fn add(&mut self, name: &str, len: usize, alignment: u64) -> u64 {
        let address = ((self.first_span + self.variables.len() as u64) << SPACING_BITS) + (1 << 19) + alignment;
        let offset = self.bytes().next_multiple_of(alignment as usize);
        self.variables.push(Variable { name: name.into(), address, offset, len });
        address
    }

    pub fn add_dynamic(&mut self, name: &str, alignment: u64) -> u64 {
        self.dynamic = Some(self.variables.len());
        self.add(name, 0, alignment)
    }

    fn dynamic_address(&self) -> Option<u64> {
        self.dynamic.map(|at| self.variables[at].address)
    }

    fn with_dynamic(&self, len: usize) -> Self {
        let mut sized = self.clone();
        if let Some(at) = self.dynamic {
            (sized.variables[at].offset, sized.variables[at].len) = (self.bytes().next_multiple_of(16), len);
        }
        sized
    }

    pub fn bytes(&self) -> usize {
        self.variables.iter().map(|variable| variable.offset + variable.len).max().unwrap_or(0)
    }

    #[inline(always)]
    fn offset(&self, address: u64, len: usize, thread: usize) -> Result<usize, Finding> {
        aligned(address, len, thread)?;
        let variable = self.near(address).ok_or_else(|| outside(thread, address, len, None))?;
        match address.wrapping_sub(variable.address) as usize {
            within if within < variable.len && within + len <= variable.len => Ok(variable.offset + within),
            _ => Err(outside(thread, address, len, Some((&variable.name, variable.address, variable.len)))),
        }
    }

    #[inline(always)]
    fn near(&self, address: u64) -> Option<&Variable> {
        self.variables.get((address >> SPACING_BITS).wrapping_sub(self.first_span) as usize)
    }

    #[cold]
    fn race(&self, thread: usize, address: u64, conflict: String) -> Finding {
        let place = self.near(address).map(|near| format!("byte {} of {}", address - near.address, near.name));
        Finding::undefined(format!("race: thread {thread} touches {}, and {conflict}", place.unwrap_or_default()))
    }
}

#[inline(always)]
fn aligned(address: u64, len: usize, thread: usize) -> Result<(), Finding> {
    if address as usize & (len - 1) == 0 {
        return Ok(());
    }
    let detail = format!("misaligned: thread {thread} touches {len} bytes at {address:#x}");
    Err(Finding { status: Status::MisalignedAddress, detail })
}

#[cold]
fn outside(thread: usize, address: u64, len: usize, near: Option<(&str, u64, usize)>) -> Finding {
    let place = match near {
        Some((name, start, size)) => format!("byte {} of {name}, which has {size}", address.wrapping_sub(start) as i64),
        None => format!("{address:#x}, where nothing is"),
    };
    let detail = format!("out of bounds: thread {thread} touches {len} bytes at {place}");
    Finding { status: Status::IllegalAddress, detail }
}

fn outside_heap(heap: &mut Heap, thread: usize, address: u64, len: usize) -> Finding {
    outside(thread, address, len, heap.near(address).map(|(start, bytes)| ("an allocation", start, bytes.len())))
}

/// A thread's asynchronous copies that have not been waited for.
#[derive(Clone, Default)]
struct Copies {
    pending: VecDeque<PendingCopy>,
    committed_groups: usize,
}

#[derive(Clone)]
struct PendingCopy {
    group: usize,
    offset: usize,
    len: usize,
    data: [u8; 16],
}

pub struct Memory<'a> {
    kernel: &'a Kernel,
    pub maps: &'a [TensorMap],
    heap: &'a mut Heap,
    /// Of shared memory.
    layout: Layout,
    shared: Vec<u8>,
    races: Races,
    pub proxy: Proxy,
    /// By warp.
    pub wgmmas: Vec<Wgmmas>,
    pub clock: u64,
    /// Each thread's, one after another.
    local: Vec<u8>,
    /// By thread.
    copies: Vec<Copies>,
    /// The warp that is running.
    pub warp: usize,
    pub faults: Faults,
    pub traffic: Traffic,
    /// Whether passes over the banks are counted, which is slow.
    counts_passes: bool,
}

impl<'a> Memory<'a> {
    pub fn new(launch: &'a Launch, heap: &'a mut Heap, faults: Faults, counts_passes: bool) -> Self {
        let (kernel, threads) = (&*launch.kernel, launch.threads as usize);
        let layout = kernel.shared.with_dynamic(launch.shared_bytes as usize);
        Self {
            kernel,
            maps: &launch.maps,
            heap,
            shared: vec![0; layout.bytes()],
            races: Races::new(layout.bytes(), kernel.shared_granule),
            layout,
            proxy: Proxy::default(),
            wgmmas: vec![Wgmmas::default(); threads.div_ceil(32)],
            clock: 0,
            local: vec![0; threads * kernel.local.bytes()],
            copies: vec![Copies::default(); threads],
            warp: 0,
            faults,
            traffic: Traffic::default(),
            counts_passes,
        }
    }

    pub fn count_passes(&mut self, addresses: &Lanes<u64>, active: u32, len: usize) {
        if self.counts_passes {
            self.traffic.add_shared(addresses, active, len);
        }
    }

    /// The lanes of the running warp that the block has threads for.
    pub fn lanes_in_warp(&self) -> u32 {
        u32::MAX >> (32 * (self.warp + 1)).saturating_sub(self.copies.len())
    }

    pub fn start_block(&mut self) {
        self.shared.fill(POISON as u8);
        self.local.fill(POISON as u8);
        self.copies.iter_mut().for_each(|copies| copies.pending.clear());
        self.races.start_block();
        self.proxy = Proxy::default();
        self.wgmmas.fill(Wgmmas::default());
    }

    pub fn pass_barrier(&mut self) {
        self.races.pass_barrier();
        self.proxy.pass_barrier();
    }

    /// Hands `visit` each active lane and the `len` bytes at its address.
    #[inline(always)]
    pub fn access(
        &mut self,
        space: Space,
        intent: Intent,
        addresses: &Lanes<u64>,
        active: u32,
        len: usize,
        mut visit: impl FnMut(usize, &mut [u8]),
    ) -> Result<(), Finding> {
        match (space, intent) {
            (Space::Global, Intent::Read) => self.traffic.add_loaded(active.count_ones() as usize * len),
            (Space::Shared, _) if intent != Intent::Name => self.count_passes(addresses, active, len),
            _ => {}
        }
        let threads = lanes(active).map(|lane| (lane, 32 * self.warp + lane, addresses[lane]));
        let (shared, local) = (&self.layout, &self.kernel.local);
        match space {
            Space::Global => {
                let (mut start, mut bytes): (u64, &mut [u8]) = (0, &mut []);
                for (lane, thread, address) in threads {
                    aligned(address, len, thread)?;
                    if address.wrapping_sub(start) >= bytes.len() as u64 {
                        (start, bytes) = self.heap.near(address).unwrap_or_default();
                    }
                    match bytes.get_mut(address.wrapping_sub(start) as usize..).and_then(|rest| rest.get_mut(..len)) {
                        Some(bytes) => visit(lane, bytes),
                        None => return Err(outside_heap(self.heap, thread, address, len)),
                    }
                }
            }
            Space::Shared => {
                for (lane, thread, address) in threads {
                    let offset = shared.offset(address, len, thread)?;
                    if intent != Intent::Name {
                        self.races
                            .record(intent, thread, offset, len)
                            .map_err(|with| shared.race(thread, address, with))?;
                    }
                    if !self.proxy.is_idle() {
                        let writes = matches!(intent, Intent::Write | Intent::Atomic);
                        let free = self.proxy.check(&(offset..offset + len), self.warp, writes);
                        free.map_err(|with| shared.race(thread, address, with))?;
                    }
                    visit(lane, &mut self.shared[offset..][..len]);
                }
            }
            Space::Local => {
                for (lane, thread, address) in threads {
                    visit(lane, &mut self.local[thread * local.bytes() + local.offset(address, len, thread)?..][..len]);
                }
            }
        }
        Ok(())
    }

    /// Copies `read` bytes from global to shared memory, and fills the rest of `len` with zeros.
    pub fn start_copy(&mut self, lane: usize, to: u64, from: u64, len: usize, read: usize) -> Result<(), Finding> {
        let (thread, shared, mut data) = (32 * self.warp + lane, &self.layout, [0; 16]);
        self.traffic.add_loaded(read);
        aligned(from, len, thread)?;
        match self.heap.slice(from, read) {
            Some(bytes) => data[..read].copy_from_slice(bytes),
            None if read == 0 => {}
            None => return Err(outside_heap(self.heap, thread, from, read)),
        }
        let offset = shared.offset(to, len, thread)?;
        self.races.record(Intent::StartCopy, thread, offset, len).map_err(|with| shared.race(thread, to, with))?;
        let copies = &mut self.copies[thread];
        copies.pending.push_back(PendingCopy { group: copies.committed_groups, offset, len, data });
        Ok(())
    }

    pub fn commit_copies(&mut self, active: u32) {
        lanes(active).for_each(|lane| self.copies[32 * self.warp + lane].committed_groups += 1);
    }

    /// Completes all but the latest `may_remain` committed groups.
    pub fn wait_for_copies(&mut self, active: u32, may_remain: usize) {
        for thread in lanes(active).map(|lane| 32 * self.warp + lane) {
            let Copies { pending, committed_groups } = &mut self.copies[thread];
            while let Some(copy) = pending.pop_front_if(|copy| copy.group + may_remain < *committed_groups) {
                self.shared[copy.offset..][..copy.len].copy_from_slice(&copy.data[..copy.len]);
                self.races.land(thread, copy.offset, copy.len);
            }
        }
    }
}
