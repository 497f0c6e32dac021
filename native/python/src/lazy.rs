//! Keeps calls clear of PyO3's lazy values.
//!
//! PyO3 lets go of the GIL while it fills one in, and a child that is forked then waits for it for ever. So those that
//! calls need are filled in on import. `intern!` makes one at each place of use, as do the derives for named fields.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;
use tensorweft::bindings::memory::Array;

use crate::arrays::{self, LEAST_LENT_BYTES};
use crate::errors::OrRaise;

/// The attributes that each op reads.
pub struct Names {
    pub handle: Py<PyString>,
    pub start: Py<PyString>,
    pub stop: Py<PyString>,
    pub step: Py<PyString>,
}

pub fn names(py: Python<'_>) -> &'static Names {
    static NAMES: PyOnceLock<Names> = PyOnceLock::new();
    let name = |name| PyString::intern(py, name).unbind();
    NAMES.get_or_init(py, || Names {
        handle: name("_handle"),
        start: name("start"),
        stop: name("stop"),
        step: name("step"),
    })
}

pub fn fill_in(py: Python<'_>) -> PyResult<()> {
    names(py);
    let class = py.get_type::<pyo3::panic::PanicException>();
    // A failed cast prints these.
    class.name()?;
    class.qualname()?;
    class.module()?;
    class.fully_qualified_name()?;
    for len in [1, LEAST_LENT_BYTES] {
        let array = arrays::to_numpy(py, Array::from_vec(vec![0u8; len], &[len]).or_raise()?)?;
        drop(arrays::to_tensor(&array, false)?.or_raise()?);
    }
    Ok(())
}

/// Declares a struct that is read from a Python object, each field through `$read`: `getattr` or `get_item`.
macro_rules! extracted {
    ($read:ident; $(#[$about:meta])* $visibility:vis struct $name:ident {
        $($(#[$note:meta])* $field:ident: $kind:ty,)*
    }) => {
        $(#[$about])*
        $visibility struct $name {
            $($(#[$note])* $field: $kind,)*
        }

        impl<'a, 'py> FromPyObject<'a, 'py> for $name {
            type Error = PyErr;

            fn extract(given: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
                Ok(Self { $($field: $crate::lazy::field(stringify!($field), given.$read(stringify!($field))?)?,)* })
            }
        }
    };
}
pub(crate) use extracted;

pub fn field<'py, T: FromPyObjectOwned<'py>>(name: &str, value: Bound<'py, PyAny>) -> PyResult<T> {
    let blame = |error: PyErr| pyo3::exceptions::PyTypeError::new_err(format!("{name}: {}", error.value(value.py())));
    value.extract().map_err(|error: T::Error| blame(error.into()))
}
