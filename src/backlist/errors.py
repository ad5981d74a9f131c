"""Defines the failures that a user can act on. Each names the status code that carries it."""


class BacklistError(Exception):
    """Reports a failure that a user can act on. Its message is complete, and is shown without a traceback."""

    status = "INTERNAL"


class InputError(BacklistError):
    """A request, a file or a setting is wrong."""

    status = "INVALID_ARGUMENT"


class NotFoundError(BacklistError):
    """There is no such model, label or version."""

    status = "NOT_FOUND"


class VersionNotLoadedError(BacklistError):
    """A server does not hold the version that a request names."""

    status = "FAILED_PRECONDITION"


class UnauthenticatedError(BacklistError):
    """A call has no valid token."""

    status = "UNAUTHENTICATED"


class UnavailableError(BacklistError):
    """A server or a store cannot be reached."""

    status = "UNAVAILABLE"


class DeadlineError(BacklistError):
    """No answer came in time."""

    status = "DEADLINE_EXCEEDED"


class OverloadError(BacklistError):
    """A server has too much to do, or a message is too large."""

    status = "RESOURCE_EXHAUSTED"


class BundleError(BacklistError):
    """A stored version is incomplete, altered or of an unknown format."""

    status = "DATA_LOSS"


class TrainingError(BacklistError):
    """Fitting failed, and nothing was published."""


class DivergenceError(TrainingError):
    """The loss is no longer a number."""


def error_for_status(status: str, message: str) -> BacklistError:
    """Returns the error that a server's status code stands for."""
    kinds = {kind.status: kind for kind in BacklistError.__subclasses__() if "status" in vars(kind)}
    return kinds[status](message) if status in kinds else BacklistError(f"{status}: {message}")


def quoted(text: str) -> str:
    """Quotes a user's text for a message. It is cut short, since gRPC drops a call whose status is too long."""
    return repr(text[:80]) + ("..." if len(text) > 80 else "")
