"""Experiments: their arms, and the salted hash that assigns each visitor to one and stands in for their id."""

import hashlib
from datetime import datetime
from typing import Self

from pydantic import BaseModel, Field, TypeAdapter

from backlist.bundle.manifest import Manifest
from backlist.limits import CANARY_LABEL, DEFAULT_LABEL

CANARY_PREFIX = f"{CANARY_LABEL}/"  # No stored experiment's name has a slash.


class Arm(BaseModel, frozen=True, allow_inf_nan=False):
    """Says what a share of the visitors get. With neither a label nor a placement, they get what they asked for."""

    name: str
    share: float = Field(ge=0, le=1)
    label: str = ""
    placement: str = ""  # In place of the experiment's own.


class Experiment(BaseModel, frozen=True):
    """Splits visitors between arms, of which the first is the control."""

    arms: tuple[Arm, ...] = Field(min_length=2)
    salt: str = Field(max_length=64, pattern="^[0-9a-f]+$", repr=False)
    placement: str = ""  # If given, only this placement's calls take part.
    started: datetime | None = None
    stopped: datetime | None = None
    own_labels: tuple[str, ...] = ()  # Those that were made for it, and are removed when it stops.

    @classmethod
    def of_canary(cls, manifest: Manifest, share: float) -> Self:
        """Returns the experiment that a canary amounts to. Its visitors stay as its share grows."""
        arms = Arm(name=DEFAULT_LABEL, share=1 - share), Arm(name=CANARY_LABEL, share=share, label=CANARY_LABEL)
        return cls(arms=arms, salt=salt_of(manifest))

    def arm_of(self, visitor: str) -> Arm:
        """Returns a visitor's arm. Every process gives the same answer."""
        point = int(pseudonym(self.salt, visitor)[:8], 16) / 2**32
        for arm in self.arms[1:]:
            if (point := point - arm.share) < 0:
                return arm
        return self.arms[0]


EXPERIMENTS = TypeAdapter(dict[str, Experiment])


def pseudonym(salt: str, visitor: str) -> str:
    """Returns what the impression log calls a visitor. Without the salt, nobody can tell whose it is."""
    return hashlib.blake2b(visitor.encode(), digest_size=12, key=salt.encode()).hexdigest()


def salt_of(manifest: Manifest) -> str:
    """Returns a salt that a training run's versions share, and that only the store's readers can work out."""
    return hashlib.sha256(f"{manifest.data.fingerprint} {manifest.trained_at.timestamp()}".encode()).hexdigest()


def canary_name(trained_version: str, share: float) -> str:
    """Returns what the impression log calls a canary. With another share, it is another experiment."""
    return f"{CANARY_PREFIX}{trained_version}/{share:g}"
