"""Generates random skeleton motion, for each exercise and for the negative class."""

import numpy as np

from benchmarks.workout_model.skeleton import (
    ARMS,
    HEAD,
    HIPS,
    LEFT_ARM,
    LEFT_LEG,
    LEGS,
    RIGHT_ARM,
    RIGHT_LEG,
    TRUNK,
    WRISTS,
    Motion,
    make_pose,
    mirror_pose,
    replace_rows,
)

RATE, FRAME_COUNT = 10, 40
TIMES = np.arange(FRAME_COUNT) / RATE
KEYFRAME_COUNT = 48


def choose_option(rng, *options):
    return options[rng.integers(len(options))]


def animate_keyframes(rng, keyframes, move_seconds, max_pause=0.0, jitter=3.0):
    """Return poses that cycle through `keyframes`, from a random phase.

    Each transition's duration is sampled from `move_seconds`, and a pause of up to `max_pause`
    follows it. `jitter` is the standard deviation of each keyframe's angles.
    """
    indices = np.arange(KEYFRAME_COUNT) % len(keyframes)
    poses = np.array(keyframes)[indices] + rng.normal(0, jitter, (KEYFRAME_COUNT, 10, 2))
    moves = np.exp(rng.uniform(*np.log(move_seconds)) + rng.normal(0, 0.1, KEYFRAME_COUNT))
    pauses = max_pause * rng.random(len(keyframes))[indices] ** 2
    starts = np.concatenate([[0], np.cumsum(moves + pauses)])
    times = TIMES + rng.uniform(0, starts[len(keyframes)])
    current = np.searchsorted(starts, times, "right") - 1
    progress = np.minimum((times - starts[current]) / moves[current], 1)
    weights = (0.5 - 0.5 * np.cos(np.pi * progress))[:, None, None]
    return (
        poses[current] + weights * (poses[current + 1] - poses[current]) + rng.normal(0, 2, (10, 2))
    )


def sample_arm_pose(rng):
    """Return a random idle arm pose: lowered, hands on hips, crossed, or carrying an object."""
    uniform = rng.uniform
    hanging = (uniform(-10, 10), uniform(2, 15)), (uniform(0, 30), uniform(-8, 12))
    arm, forearm = choose_option(
        rng,
        hanging,
        hanging,
        ((-20, uniform(25, 45)), (30, -35)),
        ((20, 5), (uniform(80, 120), -70)),
        ((uniform(0, 40), 10), (uniform(50, 110), uniform(-30, 10))),
        ((uniform(10, 40), 10), (uniform(120, 165), -25)),
    )
    return make_pose(arm=arm, forearm=forearm)


def sample_standing_pose(rng):
    bend, stance = rng.uniform(0, 7), rng.uniform(-2, 9)
    pose = make_pose(rng.normal(2, 4), thigh=(bend, stance), shin=(-bend, stance))
    return replace_rows(pose, ARMS, sample_arm_pose(rng))


def sample_sitting_pose(rng):
    spread = rng.uniform(-5, 25)
    thigh, shin = choose_option(
        rng,
        *[((rng.uniform(65, 95), spread), rng.uniform(-30, 40))] * 4,
        ((95, 45), (-80, -60)),  # cross-legged
        ((rng.uniform(90, 135), spread), rng.uniform(45, 90)),  # on the floor
    )
    pose = make_pose(rng.uniform(-25, 30), thigh=thigh, shin=shin)
    return replace_rows(pose, ARMS, sample_arm_pose(rng))


def sample_supine_pose(rng):
    knee_lift = choose_option(rng, 0, rng.uniform(25, 60), rng.uniform(25, 60))
    arm = (90, rng.uniform(5, 40))
    return make_pose(rng.uniform(-92, -78), arm, thigh=(90 + knee_lift, 6), shin=90 - knee_lift)


def sample_bent_over_pose(rng):
    bend = rng.uniform(0, 25)
    return make_pose(rng.uniform(30, 100), rng.uniform(-5, 35), thigh=(bend + 5, 5), shin=-bend / 2)


