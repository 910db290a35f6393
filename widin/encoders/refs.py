"""What a spec's encoders resolve to."""

import json
from dataclasses import dataclass
from typing import Any, Self

from widin.core.errors import InputError
from widin.core.hashing import digest_of
from widin.encoders.files import Files


@dataclass(frozen=True)
class EncoderRef:
    """One tower, pinned so that any machine loads the same thing."""

    name: str
    fingerprint: str
    """A digest of the files' contents and the architecture. Locations and library versions are no part of it."""
    files: tuple[Files, ...]
    recipe_json: str
    """The architecture, under the name that saved heads have for it."""
    has_text: bool = False
    """Whether an image tower's model also holds a text tower."""
    trust_code: bool = False

    @classmethod
    def of(
        cls, name: str, *files: Files, has_text: bool = False, trust_code: bool = False, **architecture: Any
    ) -> Self:
        """`architecture` is whatever else, beside the files, decides the tower's output."""
        fingerprint = digest_of(name.partition(":")[0], [part.digest() for part in files], architecture)
        return cls(name, fingerprint, files, json.dumps(architecture), has_text, trust_code)

    def verify(self) -> None:
        """A revision pins the hub's files. Local ones may have changed since they were fingerprinted."""
        if not (local := [part for part in self.files if part.revision is None]):
            return
        if self.of(self.name, *self.files, **self.architecture).fingerprint != self.fingerprint:
            raise InputError(
                f"The files of {self.name} in {local[0].location} have changed since they were first read. "
                "Put the earlier ones back, or run a new sweep with these."
            )

    @property
    def family(self) -> str:
        return self.name.partition(":")[0]

    @property
    def architecture(self) -> dict[str, Any]:
        return dict(json.loads(self.recipe_json))


@dataclass(frozen=True)
class Towers:
    image: EncoderRef
    text: EncoderRef | None
    joint: bool
    """Whether the two were trained together, and so share a space without alignment."""
