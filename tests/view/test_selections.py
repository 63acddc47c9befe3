"""Reading and setting the model fields of some elements."""

import numpy as np
import pytest
from toys import KEY, box

import mjxroll as mr


def test_a_free_joint_takes_fields_with_columns_and_by_their_whole_names():
    @mr.term(when="startup")
    def edit(s):
        return s.joints("root").set(dof_solref=[0.05, 0.5], dampingpoly=[1.0, 2.0], solref=[0.1, 2])

    model = mr.Env(mr.Task(box(), events={"edit": edit()})).reset(KEY).model
    np.testing.assert_allclose(model["dof_solref"], [[0.05, 0.5]] * 6)
    np.testing.assert_allclose(model["dof_dampingpoly"], [[1, 2]] * 6)
    np.testing.assert_allclose(model["jnt_solref"], [[0.1, 2]])


def test_the_nominal_value_of_a_state_field_points_to_the_default():
    @mr.term
    def start(s):
        return s.joints("root").nominal("qpos")

    with pytest.raises(mr.InputError, match=r"qpos is not a model field.*default_qpos"):
        mr.Env(mr.Task(box(), observations={"policy": {"start": start()}}))
