"""Runs the tour, and with --selftest the self-test, on other platforms, from x86-64 Debian with micromamba.

Windows is Wine, and other processors are qemu. What they need is unpacked under .platforms, and nothing is installed.
"""

import argparse
import os
import subprocess
import sys
import time
import tomllib
import zipfile
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HOME = ROOT / ".platforms"
NEEDS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


def call(*command, **variables):
    """Quietly, unless it fails."""
    done = subprocess.run([*map(str, command)], env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")


def prepared(name, make):
    folder = HOME / name
    if not (folder / "ready").exists():
        folder.mkdir(parents=True, exist_ok=True)
        make(folder)
        (folder / "ready").touch()
    return folder


def unpack_debian(folder, architecture, *packages):
    """With all that they depend on, through an apt that believes nothing is installed."""
    for each in ("lists/partial", "archives/partial"):
        (folder / "apt" / each).mkdir(parents=True, exist_ok=True)
    (folder / "apt/status").touch()
    settings = {"APT::Architecture": architecture, "APT::Architectures": architecture, "Debug::NoLocking": 1}
    settings |= {
        "Dir::State": folder / "apt",
        "Dir::State::status": folder / "apt/status",
        "Dir::Cache": folder / "apt",
    }
    apt = ["apt-get", "-y", *(f"-o{name}={value}" for name, value in settings.items())]
    call(*apt, "update")
    call(*apt, "--download-only", "--no-install-recommends", "install", *packages)
    for package in (folder / "apt/archives").glob("*.deb"):
        call("dpkg", "-x", package, folder)
        package.unlink()


def unpack_wheels(folder, version, *platforms):
    where = ["--only-binary=:all:", f"--python-version={version}", *(f"--platform={each}" for each in platforms)]
    call(sys.executable, "-m", "pip", "download", "-d", folder / "wheels", *where, *NEEDS)
    for wheel in (folder / "wheels").iterdir():
        zipfile.ZipFile(wheel).extractall(folder)
        wheel.unlink()


def conda(folder, *arguments, **variables):
    call("micromamba", "create", "-y", "--no-pyc", "-p", folder, "-c", "conda-forge", *arguments, **variables)


def linux(version):
    def make(folder):
        conda(folder / "env", f"python={version.rstrip('t')}.*=*_cp{version.replace('.', '')}", "pip")
        call(folder / "env/bin/python", "-m", "pip", "install", "--only-binary=:all:", *NEEDS)

    return [prepared(version, make) / "env/bin/python"], {}


def qemu(architecture):
    return (
        prepared("qemu", lambda each: unpack_debian(each, "amd64", "qemu-user-static"))
        / f"usr/bin/qemu-{architecture}-static"
    )


def old_x86():
    """No AVX, no fma and no float16."""
    return [qemu("x86_64"), "-cpu", "Nehalem", *linux("3.14")[0]], {}


def arm(processor, part, features):
    def make(folder):
        unpack_debian(folder, "arm64", "python3-minimal", "libpython3-stdlib", "libstdc++6")
        version = (folder / "usr/bin/python3").resolve().name.removeprefix("python")
        unpack_wheels(folder / "site", version, *(f"manylinux_2_{each}_aarch64" for each in (17, 27, 28)))

    root = prepared("arm", make)
    # LLVM learns the processor from this file, and qemu looks for it under its root first.
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text(
        f"Features\t: fp asimd {features}\nCPU implementer\t: 0x41\nCPU part\t: {part}\n"
    )
    variables = {"PYTHONHOME": root / "usr", "PYTHONPATH": f"{ROOT / 'src'}:{root / 'site'}"}
    return [qemu("aarch64"), "-cpu", processor, "-L", root, root / "usr/bin/python3"], variables


def windows():
    def make(folder):
        unpack_debian(folder, "amd64", "wine64", "wine")
        (folder / "usr/lib/wine/wineserver").unlink()  # a script with an absolute path
        (folder / "usr/lib/wine/wineserver").symlink_to("wineserver64")
        # Installing would mark this library as Wine's own.
        zlib = bytearray((folder / "usr/x86_64-w64-mingw32/lib/zlib1.dll").read_bytes())
        zlib[64:96] = b"Wine builtin DLL".ljust(32, b"\0")
        (folder / "usr/lib/x86_64-linux-gnu/wine/x86_64-windows/zlib1.dll").write_bytes(zlib)
        conda(folder / "env", "--platform=win-64", "python=3.12", CONDA_OVERRIDE_WIN="10")
        unpack_wheels(site := folder / "env/Lib/site-packages", "3.12", "win_amd64")
        (site / "sitecustomize.py").write_text("import sys\nsys.modules['_wmi'] = None  # in which Wine 8 aborts\n")

    root = prepared("windows", make)
    wine = root / "usr/lib/wine"
    # The machine's own libraries come first, since the C library must match its loader.
    libraries = f"/lib/x86_64-linux-gnu:{root}/usr/lib/x86_64-linux-gnu:{root}/lib/x86_64-linux-gnu"
    variables = {
        "WINEPREFIX": root / "prefix",
        "WINEDEBUG": "-all",
        "WINESERVER": wine / "wineserver64",
        "WINELOADER": wine / "wine64",
        "WINEPATH": f"Z:{root}/env/Library/bin",
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,winedbg.exe,winemenubuilder.exe=",  # Microsoft's C library
        "LD_LIBRARY_PATH": libraries,
        "PYTHONPATH": f"Z:{ROOT}/src",
    }
    return [wine / "wine64", root / "env/python.exe"], variables


PLATFORMS = {
    "windows": windows,
    "arm": partial(arm, "neoverse-n1", "0xd0c", "atomics fphp asimdhp"),
    "arm-without-lse": partial(arm, "cortex-a72", "0xd08", ""),
    "old-x86": old_x86,
} | {version: partial(linux, version) for version in ("3.14", "3.14t", "3.15")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platforms", nargs="*", help=f"any of {', '.join(PLATFORMS)}; by default all")
    parser.add_argument("--selftest", action="store_true")
    given = parser.parse_args()
    for name in given.platforms or PLATFORMS:
        start, (python, variables) = time.monotonic(), PLATFORMS[name]()
        variables = os.environ | {"PYTHONPATH": ROOT / "src", "OPENBLAS_NUM_THREADS": 1} | variables
        variables = {key: str(value) for key, value in variables.items() if key != "OPENBLAS_CORETYPE"}
        tour = ["tests/platforms/tour.py", *["--no-lse"] * name.endswith("lse")]
        for arguments in (tour, *[["-m", "fetchadd", "selftest"]] * given.selftest):
            # Wine wants pipes on all three.
            done = subprocess.run([*python, *arguments], cwd=ROOT, env=variables, input=b"", capture_output=True)
            printed = (done.stdout + done.stderr).decode(errors="replace")
            if done.returncode:
                raise SystemExit(f"{printed[-6000:]}\n{name} failed")
            print(
                f"{name}: {done.stdout.decode().splitlines()[-1].strip()} ({time.monotonic() - start:.0f} s)",
                flush=True,
            )


if __name__ == "__main__":
    main()
