"""Runs a copy of this example in a scratch folder, for the test and the benchmark."""

import os
import re
import secrets
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).parent
SEALPIPE = os.environ.get("SEALPIPE", "sealpipe")
TOKEN = secrets.token_hex(16)


@contextmanager
def example() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([HERE / "setup.sh", f"{folder}/data"], check=True, capture_output=True)
        shutil.copy(HERE / "pipeline.toml", folder)
        yield Path(folder)


@contextmanager
def serving(config: Path) -> Iterator[str]:
    """Yields the address that sealpipe chose."""
    log = config.with_suffix(".log")
    variables = {"SEALPIPE_ADDRESS": "127.0.0.1:0", "GATEWAY_TOKEN": TOKEN}
    with log.open("w") as stderr:
        command = [SEALPIPE, "run", str(config)]
        process = subprocess.Popen(command, env=os.environ | variables, stderr=stderr)
    try:
        while not (found := re.search(r"address=(\S+)\s", log.read_text())):
            if process.poll() is not None:
                raise RuntimeError(log.read_text())
            time.sleep(0.02)
        yield found[1]
    finally:
        process.terminate()
        process.wait()
