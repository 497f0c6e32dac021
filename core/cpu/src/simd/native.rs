//! What the instruction sets of native builds write their methods with.

/// Methods whose bodies are intrinsics on registers, or on slices of checked length. `as simd` names `self` for one.
macro_rules! intrinsics {
    ($($name:ident($($argument:ident: $ty:ty),*) $(as $simd:ident)? => $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $ty),*) -> Self::Vector {
            $(let $simd = self;)?
            // SAFETY: `self` proves that the processor has the instructions.
            unsafe { $body }
        }
    )*};
}

macro_rules! run_with {
    ($name:ident, $features:literal $(, $needs:ident)?) => {
        #[inline(always)]
        fn $name<R>(self, work: impl FnOnce() -> R) -> R {
            $(assert!(self.$needs);)?
            #[target_feature(enable = $features)]
            #[inline(never)]
            fn enabled<R>(work: impl FnOnce() -> R) -> R {
                work()
            }
            // SAFETY: `self` proves that the processor has the features.
            unsafe { enabled(work) }
        }
    };
}

pub(super) use {intrinsics, run_with};
