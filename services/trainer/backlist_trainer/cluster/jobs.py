"""Sends a command to a cluster through the Ray Jobs API."""

import asyncio
import logging
import shlex
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress

import aiohttp

from backlist.errors import TrainingError, UnavailableError
from backlist_trainer.cluster.connection import without_usage_reports

_POLL_SECONDS = 1


@without_usage_reports()
def submit(
    address: str,
    arguments: Sequence[str],
    environment: Mapping[str, str],
    on_start: Callable[[str], None],
    on_log: Callable[[str], None],
) -> int:
    """Runs `backlist ARGUMENTS` there, follows its log, and returns its exit status."""
    # Only now, since Ray reads the environment.
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobStatus, JobSubmissionClient

    logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
    try:
        client = JobSubmissionClient(address if "://" in address else f"http://{address}")
        # The cluster hands this to a shell.
        job = client.submit_job(
            entrypoint=shlex.join(["backlist", *arguments]), runtime_env={"env_vars": dict(environment)}
        )
        on_start(job)
        with suppress(aiohttp.ClientError):  # The job goes on without its log.
            asyncio.run(_follow(client.tail_job_logs(job), on_log))
        while not (info := client.get_job_info(job)).status.is_terminal():
            time.sleep(_POLL_SECONDS)
    except AuthenticationError as error:
        advice = "set RAY_AUTH_TOKEN to the cluster's token, or RAY_AUTH_MODE=disabled if it has none"
        raise UnavailableError(f"the Ray Jobs API at {address} refused this client: {advice}") from error
    except (OSError, RuntimeError) as error:
        raise UnavailableError(f"cannot use the Ray Jobs API at {address}: {str(error).splitlines()[0]}") from error
    if info.status == JobStatus.SUCCEEDED:
        return 0
    if not info.driver_exit_code or info.driver_exit_code < 0:
        raise TrainingError(f"the job {job} is {info.status.lower()}: {(info.message or '').partition(chr(10))[0]}")
    return int(info.driver_exit_code)


async def _follow(log: AsyncIterator[str], on_log: Callable[[str], None]) -> None:
    async for text in log:
        on_log(text)
