import json
from base64 import b64decode
from html.parser import HTMLParser

import pandas as pd
import pytest

import reshuffle as rs

PROBLEM = rs.Quadratic([[[1.0]], [[2.0]], [[3.0]]], [[1.0], [-1.0], [4.0]])
HOSTILE = "=<script>$x^$</script>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def found():
    orders = {HOSTILE: "reshuffle", "_fixed": "incremental"}
    return rs.compare(PROBLEM, orders, [0.05, 9.0], seeds=[5, 17], epochs=12)


@pytest.fixture(scope="module")
def folder(found, tmp_path_factory):
    found.save(folder := tmp_path_factory.mktemp("saved") / "new" / "folder")
    return folder


def test_the_folder_has_the_rows_the_ranking_and_the_figure_in_three_formats(found, folder):
    rows = pd.read_csv(folder / "runs.csv")
    assert rows.value.tolist() == pytest.approx([row["value"] for row in found])
    assert set(rows.order) == {f"'{HOSTILE}", "_fixed"}  # no formula for a spreadsheet
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["ranking"] == [standing._asdict() for standing in found.ranking]
    for suffix, mark in {"png": b"PNG", "pdf": b"%PDF", "svg": b"<svg"}.items():
        assert mark in (folder / f"figure.{suffix}").read_bytes()[:400]


def test_the_report_stands_alone_and_labels_stay_text(found, folder):
    page = Page(folder / "report.html")
    assert "script" not in page.tags and "//" not in page.text and "url(" not in page.text
    assert len(page.links) == 3
    for link in page.links:
        kind, image = link.split(",")
        assert kind == "data:image/svg+xml;base64" and b"<script" not in b64decode(image)
    best = found.ranking[0]
    for text in (HOSTILE, f"{best.error:.2e}", "diverged", "5, 17", rs.__version__, "epochs=12"):
        assert text in page.text


def test_the_figure_shows_each_entry_against_epochs_and_seconds(found):
    by_epochs, by_seconds, _ = found.plot().axes
    assert (by_epochs.get_xlabel(), by_seconds.get_xlabel()) == ("epochs", "seconds")
    legend = [text.get_text() for text in by_epochs.get_legend().get_texts()]
    assert "fixed, step 0.05" in legend and "fixed, step 9 (diverged)" in legend
    ends = sorted(line.get_ydata()[-1] for line in by_seconds.lines[:2])
    assert ends == [standing.error for standing in found.ranking[:2]]
    with pytest.raises(ValueError, match=r"choose from \.png"):
        found.plot("figure.txt")


def test_many_entries_take_several_rows_with_one_scale():
    panels = (
        rs.compare(PROBLEM, schedules=[0.1, 0.01], methods="svrg", seeds=1, epochs=3).plot().axes
    )
    assert [len(axes.lines) for axes in panels] == [4] * 4
    assert len({axes.get_ylim() for axes in panels}) == 1


def test_a_figure_is_drawn_even_if_nothing_finished(tmp_path):
    rs.compare(PROBLEM, "once", 9.0, seeds=1).plot(tmp_path / "figure.png")
    assert (tmp_path / "figure.png").stat().st_size


def test_only_the_same_comparison_is_replaced_unasked(tmp_path, undrawn):
    first, again, other = (rs.compare(PROBLEM, "once", step, "smg", 1) for step in (0.1, 0.1, 0.2))
    first.save(tmp_path)
    again.save(tmp_path)
    before = (tmp_path / "runs.csv").read_bytes()
    with pytest.raises(ValueError, match="holds other results"):
        other.save(tmp_path)
    assert (tmp_path / "runs.csv").read_bytes() == before
    other.save(tmp_path, overwrite=True)
    assert (tmp_path / "runs.csv").read_bytes() != before


def test_an_order_keeps_its_colour_ticks_can_be_read_and_legends_cover_nothing():
    colours = set()
    for orders, epochs in (["once", "reshuffle"], 5), (["reshuffle"], [30, 31]):
        figure = rs.compare(PROBLEM, orders, 0.001, seeds=2, epochs=epochs).plot()
        figure.draw_without_rendering()
        for axes in figure.axes:
            assert (
                not axes.get_legend()
                .get_window_extent()
                .overlaps(axes.get_tightbbox(None, bbox_extra_artists=[]))
            )
            for axis in axes.xaxis, axes.yaxis:
                low, high = axis.get_view_interval()
                labels = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=True)
                assert len({text.get_text() for at, text in labels if low <= at <= high}) >= 3
        lines = figure.axes[0].lines
        colours |= {line.get_color() for line in lines if line.get_label().startswith("reshuffle")}
    assert len(colours) == 1
