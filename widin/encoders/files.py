"""A model's files, in a folder or on the Hugging Face hub: finding, pinning, hashing and reading them."""

import json
import os
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file

from widin.core.errors import InputError
from widin.core.hashing import digest_of, file_digest

VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "spiece.model", "sentencepiece.bpe.model")
TOKENIZER_FILES = (
    *VOCABULARIES,
    *("tokenizer.model", "spm.model", "merges.txt"),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
)
# These say who wrote a file and where, not what the model computes.
_PROVENANCE = ("transformers_version", "_name_or_path", "name_or_path")
# What DistributedDataParallel, torch.compile and the like add to a key. They nest in any order.
_WRAPPERS = re.compile(
    r"^(module\.|_orig_mod\.)+|\b(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\."
)


@dataclass(frozen=True)
class Files:
    """Named files of a local folder, or of a hub repository at the commit `revision`."""

    location: str
    revision: str | None
    names: tuple[str, ...]

    def folder(self) -> Path:
        """Where they lie on this machine, after downloading them if need be."""
        if self.revision is None:
            for name in self.names:
                if not Path(self.location, name).is_file():
                    raise InputError(
                        f"{Path(self.location, name)} is missing on this machine. "
                        "A local model must have the same path on every node."
                    )
            return Path(self.location)
        return _snapshot(self.location, self.revision, self.names, [(name,) for name in self.names])

    def path(self) -> Path:
        """The only file."""
        (name,) = self.names
        return self.folder() / name

    def json(self, name: str) -> Any:
        return _read_json(self.folder() / name)

    def beside(self, patterns: Sequence[str], needs: Sequence[Sequence[str]] = ()) -> "Files":
        """As `find`, in the same folder or at the same commit."""
        return find(self.location, patterns, needs, self.revision)

    def digest(self) -> str:
        folder = self.folder()
        return digest_of(sorted(_content_digest(folder / name) for name in self.names))

    def is_fully_listed(self) -> bool:
        """Whether a file that was not found is known not to exist. Offline, a cache may just lack it."""
        from huggingface_hub import get_cached_repo_tree
        from huggingface_hub.errors import CachedRepoTreeNotFoundError

        with suppress(CachedRepoTreeNotFoundError):
            return self.revision is None or bool(get_cached_repo_tree(self.location, revision=self.revision))
        return False

    def incomplete(self, message: str) -> InputError:
        """Offline, the hub's client gives what its cache holds, and another library may have cached only a part."""
        if self.revision is not None:
            message += (
                " If the hub has what is missing, only a part of the model is cached: try again online."
            )
        return InputError(message)


def find(
    location: str, patterns: Sequence[str], needs: Sequence[Sequence[str]] = (), revision: str | None = None
) -> Files:
    """The files that match `patterns`.

    The hub is asked only if the cache lacks one of each of `needs`, which by default is one of `patterns`.
    """
    folder = Path(os.path.expanduser(location))
    if folder.is_dir():
        location, revision = str(folder.resolve()), None
    elif re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", location) and not folder.exists():
        folder = _snapshot(location, revision, patterns, needs or [patterns])
        revision = folder.name
    else:
        raise InputError(f"'{location}' is neither a model's folder nor a hub id like facebook/dinov2-small.")
    found = {path.relative_to(folder).as_posix() for pattern in patterns for path in folder.glob(pattern)}
    return Files(location, revision, tuple(sorted(found)))


def find_weights(home: Files, safe: Sequence[str], pickled: Sequence[str], allow_pickle: bool) -> Files:
    """The weights beside `home`: safetensors if there are any, and else a pickle if the user allows it."""
    for patterns in (safe, pickled) if allow_pickle else (safe,):
        weights = home.beside(patterns)
        if shards := _shards(weights):
            weights = home.beside(patterns, needs=[[shard] for shard in shards])
        if absent := [shard for shard in shards if shard not in weights.names]:
            raise home.incomplete(f"{home.location} lacks {', '.join(absent[:5])}, which its index lists.")
        if weights.names:
            return weights
    if allow_pickle:
        raise home.incomplete(f"{home.location} has neither {safe[0]} nor {pickled[0]}.")
    raise home.incomplete(
        f"{home.location} has no {safe[0]}. If it has {pickled[0]} and you trust it, "
        "set encoders.allow_pickle: true."
    )


