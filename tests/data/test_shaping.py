"""Bins, cycles and wild cells, judged by least squares on the encoded rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.signal import lfilter

import reshuffle as rs
from reshuffle.data.encode.infer import Roles, infer
from reshuffle.data.read.source import Source
from reshuffle.errors import DataWarning
from reshuffle.model.model import Model


def dense(data):
    return data.X.toarray() if sparse.issparse(data.X) else data.X


def r2(data):
    X = np.column_stack([dense(data), np.ones(data.n)])
    return 1 - np.var(data.y - X @ np.linalg.lstsq(X, data.y)[0]) / np.var(data.y)


def first_column(x, y, **options):
    return rs.data.read({"x": x, "y": y}, **options).encoder.columns[0]


def test_bins_are_the_piecewise_linear_code_on_quantiles(rng):
    x = rng.lognormal(size=400)
    data = rs.data.read({"x": x, "flag": x > 1, "two": 1.0 * (x > 2), "y": x}, bins=8)
    edges = np.quantile(x, np.linspace(0, 1, 9), method="inverted_cdf")
    expected = np.clip((x[:, None] - edges[:-1]) / np.diff(edges), 0, 1)
    assert data.features == 1 + 8 + 2 + 1
    np.testing.assert_allclose(data.X[:, 1:9], expected)


def test_only_values_between_which_the_target_jumps_are_codes(rng):
    x, noise = rng.integers(40, size=800) / 4, rng.standard_normal(800)
    jumps = rng.standard_normal(40)[(4 * x).astype(int)]
    assert first_column(x, jumps + noise, bins=8).codes == np.unique(x).tolist()
    for y in noise, np.sin(x), np.exp(x), 1.0 * (x > 5):
        assert not first_column(x, y, bins=8).codes
    assert not first_column(np.tile(x[:40], 9), np.tile(noise[:40], 9), bins=8).codes  # copies


def test_codes_mean_the_same_alone_in_a_batch_and_when_saved(rng, tmp_path):
    x, effects = rng.integers(40, size=800), rng.standard_normal(40)
    model = rs.fit({"x": [None, *x[1:] / 10], "y": rng.normal(effects[x], 0.01)}, bins=8)
    model.save(tmp_path / "coded.model")
    new = [0.0, 0.3, 3.9, 0.35, 5.0, None]
    together = rs.load(tmp_path / "coded.model").predict({"x": new})
    np.testing.assert_allclose(together[:3], effects[[0, 3, 39]], atol=0.1)
    np.testing.assert_allclose([model.predict({"x": value})[0] for value in new], together)


def test_a_column_with_bins_is_fitted_as_a_curve_and_reported_once(rng):
    x, z = rng.uniform(-1, 1, (2, 500))
    model = rs.fit({"x": x, "z": z, "y": 9 * x**2 + z}, bins=16)
    assert model.report["held_out"]["r2"] > 0.999
    curved, straight = model.report["coefficients"]
    assert (curved["feature"], straight["feature"]) == ("x", "z")
    assert straight["value"] == pytest.approx(z.std(), rel=0.02)


@pytest.mark.parametrize("bins", [-1, 2.5, 1000])
def test_a_bad_number_of_bins_is_refused(bins):
    with pytest.raises(ValueError, match="bins"):
        first_column([1, 2, 3], [1.5, 2, 4], bins=bins)


def test_neither_the_order_of_the_rows_nor_the_size_of_the_batches_changes_a_bin(write, rng):
    def edges(x, size):
        source = Source(write("x,y\n" + "".join(f"{value},{value}\n" for value in x)))
        found = infer(source, source.batches(size), Roles(bins=4), lambda: source.batches(size))
        return found.encoder.columns[0].edges

    x = rng.normal(size=30_000)
    assert edges(x, 100_000) == edges(np.sort(x), 10**7)
    assert edges(x, 10**7)[1:-1] == pytest.approx([-0.674, 0, 0.674], abs=0.04)
    assert edges(x.round(), 10**7)[1:-1] == [-1, 0, 1]


def test_a_sample_of_rows_with_copies_is_the_same_in_any_order_and_from_blocks(rng):
    x = rng.lognormal(0, 1.5, 60_000).round(2)
    x[0] = 1e8
    table = pd.DataFrame({"x": x, "k": rng.integers(30, size=len(x)), "y": x > rng.random(len(x))})
    with rs.data.open(table.sort_values("x").to_dict("list"), bins=8, memory="1MB") as store:
        columns = [store.encoder.columns[0], rs.data.read(table, bins=8).encoder.columns[0]]
    assert columns[0].edges == columns[1].edges
    assert columns[0].scale == pytest.approx(columns[1].scale)


@pytest.mark.parametrize(("step", "rows"), [("D", 400), ("W", 110), ("h", 300)])
def test_a_drift_is_seldom_a_cycle(step, rows, rng):
    times = pd.date_range("2020-03", periods=rows, freq=step)
    walks = rng.normal(size=(50, rows)).cumsum(axis=1)
    assert sum(bool(first_column(times, walk).cycles) for walk in walks) <= 2


def test_a_season_is_no_drift_even_beside_one(rng):
    days = pd.date_range("2020-03", periods=1500)
    weather = 10 * np.cos(days.day_of_year / 58.1) + rng.normal(0, 3, 1500)
    assert first_column(days[:400], weather[:400]).cycles == ["year"]
    assert first_column(days, weather + rng.normal(0, 0.5, 1500).cumsum()).cycles == ["year"]


def test_under_a_year_of_weather_mostly_keeps_its_season(rng):
    days = pd.date_range("2021", periods=300)
    spells = lfilter([1], [1, -0.7], rng.normal(0, 2, (20, 300)))
    years = spells - 5 * np.cos(np.arange(300) / 58.1)
    assert sum("year" in first_column(days, weather).cycles for weather in years) >= 17


def test_a_drift_may_pass_for_a_season_among_rows_of_the_same_time(rng):
    days = pd.date_range("2021", periods=365)
    table = {"day": days, "y": np.cos(np.arange(365) / 58.1) + rng.normal(0, 0.1, 365).cumsum()}
    assert "year" in rs.fit(table, time=False).encoder.columns[0].cycles


def test_a_target_that_steps_from_month_to_month_gets_steps(rng):
    days = pd.date_range("2020", periods=1200)
    y = rng.normal(size=12)[days.month - 1] + rng.normal(0, 0.05, 1200)
    assert r2(rs.data.read({"day": days, "y": y})) > 0.99


HOURS = pd.date_range("2021-02", periods=24 * 80, freq="h", tz="America/New_York")
CLOCK = HOURS.tz_localize(None)


@pytest.mark.parametrize(
    "columns",
    [
        pytest.param({"t": HOURS}, id="summer time"),
        pytest.param({"date": CLOCK.date, "time": CLOCK.time}, id="date and time"),
        pytest.param({"date": CLOCK.date, "hr": CLOCK.hour}, id="date and hour"),
        pytest.param({"created_at": CLOCK.astype("M8[s]").astype(int)}, id="Unix seconds"),
        pytest.param({"ts": CLOCK.astype("M8[ms]").astype(int)}, id="Unix milliseconds"),
        pytest.param({"t": CLOCK.strftime("%Y%m%d%H").astype(int)}, id="digits"),
        pytest.param({"t": CLOCK.strftime("%a %b %d %H:%M:%S +0000 %Y")}, id="ctime"),
        pytest.param({"t": [f"{t.year}年{t.month}月{t.day}日 {t:%H:%M}" for t in CLOCK]}, id="Han"),
    ],
)
def test_the_rush_hours_are_learnt_however_the_time_is_written(columns, rng, tmp_path):
    table = pd.DataFrame(columns).assign(y=rng.normal(5 * HOURS.hour.isin([8, 17]), 0.1))
    report = rs.fit(table, out=tmp_path / "m").report
    assert report["held_out_by"] == table.columns[0]
    assert report["held_out"]["r2"] > 0.98
    model = rs.load(tmp_path / "m")
    alone = [model.predict(record)[0] for record in table[-24:].to_dict("records")]
    assert alone == pytest.approx(model.predict(table[-24:]))
    assert alone == pytest.approx(table.y[-24:].to_numpy(), abs=0.5)


def test_a_column_of_months_is_a_plain_number_unless_the_target_follows_it(rng):
    month, noise = rng.integers(1, 13, 300), rng.normal(size=300)
    for y, codes in (noise + month, []), (noise + 4 * (month % 2), [*range(1, 13)]):
        assert rs.data.read({"Monat": month, "y": y}).encoder.columns[0].codes == codes


@pytest.mark.parametrize("options", [{"loss": "poisson"}, {"text": "note"}], ids=["counts", "text"])
def test_blocks_are_shaped_as_rows_in_memory_are_after_another_pass(options, rng):
    days, x = pd.date_range("2020", periods=300), [1e7, *rng.normal(size=299)]
    y = rng.poisson(30 + 40 * (days.day_of_week > 4))
    table = {"day": days, "x": x, "note": rng.choice(["so good", "so bad"], 300), "y": y}
    with rs.data.open(table, memory="1MB", bins=4, **options) as store:
        day, number, _ = store.encoder.columns
    assert day.cycles == ["weekday"]
    assert number.scale < 2
    assert number.edges == rs.data.read(table, bins=4, **options).encoder.columns[1].edges


@pytest.mark.parametrize("memory", [None, "1MB"])
def test_a_cycle_of_the_held_out_rows_alone_shapes_the_model_but_not_its_score(memory, rng):
    days = pd.date_range("2020", periods=500)
    y = rng.normal(size=500) + 9 * (days.day_of_week == 0) * (np.arange(500) >= 400)
    model = rs.fit({"day": days, "y": y}, alpha=1e-6, memory=memory)
    assert model.encoder.columns[0].cycles == ["weekday"]
    line = np.polyval(np.polyfit(np.arange(400), y[:400], 1), np.arange(400, 500))
    expected = np.sqrt(np.mean((line - y[400:]) ** 2))
    assert model.report["held_out"]["rmse"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.filterwarnings("ignore::reshuffle.errors.DataWarning")
def test_a_held_out_target_does_not_excuse_its_own_wild_cell(rng):
    x = rng.uniform(10, 20, 200)
    y = x + rng.normal(0, 0.1, 200)
    x[-1] *= 4
    model = rs.fit({"when": np.arange(200), "x": x, "y": y}, time="when", alpha=1e-6)
    assert model.predict({"when": 0, "x": 12}) == pytest.approx(12, abs=0.3)
    assert model.report["held_out"]["rmse"] == pytest.approx((x[-1] - y[-1]) / 40**0.5, rel=0.02)


@pytest.mark.parametrize(
    ("step", "rows", "effect", "cycles"),
    [
        ("h", 2000, lambda t: t.hour == 8, ["hour"]),
        ("D", 200, lambda t: t.day_of_week == 0, ["weekday"]),
        ("W", 300, lambda t: np.cos(t.day_of_year / 58.1), ["year"]),
        ("MS", 96, lambda t: t.month == 12, ["year", "season"]),
        (
            "h",
            2000,
            lambda t: (t.hour > 7) ^ (t.day_of_week > 4),
            ["hour", "weekday", "hour of the week"],
        ),
        ("h", 2000, lambda t: np.arange(len(t)) / 500, []),
        ("D", 2000, lambda t: np.arange(len(t)) / 500, []),
        ("D", 30, lambda t: np.arange(len(t)) / 5, []),
    ],
)
def test_a_date_gets_just_the_cycles_that_the_target_follows(step, rows, effect, cycles, rng):
    time = pd.date_range("2019", periods=rows, freq=step)
    signal = np.asarray(effect(time), float)
    data = rs.data.read({"time": time, "y": signal + rng.normal(size=rows) * signal.std() / 4})
    assert data.encoder.columns[0].cycles == cycles
    assert r2(data) > 0.9


def test_a_faint_cycle_is_found_behind_a_strong_column(rng):
    day = pd.date_range("2020", periods=300)
    x, noise = rng.normal(size=(2, 300))
    model = rs.fit({"day": day, "x": x, "y": 20 * x + 3 * (day.day_of_week == 6) + noise})
    effects = {item.feature: item.value for item in model.coefficients()}
    assert effects["day on Sunday"] - effects["day on Monday"] == pytest.approx(3, abs=0.5)


@pytest.mark.parametrize("spelling", ["%H:%M", "%H:%M:%S", "%I:%M %p"])
def test_a_time_of_day_is_a_cycle(spelling, rng):
    time = pd.to_datetime(rng.integers(0, 1440, 600), unit="m")
    y = np.cos(2 * np.pi * (time.hour + time.minute / 60) / 24)
    assert r2(rs.data.read({"time": time.strftime(spelling), "y": y})) > 0.999


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["2h 50m", "19h", "45m", "1d 2h", "1h30"], [10_200, 68_400, 2700, 93_600, 5400]),
        (["1 hr 5 mins", "2 hours, 3 minutes", "90 sec"], [3900, 7380, 90]),
        (["59:30", "1:02:10", "18:05"], [3570, 3730, 1085]),
        (["09:30", "17:45:30", "0:05"], [34_200, 63_930, 300]),
    ],
)
def test_durations_and_times_of_day_are_seconds(cells, seconds):
    assert rs.data.columns({"x": cells})["x"].tolist() == seconds


@pytest.mark.parametrize("rows", [30, 1000, 40_000])
@pytest.mark.parametrize("classes", [False, True])
def test_wild_cells_do_not_erase_their_column(rows, classes, rng):
    x = rng.normal(50, 5, rows)
    y = x > 50 if classes else x + rng.normal(size=rows)
    wild = 1 + rows // 100
    typed = np.append(x[:wild] * 100, x[wild:])
    data = rs.data.read({"x": typed, "y": y})
    assert data.X[wild:].std() == pytest.approx(1, abs=0.2)
    assert data.X.max() < 5
    assert f"{typed[:wild].min():.7g}" in data.notes[-1]


def test_a_slipped_decimal_point_is_wild_at_either_end(rng):
    x = rng.normal(100, 5, 500)
    assert first_column([x[0] * 10, x[1] / 10, *x[2:]], x).span == [x[2:].min(), x[2:].max()]


@pytest.mark.parametrize("far", [10, 1e4])
def test_a_long_tail_that_the_target_bears_out_is_kept(far, rng):
    x = rng.lognormal(size=300)
    x[0] = far * x.max()
    column = first_column(x, x * rng.lognormal(0, 0.2, 300))
    assert (column.span[1], column.scale) == (x[0], pytest.approx(x.std()))


def test_new_values_are_extrapolated_until_they_are_wild():
    encoder = rs.data.read({"x": [0, 5, 10], "y": [0.0, 2.5, 5.0]}).encoder
    model = Model(encoder, [(np.ones((1, 1)), np.zeros(1))])
    assert model.predict({"x": 30}) == pytest.approx(15)
    with pytest.warns(DataWarning, match="'x': extrapolated to '80'"):
        assert model.predict({"x": 80}) == pytest.approx(40)
    with pytest.warns(DataWarning, match="'x': took '-500', '5000' as the nearest"):
        assert model.predict({"x": [-500, 5000]}) == pytest.approx([0, 5])


def test_one_record_has_the_bins_and_cycles_of_a_row(rng, tmp_path):
    time = pd.date_range("2020", periods=3000, freq="377min")
    clock = pd.to_datetime(rng.integers(0, 1440, 3000), unit="m")
    x = np.where(rng.random(3000) < 0.1, np.nan, rng.normal(size=3000))
    y = time.hour / 4 + time.day_of_week + time.month / 2 + 5 * (clock.hour == 9)
    table = pd.DataFrame({"time": time, "clock": clock.time, "x": x, "y": y})
    encoder = rs.data.read(table, bins=5).encoder
    assert {"hour", "weekday", "month"} <= set(encoder.columns[0].cycles)
    Model(encoder, [(rng.normal(size=(encoder.width, 1)), np.zeros(1))]).save(tmp_path / "m")
    model = rs.load(tmp_path / "m")
    table.loc[0, "time"] = pd.NaT
    records = table[::60].to_dict("records")
    assert all(map(encoder.transform_record, records))
    assert np.concatenate([*map(model.predict, records)]) == pytest.approx(
        model.predict(table[::60])
    )
