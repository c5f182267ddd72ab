#!/usr/bin/env python
"""A fork server that starts stages and commands from a process that has already imported the large libraries.

Without it, a test of a study spends most of its time importing torch, pandas and scikit-learn once per stage.
`run_server` imports them once, and forks for each request. Run as a script without --serve, this file is the client,
which replaces the shell that DVC calls. A test that passes a custom environment bypasses the server.
"""

import json
import os
import socket
import sys
from pathlib import Path

PRELOADED_MODULES = """torch torch._dynamo transformers.models.bert.modeling_bert pandas pyarrow.parquet scipy.stats
sklearn.linear_model sklearn.svm sklearn.feature_extraction.text matplotlib.figure matplotlib.backends.backend_svg
dvc.repo dvc.cli.parser wordfreq openpyxl typer jinja2 pydantic networkx scmrepo.git.backend.pygit2
scmrepo.git.backend.dulwich pygit2 dulwich.porcelain huggingface_hub.file_download matplotlib.backends.backend_agg
transformers.models.auto.modeling_auto transformers.models.auto.tokenization_auto chardet.pipeline.orchestrator"""
PRELOADED_PACKAGES = ("cookietheft", "dvc.repo", "dvc.parsing", "dvc.stage", "dvc.utils", "dvc_data.index")
"""The packages all of whose modules are preloaded."""
PROGRAM_MODULES = {"cookietheft": "cookietheft.cli", "dvc": "dvc.cli"}


def run_server(address):
    """Listen on the Unix socket `address` forever, and run each request in a forked process."""
    import gc
    import importlib
    import pkgutil
    import signal

    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen(64)
    print(flush=True)
    for name in PRELOADED_MODULES.split():
        importlib.import_module(name)
    for package in map(importlib.import_module, PRELOADED_PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            try:
                connection.sendall(bytes([_handle_request(connection)]))
            finally:
                os._exit(0)
        connection.close()


def _handle_request(connection):
    """Run a client's command with its streams, working directory and environment, and return the exit status."""
    import importlib
    import runpy
    import traceback

    request, streams, _, _ = socket.recv_fds(connection, 1 << 17, 3)
    arguments, working_directory, environment = json.loads(request)
    for descriptor, stream in enumerate(streams):
        os.dup2(stream, descriptor)
    os.chdir(working_directory)
    if environment.get("PYTHONPATH") != os.environ.get("PYTHONPATH"):  # the test uses another copy of the package
        for name in [name for name in sys.modules if name.partition(".")[0] == "cookietheft"]:
            del sys.modules[name]
    os.environ.clear()
    os.environ.update(environment)
    is_module = arguments[0] == "python"
    sys.path[:1] = filter(None, [working_directory * is_module, *environment.get("PYTHONPATH", "").split(os.pathsep)])
    sys.argv = arguments[2:] if is_module else arguments
    try:
        if is_module:
            runpy.run_module(arguments[2], run_name="__main__")
        status = 0 if is_module else importlib.import_module(PROGRAM_MODULES[arguments[0]]).main()
    except SystemExit as exit_error:
        status = exit_error.code
    except BaseException:
        status = traceback.format_exc()
    if isinstance(status, str):
        print(status, file=sys.stderr)
    sys.stdout.flush()
    sys.stderr.flush()
    return 1 if isinstance(status, str) else status or 0


def run_client(arguments):
    """Run a command on the server, and return its exit status. A `-c` command that is not a stage runs in `sh`."""
    if arguments[0] == "-c":
        if not arguments[1].startswith("python -m stages."):
            os.execvp("sh", ["sh", *arguments])
        arguments = arguments[1].split()
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(os.environ["COOKIETHEFT_TEST_SERVER"])
    socket.send_fds(connection, [json.dumps([arguments, str(Path.cwd()), dict(os.environ)]).encode()], [0, 1, 2])
    return (connection.recv(1) or b"\1")[0]


if __name__ == "__main__":
    sys.exit(run_server(sys.argv[2]) if sys.argv[1] == "--serve" else run_client(sys.argv[1:]))
