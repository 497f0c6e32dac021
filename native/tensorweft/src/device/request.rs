//! The names of devices.

use std::fmt;

use crate::{Error, ErrorKind, Result};

const NAMES: &str = "a device is auto, cpu, gpu, wgpu[:N], cuda[:N] or rocm[:N]";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Cpu,
    Cuda,
    Rocm,
    Wgpu,
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Rocm => "rocm",
            Self::Wgpu => "wgpu",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Auto,
    Gpu,
    Named(Api, Option<usize>),
}

impl Request {
    pub fn parse(name: &str) -> Result<Self> {
        let unknown = || Error::invalid(format!("{name:?} is not the name of a device")).with_help(NAMES);
        let (family, index) = match name.split_once(':') {
            Some((family, index)) => (family, Some(index.parse().map_err(|_| unknown())?)),
            None => (name, None),
        };
        match (family, index) {
            ("auto", None) => Ok(Self::Auto),
            ("gpu", None) => Ok(Self::Gpu),
            ("cpu", None) => Ok(Self::Named(Api::Cpu, None)),
            ("cuda", _) => Ok(Self::Named(Api::Cuda, index)),
            ("rocm", _) => Ok(Self::Named(Api::Rocm, index)),
            ("wgpu", _) => Ok(Self::Named(Api::Wgpu, index)),
            _ => Err(unknown()),
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Gpu => f.write_str("gpu"),
            Self::Named(api, None) => api.fmt(f),
            Self::Named(api, Some(index)) => write!(f, "{api}:{index}"),
        }
    }
}

pub fn unavailable(message: impl Into<String>, help: impl Into<String>) -> Error {
    Error::new(ErrorKind::DeviceUnavailable, message).with_help(help)
}
