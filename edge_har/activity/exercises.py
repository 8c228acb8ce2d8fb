"""Properties of the exercises of the bundled `workout` model, by label."""

EXERCISE_JOINTS = {
    "BodyWeightSquats": ("knee", "hip"),
    "HandstandPushups": ("elbow", "shoulder"),
    "JumpRope": ("knee",),
    "JumpingJack": ("shoulder", "hip"),
    "Lunges": ("knee", "hip"),
    "PullUps": ("elbow", "shoulder"),
    "PushUps": ("elbow", "shoulder", "hip"),
    "TrampolineJumping": ("knee", "hip"),
    "WallPushups": ("elbow", "shoulder"),
    "SitUps": ("hip",),
    "BicepCurls": ("elbow", "shoulder"),
    "LateralRaises": ("shoulder", "elbow"),
    "HighKnees": ("hip", "knee"),
    "Plank": ("hip", "knee"),
}
"""The joints on which form is measured, the primary joint first."""
STATIC_EXERCISES = frozenset({"Plank"})
"""Isometric exercises, whose bouts have a duration and no repetitions."""
