"""The learning curve's panels of metrics."""

from mjxroll.training import plots


def panels(**columns):
    rows = [
        {"steps": step, "episodes": 4 * step, **{k: v[step] for k, v in columns.items()}}
        for step in range(3)
    ]
    below = plots.learning_curve(rows).axes[3:]
    return {axes.get_ylabel(): axes.get_lines()[-1].get_ydata().tolist() for axes in below}


def test_each_metric_has_a_panel_and_success_is_never_left_out():
    others = {f"metrics/m{i}": [None, i, 100 * i] for i in range(10)}
    found = panels(**others, **{"metrics/success": [None, 0.25, 1]})
    assert list(found) == ["success", *(f"m{i}" for i in range(8))]
    assert (found["success"], found["m3"]) == ([0.25, 1], [3, 300])


def test_a_termination_named_success_is_shown_as_a_rate():
    assert panels(**{"endings/success": [0, 1, 6]}) == {"success": [0.25, 0.75]}