def sample_floor_posture(rng):
    """Return a random floor pose: quadruped, kneeling, prone, cobra stretch or inverted V."""
    return choose_option(
        rng,
        make_pose(rng.uniform(72, 95), rng.uniform(0, 20), thigh=rng.uniform(-10, 25), shin=-90),
        make_pose(rng.uniform(-5, 20), (5, 10), 25, thigh=rng.uniform(0, 70), shin=-90),
        make_pose(90, (choose_option(rng, -90, 90), rng.uniform(10, 50)), thigh=-90),
        make_pose(rng.uniform(25, 45), 5, thigh=-80, shin=-90),
        make_pose(rng.uniform(125, 145), 50, thigh=-35),
    )


def make_prone_support(rng, incline, arm, forearm, on_knees=False):
    """Return an arm-supported plank pose at `incline` degrees from horizontal."""
    hip_flexion = rng.normal(2, 5)
    thigh = (incline + hip_flexion - 90, rng.uniform(0, 5))
    shin = rng.uniform(-130, -90) if on_knees else None
    pose = make_pose(90 - incline + hip_flexion, arm, forearm, thigh, shin)
    pose[HEAD, 0] = rng.uniform(-30, 20)
    return pose


def generate_squats(rng):
    top, depth, stance = sample_standing_pose(rng), rng.uniform(60, 110), rng.uniform(3, 28)
    bottom = make_pose(rng.uniform(15, 50), thigh=(depth, stance), shin=(-rng.uniform(15, 38), 0))
    top[LEGS, 1] = stance / 2
    arms = choose_option(
        rng,
        make_pose(arm=(85, 3)),
        make_pose(arm=(30, 70), forearm=(170, -50)),
        sample_arm_pose(rng),
    )
    top, bottom = (
        replace_rows(top, ARMS, choose_option(rng, top, arms)),
        replace_rows(bottom, ARMS, arms),
    )
    return Motion(
        animate_keyframes(
            rng, [top, replace_rows(bottom, ARMS, choose_option(rng, top, arms))], (0.6, 1.8), 0.8
        )
    )


def generate_lunges(rng):
    standing = sample_standing_pose(rng)
    bottom = replace_rows(
        make_pose(rng.uniform(-3, 20), thigh=rng.uniform(65, 92), shin=rng.uniform(-20, 8)),
        ARMS,
        standing,
    )
    rear_leg = make_pose(thigh=rng.uniform(-35, 0), shin=rng.uniform(-100, -75))
    bottom = replace_rows(bottom, RIGHT_LEG, rear_leg)
    split = replace_rows(standing, LEFT_LEG, make_pose(thigh=32, shin=15))
    split = replace_rows(split, RIGHT_LEG, make_pose(thigh=-20, shin=-40))
    keyframes = choose_option(
        rng, [split, bottom], [standing, bottom, standing, mirror_pose(bottom)]
    )
    return Motion(
        animate_keyframes(rng, keyframes, (0.7, 1.6), 0.6), choose_option(rng, slice(15, 16), HIPS)
    )


def generate_push_ups(rng):
    on_knees, flare = rng.random() < 0.2, rng.uniform(10, 65)
    top = make_prone_support(rng, 20 + 10 * on_knees, (rng.uniform(-15, 8), 10), None, on_knees)
    arm = (-rng.uniform(60, 105), flare)
    bottom = make_prone_support(rng, rng.uniform(3, 10) + 5 * on_knees, arm, (15, -5), on_knees)
    return Motion(animate_keyframes(rng, [top, bottom], (0.45, 1.6), 0.5, jitter=2))


def generate_plank(rng):
    on_forearms = make_prone_support(
        rng, rng.uniform(5, 14), (rng.uniform(-15, 25), 3), (90, rng.uniform(-30, 5))
    )
    on_hands = make_prone_support(rng, rng.uniform(16, 24), (rng.uniform(-10, 15), 5), None)
    pose = choose_option(rng, on_forearms, on_forearms, on_hands)
    return Motion(animate_keyframes(rng, [pose], (0.5, 3), jitter=rng.uniform(0, 1.5)))


def generate_wall_push_ups(rng):
    lean, travel = rng.uniform(5, 28), rng.uniform(8, 16)
    far = make_pose(lean, (rng.uniform(65, 90) - lean / 2, 10), thigh=(-lean, 3))
    arm, forearm = (rng.uniform(-25, 20), rng.uniform(15, 60)), (rng.uniform(105, 150), -10)
    near = make_pose(lean + travel, arm, forearm, thigh=(-lean - travel, 3))
    return Motion(animate_keyframes(rng, [far, near], (0.6, 1.6), 0.5, jitter=1.5))


