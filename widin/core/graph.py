"""Stages joined by their inputs. A graph computes nothing until asked, so it can be planned, shared and priced."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

from widin.core.stage import Runner, Stage, Tensors

T = TypeVar("T", covariant=True)
Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Node(Generic[T]):
    """A value that is yet to be computed."""

    inputs: Mapping[Any, Any]
    """Plain values, and other nodes."""
    reads: tuple[str, ...]
    """The spec's keys and sections that can change it, other than through the nodes among its inputs."""

    @cached_property
    def upstream(self) -> list["Node[Any]"]:
        """Every node that it needs, each after its own inputs, and then itself."""
        parents = (value for value in self.inputs.values() if isinstance(value, Node))
        return [*dict.fromkeys(node for parent in parents for node in parent.upstream), self]

    @cached_property
    def depends_on(self) -> set[str]:
        return {key for node in self.upstream for key in node.reads}

    @property
    def steps(self) -> list["Step"]:
        return [node for node in self.upstream if isinstance(node, Step)]


@dataclass(frozen=True, eq=False)
class Step(Node[Tensors]):
    """A stage on its inputs."""

    stage: Stage
    workers: int = 1
    section: str = ""
    """The spec's section that sets `workers`."""


@dataclass(frozen=True, eq=False)
class _Call(Node[T]):
    function: Callable[..., T]


def later(function: Callable[..., Value], *inputs: Any, reads: Iterable[str] = ()) -> Node[Value]:
    """For what is too cheap to store. It is computed in the process that asks for it."""
    return _Call(dict(enumerate(inputs)), tuple(reads), function)


@dataclass(frozen=True)
class Computation:
    """Computes each node once."""

    runner: Runner
    _known: dict[Node[Any], Any] = field(default_factory=dict)

    def __call__(self, node: Node[Value]) -> Value:
        if node not in self._known:
            inputs = self.inputs_of(node)
            self._known[node] = (
                self.runner.run(node.stage, node.workers, **inputs)
                if isinstance(node, Step)
                else cast(_Call[Value], node).function(*inputs.values())
            )
        return cast(Value, self._known[node])

    def inputs_of(self, node: Node[Any]) -> dict[Any, Any]:
        return {
            name: self(value) if isinstance(value, Node) else value for name, value in node.inputs.items()
        }
