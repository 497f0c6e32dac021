//! The one error type: what failed and why, and what to do about it.

use std::fmt;

/// The result of any fallible Tensorweft call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The broad cause of an [`Error`], for programs that react to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read or written.
    Io,
    /// A file is damaged, cut off or not of the expected format.
    InvalidFile,
    /// A name, shape, dtype or value does not fit where it was given.
    InvalidInput,
    /// The request is valid, but this version cannot carry it out.
    Unsupported,
    /// The device that was asked for is absent, or was lost.
    DeviceUnavailable,
    /// The device or the host cannot hold what the run needs.
    OutOfMemory,
    /// Training met a loss or a weight that is not finite.
    Diverged,
    /// A run was cancelled; or a signal asked training to stop, and it has saved its checkpoint.
    Interrupted,
    /// A run reached its time limit.
    TimedOut,
}

/// The name that it has in Python and JavaScript, such as `invalid-file`.
impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Io => "io",
            Self::InvalidFile => "invalid-file",
            Self::InvalidInput => "invalid-input",
            Self::Unsupported => "unsupported",
            Self::DeviceUnavailable => "device-unavailable",
            Self::OutOfMemory => "out-of-memory",
            Self::Diverged => "diverged",
            Self::Interrupted => "interrupted",
            Self::TimedOut => "timed-out",
        })
    }
}

/// What is wrong with an input, where a language has an exception for that.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misuse {
    Axis,
    DType,
    Index,
    Overflow,
    /// A matrix has no such factorisation.
    Matrix,
}

/// A failure, with its cause and, where there is one, its remedy.
#[derive(Clone)]
pub struct Error(Box<Details>);

// Boxed, so that a `Result` is small: thousands of `?` would each copy these.
#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    help: Option<String>,
    misuse: Option<Misuse>,
    needs_known_size: bool,
}

impl Error {
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::boxed(kind, message.into())
    }

    #[cold]
    #[inline(never)]
    fn boxed(kind: ErrorKind, message: String) -> Self {
        Self(Box::new(Details { kind, message, help: None, misuse: None, needs_known_size: false }))
    }

    #[doc(hidden)]
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    #[doc(hidden)]
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    #[doc(hidden)]
    pub fn misused(misuse: Misuse, message: impl Into<String>) -> Self {
        Self::invalid(message).due_to(Some(misuse))
    }

    #[doc(hidden)]
    #[must_use]
    pub fn due_to(mut self, misuse: Option<Misuse>) -> Self {
        self.0.misuse = misuse;
        self
    }

    #[doc(hidden)]
    pub fn misuse(&self) -> Option<Misuse> {
        self.0.misuse
    }

    /// For an op that needs the number that a symbolic `size` stands for.
    #[doc(hidden)]
    pub fn symbolic_size(what: &str, size: &dyn fmt::Display) -> Self {
        let error = Self::unsupported(format!("{what} must be a fixed number, and is {size}"));
        let mut error = error.with_help("give that axis a fixed size");
        error.0.needs_known_size = true;
        error
    }

    /// Whether a graph with concrete shapes would not have this error.
    #[doc(hidden)]
    pub fn needs_known_size(&self) -> bool {
        self.0.needs_known_size
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Puts the file, node or input that the failure belongs to before the message.
    #[doc(hidden)]
    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What failed, where and why.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What to do about it.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        self.0.help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

// `unwrap` and a `main` that returns `Result` print with `Debug`, and a person reads that too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
