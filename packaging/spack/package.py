"""Copy it to packages/py_tensorweft/ of a Spack repository.

Then, in a checkout: spack dev-build py-tensorweft@0.1.0
"""

from spack.package import depends_on, license, run_after, version, which
from spack_repo.builtin.build_systems.python import PythonPackage


class PyTensorweft(PythonPackage):
    """A tensor runtime for the CPU and any GPU, which needs only the driver."""

    has_code = False
    build_directory = "native/python"

    license("MIT OR Apache-2.0")
    version("0.1.0")

    depends_on("c", type="build")
    depends_on("rust@1.94:", type="build")
    depends_on("py-maturin@1.9.4:1", type="build")
    depends_on("python@3.9:", type=("build", "run"))
    depends_on("py-numpy@1.21:", type=("build", "run"))

    @run_after("install")
    def install_command(self) -> None:
        cargo = which("cargo", required=True)
        cargo("install", "--locked", "--no-track", "--path", "native/cli", "--root", self.prefix)
