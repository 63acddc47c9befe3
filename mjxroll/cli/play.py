"""`mjxroll play`, which serves the live viewer until Ctrl-C."""

from typing import Annotated, Any

import typer

from mjxroll.cli import flags, own_policy
from mjxroll.cli.flags import option, refuse_unused
from mjxroll.cli.output import say
from mjxroll.cli.progress import working
from mjxroll.env.make import make
from mjxroll.render.browser.server import LOOPBACK, USUAL_PORT, check_installed


def play_command(
    source: Annotated[
        str,
        typer.Argument(
            metavar="TASK_OR_RUN",
            help=f"{flags.TASK_HELP} Or a run folder, whose newest checkpoint is followed. "
            f"{flags.CHECKPOINT_HELP} {flags.RUNS_CODE}",
        ),
    ],
    policy: Annotated[
        str | None,
        option(
            "POLICY",
            f"zero, random, or a run folder. Or {own_policy.HELP}",
            "--policy",
            show_default="the run's own, or zero for a task",
        ),
    ] = None,
    sample: flags.Sample = False,
    num_envs: Annotated[
        int, option("N", "The number of envs to simulate. The page shows one at a time.", min=1)
    ] = 4,
    port: Annotated[
        int | None,
        option(
            "N",
            "The port to listen on.",
            min=0,
            max=65535,
            show_default=f"the first free one from {USUAL_PORT}",
        ),
    ] = None,
    host: Annotated[
        str,
        option(
            "ADDRESS", "The address to listen on. The page has no password, so keep it private."
        ),
    ] = LOOPBACK,
    seed: flags.Seed = 0,
    backend: flags.BackendFlag = "auto",
    overrides: flags.OverridesFlag = None,
    trust_code: flags.TrustCode = False,
) -> None:
    """Run a policy in real time, and watch and steer it in a browser. Ctrl-C stops it."""
    from mjxroll.data.rollout import STAND_INS
    from mjxroll.training.run import Run
    from mjxroll.viewer.play import is_run, play

    check_installed()
    run = Run(source, trust_code=True) if is_run(source) else None
    chosen: Any = run if policy is None else policy
    if policy is not None and own_policy.is_reference(policy):
        chosen = own_policy.import_policy(policy)
    elif policy is not None and policy not in STAND_INS and is_run(policy):
        chosen = Run(policy, trust_code=trust_code)
    if not isinstance(chosen, Run):
        unused = {"--sample": sample, "--trust-code": trust_code}
        refuse_unused(unused, "is for a trained policy. Give a run, or --policy RUN.")
    overrides = overrides or []
    env = (
        run.env(backend, overrides=overrides) if run else make(source, backend, overrides=overrides)
    )
    with working(f"Compiling for {env.backend}...", 1):
        viewer = play(
            env,
            chosen,
            num_envs=num_envs,
            seed=seed,
            deterministic=not sample,
            host=host,
            port=port,
        )
    with viewer:
        say(f"Open {viewer.url} in a browser. Ctrl-C stops the viewer.")
        viewer.wait()