def generate_pull_ups(rng):
    grip = rng.uniform(0, 30)
    legs = {"thigh": rng.uniform(-5, 30), "shin": choose_option(rng, 0, -20, -80)}
    hanging = make_pose(0, (rng.uniform(145, 175), grip + 5), (180, grip / 2), **legs)
    raised = make_pose(-10, (rng.uniform(15, 70), 2 * grip), (165, 0), **legs)
    return Motion(animate_keyframes(rng, [hanging, raised], (0.6, 1.6), 0.6), WRISTS)


def generate_jumping_jacks(rng):
    closed = make_pose(arm=(0, rng.uniform(5, 25)), thigh=(3, 0))
    height = rng.uniform(120, 165)
    arm, forearm = (-10, height), (-10, height + rng.uniform(5, 60))
    opened = make_pose(0, arm, forearm, (8, rng.uniform(12, 25)), (-5, rng.uniform(10, 20)))
    poses = animate_keyframes(rng, [closed, opened], (0.38, 0.65))
    phase = (poses[:, 2, 1] - closed[2, 1]) / (height - closed[2, 1])
    return Motion(poses, jump_height=rng.uniform(0.05, 0.15) * np.sin(np.pi * phase.clip(0, 1)))


def generate_jump_motion(rng, body, frequency, height, knee_flexion):
    """Return jumps from pose `body` at `frequency` Hz, with knee flexion at each landing."""
    phase = np.abs(np.sin(np.pi * (TIMES * frequency + rng.random())))
    poses = animate_keyframes(rng, [body], (0.2, 0.6), jitter=3 + 15 * height)
    poses[:, LEGS, 0] += np.outer((1 - phase) * knee_flexion / 2, (1, 1, -1, -1))
    return Motion(poses, HIPS, height * phase)


def generate_jump_rope(rng):
    arm, forearm = (
        (rng.uniform(-20, 5), rng.uniform(8, 28)),
        (rng.uniform(30, 80), rng.uniform(20, 55)),
    )
    body = make_pose(rng.uniform(0, 10), arm, forearm, (8, 0), -rng.uniform(5, 25))
    return generate_jump_motion(rng, body, rng.uniform(1.5, 3), rng.uniform(0.07, 0.2), 25)


def generate_trampoline_jumps(rng):
    body = replace_rows(
        sample_standing_pose(rng),
        ARMS,
        choose_option(rng, sample_arm_pose, sample_arm_position)(rng),
    )
    return generate_jump_motion(rng, body, rng.uniform(0.7, 1.3), rng.uniform(0.45, 1.3), 45)


def generate_handstand_push_ups(rng):
    lean = rng.uniform(-15, 15)
    legs = {"thigh": (180 - lean, rng.uniform(0, 12)), "shin": 180 - lean * rng.uniform(1, 3)}
    top = make_pose(180 + lean, (0, 12), **legs)
    bottom = make_pose(180 + lean, (-rng.uniform(50, 90), rng.uniform(20, 60)), 10, **legs)
    return Motion(animate_keyframes(rng, [top, bottom], (0.6, 1.6), 0.5), HIPS)


def generate_handstand_walking(rng):
    arch = rng.uniform(5, 40)
    step = make_pose(
        rng.uniform(165, 190), (0, 10), thigh=(180 + arch / 2, 10), shin=180 + 2 * arch
    )
    step[[TRUNK, *LEFT_ARM, *RIGHT_ARM], [1, 0, 0, 0, 0]] += 5, 15, 15, -15, -15
    poses = animate_keyframes(rng, [step, mirror_pose(step)], (0.3, 0.7), jitter=7)
    return Motion(poses, HIPS, speed=rng.uniform(0.02, 0.08))


def generate_sit_ups(rng):
    lying = sample_supine_pose(rng)
    trunk = choose_option(rng, rng.uniform(-25, 20), rng.uniform(-25, 20), rng.uniform(-62, -35))
    raised = replace_rows(lying, TRUNK, make_pose(trunk))
    raised[HEAD, 0] = rng.uniform(0, 35)
    # Relative to the trunk: hands behind the head, crossed on the chest, or reaching forward.
    arms = choose_option(
        rng,
        make_pose(arm=(rng.uniform(90, 150), rng.uniform(15, 60)), forearm=(250, -40)),
        make_pose(arm=(30, 5), forearm=(150, -50)),
        make_pose(arm=(rng.uniform(20, 70), 5)),
    )
    for pose in (lying, raised):
        pose[ARMS] = arms[ARMS] - (pose[TRUNK, 0], 0)
    if rng.random() < 0.15:  # the arms swing from overhead
        lying[ARMS], raised[ARMS] = (260, 5), (85, 5)
    return Motion(animate_keyframes(rng, [lying, raised], (0.6, 1.7), 0.7), HIPS)


