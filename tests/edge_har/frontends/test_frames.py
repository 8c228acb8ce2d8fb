import cv2
import numpy as np
import pytest

from edge_har import EdgeHarError
from edge_har.frontends import create_front_end
from edge_har.frontends.frames import compute_merge_weights
from edge_har.runtime.spread import read_spread_windows
from edge_har.sources import open_source
from edge_har.spec import FrameInput, Spec
from edge_har.vision.sampling import FrameSampler

FRAME = np.random.default_rng(0).integers(0, 256, (60, 120, 3), np.uint8)


def make_spec(rate=10, height=8, width=8, window=5, **settings):
    return Spec(FrameInput(height, width, **settings), ("a", "b"), window, 1, rate)


def make_uniform_frames(levels):
    return np.asarray(levels, np.uint8)[:, None, None, None].repeat(8, 1).repeat(8, 2).repeat(3, 3)


def load_whole_clip(path, spec, start=0, end=np.inf):
    [(_, *result)] = read_spread_windows(path, spec, {0: (start, end)}, create_front_end(spec))
    return result


def compute_steps(spec, frames, times=None):
    return np.concatenate(
        [segment.values for segment in create_front_end(spec).process(frames, times)]
    )


@pytest.mark.parametrize("fps", [7.5, 15, 25, 29.97, 60])
def test_any_frame_rate_is_resampled_to_model_rate(fps):
    times = np.arange(int(2 * fps) + 1) / fps
    [segment] = create_front_end(make_spec()).process(
        make_uniform_frames(np.rint(times * 100)), times + 500
    )
    np.testing.assert_allclose(segment.times[:20], 500 + np.arange(20) / 10)
    np.testing.assert_allclose(segment.values[:20, 0, 0, 0] / 100, np.arange(20) / 10, atol=1 / fps)


def test_15_and_60_fps_steps_are_identical_at_shared_timestamps():
    slow, fast = np.arange(30) / 15, np.arange(120) / 60
    steps = [
        compute_steps(make_spec(5), make_uniform_frames(np.rint(t * 100)), t) for t in (slow, fast)
    ]
    np.testing.assert_array_equal(*steps)


def test_jitter_at_the_model_rate_neither_skips_nor_repeats_frames():
    times = np.arange(200) / 30 + np.random.default_rng(0).uniform(-0.007, 0.007, 200)
    assert compute_steps(make_spec(30), make_uniform_frames(range(200)), times)[
        :, 0, 0, 0
    ].tolist() == list(range(200))


@pytest.mark.parametrize("seed", range(10))
def test_steps_depend_neither_on_chunking_nor_on_unsampled_frames(seed):
    random = np.random.default_rng(seed)
    spec = make_spec(random.uniform(2, 12), merge=int(random.choice([1, 3])))
    times = random.choice([0, 0.01, 0.04, 0.3, 3], 200, p=[0.04, 0.4, 0.5, 0.04, 0.02]).cumsum()
    frames = make_uniform_frames(range(200))

    def process_chunks(chunks):
        front_end = create_front_end(spec)
        segments = [
            segment
            for chunk in chunks
            for segment in front_end.process(frames[chunk], times[chunk])
        ]
        return [
            (step[0, 0, 0], time, segment.gap and not index)
            for segment in segments
            for index, (step, time) in enumerate(zip(segment.values, segment.times, strict=True))
        ]

    sampler = FrameSampler(spec.rate * spec.input.merge)
    sampled = [index for index, time in enumerate(times) if sampler.sample_frame(time)[0]]
    expected = process_chunks([np.arange(200)])
    assert len(expected) > 10
    assert expected == process_chunks(
        np.split(np.arange(200), np.sort(random.integers(0, 200, 60)))
    )
    assert expected == process_chunks([sampled])


@pytest.mark.parametrize("next_time", [5, -5])
def test_time_jump_in_either_direction_starts_a_new_segment(next_time):
    segments = create_front_end(make_spec()).process(
        make_uniform_frames(range(4)), [0, 0.1, next_time, next_time + 0.1]
    )
    assert [(len(segment.values), segment.gap) for segment in segments] == [(2, False), (2, True)]


def test_merge_weights_match_the_paper():
    weights = compute_merge_weights(5)
    np.testing.assert_allclose(weights / weights.max(), [0.13, 0.6, 1, 0.6, 0.13], atol=0.01)


@pytest.mark.parametrize("merge", range(3, 9))
def test_merged_frame_groups_do_not_overlap(merge):
    levels = np.random.default_rng(merge).integers(0, 256, (4, merge))
    times = np.arange(levels.size) / (2 * merge)
    [segment] = create_front_end(make_spec(2, merge=merge)).process(
        make_uniform_frames(levels.ravel()), times
    )
    np.testing.assert_allclose(
        segment.values[:, 0, 0, 0], levels @ compute_merge_weights(merge), atol=0.51
    )
    np.testing.assert_allclose(segment.times, [0, 0.5, 1, 1.5], atol=1e-9)


