"""Benchmark case definitions. In job code, SCALE is 1 or 10 and OUT is an empty directory."""

from typing import NamedTuple


class Job(NamedTuple):
    work: str
    setup: str = ""
    """Untimed code that runs first. If it is empty, the whole process is timed."""
    name: str = ""


class Case(NamedTuple):
    name: str
    typical_input: str
    """The input at scale 1. Empty where there is none to scale."""
    edge_har: Job
    peer: Job


def make_command_case(line: str, typical_input: str, peer: Job, name: str = "") -> Case:
    work = f"import sys, edge_har.cli; sys.argv[1:] = {line.split()}; edge_har.cli.main()"
    return Case(f"`edge-har {name or line.split()[0]}`", typical_input, Job(work), peer)


def make_call_case(
    name: str, typical_input: str, factory_call: str, peer: Job, setup: str = ""
) -> Case:
    imports = "from benchmarks.everything.calls import *"
    return Case(
        name, typical_input, Job("work()", f"{imports}\n{setup}\nwork = {factory_call}"), peer
    )


def make_baseline(name: str, work: str, setup: str = "") -> Job:
    imports = "from benchmarks.everything.baselines import *"
    return Job(work, f"{imports}\n{setup}", name) if setup else Job(f"{imports}\n{work}", "", name)


def make_board_setup(rate: int, wire_format: str) -> str:
    opening = f"port = (playing := start_board({rate}, {wire_format!r})).__enter__()"
    closing = "atexit.register(playing.__exit__, None, None, None)"
    return f"from benchmarks._board import start_board; {opening}; {closing}"


def make_session_case(method: str, peer: Job) -> Case:
    result = f"pocket.{method}('session.csv')"
    work = f"lambda: {result}" if method == "classify" else f"lambda: deque({result}, 0)"
    return make_call_case(
        f"`{method}` on a recording", SESSION, work, peer, "pocket = Recognizer('pocket')"
    )


SESSION, HOUR, PEOPLE, VIDEO = "10 min at 50 Hz", "1 h at 50 Hz", "5 people, 20 min", "a 6 s clip"
POCKET = "step = create_step_function('bare-pocket.tflite')"
LOAD_AND_LOOP = "`loadtxt`, interpreter loop"

IMPORTS = make_baseline("numpy, the interpreter", "import ai_edge_litert.interpreter")
TENSORFLOW = make_baseline("importing TensorFlow", "import tensorflow, keras")
LOOP = make_baseline("interpreter loop", "repeat_step(step, 750 * SCALE)", POCKET)
LOAD_BASELINE = make_baseline("`loadtxt`", "load_tables('hours.csv')", "pass")
RECOGNITION_BASELINE = make_baseline(LOAD_AND_LOOP, "recognise_files('session.csv', step)", POCKET)
RUN_BASELINE = make_baseline(LOAD_AND_LOOP, f"{POCKET}; recognise_files('session.csv', step)")
EVALUATION_BASELINE = make_baseline(
    LOAD_AND_LOOP, f"{POCKET}; recognise_files('people/*[0-9].csv', step)"
)
PORT = make_baseline(
    "pyserial in bulk, to numbers", "read_port(port, 172_800 * SCALE)", make_board_setup(20, "text")
)

