"""The quick tier, `-m "not slow"`: these files, without their tests of `mjx` and `warp`.

It is a list so that it stays under two minutes as the suite grows.
"""

QUICK_FILES = {
    "adapters": "onnx",
    "cli": "render_cli",
    "controller": "controller_parts",
    "data": "buffer_file buffer_input foreign_env recording returns trajectory",
    "env": "divergence limits setup",
    "learn": "sac_target",
    "ops": "rng",
    "physics": "mjx_support mujoco_delays",
    "project": "imports kept_files public_surface",
    "render": "render",
    "scene": "flexes model_source models scene scene_actuators urdf_links",
    "support": "damaged_files",
    "symmetry": "model_mirror",
    "task": "bad_input task_limits",
    "taskfile": "task_file",
    "terms": "docstrings episode_results per_env_fields",
    "training": "run_tasks",
    "view": "selections",
    "viewer": "server",
}
