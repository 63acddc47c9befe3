"""Ctrl-C and the end of a process. Each signal goes to a child, and a time limit means a hang."""

import contextlib
import signal
import subprocess
import sys
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import speed_ups
from toys import KEY, SLIDER, assert_same, at_step, counter_task, step_number

import mjxroll as mr
from mjxroll.data import rollout_loop

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")

# A shell starts its background jobs with SIGINT ignored, and their children inherit that.
HEAR_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
PRELUDE = f"""{HEAR_CTRL_C}
import jax, numpy as np, mjxroll as mr
key, SLIDER = jax.random.key(0), {SLIDER!r}
"""
HANG_SECONDS = 240


@contextlib.contextmanager
def child(script, *arguments, prelude=PRELUDE):
    command = [sys.executable, "-uc", prelude + script, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        watchdog = threading.Timer(HANG_SECONDS, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def interrupt_after(process, line, seconds):
    assert process.stdout.readline().strip() == line, process.stderr.read()
    time.sleep(seconds)
    process.send_signal(signal.SIGINT)


LOOPS = """
env = mr.Env(mr.Task(SLIDER, dt=1.0), "native")
state, gym, action = env.reset(key), mr.GymEnv(env), np.zeros(1, np.float32)
gym.reset(seed=0)

def interrupted(step):
    step()
    for _ in range(10):
        try:
            print("stepping")
            while True:
                step()
        except KeyboardInterrupt:
            pass

interrupted(lambda: env.step(state, action))
interrupted(lambda: gym.step(action))
own = jax.jit(lambda state: env.step(state, action))
interrupted(lambda: own(state))
signal.signal(signal.SIGINT, signal.default_int_handler)  # after tracing, as another library may
interrupted(lambda: own(state))

def announce(obs, key):  # the cart is pushed, so it passes this speed once
    is_under_way = (obs["policy"][1] > 300) & (obs["policy"][1] < 400)
    jax.lax.cond(is_under_way, lambda: jax.debug.print("rolling"), lambda: None)
    return np.ones(1)

slow = mr.Env(mr.Task(SLIDER.replace("0.01", "0.009"), dt=90.0), "native")
mr.rollout(slow, slow.reset(key), announce, key, 1_000_000)
"""


def test_ctrl_c_is_a_keyboard_interrupt_in_a_step_loop_and_in_an_endless_rollout():
    with child(LOOPS) as process:
        for index in range(40):
            interrupt_after(process, "stepping", 0.003 + index * 1e-4)
        interrupt_after(process, "rolling", 0.3)
        errors = process.communicate()[1]
    assert errors.splitlines()[-1] == "KeyboardInterrupt" and "Error" not in errors
    assert process.returncode in (-signal.SIGINT, 130)


def test_running_an_env_leaves_the_signal_handler_alone():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        env = mr.Env(counter_task())
        state = env.step(env.reset(KEY, 2), np.zeros((2, 1)))
        mr.rollout(env, state, mr.random_policy(env), KEY, 2)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)


COMMAND = """
import sys, jax._src.compiler as compiler
from mjxroll import cli

def announcing(*args, compile=compiler.backend_compile_and_load, **options):
    if "advance" not in str(args[1].operation.attributes["sym_name"]):
        return compile(*args, **options)
    print("compiling")
    program = compile(*args, **options)
    print("running")
    return program

compiler.backend_compile_and_load = announcing
sys.argv[1:] = ["rollout", "cartpole", "--num-envs=20000", "--steps=50", "--set=dt=50"]
cli.main()
"""


@pytest.mark.parametrize("moment", ["compiling", "running"])
def test_the_command_exits_with_130_and_one_line(moment, monkeypatch):
    if moment == "compiling":
        monkeypatch.setenv(speed_ups.PROGRAMS, "")
    with child(COMMAND) as process:
        if moment == "running":
            process.stdout.readline()
        interrupt_after(process, moment, 0.05)
        errors = process.communicate()[1]
    assert (process.returncode, errors) == (130, "Compiling for native...\nInterrupted.\n")


def test_the_command_does_so_while_it_is_still_importing(tmp_path):
    # Short sleeps, since a signal that comes just before a sleep is handled only after it.
    endless = "import time\nprint('importing')\nwhile True: time.sleep(0.01)"
    (tmp_path / "jax.py").write_text(endless)
    start = f"import os, sys; os.chdir({str(tmp_path)!r})\n"
    start += "os.execl(sys.executable, sys.executable, '-um', 'mjxroll', 'list')"
    with child(start, prelude=HEAR_CTRL_C) as process:
        interrupt_after(process, "importing", 0)
        errors = process.communicate()[1]
    assert (process.returncode, errors) == (130, "Interrupted.\n")


IN_FLIGHT = """
import atexit, sys, quick_warp
quick_warp.prepare()
atexit.register(print, "other handlers ran")
env = mr.Env(mr.Task(SLIDER, backend_options={"warp": {"constraint": False}}), "warp")
state = env.reset(key, 256)  # enough that JAX runs it in the background
steps = int(sys.argv[1])
step = lambda _, state: env.step(state, np.zeros((256, 1)))
last = jax.jit(lambda state: jax.lax.fori_loop(0, steps, step, state))(state)
assert not last.reward.is_ready()
log = open(sys.argv[2], "w")
log.write("unflushed")
if steps > 1000:
    print("waiting")
    jax.block_until_ready(last)
"""


@pytest.mark.warp
@pytest.mark.parametrize("steps", [50, 10**9])
def test_a_script_on_warp_ends_with_work_in_flight(steps, tmp_path):
    pytest.importorskip("warp")
    with child(IN_FLIGHT, str(steps), str(tmp_path / "log")) as process:
        if steps > 1000:
            interrupt_after(process, "waiting", 0.3)
        output, errors = process.communicate()
    assert process.returncode == (130 if steps > 1000 else 0), errors
    assert output == "other handlers ran\n" and (tmp_path / "log").read_text() == "unflushed"


@pytest.mark.parametrize(("envs", "chunk"), [(3, ()), (3, (2,)), (None, ())])
def test_a_rollout_in_pieces_equals_one_in_a_single_scan(envs, chunk, monkeypatch):
    task = counter_task(7, terminations={"early": at_step(5.0)}, recorders={"at": step_number()})
    env = mr.Env(task)
    state = env.reset(KEY, envs)

    def policy(obs, key, carry):
        return jax.random.normal(key, (*carry.shape, *chunk, 1)), {"carry": carry}, carry + 1

    def run(state):
        return mr.rollout(env, state, policy, KEY, 150, initial_carry=jnp.ones(()))

    monkeypatch.setattr(rollout_loop, "_SECONDS_PER_SEGMENT", 0.002)
    assert_same(run(state), jax.jit(run)(state))