def animate_arm_exercise(rng, lowered, raised, alternating_fraction):
    """Return bilateral, alternating or unilateral arm motion between two poses."""
    body = sample_standing_pose(rng)
    if rng.random() < 0.2:
        body = make_pose(rng.uniform(-10, 12), thigh=(85, rng.uniform(0, 25)), shin=0)
    start, both = replace_rows(body, ARMS, lowered), replace_rows(body, ARMS, raised)
    left, right = (replace_rows(start, rows, raised) for rows in (LEFT_ARM, RIGHT_ARM))
    keyframes = [start, both]
    if rng.random() < alternating_fraction:
        keyframes = choose_option(
            rng, *[[start, left, start, right]] * 2, [left, right], [start, left]
        )
    return Motion(animate_keyframes(rng, keyframes, (0.55, 1.9), 0.6, jitter=rng.uniform(1, 3)))


def generate_curls(rng):
    abduction = rng.uniform(2, 18)
    forearm = (rng.uniform(5, 40), rng.uniform(0, 20))
    lowered = make_pose(arm=(rng.uniform(-8, 10), abduction), forearm=forearm)
    forearm = (rng.uniform(125, 175), rng.uniform(-25, 20))
    raised = make_pose(arm=(rng.uniform(0, 38), abduction), forearm=forearm)
    return animate_arm_exercise(rng, lowered, raised, 0.55)


def generate_lateral_raises(rng):
    bend, height, forward = rng.uniform(0, 45), rng.uniform(68, 108), rng.uniform(0, 25)
    lowered = make_pose(arm=(5, rng.uniform(5, 22)), forearm=(10 + bend, rng.uniform(-8, 18)))
    forearm = (60 + bend / 2, min(height, 85) - bend * 0.7)
    if rng.random() < 0.5:
        forearm = (forward, height + rng.uniform(-12, 12))
    raised = make_pose(arm=(forward, height), forearm=forearm)
    return animate_arm_exercise(rng, lowered, raised, 0.08)


def generate_high_knees(rng):
    standing = sample_standing_pose(rng)
    leg = make_pose(thigh=(rng.uniform(62, 112), rng.uniform(-5, 10)), shin=rng.uniform(-35, 10))
    step = replace_rows(standing, LEFT_LEG, leg)
    if rng.random() < 0.6:  # the arms swing
        swing = rng.uniform(10, 45)
        step[ARMS, 0], step[ARMS, 1] = (-swing, swing, 85 - swing, 95 + swing), (12, 12, -5, -10)
    if rng.random() < 0.3:  # marching
        standing = replace_rows(standing, ARMS, (step + mirror_pose(step)) / 2)
        return Motion(
            animate_keyframes(rng, [standing, step, standing, mirror_pose(step)], (0.25, 0.55)),
            HIPS,
        )
    phase = 2 * np.pi * (TIMES * rng.uniform(0.9, 1.9) + rng.random())
    poses = step + (0.5 - 0.5 * np.sin(phase))[:, None, None] * (mirror_pose(step) - step)
    for rows, sign in ((LEFT_LEG, 1), (RIGHT_LEG, -1)):
        lift = ((sign * np.sin(phase) + 0.3) / 1.3).clip(0)[:, None, None]
        poses[:, rows] = standing[rows] + lift * (leg[rows] - standing[rows])
    return Motion(poses, HIPS, rng.uniform(0, 0.1) * np.sin(phase + rng.normal(0, 0.5)) ** 2)


