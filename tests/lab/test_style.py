import numpy as np
import pytest
from scipy import stats

import reshuffle as rs
from reshuffle.lab import style


def test_the_interval_is_students(rng):
    runs = rng.normal(size=(5, 3))
    mean, low, high = style.interval(runs)
    expected = stats.t.interval(0.95, 4, runs.mean(axis=0), stats.sem(runs))
    np.testing.assert_allclose([low, high], expected)
    np.testing.assert_allclose(mean, runs.mean(axis=0))


def test_series_differ_without_colour():
    assert len({(style.look(k)["marker"], style.look(k)["linestyle"]) for k in range(24)}) == 24


@pytest.mark.parametrize(
    ("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")]
)
def test_a_figure_is_labelled_and_saved_with_its_text_left_alone(tmp_path, suffix, start):
    canvas, (axes,) = style.figure()
    style.curve(axes, [1, 2], [[1.0, 1e-3], [2.0, 1.0]], r"$\nonsense$")
    style.bound(axes, [1, 2], [9.0, 8.0], "bound")
    style.finish(axes, "epoch", "error", r"$\nonsense$")
    style.save(canvas, tmp_path / f"figure.{suffix}")
    assert (tmp_path / f"figure.{suffix}").read_bytes().startswith(start)
    assert (axes.get_xscale(), axes.get_yscale(), axes.get_xlabel()) == ("log", "log", "epoch")
    assert axes.collections[0].get_paths()[0].vertices[:, 1].min() == 1e-3


@pytest.mark.parametrize(
    "draw",
    [
        lambda: style.figure()[0],
        lambda: rs.path(rs.Linear([[0.0], [1.0]], [1.0, 3.0]), 3).plot(),
        lambda: rs.audit([np.arange(64.0)]).plot(),
    ],
    ids=["lab", "path", "audit"],
)
def test_a_pdf_has_no_type_3_fonts_whoever_saves_it(tmp_path, draw):
    draw().savefig(tmp_path / "figure.pdf")
    written = (tmp_path / "figure.pdf").read_bytes()
    assert b"/FontFile2" in written and b"/Type3" not in written
