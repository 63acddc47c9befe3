"""Measures whether `play` holds real time, with a client connected.

    python benchmarks/play.py RUN_OR_TASK [--seconds 20] [--num-envs 4]

The client is a process that receives every message and draws nothing, as a browser on another
machine would look to the server. The CPU figure is that of the viewer's process alone.
"""

import argparse
import multiprocessing
import time

import msgspec
import viser
from websockets.sync.client import connect

WARM_UP_SECONDS = 3
# viser counts a client as connected once it has reported its camera.
CAMERA = {
    "type": "ViewerCameraMessage", "wxyz": (1, 0, 0, 0), "position": (0, 0, 3), "fov": 0.8,
    "near": 0.01, "far": 100, "image_height": 720, "image_width": 1280, "look_at": (0, 0, 0),
    "up_direction": (0, 0, 1),
}  # fmt: skip


def listen(url: str, received: multiprocessing.Array) -> None:
    protocols = [f"viser-v{viser.__version__}"]
    with connect(url.replace("http", "ws"), subprotocols=protocols, max_size=None) as socket:
        socket.send(msgspec.msgpack.encode(CAMERA))
        for message in socket:
            received[0] += 1
            received[1] += len(message)


def main() -> None:
    import mjxroll as mr  # here, so that the client's process does not load JAX

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--num-envs", type=int, default=4)
    options = parser.parse_args()

    began, context = time.perf_counter(), multiprocessing.get_context("spawn")
    with mr.play(options.source, num_envs=options.num_envs, port=0) as viewer:
        print(f"Ready after {time.perf_counter() - began:.1f} s")
        received, dt = context.Array("q", 2), viewer._session.env.dt
        client = context.Process(target=listen, args=(viewer.url, received), daemon=True)
        client.start()
        while client.is_alive() and not received[0]:
            time.sleep(0.1)
        time.sleep(WARM_UP_SECONDS)

        def counters() -> tuple[float, ...]:
            steps = int(viewer.state.total_steps[0])
            return time.perf_counter(), time.process_time(), steps, *received

        before = counters()
        time.sleep(options.seconds)
        wall, cpu, steps, updates, size = (b - a for a, b in zip(before, counters(), strict=True))
        client.terminate()
    print(
        f"{steps * dt / wall:.3f} times real time with {options.num_envs} envs, on "
        f"{cpu / wall:.2f} cores; {updates / wall:.0f} updates and {size / wall / 1e3:.0f} kB "
        "a second"
    )


if __name__ == "__main__":
    main()
