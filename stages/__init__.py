"""Setup shared by all stages. A stage reads params.yaml, calls the library, and writes its outputs."""

import gc
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

# A queued experiment runs in a copy that lacks ignored files. DVC_ROOT is the study itself.
ROOT = Path(os.environ.get("DVC_ROOT", ".")).resolve()

if not (find_spec("cookietheft") and find_spec("dvc")):
    # `dvc` was called from outside its environment, so re-execute with the interpreter that last ran this study.
    interpreter_file = ROOT / "data" / ".python"
    python = interpreter_file.read_text(encoding="utf-8") if interpreter_file.exists() else sys.executable
    if python == sys.executable or not Path(python).exists():
        sys.exit(
            "error: cookietheft is not installed for this Python; activate its environment, or use `cookietheft run`"
        )
    sys.exit(subprocess.run([python, *sys.orig_argv[1:]]).returncode)

gc.set_threshold(100_000)  # importing large packages allocates many objects and no garbage

from cookietheft.study.context import StudyContext  # noqa: E402
from cookietheft.study.stage_runner import run_stage  # noqa: E402

__all__ = ["run_stage", "study"]
study = StudyContext(ROOT)
