"""Opens a Keras 3 or Keras 2 file, regardless of its extension.

Keras loads a sanitized copy: the config is reduced to what inference needs, upgraded if
Keras 2 wrote it, and checked for anything that would run code.
"""

import functools
import json
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py
import keras

from edge_har._utils.files import PathLike
from edge_har.errors import EdgeHarError
from edge_har.model.structure import MAX_CONFIG_BYTES, is_keras_json
from edge_har_convert.importers.keras import bytecode, keras2, names, safe_mode

MAX_BYTES = 2 << 30
_TRAINING_ONLY = ("_initializer", "_regularizer", "_constraint", "compile_config")

ConfigSanitizer = Callable[[str | bytes, str, str | bytes], str]


def load_model(
    path: PathLike,
    trust_code: bool = False,
    custom_objects: Mapping[str, Any] | None = None,
    weights: PathLike | None = None,
) -> Any:
    """Load a model, uncompiled, with its saved loss as `loss`.

    Lambda and custom layers load only with `trust_code`. If `path` is the JSON of `to_json()`,
    `weights` is its HDF5 file, by default the file with the same stem.
    """
    path = Path(path)
    if not path.is_file():
        problem = "is a directory" if path.is_dir() else "does not exist"
        raise EdgeHarError(f"{path} {problem}; give a file written by model.save('model.keras')")
    _check_file_size(path, path.stat().st_size)

    objects = keras2.CUSTOM_OBJECTS | dict(custom_objects or {})
    compile_config: dict[str, Any] = {}

    def sanitize_json(text: str | bytes, version: str, training_config: str | bytes) -> str:
        config = json.loads(text)
        compile_config.update(config.get("compile_config") or json.loads(training_config) or {})
        _sanitize_config(config, "model", int(version.partition(".")[0]) < 3, trust_code, objects)
        return json.dumps(config)

    with tempfile.TemporaryDirectory() as directory:
        try:
            copy_file: Callable[..., Path] = _copy_hdf5 if h5py.is_hdf5(path) else _copy_zip
            if is_keras_json(path):
                copy_file = functools.partial(_join_json_and_weights, _find_weights(path, weights))
            copy = copy_file(path, Path(directory), sanitize_json)
            if trust_code:
                safe_mode.add_lambda_globals(objects)
            objects = {name: x for name, x in objects.items() if not names.is_built_in(x)}
            with keras.saving.custom_object_scope(objects):
                model = keras.saving.load_model(copy, compile=False, safe_mode=not trust_code)
            model.loss = get_loss_name(compile_config.get("loss"))
            return model
        except EdgeHarError:
            raise
        except Exception as error:  # an untrusted file can make Keras raise anything
            raise EdgeHarError(f"cannot open {path}: {_describe_load_error(error)}") from error


def get_loss_name(loss: Any) -> str | None:
    """Return the function or class name of a live or serialized loss, without deserializing it."""
    if isinstance(loss, Mapping) and "class_name" in loss:
        config = loss.get("config")
        if loss["class_name"] == "LossFunctionWrapper" and isinstance(config, Mapping):
            return get_loss_name(config.get("fn"))
        return config if isinstance(config, str) else str(loss["class_name"])
    if isinstance(loss, Mapping | list | tuple):  # one loss per output
        losses = list(loss.values() if isinstance(loss, Mapping) else loss)
        return get_loss_name(losses[0]) if len(losses) == 1 else None
    if loss is None or isinstance(loss, str):
        return loss
    return str(getattr(loss, "__name__", type(loss).__name__))


def _copy_hdf5(path: Path, directory: Path, sanitize: ConfigSanitizer) -> Path:
    copy = shutil.copyfile(path, directory / "model.h5")
    with h5py.File(copy, "r+") as file:
        if "model_config" not in file.attrs:
            raise EdgeHarError(
                f"{path} holds only weights; convert the model's JSON with this as --weights, "
                "or a file written by model.save()"
            )
        version = str(file.attrs.get("keras_version", "2")).lstrip("b'")
        training_config = file.attrs.get("training_config", "{}")
        config = file.attrs["model_config"]
        file.attrs["model_config"] = sanitize(config, version, training_config)
    return copy


