"""The names and paths of a store's files.

MODEL/versions/VERSION/...   a bundle's files, which updates may share; it exists once its manifest does
MODEL/labels/LABEL           a `Label`, as JSON
MODEL/labelled/VERSION       written whenever a label comes to the version or leaves it; only its time counts
MODEL/blocks/TIME-NONCE      one change to the block list; changes are never rewritten, so none is lost
MODEL/settings/placements    every placement, by name, as JSON
MODEL/settings/experiments   every `Experiment`, by name, as JSON
MODEL/backups/...            a second copy of each label, block change, settings file and manifest
MODEL/damaged/...            what `backlist models repair` found in damaged files
_all/blocks/...              the block list of every model
.scratch/...                 the checkpoints of unfinished training runs
.lock                        in a folder, held while a label is compared and replaced
"""

import logging
import re
from datetime import datetime

from backlist.errors import InputError, UnavailableError, quoted
from backlist.store.blobs import Blobs

logger = logging.getLogger(__name__)

SCRATCH = ".scratch"
EVERY_MODEL = "_all"  # No model can have this name.
REPAIR = "run `backlist models repair`"
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


def check_name(kind: str, name: str) -> str:
    """Returns the name, or raises InputError. Names become paths, so none may reach outside the store."""
    if not NAME.fullmatch(name):
        raise InputError(
            f"{quoted(name)} is no valid {kind} name: use up to 100 letters, digits, '.', '_' and '-', "
            "and start with a letter or digit"
        )
    return name


def path_of(model: str, kind: str, name: str | None = None) -> str:
    """Returns the path of a model's folder of this kind, or of one entry in it."""
    folder = f"{model if model == EVERY_MODEL else check_name('model', model)}/{kind}"
    return folder if name is None else f"{folder}/{check_name(kind.removesuffix('s'), name)}"


def names_in(blobs: Blobs, folder: str) -> dict[str, datetime]:
    """Returns when each file of a folder was written, in the order of their names, without unfinished writes."""
    return {name: written for name, written in blobs.under(folder).items() if NAME.fullmatch(name)}


def backup_of(path: str) -> str:
    """Returns the path of a file's backup."""
    return path.replace("/", "/backups/", 1)


def back_up(blobs: Blobs, path: str, content: bytes, *, private: bool = False) -> None:
    """Writes a file's backup. A failure is only logged, since it must not stop a release or a block."""
    try:
        blobs.write(backup_of(path), content, private=private)
    except UnavailableError as error:
        logger.warning("cannot back up %s: %s", path, error)


def describe_damage(blobs: Blobs, path: str) -> str:
    """Returns the sentence that reports a damaged file."""
    return f"{path} in {blobs.location} is damaged"