@pytest.mark.parametrize("name", ["linear", "area", "nearest", "cubic"])
def test_resize_matches_opencv_for_any_memory_layout(name):
    method = getattr(cv2, f"INTER_{name.upper()}")
    expected = cv2.resize(FRAME, (16, 24), interpolation=method)
    for frame in (FRAME, FRAME[..., ::-1].copy()[..., ::-1], np.asfortranarray(FRAME)):
        [step] = compute_steps(make_spec(height=24, width=16, interpolation=name), frame)
        np.testing.assert_array_equal(step, expected)


def test_crop_preserves_centre_region_and_pad_preserves_full_frame():
    [cropped] = compute_steps(make_spec(height=20, width=20, resize="crop"), FRAME)
    np.testing.assert_array_equal(cropped, cv2.resize(FRAME[:, 30:90], (20, 20)))
    [padded] = compute_steps(make_spec(height=20, width=20, resize="pad"), FRAME)
    expected = np.pad(cv2.resize(FRAME, (20, 10)), ((5, 5), (0, 0), (0, 0)))
    np.testing.assert_array_equal(padded, expected)


def test_grayscale_and_rgb_are_converted_in_both_directions():
    red = np.full((2, 12, 12, 3), (255, 0, 0), np.uint8)
    for frames in (red, red[..., ::-1].copy()[..., ::-1]):
        assert (compute_steps(make_spec(color="grey"), frames) == np.full((2, 8, 8, 1), 76)).all()
    assert compute_steps(make_spec(), red[..., 0]).shape == (2, 8, 8, 3)


def test_person_crop_centres_a_small_person_at_any_position(shared, movenet):
    person = cv2.imread(str(shared / "models/pretrained/movenet_reference/image1.png"))
    person = cv2.resize(person, (120, 200), interpolation=cv2.INTER_AREA)[..., ::-1]
    for top, left in ((40, 60), (120, 330)):
        frames = np.full((6, 360, 480, 3), 255, np.uint8)
        frames[:, top : top + 200, left : left + 120] = person
        step = compute_steps(make_spec(height=64, width=48, person_crop=True), frames)[-1]
        rows, columns = np.nonzero(step.min(axis=2) < 170)
        assert 44 < np.ptp(rows) < 63
        assert abs(columns.mean() - 24) < 5


@pytest.mark.parametrize(
    ("frames", "times", "message"),
    [
        (make_uniform_frames([1]) / 255, None, "uint8"),
        (np.zeros((1, 8, 8, 4), np.uint8), None, "RGB"),
        (np.zeros((1, 0, 8, 3), np.uint8), None, "RGB"),
        ([FRAME, FRAME[1:]], None, "same shape"),
        (make_uniform_frames([1, 2]), [0], "2 numbers"),
        (make_uniform_frames([1]), [np.nan], "finite"),
    ],
)
def test_invalid_input_raises_with_its_cause(frames, times, message):
    with pytest.raises(EdgeHarError, match=message):
        create_front_end(make_spec()).process(frames, times)


@pytest.mark.parametrize(
    ("frames", "span", "expected"),
    [
        (101, {}, [0, 25, 50, 75, 100]),
        (3, {}, [0, 1, 1, 2, 2]),
        (1, {}, [0] * 5),
        (101, {"start": 1, "end": 1.82}, [25, 30, 35, 40, 45]),
    ],
)
def test_spread_window_samples_the_clip_uniformly(clip, frames, span, expected):
    steps, seconds = load_whole_clip(clip(frames), make_spec(), **span)
    assert steps[:, 0, 0, 0].tolist() == expected
    assert seconds == pytest.approx(frames / 25)


def test_spread_window_samples_by_time_at_a_variable_frame_rate(clip):
    drop_frame_options = ("-vf", "select='lt(n,50)+not(mod(n,5))'", "-vsync", "vfr", "-c:v", "ffv1")
    steps, _ = load_whole_clip(clip(101, options=drop_frame_options), make_spec())
    assert steps[:, 0, 0, 0].tolist() == [0, 25, 50, 75, 100]


@pytest.mark.parametrize(
    "settings", [{"resize": "pad"}, {"resize": "crop", "color": "grey", "merge": 3}]
)
def test_resizing_in_the_source_does_not_change_the_steps(clip, settings):
    frames = np.random.default_rng(0).integers(0, 256, (70, 30, 50, 3), np.uint8)
    spec = make_spec(6, height=12, width=10, **settings)
    front_end = create_front_end(spec)
    with open_source(clip(frames), spec) as video:
        steps = [segment.values for x, times, _ in video for segment in front_end.process(x, times)]
    np.testing.assert_array_equal(
        np.concatenate(steps), compute_steps(spec, frames, np.arange(70) / 25)
    )


def test_span_past_the_end_of_the_video_raises(clip):
    with pytest.raises(EdgeHarError, match=r"lasts 0\.4 s"):
        load_whole_clip(clip(10), make_spec(), start=5)
