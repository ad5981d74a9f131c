"""Joins a user's Ray cluster, or starts a private one that stays on loopback and contacts nobody."""

import logging
import os
import site
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from backlist.errors import UnavailableError
from backlist.host.system import cores
from backlist.host.temporary import temporary_folder

# Ray reads these as it is imported or started. Without them it reports its usage.
_NO_USAGE_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled"}
_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables, and afterwards undoes every change to the environment, Ray's own included."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def without_usage_reports() -> Iterator[None]:
    """Lets Ray be imported and used without reporting to its makers."""
    with environment(_NO_USAGE_REPORTS):
        yield


def private_environment(home: Path) -> dict[str, str]:
    """Returns the environment for the processes of a cluster that we start, and prepares their `home`.

    Unless its home has the bootstrap file, a head asks the clouds' metadata addresses which cloud it is on.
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
        **_NO_USAGE_REPORTS,
        "HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, it keeps every listener on loopback.
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }


@contextmanager
def ray_session(address: str | None, cpus: int) -> Iterator[None]:
    """Connects to `address`, or starts a private cluster with at least `cpus`. An open session is used as it is."""
    with without_usage_reports():
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            yield
            return
        with temporary_folder() as home:
            with environment({} if address else private_environment(home)):
                import ray  # Only now, since it reads the environment as it loads.

                if address:
                    _join(address)
                else:
                    _start_private(cpus, home)
            try:
                yield
            finally:
                ray.shutdown()


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address, **_QUIET)
    except (ConnectionError, ValueError) as error:
        raise UnavailableError(f"cannot join the Ray cluster at {address}: {error}") from error


def _start_private(cpus: int, home: Path) -> None:
    import ray

    # If the caller imported Ray before us, it has read the environment already. It has no public switch for this.
    constants = ray._private.ray_constants
    before, constants.ENABLE_RAY_CLUSTER = constants.ENABLE_RAY_CLUSTER, False
    try:
        ray.init(
            "local",
            num_cpus=max(cpus, cores()),
            include_dashboard=False,
            object_spilling_directory=str(home / "spill"),  # Shards of the log, which must not stay.
            **_QUIET,
        )
    finally:
        constants.ENABLE_RAY_CLUSTER = before
