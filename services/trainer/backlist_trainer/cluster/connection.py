"""Joins a user's Ray cluster, or starts a private one that stays on loopback and contacts nobody."""

import logging
import os
import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from backlist.errors import UnavailableError
from backlist.host.temporary import temporary_folder


def private_environment(home: Path) -> dict[str, str]:
    """For the processes of a cluster that we start.

    Unless its home has this file, a head asks the clouds' metadata addresses which cloud it is on.
    """
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    in_real_home = {
        "AWS_SHARED_CREDENTIALS_FILE": str(Path.home() / ".aws/credentials"),
        "AWS_CONFIG_FILE": str(Path.home() / ".aws/config"),
        "XDG_CACHE_HOME": str(Path.home() / ".cache"),
        "PYTHONUSERBASE": site.getuserbase(),
    }
    return {
        **{name: os.environ.get(name, path) for name, path in in_real_home.items()},
        "HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, it keeps every listener on loopback.
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }


@contextmanager
def ray_session(address: str | None, cpus: int) -> Iterator[None]:
    """A private cluster gets at least `cpus`. A session that the caller has opened is used as it is."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    with temporary_folder() as home:
        with patch.dict(os.environ, {} if address else private_environment(home)):
            import ray  # Only now, since it reads the environment as it loads.

            quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
            if address:
                try:
                    ray.init(address, **quiet)
                except (ConnectionError, ValueError) as error:
                    raise UnavailableError(f"cannot join the Ray cluster at {address}: {error}") from error
            else:
                # In case the caller imported Ray before us.
                with patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False):
                    ray.init(
                        "local",
                        num_cpus=max(cpus, os.cpu_count() or 1),
                        include_dashboard=False,
                        object_spilling_directory=str(home / "spill"),  # Shards of the log, which must not stay.
                        **quiet,
                    )
        try:
            yield
        finally:
            ray.shutdown()