def generate_idling(rng):
    """Return idle motion in one posture, with optional gestures and position offsets."""
    postures = *[sample_standing_pose] * 4, *[sample_sitting_pose] * 3
    body = choose_option(
        rng, *postures, sample_supine_pose, sample_bent_over_pose, sample_floor_posture
    )(rng)
    if rng.random() < 0.35:
        return Motion(animate_keyframes(rng, [body], (0.5, 3), jitter=rng.uniform(0, 3)))
    keyframes = [body]
    for _ in range(5):
        pose = keyframes[-1]
        if abs(body[TRUNK, 0]) < 60:
            pose = replace_rows(
                pose, choose_option(rng, ARMS, LEFT_ARM, RIGHT_ARM, HEAD), sample_arm_pose(rng)
            )
        keyframes.append(pose + rng.normal(0, 1, (10, 2)) * [[5], [15], *[[6]] * 4, *[[2]] * 4])
    heading = animate_keyframes(rng, [0 * body], (1, 3), jitter=choose_option(rng, 3, 30))[:, 0, 0]
    return Motion(animate_keyframes(rng, keyframes, (0.4, 1.5), 4), heading=heading)


def generate_walking(rng):
    """Return a walking or jogging motion, with random turns, starts and stops."""
    body, jogging = sample_standing_pose(rng), rng.random() < 0.15
    frequency = rng.uniform(1.2, 1.5) if jogging else rng.uniform(0.55, 1.1)
    phase = 2 * np.pi * (TIMES * frequency + rng.random())[:, None] + (0, np.pi)
    envelope = choose_option(
        rng,
        1 + 0 * TIMES,
        (0.5 + (TIMES - rng.uniform(0, 4)) * choose_option(rng, -1, 1)).clip(0, 1),
    )
    stride = rng.uniform(8, 26) * envelope[:, None]
    poses = np.tile(body, (FRAME_COUNT, 1, 1))
    poses[:, 6:8, 0] += stride * (np.sin(phase) + 0.3)
    knee_flexion = stride * (2.4 + jogging) * np.cos(phase + 0.4).clip(0) ** 2
    poses[:, 8:10, 0] = poses[:, 6:8, 0] - knee_flexion - 5
    poses[:, ARMS, 0] -= np.tile(stride * np.sin(phase), 2) * rng.uniform(0, 1.1)
    speed = (
        3.2 * np.sin(np.radians(stride[:, 0])) * frequency / RATE * choose_option(rng, 1, 1, 1, 0)
    )
    heading = animate_keyframes(rng, [0 * body], (1, 3), jitter=choose_option(rng, 5, 70))[:, 0, 0]
    return Motion(poses, HIPS, 0.06 * jogging * np.sin(phase[:, 0]) ** 2, speed, heading)


def generate_transition(rng):
    """Return one posture transition: sitting down, standing up, bending over or lying down."""
    standing, sitting = sample_standing_pose(rng), sample_sitting_pose(rng)
    leaning = (standing + 2 * sitting) / 3
    leaning[TRUNK, 0] = rng.uniform(20, 45)
    bent_over = sample_bent_over_pose(rng)
    keyframes = choose_option(
        rng,
        *[[standing, leaning, sitting]] * 3,
        [standing, bent_over, choose_option(rng, standing, bent_over)],
        [standing, bent_over, sample_floor_posture(rng)],
    )[:: choose_option(rng, 1, -1)]
    progress = ((TIMES - rng.uniform(1.3, 2.7)) / rng.uniform(0.9, 2) + 0.5).clip(0, 1)
    progress = 1 - np.cos(np.pi * progress)
    weights = (1 - np.abs(progress[:, None] - np.arange(3))).clip(0)
    return Motion(np.tensordot(weights, keyframes, 1))


def sample_arm_position(rng):
    """Return a pose with random upper-arm orientation and random elbow flexion."""
    arm = np.array(
        [rng.uniform(-40, 180), choose_option(rng, rng.uniform(0, 20), rng.uniform(0, 90))]
    )
    folded = choose_option(
        rng,
        (arm[0] + rng.uniform(60, 140), rng.uniform(-50, 20)),
        (180, 0),
        (90, rng.uniform(-60, 80)),
    )
    return make_pose(arm=arm, forearm=choose_option(rng, arm, folded))


def resembles_arm_exercise(start, end):
    """Return whether moving the arms between two poses is a curl or a lateral raise."""
    low, high = sorted(
        (start, end), key=lambda pose: np.cos(np.radians(pose[2])).prod(), reverse=True
    )
    is_curl = np.abs([start[2], end[2]]).max() < 48 and abs(start[4, 0] - end[4, 0]) > 50
    return is_curl or (np.abs(low[2]).max() < 40 and high[2, 1] > 50 and high[4, 0] < 140)


