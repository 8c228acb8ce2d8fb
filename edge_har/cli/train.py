from collections.abc import Iterable
from typing import Any

import click

from edge_har.cli._command import Command, CommandResult
from edge_har.cli._options import NAMES, POSITIVE_INT, output_option
from edge_har.cli.convert import PRECISIONS
from edge_har.cli.eval import format_evaluation
from edge_har.progress import start_task


def _parse_setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise click.BadParameter(f"expected NAME=VALUE, such as epochs=5, not {text!r}")
    return name.strip().replace("-", "_"), value.strip()


@click.command(cls=Command, sensor_flags=True)
@click.argument("recipe")
@click.argument("data")
@output_option(metavar="OUT", help="Writes OUT.keras, OUT.tflite and OUT.html.")
@click.option("--epochs", type=POSITIVE_INT, metavar="N", help="Default: the recipe's.")
@click.option(
    "--set",
    "changes",
    type=_parse_setting,
    multiple=True,
    metavar="NAME=VALUE",
    help="Change a setting.",
)
@click.option("--classes", type=NAMES, metavar="A,B", help="Learn only these classes.")
@click.option("--rest", type=NAMES, metavar="A,B", help="Classes that get no label.")
@click.option("--test-people", type=NAMES, metavar="A,B", help="Default: a fifth of them.")
@click.option(
    "--folds", type=click.IntRange(2), metavar="N", help="Cross-validate, then train on all."
)
@click.option("--no-test", is_flag=True, help="Train on all data, with no held-out test set.")
@click.option("--from", "start", metavar="MODEL", help="Fine-tune this .keras or bundled model.")
@click.option("--last-layers", type=POSITIVE_INT, metavar="N", help="With --from, retrain only N.")
@click.option("--search", type=POSITIVE_INT, metavar="TRIALS", help="Tune hyperparameters first.")
@click.option("--storage", metavar="URL", help="Keep the search here, as sqlite:///search.db.")
@click.option("--precision", type=PRECISIONS, help="Default: auto.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", help="The random seed.")
def train_model(
    changes: Iterable[tuple[str, str]], epochs: int | None = None, **options: Any
) -> CommandResult:
    """Train a network, convert it, and test it on new people.

    \b
    Accelerometer:  pocket, pocket-tiny, wrist, gym, wisdm-lstm, wisdm-cnn, wisdm-cnn-lstm
    Pose:           workout, skeleton-lstm
    Video:          cnn-lstm, resdc-gru, gwf-3dcnn, attention-rb

    After an interruption, the same command resumes from its last checkpoint.
    """
    with start_task("loading TensorFlow"):
        from edge_har_train import train

    settings: dict[str, Any] = {"epochs": epochs} if epochs else {}
    result = train(settings=settings | dict(changes), **options)
    files = {kind: str(getattr(result.files, kind)) for kind in ("keras", "tflite", "report")}
    fields = {"files": files, "settings": result.settings, "precision": result.precision}
    text = list(format_evaluation(result.evaluation))
    if result.precision != "float32":
        text.append(f"That is in {result.precision}; float32 has {result.float32.accuracy:.1%}.")
    text.append(f"Wrote {', '.join(files.values())}.")
    fields["float32"] = result.float32.to_dict()
    return CommandResult(result.evaluation.to_dict() | fields, text)
