"""MindSpore's dump config: the JSON file that `MINDSPORE_DUMP_CONFIG` names."""

import difflib
import json
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from dumpline.config.dump_blocks import AsyncSettings, Block, CommonSettings, E2eSettings
from dumpline.config.dump_presets import ALIASES, PRESETS
from dumpline.errors import BadArgument

MAX_BYTES = 16 << 20
COMMON, E2E = "common_dump_settings", "e2e_dump_settings"


class DumpConfig(Block):
    """What to dump. MindSpore, `Recorder` and `analyze` all obey it."""

    common_dump_settings: CommonSettings = Field(default_factory=CommonSettings)
    e2e_dump_settings: E2eSettings | None = None
    async_dump_settings: AsyncSettings | None = None

    @classmethod
    def preset(cls, name: str = "sync", **settings: Any) -> "DumpConfig":
        """One of `sync`, `async`, `kernels`, `statistics` and `overflow`, with any keys of either block changed.

        Giving `kernels` sets `dump_mode` to 1.
        """
        key = name.strip().lower()
        if (preset := PRESETS.get(ALIASES.get(key, key))) is None:
            raise BadArgument(f"There is no preset {name!r}. Choose from: {', '.join(PRESETS)}.")
        implied = {"dump_mode": 1} if settings.get("kernels") else {}
        config = cls.model_validate({COMMON: preset.common, E2E: preset.e2e}).changed(**implied | settings)
        if config.common_dump_settings.dump_mode == 1 and not config.common_dump_settings.kernels:
            raise BadArgument("Name at least one kernel: with none, MindSpore dumps every operator.")
        return config

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "DumpConfig":
        """Logs a warning for each unknown key. Raises `BadArgument`, which names the file and each mistake."""
        document = read_document(path)
        try:
            config = cls.model_validate(document)
        except ValidationError as error:
            raise BadArgument(f"{path}: {_sentences(error)}") from None
        for key, text in unknown_keys(config):
            logging.getLogger("dumpline").warning("%s: %s %s", path, key, text)
        return config

    def changed(self, **settings: Any) -> "DumpConfig":
        """A copy with other values for keys of either block."""
        document = self.to_dict()
        for key, value in settings.items():
            if key not in (known := [*CommonSettings.model_fields, *E2eSettings.model_fields]):
                raise BadArgument(f"{key} is not a dump setting.{_suggestion(key, known)}")
            block = document.setdefault(COMMON if key in CommonSettings.model_fields else E2E, {})
            block[key] = _as_json(key, value)
        try:
            return self.model_validate(document)
        except ValidationError as error:
            raise BadArgument(_sentences(error)) from None

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2) + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.to_json(), encoding="utf-8")


def unknown_keys(config: DumpConfig) -> Iterator[tuple[str, str]]:
    """Each key that MindSpore ignores, and a sentence's end that says what may have been meant."""
    homes = dict.fromkeys(E2eSettings.model_fields, E2E) | dict.fromkeys(CommonSettings.model_fields, COMMON)
    blocks = {"": config} | {f"{name}.": getattr(config, name) for name in DumpConfig.model_fields}
    for prefix, block in blocks.items():
        for key in (block and block.model_extra) or ():
            hint = f" It belongs in {homes[key]}." if key in homes else _suggestion(key, type(block).model_fields)
            yield prefix + key[:80], f"is not a key that MindSpore reads here, so it has no effect.{hint}"


def as_config(config: DumpConfig | str | os.PathLike[str]) -> DumpConfig:
    return config if isinstance(config, DumpConfig) else DumpConfig.load(config)


def read_document(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise BadArgument(f"is larger than the limit of {MAX_BYTES:,} bytes")
        document = json.loads(data.decode("utf-8-sig"), object_pairs_hook=_without_repeats)
    except OSError as error:
        raise BadArgument(f"{path} cannot be read: {error.strerror}") from None
    except BadArgument as error:
        raise BadArgument(f"{path} {error}") from None
    except UnicodeDecodeError as error:
        raise BadArgument(f"{path} is not UTF-8 text: {error.reason} at byte {error.start}") from None
    except (ValueError, RecursionError) as error:
        if not data.strip():
            raise BadArgument(f"{path} is empty. dumpline config new writes a config") from None
        hint = "It takes plain double quotes and spaces, no comments, and no comma after a last item"
        raise BadArgument(f"{path} is not JSON: {error}. {hint}") from None
    if not isinstance(document, dict) or COMMON not in document:
        raise BadArgument(f"{path} is not a dump config: it has no {COMMON}, in lower case, at the top")
    return document


def mistakes(error: ValidationError) -> Iterator[tuple[str, str]]:
    """Each one's key, and what is wrong with it."""
    for each in error.errors():
        if each["type"] == "value_error":
            rule = str(each["ctx"]["error"])
        else:
            rule = "should have keys and values" if each["type"] == "model_type" else each["msg"].partition(" ")[2]
        yield ".".join(map(str, each["loc"])), f"{rule}, but is {each['input']!r:.80}."


def _sentences(error: ValidationError) -> str:
    return " ".join(f"{key} {text}" for key, text in list(mistakes(error))[:10])


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping and mapping[key] != value:
            raise BadArgument(f"has the key {key[:80]!r} twice, with different values")
        mapping[key] = value
    return mapping


def _as_json(key: str, value: Any) -> Any:
    if key == "iteration" and isinstance(value, int | range | list | tuple):
        if isinstance(value, range) and value.step == 1 and value:
            return f"{value[0]}-{value[-1]}"
        return "|".join(map(str, [value] if isinstance(value, int) else value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return list(value) if isinstance(value, tuple | range) else value


def _suggestion(key: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(key[:80].lower(), list(known), 1)
    return f" Did you mean {near[0]}?" if near else ""
