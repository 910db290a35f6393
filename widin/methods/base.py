"""What a method declares about itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from widin.core.graph import Node
from widin.fitting.lab import Lab, Task
from widin.model.head import Head
from widin.model.kinds import ONE_CLASS, Kind
from widin.model.towers import ImageTower

Describe = Callable[[Lab, Any], Node[Head]]
"""Given the lab and the method's own settings, it gives the graph of stages that ends in its head."""


@dataclass(frozen=True)
class Method:
    label: str
    describe: Describe
    tuning: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The grid that it is tuned on as a baseline, by dotted key."""
    aligned_label: str | None = None
    """Its label on aligned towers, where that differs: an alignment has seen the source's labels."""
    uses_text: bool = True
    training_images: Literal["all", "some", "none"] = "all"
    told_target: bool = False
    several_sources: bool = False
    other_kinds: Mapping[Kind, Describe] = field(default_factory=dict)
    """In place of `describe`, for tasks in which an image has more than one class."""
    check: Callable[[Lab], object] = lambda lab: None
    """Raises InputError for what only this method cannot work with."""
    tower: Callable[[Lab], Node[ImageTower]] | None = None
    """For a method that needs more of an image than its embedding."""
    rungs: Callable[[Lab, Any], dict[int, Node[Head]]] = lambda lab, settings: {}
    """Its heads part of the way, by epoch, for pruning."""
    representations: Callable[[Lab, Any], dict[str, Node[Head]]] = lambda lab, settings: {}
    """The embeddings inside the method, by name."""

    def describer(self, kind: Kind) -> Describe | None:
        return self.describe if kind == ONE_CLASS else self.other_kinds.get(kind)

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
