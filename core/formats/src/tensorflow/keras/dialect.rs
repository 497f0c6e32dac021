//! The versions of Keras.

/// The version that wrote a file. Versions differ in a few formulas, in what becomes of masks, and in how they number a
/// layer's uses.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Dialect {
    /// Also TF.js.
    Two,
    Three {
        minor: u32,
    },
}

impl Dialect {
    pub fn of(version: Option<&str>) -> Self {
        let minor = version.and_then(|version| version.strip_prefix("3.")?.split('.').next()?.parse().ok());
        minor.map_or(Self::Two, |minor| Self::Three { minor })
    }

    /// Whether the output of a recurrent layer or a TimeDistributed has its input's mask.
    pub fn passes_masks_through_time(self) -> bool {
        self < Self::Three { minor: 16 }
    }
}
