import argparse
import logging

from benchmarks import sensor_models
from benchmarks.sensor_models import metrics, training

parser = argparse.ArgumentParser(
    description=sensor_models.__doc__, formatter_class=argparse.RawTextHelpFormatter
)
parser.add_argument("names", nargs="+", choices=("gym", "pocket", "pocket-tiny", "teach"))
parser.add_argument("--train", action="store_true", help="train and replace the bundled files")
arguments = parser.parse_args()
logging.basicConfig(format="%(message)s", level=logging.ERROR)
logging.getLogger("edge_har").setLevel(logging.INFO if arguments.train else logging.ERROR)
for name in arguments.names:
    print(f"\n{name}")
    if name == "teach":
        metrics.measure_teaching()
    elif arguments.train:
        training.replace_bundled_model(name)
    elif name == "gym":
        metrics.measure_gym()
    else:
        metrics.measure_pocket(name)
