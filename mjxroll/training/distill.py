"""Distillation: a student policy acts, and learns the actions that a teacher would have taken.

It uses only public names, so it also shows how to write a learner of your own.
"""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mjxroll.data.rollout import rollout
from mjxroll.env.env import Env
from mjxroll.learn.learner import Learner, LearnerState
from mjxroll.learn.policy import Policy
from mjxroll.learn.settings import setting
from mjxroll.support.errors import InputError
from mjxroll.training.run import load_policy
from mjxroll.trajectory import Trajectory


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DistillState(LearnerState):
    """The student, as `policy`, and everything else that distillation carries between updates.

    Attributes:
        env_state: The state of the training envs.
        policy: The student.
        teacher: The policy that labels. It is read from its run again when training resumes.
        updates: The number of updates so far.
    """

    teacher: Policy = dataclasses.field(metadata={"learned": False})
    # The student's memory and the teacher's.
    _carries: tuple[jax.Array, jax.Array] = dataclasses.field(metadata={"per_env": True})
    _moments: Any
    _key: jax.Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Distill(Learner):
    """Distils a teacher's run into a student that may see other observations (DAgger).

    The student takes its most likely action, and maximises the likelihood of the teacher's.

    Attributes:
        teacher: The teacher's run. The task must have the observation group that it was trained on.
        policy_group: The observation group that the student sees.
        rollout_steps: The number of steps that each env takes in one update. A recurrent student's
            gradient goes back at most this far.
        epochs, minibatches: The number of passes over each batch, and of gradient steps in each
            pass. A minibatch holds whole sequences.
        learning_rate: Adam's step size, which falls linearly to 0 over the budget.
        max_grad_norm: The gradient is clipped to this global norm.
        network, hidden, activation, layer_norm, memory_size, conv_channels, symmetric: The
            student's, as in `PPO`.
        steps, num_envs, stagger: As in `Learner`.
    """

    teacher: Path | None = None
    policy_group: str = "policy"
    steps: int = setting(500_000, 1)
    num_envs: int = setting(128, 1)
    rollout_steps: int = setting(24, 1)
    epochs: int = setting(2, 1)
    minibatches: int = setting(8, 1)
    learning_rate: float = setting(3e-3, strict=True)
    max_grad_norm: float = setting(1.0, strict=True)
    network: str | Mapping[str, Any] | Callable[..., Any] = "mlp"
    hidden: tuple[int, ...] = setting((128, 128), 1)
    activation: Literal["tanh", "relu", "elu", "silu"] = "tanh"
    layer_norm: bool = False
    memory_size: int = setting(128, 1)
    conv_channels: tuple[int, ...] = setting((16, 32, 32), 1)
    symmetric: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_envs % self.minibatches:
            raise InputError(
                f"train.distill.minibatches is {self.minibatches}, which does not divide num_envs "
                f"= {self.num_envs}. Use one that does."
            )

    @property
    def steps_per_update(self) -> int:
        """The number of control steps in one update: `num_envs * rollout_steps`."""
        return self.num_envs * self.rollout_steps

    def init(self, env: Env, key: jax.Array) -> DistillState:
        """Returns the initial state, with the teacher, a new student and `num_envs` envs."""
        if self.teacher is None:
            raise InputError(
                "Distillation needs a teacher. Give its run: --teacher RUN (teacher=)."
            )
        try:
            teacher = load_policy(self.teacher, trust_code=True)
            teacher.check(env)
        except InputError as error:
            raise InputError(f"train.distill.teacher: {error}") from None
        key, env_key, student_key = jax.random.split(key, 3)
        student = Policy.create(
            env,
            student_key,
            group=self.policy_group,
            network=self.network,
            hidden=self.hidden,
            activation=self.activation,
            layer_norm=self.layer_norm,
            memory_size=self.memory_size,
            conv_channels=self.conv_channels,
            symmetric=self.symmetric,
            clip_actions=bool(np.isfinite(teacher.bounds)[:, env.action_bins == 0].any()),
        )
        own, theirs = (jnp.tile(x.initial_carry, (self.num_envs, 1)) for x in (student, teacher))
        return DistillState(
            policy=student,
            teacher=teacher,
            env_state=self.reset_envs(env, env_key),
            _carries=(own, theirs),
            _moments=self._optimizer.init(student.params),
            _key=key,
        )

    def update(self, env: Env, state: DistillState) -> tuple[DistillState, dict[str, jax.Array]]:
        """Rolls out the student, and fits it to the teacher's labels. Also returns the metrics."""
        key, subkey = jax.random.split(state._key)
        act = jax.tree_util.Partial(_act_and_label, state.policy, state.teacher)
        initial = state.policy.initial_carry, state.teacher.initial_carry
        memory: dict[str, Any] = {"carry": state._carries, "initial_carry": initial}
        envs, traj, carries = rollout(
            env, state.env_state, act, subkey, self.rollout_steps, **memory
        )
        student = state.policy.update_normalizer(traj.obs, traj.valid)
        rate = self.learning_rate * jnp.maximum(1 - state.updates / float(self.total_updates), 0)

        def gradient_step(now: Any, index: jax.Array) -> tuple[Any, jax.Array]:
            # Every n-th env, so that each device has its share of each minibatch.
            part, carry = jax.tree.map(
                lambda x: x.reshape(len(x) // self.minibatches, self.minibatches, *x.shape[1:])[
                    :, index % self.minibatches
                ],
                (traj, state._carries[0]),
            )
            loss, grads = jax.value_and_grad(_loss)(now[0], student, part, carry)
            direction, moments = self._optimizer.update(grads, now[1])
            params = optax.apply_updates(now[0], optax.tree.scale(-rate, direction))
            finite = jnp.isfinite(optax.tree.norm(grads))
            return optax.tree.where(finite, (params, moments), now), loss

        count = jnp.arange(self.epochs * self.minibatches)
        (params, moments), loss = jax.lax.scan(
            gradient_step, (student.params, state._moments), count
        )
        error = jnp.abs(traj.action - traj.extras["teacher_action"]).mean(-1)
        metrics = self.episode_stats(env, state.env_state, envs, traj) | {
            "learner/loss": loss.mean(),
            "learner/action_error": _mean(error, traj.valid),
            "learner/learning_rate": rate,
        }
        changes = {"env_state": envs, "_carries": carries, "_moments": moments, "_key": key}
        policy = student.replace(params=params)
        return state.replace(policy=policy, updates=state.updates + 1, **changes), metrics

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        """Clipping and Adam, without the learning rate."""
        return optax.flatten(
            optax.chain(optax.clip_by_global_norm(self.max_grad_norm), optax.scale_by_adam())
        )


def _act_and_label(
    student: Policy, teacher: Policy, obs: Any, key: jax.Array, carries: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, dict[str, jax.Array], tuple[jax.Array, jax.Array]]:
    action, _, own = student(obs, key, carries[0])
    label, _, theirs = teacher(obs, key, carries[1])
    return action, {"teacher_action": label}, (own, theirs)


def _loss(params: Any, student: Policy, traj: Trajectory, carry: jax.Array) -> jax.Array:
    distribution = student.replace(params=params).unroll(traj, carry)
    label = jnp.where(traj.valid[..., None], student.to_sample(traj.extras["teacher_action"]), 0)
    return -_mean(distribution.log_prob(label), traj.valid)


def _mean(values: jax.Array, valid: jax.Array) -> jax.Array:
    return jnp.where(valid, values, 0).sum() / jnp.maximum(valid.sum(), 1)
