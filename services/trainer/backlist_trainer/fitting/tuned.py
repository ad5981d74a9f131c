"""What validation chooses in a fit, for the catch-up to repeat without held-out events."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class Tuned(BaseModel):
    """Holds what validation has chosen so far. A method that chooses more adds fields, with defaults, in a subclass."""

    model_config = ConfigDict(extra="forbid")

    epochs: int | None = None  # The best number, once the fit has ended.

    @classmethod
    def starting_from(cls, earlier: "Tuned") -> Self:
        """Returns a copy of earlier choices, with this class's defaults for the rest."""
        return cls.model_validate(earlier.model_dump())

    def restore(self, values: dict[str, Any]) -> None:
        """Takes back the choices that `model_dump` gave."""
        for name, value in self.model_validate(values):
            setattr(self, name, value)
