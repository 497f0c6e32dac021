//! Intel's matrix unit, AMX: eight registers, the *tiles*, of 16 rows of 64 bytes, and products of whole tiles.
//! Rust has no stable intrinsics for it.

use std::arch::asm;
use std::marker::PhantomData;
use std::sync::OnceLock;

/// The rows of a tile, and the 32-bit words in each.
pub const TILE: usize = 16;

/// Holding one proves that the processor has the unit and that this process may use it.
#[derive(Clone, Copy)]
pub struct Amx(());

impl Amx {
    pub fn detect() -> Option<Self> {
        static USABLE: OnceLock<bool> = OnceLock::new();
        let usable = || {
            let features = raw_cpuid::CpuId::new().get_extended_feature_info();
            features.is_some_and(|has| has.has_amx_tile() && has.has_amx_bf16() && has.has_amx_int8()) && permitted()
        };
        tensorweft_compiler::get_or_init(&USABLE, usable).then_some(Self(()))
    }

    /// Sets up this thread's tiles, which takes as long as ten products do. Only one `Tiles` may live at a time.
    pub fn tiles(self) -> Tiles {
        let mut layout = [0u8; 64];
        layout[0] = 1;
        for tile in 0..8 {
            (layout[16 + 2 * tile], layout[48 + tile]) = (4 * TILE as u8, TILE as u8);
        }
        // SAFETY: `self` proves that the instruction may run, and it reads these 64 bytes.
        unsafe { asm!("ldtilecfg [{}]", in(reg) layout.as_ptr(), options(nostack, readonly, preserves_flags)) };
        Tiles(PhantomData)
    }
}

/// Linux saves the tiles only for a process that asks.
#[cfg(target_os = "linux")]
fn permitted() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
}

#[cfg(not(target_os = "linux"))]
fn permitted() -> bool {
    false
}

/// One thread's tiles, by number. The compiler never uses them itself.
pub struct Tiles(PhantomData<*const ()>);

macro_rules! product {
    ($(#[$doc:meta])* $name:ident, $instruction:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub fn $name<const ACCUMULATORS: u8, const LEFT: u8, const RIGHT: u8>(&self) {
            // SAFETY: the tiles are set up, all with one shape.
            unsafe {
                asm!(concat!($instruction, " tmm{}, tmm{}, tmm{}"), const ACCUMULATORS, const LEFT, const RIGHT, options(nostack, nomem, preserves_flags))
            }
        }
    };
}

impl Tiles {
    product! {
        /// Each word of the operands holds two steps of K, and the accumulators are f32.
        add_bf16, "tdpbf16ps"
    }

    product! {
        /// Each word holds four steps: u8 on the left, and s8 on the right. The accumulators are i32.
        add_bytes, "tdpbusd"
    }

    #[inline(always)]
    pub fn zero<const NUMBER: u8>(&self) {
        // SAFETY: the tiles are set up.
        unsafe { asm!("tilezero tmm{}", const NUMBER, options(nostack, nomem, preserves_flags)) }
    }

    /// # Safety
    /// [`TILE`] rows of as many words, `stride` words apart, are readable.
    #[inline(always)]
    pub unsafe fn load<const NUMBER: u8>(&self, from: *const f32, stride: usize) {
        // SAFETY: the tiles are set up, and the caller vouches for the memory.
        unsafe {
            asm!("tileloadd tmm{}, [{} + {} * 4]", const NUMBER, in(reg) from, in(reg) stride, options(nostack, readonly, preserves_flags))
        }
    }

    /// # Safety
    /// [`TILE`] rows of as many words, `stride` words apart, are writable.
    #[inline(always)]
    pub unsafe fn store<const NUMBER: u8>(&self, to: *mut f32, stride: usize) {
        // SAFETY: as in `load`.
        unsafe {
            asm!("tilestored [{} + {} * 4], tmm{}", in(reg) to, in(reg) stride, const NUMBER, options(nostack, preserves_flags))
        }
    }

    /// Zeroes tiles 0 to 3, which by custom are the accumulators of a square of two by two.
    #[inline(always)]
    pub fn zero_square(&self) {
        self.zero::<0>();
        self.zero::<1>();
        self.zero::<2>();
        self.zero::<3>();
    }

    /// Writes that square, or its upper half unless it is `tall`, to rows that are `stride` apart.
    #[inline(always)]
    pub fn store_square(&self, to: &mut [f32], stride: usize, tall: bool) {
        let to = to[..(2 * TILE - 1) * stride + 2 * TILE].as_mut_ptr();
        // SAFETY: the slice holds the square.
        unsafe {
            self.store::<0>(to, stride);
            self.store::<1>(to.add(TILE), stride);
            if tall {
                self.store::<2>(to.add(TILE * stride), stride);
                self.store::<3>(to.add(TILE * stride + TILE), stride);
            }
        }
    }
}

impl Drop for Tiles {
    /// Tiles in use cost 8 KB at every switch of threads.
    fn drop(&mut self) {
        // SAFETY: the unit is there, and nothing is left to use the tiles.
        unsafe { asm!("tilerelease", options(nostack, nomem, preserves_flags)) }
    }
}
