"""Builds the Go engine as a C shared library, for a wheel or an editable install."""

import os
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARY = "zeroshard/libzeroshard.so"


class Hook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if self.target_name == "sdist" or not (root.parent / "go.mod").exists():
            raise SystemExit(
                "zeroshard has no sdist, and builds only in a whole clone, since its Go"
                " source lies outside python/. In a clone, run: pip wheel ./python"
            )
        self._scratch = tempfile.TemporaryDirectory()  # Go writes a C header too.
        built = Path(self._scratch.name, Path(LIBRARY).name)
        build(root / "library", built)
        if version == "editable":
            # A running process may have mapped the old one, which must not be changed.
            (root / "src" / LIBRARY).unlink(missing_ok=True)
            shutil.copy(built, root / "src" / LIBRARY)
        else:
            build_data["force_include"][str(built)] = LIBRARY
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(
        self, version: str, build_data: dict[str, Any], artifact_path: str
    ) -> None:
        self._scratch.cleanup()


def build(source: Path, out: Path) -> None:
    require("go", "Go 1.26 or later (https://go.dev/dl)")
    compiler = subprocess.check_output(["go", "env", "CC"], cwd=source, text=True)
    require(shlex.split(compiler)[0], "a C compiler (install one, or name it in CC)")
    flags = ["-buildmode=c-shared", "-trimpath", "-buildvcs=false", "-ldflags=-s -w"]
    command, env = ["go", "build", *flags, f"-o={out}"], {"CGO_ENABLED": "1"}
    if subprocess.run(command, cwd=source, env=os.environ | env).returncode != 0:
        raise SystemExit("Go could not build zeroshard's library: see its words above")


def require(program: str, what: str) -> None:
    if shutil.which(program) is None:
        raise SystemExit(
            f"building zeroshard needs {what}, and {program!r} is not on the PATH."
            " A wheel that was built elsewhere installs without it"
        )