def generate_other_lift(rng):
    """Return a negative-class lift: arm motion during a rise from a hip hinge or crouch."""
    standing, depth = sample_standing_pose(rng), rng.uniform(10, 85)
    lowered = make_pose(
        rng.uniform(50, 85), rng.uniform(-30, 20), thigh=(depth, 10), shin=-depth / 4
    )
    positions = (
        sample_arm_position(rng),
        make_pose(arm=(170, 15)),
        make_pose(arm=(50, 15), forearm=190),
    )
    raised = replace_rows(standing, ARMS, choose_option(rng, *positions))
    standing = replace_rows(standing, ARMS, make_pose(arm=(5, 8)))
    dip = replace_rows(raised, LEGS, make_pose(thigh=(rng.uniform(20, 90), 15), shin=-25))
    keyframes = choose_option(
        rng, [lowered, standing], [lowered, raised], [lowered, standing, dip, raised, dip, standing]
    )
    return Motion(animate_keyframes(rng, keyframes, (0.4, 1.6), 0.6))


def generate_other_exercise(rng):
    """Return a random periodic motion of the arms, a leg or the trunk, in a random posture."""
    posture = choose_option(
        rng,
        *[sample_standing_pose] * 4,
        *[sample_supine_pose] * 2,
        sample_sitting_pose,
        sample_bent_over_pose,
        sample_floor_posture,
        lambda rng: make_prone_support(rng, 20, 0, None),
    )
    start, parts = (
        posture(rng),
        choose_option(rng, "arms", "arms", "legs", "trunk", "arms legs", "arms trunk"),
    )
    is_upright, end = posture in (sample_standing_pose, sample_sitting_pose), start.copy()
    if start[TRUNK, 0] > 55 and posture is not sample_bent_over_pose:
        parts = "legs"
    if "arms" in parts:
        while True:
            start = replace_rows(
                start, ARMS, choose_option(rng, sample_arm_pose, sample_arm_position)(rng)
            )
            end = replace_rows(start, ARMS, sample_arm_position(rng))
            if rng.random() < 0.25:  # only the forearms move
                end[2:4] = start[2:4]
            if not (is_upright and resembles_arm_exercise(start, end)):
                break
        if posture is sample_supine_pose:
            start[ARMS, 0] += 90
            end[ARMS, 0] += 90
    if "legs" in parts and posture is sample_standing_pose:
        thigh = choose_option(
            rng, (rng.uniform(25, 90), 0), (-rng.uniform(0, 40), 0), (0, rng.uniform(20, 60))
        )
        shin = choose_option(rng, thigh, (-110, 0)) if thigh[0] < 0 else thigh
        end = replace_rows(end, LEFT_LEG, make_pose(thigh=thigh, shin=shin))
    elif "legs" in parts:
        kicks_back = start[TRUNK, 0] > 30 and start[6, 0] > -60 and rng.random() < 0.5
        flexion = rng.uniform(35, 100) * (-1 if kicks_back else 1)
        end[
            choose_option(rng, LEFT_LEG, LEGS) if posture is sample_supine_pose else LEFT_LEG, 0
        ] += flexion
        end[LEFT_LEG[1], 0] -= choose_option(rng, 0, flexion)
    if "trunk" in parts and posture is sample_supine_pose:  # the hips rise
        end[TRUNK, 0], end[6:8, 0], end[8:, 0] = -rng.uniform(108, 125), rng.uniform(100, 120), 5
    elif "trunk" in parts:
        row, axis, limit = choose_option(rng, (TRUNK, 0, 100), (TRUNK, 1, 45), (HEAD, 1, 80))
        end[row, axis] += rng.uniform(0.4, 1) * limit * (1 if is_upright else -0.6)
    one_arm = replace_rows(end, RIGHT_ARM, start)
    keyframes = choose_option(
        rng,
        [start, end],
        [start, end, start, mirror_pose(end)],
        [start, one_arm, start, choose_option(rng, one_arm, mirror_pose(one_arm))],
    )
    anchor = (
        HIPS if posture is not sample_standing_pose or "legs" in parts else Motion(start).anchor
    )
    return Motion(animate_keyframes(rng, keyframes, (0.3, 1.8), 0.6), anchor)
