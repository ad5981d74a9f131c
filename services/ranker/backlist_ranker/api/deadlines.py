"""Divides a call's time between the encoder and the fallback."""

import time

# The rest of a call's time is for the fallback, should the encoder not answer.
_ENCODER_SHARE = 0.8


def encoder_timeout(deadline: float) -> float:
    """Returns the seconds for which a call can still wait for the encoder."""
    return _ENCODER_SHARE * (deadline - time.monotonic())
