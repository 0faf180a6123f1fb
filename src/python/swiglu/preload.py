"""Puts the module into another program, and learns what it did there."""

from __future__ import annotations

import re
from pathlib import Path

from . import MODULE

DECLINED = "swiglu: not active: "
UNREACHED = (
    "it used no ggml that the module can reach. It may hide ggml inside its own binary, or have "
    "ended before it loaded a model"
)


class Preload:
    """Its files are in `folder`, which must last until the program has ended."""

    def __init__(self, folder: Path, environment: dict[str, str]) -> None:
        self.status, module = folder / "status", MODULE
        self.status.touch()
        if re.search("[ :]", str(MODULE)):  # LD_PRELOAD is split there, and has no quoting.
            module = folder / MODULE.name
            module.symlink_to(MODULE)
        # Ours is last, since a sanitizer's runtime must be first.
        preloads = f"{environment.get('LD_PRELOAD', '')} {module}".strip()
        self.variables = {"LD_PRELOAD": preloads, "SWIGLU_GGML_STATUS": str(self.status)}

    def lines(self) -> list[str]:
        return self.status.read_text(errors="replace").splitlines()

    def why_inactive(self) -> str | None:
        lines = self.lines()
        if any(re.match(r"swiglu \S+: active ", line) for line in lines):
            return None
        reasons = [line[len(DECLINED) :] for line in lines if line.startswith(DECLINED)]
        return reasons[-1] if reasons else UNREACHED
