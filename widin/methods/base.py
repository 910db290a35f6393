"""What a method declares about itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from widin.core.settings import Settings
from widin.fitting.lab import Lab, Task
from widin.fitting.sections import Sections
from widin.model.head import Head


@dataclass(frozen=True)
class Step:
    """A link in a recipe's chain of stages."""

    stage: str
    keys: tuple[str, ...]
    """The spec keys and sections that can change its output, other than through the steps before it."""
    workers: int = 1
    section: str = ""
    """The spec's section that sets `workers`."""
    heavy: bool = False
    """It runs an image model, so it takes a whole GPU."""
    costly: bool = False
    """It costs far more than the steps after it, so a search should try several of those on it."""


@dataclass(frozen=True)
class Method:
    label: str
    fit: Callable[[Lab, Any], Head]
    """Given the lab and the method's own settings."""
    steps: Callable[[Sections, Any], list[Step]]
    settings: type[Settings] | None = None
    """It becomes the spec's section of the method's name."""
    tuning: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """The grid that it is tuned on as a baseline, by dotted key."""
    aligned_label: str | None = None
    """Its label on aligned towers, where that differs: an alignment has seen the source's labels."""
    uses_text: bool = True
    training_images: Literal["all", "some", "none"] = "all"
    told_target: bool = False
    several_sources: bool = False
    fit_multi_label: Callable[[Lab, Any], Head] | None = None
    """As `fit`, for images with several classes. Each logit then speaks for its own class alone."""
    sharpness: Callable[[Any], float] | None = None
    """For a method that needs attention between patches and texts: how sharp, given its settings."""
    representations: Callable[[Lab, Any], dict[str, Head]] | None = None
    """The embeddings inside the method, by kind, for plots and probes."""

    def lacks(self, task: Task) -> str | None:
        """Why the task's domains do not suit it."""
        if self.several_sources and len(task.sources) < 2:
            return "only one source"
        return "no target domain to name" if self.told_target and not task.targets else None

    @property
    def noun(self) -> str:
        """What one model of this method is called. Its plural ends in s."""
        name, _, _ = self.label.partition(" with ")
        return name if name.endswith(("probe", "classifier")) else f"{name} classifier"


PROMPT_KEYS = ("prompts.sets", "prompts.use")
ZERO_SHOT_KEYS = (*PROMPT_KEYS, "prompts.zero_shot", "prompts.descriptions", "prompts.description")
