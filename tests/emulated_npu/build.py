"""Compile the emulator for this Python's torch unless that has been done, and print the folder that holds it."""

import hashlib
import platform
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

from filelock import FileLock

HERE = Path(__file__).resolve().parent
CACHE = HERE.parent.parent / ".cache" / "emulated_npu"
CANN = "9.1.0"
COMPILE_SECONDS = 900


def build_folder():
    """One for each torch, Python and state of the sources."""
    sources = b"".join(path.read_bytes() for path in [Path(__file__), *sorted((HERE / "csrc").iterdir())])
    digest = hashlib.sha256(sources + bytes(HERE)).hexdigest()[:8]
    return CACHE / f"torch-{metadata.version('torch')}-{sys.implementation.cache_tag}-{digest}"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def compiler(*arguments):
    subprocess.run(["g++", "-fPIC", *arguments], check=True, stdout=sys.stderr, timeout=COMPILE_SECONDS)


def lay_out_toolkit(root):
    """CANN and NNAL, as far as anything here looks at them. Returns the folder of CANN's libraries."""
    toolkit = root / "ascend-toolkit" / "latest"
    write(toolkit / f"{platform.machine()}-linux" / "ascend_toolkit_install.info", f"version={CANN}\n")
    write(
        toolkit.parent / "set_env.sh",
        'export ASCEND_HOME_PATH=$(cd "$(dirname "${BASH_SOURCE[0]}")/latest" && pwd)\n'
        "export LD_LIBRARY_PATH=$ASCEND_HOME_PATH/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}\n",
    )
    write(root / "nnal/atb/set_env.sh", 'export ATB_HOME_PATH=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)\n')
    libraries = toolkit / "lib64"
    libraries.mkdir(exist_ok=True)
    compiler("-shared", "-x", "c", "/dev/null", "-o", libraries / "libhccl.so")
    return libraries


def declare_package(site):
    """The entry point makes `import torch` load the device, as the real package's does."""
    version = f"{metadata.version('torch').partition('+')[0]}+emulated"
    info = site / f"torch_npu-{version}.dist-info"
    write(info / "METADATA", f"Metadata-Version: 2.1\nName: torch-npu\nVersion: {version}\n")
    write(info / "top_level.txt", "torch_npu\n")
    write(info / "entry_points.txt", "[torch.backends]\ntorch_npu = torch_npu:_autoload\n")
    for source in (HERE / "site").iterdir():
        if source.name != "__pycache__" and not (site / source.name).is_symlink():
            (site / source.name).symlink_to(source)


def compile_extension(out, toolkit_libraries):
    torch = Path(metadata.distribution("torch").locate_file("torch"))
    headers = [torch / "include", torch / "include/torch/csrc/api/include", sysconfig.get_path("include")]

    def compiled(source):
        target = out / f"{source.stem}.o"
        compiler("-std=c++17", "-O1", *(f"-isystem{path}" for path in headers), "-c", source, "-o", target)
        return target

    with ThreadPoolExecutor(2) as pool:
        objects = list(pool.map(compiled, sorted((HERE / "csrc").glob("*.cpp"))))
    # torch is always imported first, so its libraries need no path at run time.
    libraries = [f"-L{torch / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python"]
    libraries += [f"-L{toolkit_libraries}", "-Wl,--no-as-needed", "-lhccl"]
    compiler("-shared", *objects, *libraries, "-o", out / "extension")
    for path in objects:
        path.unlink()
    return out / "extension"


if __name__ == "__main__":
    folder = build_folder()
    extension = folder / "site" / "_emulated_npu.so"
    with FileLock(folder / "lock"):
        if not extension.exists():
            print(f"Building the emulated NPU in {folder}, which takes a minute or two", file=sys.stderr)
            declare_package(folder / "site")
            compile_extension(folder, lay_out_toolkit(folder / "Ascend")).replace(extension)
    print(folder)