def _shards(weights: Files) -> list[str]:
    """The files that an index lists, unless the weights are also there in one piece."""
    for name in weights.names:
        if name.endswith(".index.json") and name.removesuffix(".index.json") not in weights.names:
            return sorted(set(weights.json(name).get("weight_map", {}).values()))
    return []


def local_checkpoint(path: Path, allow_pickle: bool) -> Files:
    key = "encoders.image_weights"
    if not path.is_file():
        raise InputError(f"There is no checkpoint file at {path}. Name yours in this key.", key)
    if path.suffix != ".safetensors" and not allow_pickle:
        raise InputError(f"{path.name} is a pickle. If you trust it, set encoders.allow_pickle: true.", key)
    return Files(str(path.absolute().parent), None, (path.name,))


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    """A checkpoint's tensors, out of the wrappers that training scripts put around them."""
    try:
        if path.suffix == ".safetensors":
            state: Any = load_file(path)
        else:
            with torch.serialization.safe_globals([Namespace]):
                state = torch.load(path, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # The unpickler raises many kinds for a file that is no pickle.
        raise InputError(f"{path} cannot be read as plain weights: {_first_line(error)}") from error
    if not isinstance(state, dict):
        raise InputError(f"{path} holds a {type(state).__name__}, not a state dict.")
    for wrapper in ("state_dict", "model_state_dict", "model", "teacher"):
        if isinstance(state.get(wrapper), dict):
            state = state[wrapper]
    return {_WRAPPERS.sub("", str(key)): value for key, value in state.items()}


def under(prefix: str, state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def load_strictly(module: torch.nn.Module, state: dict[str, torch.Tensor], what: str) -> None:
    try:
        module.load_state_dict(state, strict=True)
    except RuntimeError as error:
        faults = " ".join(line.strip()[:200] for line in str(error).splitlines()[1:4])
        raise InputError(f"The weights do not fit {what}. {faults}") from error


def _snapshot(
    repo: str, revision: str | None, patterns: Sequence[str], needs: Sequence[Sequence[str]]
) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    wanted = list(patterns)
    with suppress(OSError, ValueError):
        folder = Path(
            snapshot_download(repo, revision=revision, allow_patterns=wanted, local_files_only=True)
        )
        if all(any(any(folder.glob(pattern)) for pattern in either) for either in needs):
            return folder
    try:
        with nullcontext() if sys.stderr.isatty() else disable_progress_bars():
            return Path(snapshot_download(repo, revision=revision, allow_patterns=wanted))
    except Exception as error:  # The errors of the client's HTTP library, such as a proxy's, are no OSError.
        raise InputError(
            f"'{repo}' is not a folder here, and the Hugging Face hub did not give it. Check the spelling "
            f"and the network or its proxy; a private model needs `hf auth login`. ({_first_line(error)})"
        ) from error


def _content_digest(path: Path) -> str:
    if path.name.endswith("config.json"):
        return digest_of({key: value for key, value in _read_json(path).items() if key not in _PROVENANCE})
    if path.suffix == ".safetensors":
        try:
            with safe_open(path, "pt"):
                pass
        except SafetensorError as error:
            raise InputError(f"{path} is damaged or incomplete: {error}. Fetch it again.") from error
    blob = path.resolve()
    if blob.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", blob.name):
        return blob.name  # The hub's cache names a large file by its SHA-256.
    if path.suffix == ".json":
        _read_json(path)
    return file_digest(path)


def _read_json(path: Path) -> Any:
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(content, list if path.name == "modules.json" else dict):
        raise InputError(f"{path} does not hold a model's settings. Fetch it again.")
    return content


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]
