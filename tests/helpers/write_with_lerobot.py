"""Has LeRobot itself write a tiny dataset: `python write_with_lerobot.py FOLDER`.

It needs a Python with LeRobot, and not mjxroll. LeRobot 0.7.1 wrote `tests/data/by_lerobot/v3.0`
this way, and LeRobot 0.3.3 wrote `v2.1`, which has no depth, rewards or endings.

Every value follows from the frame's number in the dataset. Only the second episode terminates.
"""

import sys

import numpy as np

LENGTHS, FPS, SIZE = (3, 5, 2), 20, (64, 96)


def colour(number):
    return 25 * number, 100, 240 - 25 * number


def metres(number):
    return 0.5 + 0.1 * number


def write(root):
    from lerobot.datasets import lerobot_dataset

    is_old = not hasattr(lerobot_dataset.LeRobotDataset, "finalize")
    axes = ["height", "width", "channels"]
    depth = {"shape": (*SIZE, 1), "names": axes, "info": {"is_depth_map": True}}
    features = {
        "observation.state": {"dtype": "float32", "shape": (2,), "names": ["first", "second"]},
        "observation.grid": {"dtype": "float32", "shape": (2, 3), "names": None},
        "action": {"dtype": "float32", "shape": (2,), "names": {"motors": ["y.pos", "x.pos"]}},
        "observation.images.front": {"dtype": "video", "shape": (*SIZE, 3), "names": axes},
        "observation.images.top": {"dtype": "image", "shape": (3, *SIZE), "names": axes[::-1]},
    }
    if not is_old:
        features["next.reward"] = {"dtype": "float32", "shape": (1,), "names": None}
        features["next.done"] = {"dtype": "bool", "shape": (1,), "names": None}
        features["observation.images.front_depth"] = {"dtype": "video", **depth}
        features["observation.images.top_depth"] = {
            "dtype": "image",
            **depth,
            "info": {**depth["info"]},
        }
    data = lerobot_dataset.LeRobotDataset.create("local/tiny", FPS, features=features, root=root)
    for numbers in np.split(np.arange(sum(LENGTHS)), np.cumsum(LENGTHS)[:-1]):
        for number in numbers:
            picture = np.full((*SIZE, 3), colour(number), np.uint8)
            values = {
                "observation.state": np.float32([number, -number]),
                "observation.grid": np.float32(number + np.arange(6).reshape(2, 3)),
                "action": np.float32([number, 0.5]),
                "observation.images.front": picture,
                "observation.images.top": picture.transpose(2, 0, 1).copy(),
                "next.reward": np.float32([2 * number]),
                "next.done": np.array([number == 7]),
                "observation.images.front_depth": np.full((*SIZE, 1), metres(number), np.float32),
                "observation.images.top_depth": np.full((*SIZE, 1), 500 + 100 * number, np.uint16),
            }
            frame = {key: values[key] for key in features}
            if is_old:
                data.add_frame(frame, task="Count.")
            else:
                data.add_frame(frame | {"task": "Count."})
        data.save_episode()
    if not is_old:
        data.finalize()


if __name__ == "__main__":
    write(sys.argv[1])
