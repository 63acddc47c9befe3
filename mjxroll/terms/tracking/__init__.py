"""Motion tracking: a command that plays clips, and the terms that compare the robot with it."""

from mjxroll.terms.tracking.commands import after_first_episode, motion
from mjxroll.terms.tracking.endings import (
    motion_body_error,
    motion_end,
    motion_finished,
    motion_height_off,
    motion_tilt_off,
)
from mjxroll.terms.tracking.observations import (
    motion_anchor_pos,
    motion_anchor_rotation,
    motion_anchor_velocity,
    motion_body_offsets,
    motion_joint_pos,
    motion_joint_vel,
    motion_progress,
)
from mjxroll.terms.tracking.overlays import draw_motion
from mjxroll.terms.tracking.rewards import (
    track_anchor_pos,
    track_anchor_rotation,
    track_body_angvel,
    track_body_linvel,
    track_body_pos,
    track_body_rotation,
    track_joint_pos,
)

__all__ = [
    "after_first_episode",
    "draw_motion",
    "motion",
    "motion_anchor_pos",
    "motion_anchor_rotation",
    "motion_anchor_velocity",
    "motion_body_error",
    "motion_body_offsets",
    "motion_end",
    "motion_finished",
    "motion_height_off",
    "motion_joint_pos",
    "motion_joint_vel",
    "motion_progress",
    "motion_tilt_off",
    "track_anchor_pos",
    "track_anchor_rotation",
    "track_body_angvel",
    "track_body_linvel",
    "track_body_pos",
    "track_body_rotation",
    "track_joint_pos",
]