CASES = [
    make_command_case("--help", "", Job("import click", name="importing click")),
    make_command_case(
        "doctor", "", make_baseline("numpy, OpenCV", "import cv2, ai_edge_litert.interpreter")
    ),
    make_command_case("demo --seconds 1", "", IMPORTS),
    make_command_case("inspect model.tflite", "`pocket-tiny`", IMPORTS, "inspect MODEL"),
    make_command_case(
        "inspect hours.csv",
        HOUR,
        make_baseline("`loadtxt`", "load_tables('hours.csv')"),
        "inspect CSV",
    ),
    make_command_case(
        "inspect squats.mp4", VIDEO, make_baseline("decoding", "process_video()"), "inspect VIDEO"
    ),
    make_command_case("run pocket session.csv", SESSION, RUN_BASELINE, "run MODEL CSV"),
    make_command_case(
        "run workout squats.mp4",
        VIDEO,
        make_baseline("decoding, MoveNet", "process_video(10)"),
        "run MODEL VIDEO",
    ),
    make_command_case(
        "run workout squats.mp4 --video OUT/drawn.mp4",
        VIDEO,
        make_baseline("the same, encoding", "process_video(10, 'OUT/copy.mp4')"),
        "run --video",
    ),
    make_command_case(
        "form squats.mp4", VIDEO, make_baseline("decoding, MoveNet", "process_video(25)")
    ),
    make_command_case(
        "record - --rate 50 -o OUT",
        SESSION,
        make_baseline(
            "`loadtxt`, `savetxt`", "np.savetxt('OUT/copy.csv', *load_tables('session.txt'), '%g')"
        ),
    ),
    make_command_case("eval pocket people", PEOPLE, EVALUATION_BASELINE),
    make_command_case(
        "eval pocket people --report OUT/a.html",
        PEOPLE,
        make_baseline(
            "the same, a matplotlib chart",
            f"{POCKET}; recognise_files('people/*[0-9].csv', step); save_chart('OUT/a.svg')",
        ),
        "eval --report",
    ),
    make_command_case("teach pocket people -o OUT/mine.tflite", PEOPLE, EVALUATION_BASELINE),
    make_command_case("bench model.tflite --seconds 0.01", "`pocket-tiny`", IMPORTS),
    make_command_case("export model.tflite -o OUT", "`pocket-tiny`", IMPORTS),
    make_command_case("convert model.keras -o OUT/a.tflite", "`pocket-tiny`", TENSORFLOW),
    make_command_case(
        "convert pocket.keras -o OUT/a.tflite --data people", PEOPLE, TENSORFLOW, "convert --data"
    ),
    make_command_case(
        "train pocket people -o OUT/a --epochs 1",
        PEOPLE,
        make_baseline("an epoch of Keras's `fit`", "fit_one_epoch()"),
    ),
    make_call_case("`push`, a sample at a time", "10 min at 20 Hz", "prepare_push(None, 1)", LOOP),
    make_call_case("`push`, a hop at a time", "10 min at 20 Hz", "prepare_push(None, 16)", LOOP),
    make_call_case("`push`, all at once", "10 min at 20 Hz", "prepare_push(None, 10**9)", LOOP),
    make_call_case(
        "`push` with times, a hop at a time", "10 min at 20 Hz", "prepare_push(20, 16)", LOOP
    ),
    make_call_case("`push` resampled, a sample at a time", SESSION, "prepare_push(50, 1)", LOOP),
    make_call_case("`push` resampled, a hop at a time", SESSION, "prepare_push(50, 40)", LOOP),
    make_call_case(
        "`push` jittered, a hop at a time", SESSION, "prepare_push(50, 40, 0.004)", LOOP
    ),
    make_call_case("`push` jittered, all at once", SESSION, "prepare_push(50, 10**9, 0.004)", LOOP),
    make_call_case(
        "`push` keypoints, a hop at a time",
        "150 s at 10 Hz",
        "prepare_keypoint_push(750 * SCALE)",
        make_baseline(
            "interpreter loop",
            "repeat_step(step, 750 * SCALE)",
            "step = create_step_function('bare-workout.tflite')",
        ),
    ),
    make_session_case("run", RECOGNITION_BASELINE),
    make_session_case("classify", RECOGNITION_BASELINE),
    make_session_case("events", RECOGNITION_BASELINE),
    make_call_case(
        "`count_reps`",
        SESSION,
        "lambda: count_reps(values, 50)",
        make_baseline(
            "scipy's filter and peaks",
            "count_peaks(values)",
            "import scipy.signal; values = np.load('session.npy')",
        ),
        "from edge_har import count_reps; values = np.load('session.npy')",
    ),
    make_call_case(
        "`run` on a port, text",
        "2.4 h at 20 Hz",
        "prepare_port_run(port, 20, 172_800 * SCALE)",
        PORT,
        make_board_setup(20, "text"),
    ),
    make_call_case(
        "`run` on a port, binary, resampled",
        "1 h at 50 Hz",
        "prepare_port_run(port, 50, 172_800 * SCALE)",
        PORT,
        make_board_setup(50, "binary"),
    ),
    make_call_case("reading a recording", HOUR, "prepare_read('hours.csv')", LOAD_BASELINE),
    make_call_case("reading decimal commas", HOUR, "prepare_read('commas.csv')", LOAD_BASELINE),
    make_call_case(
        "reading, 1 row in 1,000 broken", HOUR, "prepare_read('flawed.csv')", LOAD_BASELINE
    ),
]
