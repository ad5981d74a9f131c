"""Runs a service as a child process on a free loopback port."""

import re
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from backlist.errors import UnavailableError


@dataclass
class RunningService:
    """Holds a child server's process, its address and the lines that it has logged."""

    process: subprocess.Popen[str]
    address: str = ""
    log: list[str] = field(default_factory=list)

    def address_of(self, what: str) -> str:
        """Returns the address of another of its ports: "HTTP", "health" or "metrics"."""
        return str(re.findall(rf"{what} on ([\d.]+:\d+)", "".join(self.log))[0])


@contextmanager
def running(*arguments: str, prefix: Sequence[str] = ()) -> Iterator[RunningService]:
    """Yields a server once it listens, and stops it afterwards. `arguments` are those of `backlist`."""
    command = [
        *prefix,
        sys.executable,
        "-m",
        "backlist_cli",
        arguments[0],
        "--host=127.0.0.1",
        "--port=0",
        *arguments[1:],
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr is not None
        service = RunningService(process)
        reader = threading.Thread(target=service.log.extend, args=[process.stderr])
        try:
            for line in process.stderr:
                service.log.append(line)
                if found := re.search(r"listening on ([\d.]+:\d+)", line):
                    service.address = found[1]
                    break
            else:
                raise UnavailableError(f"`backlist {arguments[0]}` did not start:\n{''.join(service.log)}")
            reader.start()
            yield service
        finally:
            process.terminate()
            process.wait()
            if reader.is_alive():
                reader.join()
