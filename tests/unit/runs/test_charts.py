import pytest

from htsr_npu.runs.charts import MAX_POINTS, Curve, chart


@pytest.mark.parametrize("steps", [152, 200, 298, 500])
def test_noise_that_stays_the_same_is_drawn_the_same_from_end_to_end(steps):
    zigzag = Curve("run", "blue", range(steps), [step % 2 for step in range(steps)])
    points = chart("Reward", [zigzag], steps).lines[0].points.split()
    assert len(points) <= MAX_POINTS
    assert len({point.split(",")[1] for point in points}) == 1
