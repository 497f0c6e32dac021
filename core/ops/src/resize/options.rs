//! What a resize is asked to do.

use tensorweft_graph::Dim;

#[derive(Clone, Debug, Default)]
pub struct ResizeOptions {
    pub filter: Filter,
    pub coordinates: Coordinates,
    /// Whether a linear or cubic filter is widened when it shrinks an axis.
    pub antialias: bool,
    /// Whether taps outside the input get no weight. Otherwise they read its edge.
    pub exclude_outside: bool,
    pub aspect_ratio: AspectRatio,
    /// The value where a region of interest lies outside the input.
    pub extrapolation_value: f64,
}

/// What is asked of one axis.
#[derive(Clone, Debug)]
pub struct ResizeAxis {
    pub axis: usize,
    pub target: ResizeTarget,
    /// The start and end of the region of interest, as fractions of the axis, for [`Coordinates::Region`].
    pub region: [f64; 2],
}

impl ResizeAxis {
    pub const WHOLE: [f64; 2] = [0.0, 1.0];

    pub fn new(axis: usize, target: ResizeTarget) -> Self {
        Self { axis, target, region: Self::WHOLE }
    }
}

#[derive(Clone, Debug)]
pub enum ResizeTarget {
    /// The result's size is rounded down.
    Scale(f64),
    Size(Dim),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Filter {
    Nearest(Rounding),
    #[default]
    Linear,
    /// Keys' filter. PyTorch's `a` is -0.75, and that of Pillow and TensorFlow is -0.5.
    Cubic {
        a: f64,
    },
}

/// Which element is the nearest to a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
    /// Down when enlarging, and up when shrinking.
    UpIfShrinking,
}

/// How a position of the result maps to one of the input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Coordinates {
    /// The outer edges of the pixels are aligned.
    #[default]
    HalfPixel,
    /// Likewise, but centred where the scaled size is not whole.
    HalfPixelSymmetric,
    /// Like `HalfPixel`, but a result of one element is the first.
    PytorchHalfPixel,
    /// The centres of the first and last pixels are aligned.
    AlignCorners,
    /// The position divided by the scale.
    Asymmetric,
    /// Half a pixel on, and none back.
    Shifted,
    /// Corners aligned with those of a region of interest.
    Region,
}

/// How target sizes are met.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AspectRatio {
    #[default]
    Stretch,
    /// By one scale for all axes, at which none is larger than its target.
    NotLarger,
    /// By one scale for all axes, at which none is smaller than its target.
    NotSmaller,
}
