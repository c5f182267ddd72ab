"""Telemetry of third-party libraries is disabled, regardless of import order."""

import os
import subprocess
import sys


def test_hub_user_agent_omits_telemetry():
    code = """
import huggingface_hub.constants
import cookietheft.features.hub
from huggingface_hub.utils import build_hf_headers
print(build_hf_headers()["user-agent"])
"""
    env = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name and name != "DO_NOT_TRACK"}
    process = subprocess.run(
        [sys.executable, "-c", code], env=env | {"HF_HUB_OFFLINE": "1"}, capture_output=True, text=True
    )
    assert "python/" in process.stdout and "torch/" not in process.stdout