def _copy_zip(path: Path, directory: Path, sanitize: ConfigSanitizer) -> Path:
    copy = directory / "model.keras"
    if not zipfile.is_zipfile(path) or "config.json" not in zipfile.ZipFile(path).namelist():
        raise EdgeHarError(f"{path} is not a complete Keras model; give a .keras or .h5 file")
    with zipfile.ZipFile(path) as original, zipfile.ZipFile(copy, "w") as archive:
        _check_file_size(path, sum(member.file_size for member in original.infolist()))
        version = json.loads(original.read("metadata.json"))["keras_version"]
        archive.writestr("config.json", sanitize(original.read("config.json"), version, "{}"))
        for name in ("metadata.json", "model.weights.h5"):
            with original.open(name) as source, archive.open(name, "w", force_zip64=True) as target:
                shutil.copyfileobj(source, target)
    return copy


def _find_weights(path: Path, weights: PathLike | None) -> Path:
    defaults = [path.with_suffix(suffix) for suffix in (".weights.h5", ".h5", ".hdf5")]
    candidates = [Path(weights)] if weights else defaults
    if not (found := next((x for x in candidates if h5py.is_hdf5(x)), None)):
        raise EdgeHarError(
            f"{path} has no weights, and {candidates[0]} is not HDF5; give --weights FILE.h5"
        )
    _check_file_size(found, found.stat().st_size)
    return found


def _join_json_and_weights(
    weights: Path, path: Path, directory: Path, sanitize: ConfigSanitizer
) -> Path:
    """Merge the JSON config and `weights` into a whole-model file in the format of `weights`."""
    with path.open("rb") as file:
        text = file.read(MAX_CONFIG_BYTES)
    version = json.loads(text).get("keras_version", "3")
    config = sanitize(text, version, "{}")
    with h5py.File(weights) as source:
        if "layer_names" in (group := source.get("model_weights", source)).attrs:
            with h5py.File(copy := directory / "model.h5", "w") as target:
                source.copy(group, target, "model_weights")
                target.attrs.update(model_config=config, keras_version=version)
            return copy
    with zipfile.ZipFile(copy := directory / "model.keras", "w") as archive:
        archive.writestr("config.json", config)
        archive.writestr("metadata.json", json.dumps({"keras_version": version}))
        archive.write(weights, "model.weights.h5")
    return copy


def _check_file_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise EdgeHarError(f"{path} is over TFLite's {MAX_BYTES >> 30} GiB; give a smaller model")


def _sanitize_config(
    value: Any, layer: str, from_keras_2: bool, trusted: bool, objects: Mapping[str, Any]
) -> None:
    if isinstance(value, dict):
        for key in [key for key in value if key.endswith(_TRAINING_ONLY)]:
            del value[key]
        if "class_name" in value:
            if value["class_name"] == "Sequential" and isinstance(value["config"], list):
                value["config"] = {"layers": value["config"]}  # as before Keras 2.2.3
            if isinstance(config := value.get("config"), dict):
                layer = config.get("name", layer)
                names.set_default_module(value, not from_keras_2 and "trainable" not in config)
                names.use_keras_activation(config)
                if "trainable" in config:
                    config.pop("dtype", None)  # mixed precision affects only training
                if from_keras_2:
                    keras2.upgrade_entry(value)
                if trusted:
                    bytecode.replace_lambdas(value["config"], layer, objects)
            if not trusted:
                safe_mode.require_built_in(value, layer)
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        _sanitize_config(item, layer, from_keras_2, trusted, objects)


def _describe_load_error(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    reason = " ".join(str(error).split())[:200]
    if reason.startswith(("Unknown ", "Could not locate")):
        return f"{reason.partition('. ')[0]}; define it in a file given as --custom-objects FILE.py"
    return f"Keras cannot load it ({reason}); save it again from the code that built it"
