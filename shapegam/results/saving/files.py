"""Writing a model's file, and reading one of any version."""

import hashlib
import json
import os
import uuid
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shapegam.errors import InputError, ShapeGAMError
from shapegam.inference.uncertainty import Stored
from shapegam.results.model import Model
from shapegam.results.saving.encoding import decode, encode
from shapegam.results.saving.migrations import MIGRATIONS
from shapegam.results.saving.schema import VERSION

_DAMAGE = ValueError, KeyError, TypeError, AttributeError, SyntaxError, RecursionError, zlib.error


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def save(model: Model, stored: Stored, file: str | os.PathLike[str]) -> None:
    """Write beside the target and rename, so that a failure leaves any old file whole."""
    content = {"model": encode(model), "inference": encode(stored)}
    header = {"format": "shapegam", "version": VERSION, "sha256": _checksum(content)}
    target = Path(file).resolve()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("w", encoding="utf-8") as stream:
            stream.write(json.dumps(header | content, allow_nan=False))
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(file: str | os.PathLike[str], functions: Mapping[str, Any]) -> tuple[Model, Stored]:
    """Read a file, refusing one that is damaged, newer, or asks for code off the fixed list."""
    text = Path(file).read_bytes()
    try:
        document = json.loads(text)
        if document["format"] != "shapegam":
            raise ValueError("it is another format")
        if document["version"] > VERSION:
            newer = f"format version {document['version']}, newer than the version {VERSION}"
            raise InputError(f"{file} has {newer} that this release reads. Upgrade shapegam.")
        content = {name: document[name] for name in ("model", "inference")}
        if document["sha256"] != _checksum(content):
            raise ValueError("its checksum does not match")
        for migrate in MIGRATIONS[document["version"] - 1 :]:
            migrate(**content)
        model, stored = decode(list(content.values()), functions)
        if not (isinstance(model, Model) and isinstance(stored, Stored)):
            raise ValueError("it holds no model")
    except ShapeGAMError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{file} is damaged or is not a shapegam model ({error}). Save the model again."
        ) from error
    return model, stored
