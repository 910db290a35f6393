"""Prompt templates: filled with class names for the anchors, or split around the pseudo-word."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError, model_validator

from widin.core.errors import InputError, suggest
from widin.core.settings import Settings, SpecPath
from widin.data import by_class

PAPER_PROMPT = "the image of {a} {class}"
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")


def _template_with(*extra: str) -> AfterValidator:
    def check(template: str) -> str:
        used = _PLACEHOLDER.findall(template)
        if used.count("class") != 1:
            raise ValueError(f"'{template}' needs exactly one {{class}} slot, as in '{PAPER_PROMPT}'")
        if unknown := set(used) - {"a", "class", *extra}:
            raise ValueError(f"'{template}' has the unknown slot {{{min(unknown)}}}: use {{a}} and {{class}}")
        if missing := set(extra) - set(used):
            raise ValueError(f"'{template}' needs a {{{min(missing)}}} slot")
        if set(_PLACEHOLDER.sub("", template)) & set("{}"):
            raise ValueError(f"'{template}' has a stray brace. A slot has one on each side, as in {{class}}")
        return template

    return AfterValidator(check)


Template = Annotated[str, _template_with()]
Templates = Annotated[list[Template], Field(min_length=1)]


class PromptSettings(Settings):
    sets: Annotated[dict[str, Templates], Field(min_length=1)] = {"single": [PAPER_PROMPT]}
    use: str = "single"
    """The name of a set. By default the first."""
    combine: Literal["aggregate", "random", "misaligned"] = "aggregate"
    domains: dict[str, Templates] = {}
    """For methods that are told the domains. By default 'the <domain> of {a} {class}'."""
    zero_shot: Templates | None = None
    """Replaces the set in zero-shot classifiers."""
    descriptions: SpecPath | None = None
    """A JSON file of {class: [phrase, ...]} that replaces the set in zero-shot classifiers."""
    description: Annotated[str, _template_with("phrase")] = "{class}, which has or is {phrase}"

    @model_validator(mode="before")
    @classmethod
    def _first_set_by_default(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("sets"), dict) and given["sets"]:
            return {"use": next(iter(given["sets"])), **given}
        return given

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.use not in self.sets:
            raise InputError(
                f"There is no prompt set '{self.use}'. {suggest(self.use, self.sets)}", "prompts.use"
            )
        if self.combine == "misaligned" and len(self.templates) < 2:
            raise InputError("Misaligned prompts need a set of two or more.", "prompts.combine")
        return self

    @property
    def templates(self) -> list[str]:
        return self.sets[self.use]


def fill(template: str, name: str, **others: str) -> str:
    """One pass, so that braces in a class's name stay text."""
    values = {"class": name, **others}

    def replace(match: re.Match[str]) -> str:
        if match[1] != "a":
            return values[match[1]]
        following = _PLACEHOLDER.sub(lambda slot: values.get(slot[1], ""), template[match.end() :])
        return "an" if following.lstrip().lower().startswith(tuple("aeiou")) else "a"

    return _PLACEHOLDER.sub(replace, template)


def slot(template: str) -> tuple[str, str]:
    """The text before and after the pseudo-word, whose article is 'an', as in the paper."""
    marker = "a\0"
    before, _, after = fill(template, marker).partition(marker)
    return before.strip(), after.strip()


def caption(template: str, names: Sequence[str]) -> str:
    """For several classes: "the image of a cat and an owl"."""
    further = "and {a} {class}" if re.search(r"\{a\}\s*\{class\}", template) else "and {class}"
    return fill(template, " ".join([names[0], *(fill(further, name) for name in names[1:])]))


def around_words(template: str, words: int) -> list[str]:
    """The texts before, between and after the pseudo-words of a caption."""
    return [piece.strip() for piece in caption(template, ["a\0"] * words).split("a\0")]


def domain_templates(settings: PromptSettings, domain: str) -> list[str]:
    spoken = re.sub(r"[_{}\s]+", " ", domain).strip().lower()
    return settings.domains.get(domain, [f"the {spoken} of {{a}} {{class}}"])


def read_descriptions(path: Path, classes: Sequence[str], names: Sequence[str]) -> list[list[str]]:
    """Each class's phrases. A class is found by its label or by its name in prompts."""
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        phrases = TypeAdapter(dict[str, list[str]]).validate_python(content)
    except ValidationError as error:
        raise InputError(f"{path} must hold {{class: [phrase, ...]}}.", "prompts.descriptions") from error
    except FileNotFoundError:
        message = f"{path} does not exist. Name a JSON file of {{class: [phrase, ...]}} in this key."
        raise InputError(message, "prompts.descriptions") from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}", "prompts.descriptions") from error
    phrases_of = by_class(phrases)
    pairs = list(zip(classes, names, strict=True))
    found = [phrases_of(label) or phrases_of(name) or [] for label, name in pairs]
    if missing := [name for name, phrases in zip(names, found, strict=True) if not phrases]:
        raise InputError(f"{path} has no phrases for: {', '.join(missing[:20])}.", "prompts.descriptions")
    return found
