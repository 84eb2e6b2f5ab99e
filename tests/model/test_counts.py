"""Counts, costs and quantiles, from a file to a saved model and its predictions."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model, metrics

import reshuffle as rs
from reshuffle.cli import main
from reshuffle.sklearn import ShuffleClassifier, ShuffleRegressor


@pytest.fixture(scope="module")
def policies():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.uniform(18, 80, 2000).round(1)})
    table["city"] = rng.choice(["no", "yes"], 2000)
    table["years"] = rng.uniform(0.1, 6, 2000).round(2)
    rate = np.exp(-table["age"] / 40) * np.where(table["city"] == "yes", 3, 1)
    return table.assign(claims=rng.poisson(rate * table["years"]))


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main([*map(str, arguments)])
    return stop.value.code, *capsys.readouterr()


def peer_means(table):
    X = np.column_stack([table["age"], table["city"] == "yes"])
    peer = linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-10)
    return peer.fit(X, table["claims"] / table["years"], table["years"]).predict(X) * table["years"]


@pytest.mark.parametrize("blocks", [[], ["--memory", "1MB"]])
def test_counts_with_an_exposure_from_fit_to_predict(policies, tmp_path, capsys, blocks):
    data, saved = tmp_path / "policies.csv", tmp_path / "model"
    policies.to_csv(data, index=False)
    options = "--loss", "poisson", "--exposure", "years", "--alpha", 1e-9, "--out", saved, *blocks
    report = json.loads(run(capsys, "fit", data, *options, "--json")[1])
    assert report["status"] == "converged"
    assert report["held_out"]["deviance"] < 0.75 * report["baseline"]["deviance"]
    factors = {item["feature"]: item["factor"] for item in report["coefficients"]}
    assert max(factors.values()) / min(v for k, v in factors.items() if "city" in k) > 2.7

    policies[["years", "city", "age"]].to_csv(data, index=False)
    predicted = np.array(run(capsys, "predict", saved, data)[1].split()[1:], dtype=float)
    assert_allclose(predicted, peer_means(policies), rtol=3e-3)
    assert_allclose(rs.load(saved).predict(policies.iloc[0].to_dict()), predicted[0])
    with pytest.raises(ValueError, match="no column 'years'"):
        rs.load(saved).predict({"age": 30, "city": "no"})
    with pytest.raises(ValueError, match="row 2 it is -1"):
        rs.load(saved).predict({"age": [30, 40], "city": ["no", "no"], "years": [1, -1]})


@pytest.mark.parametrize("power", [1.5, 2])
def test_under_an_exposure_the_rate_is_fitted_and_idle_rows_are_left_out(policies, power):
    table = policies.assign(claims=100 * (policies.claims + (power == 2)))
    table.loc[:7, ["years", "claims"]] = 0
    model = rs.fit(table, loss=f"tweedie:{power}", exposure="years", alpha=1e-9)
    used = table[8:]
    X = np.column_stack([used.age, used.city == "yes"])
    peer = linear_model.TweedieRegressor(power=power, alpha=0, solver="newton-cholesky", tol=1e-9)
    rates = peer.fit(X, used.claims / used.years, used.years).predict(X)
    assert_allclose(model.predict(table), [0] * 8 + [*rates * used.years], rtol=3e-3)
    assert model.predict(table.iloc[0].to_dict()) == 0

    report = model.report
    assert (report["rows"], next(iter(report["held_out"]))) == (1992, "deviance")
    assert report["totals"]["actual"] == pytest.approx(used.claims.sum() / 5, rel=0.15)
    assert report["totals"]["predicted"] == pytest.approx(report["totals"]["actual"], rel=0.1)


def test_a_store_of_standardised_targets_gives_a_log_link_its_own(policies, tmp_path):
    policies.to_csv(path := tmp_path / "policies.csv", index=False)
    store = rs.data.open(path, task="regression", memory="1MB")
    in_memory = rs.Linear(rs.data.read(path).X, policies["claims"], "tweedie:1.5", l2=1e-3)
    fit = rs.solve(rs.Linear(store, loss="tweedie:1.5", l2=1e-3))
    assert fit.value == pytest.approx(rs.solve(in_memory).value, rel=2e-6)


def test_each_loss_is_scored_by_its_own_error_in_the_units_of_the_target(policies):
    costs = policies.assign(claims=1e3 * (policies["claims"] + policies["years"]))
    y = costs["claims"]
    high = rs.fit(costs, loss=rs.losses.Quantile(0.9), alpha=1e-4)
    constant = metrics.mean_pinball_loss(y, np.full(2000, y.quantile(0.9)), alpha=0.9)
    assert high.report["baseline"]["pinball"] == pytest.approx(constant, rel=0.2)
    assert high.report["held_out"]["pinball"] < 0.7 * constant
    assert np.mean(y <= high.predict(costs)) == pytest.approx(0.9, abs=0.01)
    gamma = rs.fit(costs, loss="gamma", alpha=1e-4)
    deviance = metrics.mean_gamma_deviance(y, gamma.predict(costs))
    assert gamma.report["held_out"]["deviance"] == pytest.approx(deviance, rel=0.25)


def test_small_counts_are_taken_for_classes_with_a_warning(policies):
    with pytest.warns(rs.errors.DataWarning, match="--loss poisson") as seen:
        rs.fit(policies.assign(same=1), "claims", drop="city", alpha=1)
    assert len(seen) == 1


@pytest.mark.parametrize(
    ("options", "change", "cause"),
    [
        ({"loss": "poisson"}, {"claims": -2}, "'claims' must be zero or positive.*row 8 it is -2"),
        ({"loss": "gamma", "target": "age"}, {"age": 0}, "must be positive.*row 8 it is 0"),
        (
            {"exposure": "years"},
            {"years": 0, "claims": 3},
            "'years' is 0.*row 8 it is 3",
        ),
        ({"exposure": "years", "loss": "huber"}, {}, "--exposure needs the loss poisson"),
        ({"loss": "tweedie:3"}, {}, "from 1 to 2, not 3"),
        ({"loss": "quantile:1"}, {}, "between 0 and 1, not 1"),
    ],
)
def test_bad_input_names_the_value_and_its_row(policies, options, change, cause):
    table = policies.copy()
    for name, value in change.items():
        table.loc[7, name] = value
    with pytest.raises(ValueError, match=cause):
        rs.fit(table, **options)


def test_a_target_of_all_zeros_is_refused(policies):
    with pytest.raises(ValueError, match="'claims' is 0 in every row"):
        rs.fit(policies.assign(claims=0), loss="poisson")


def test_the_estimators_take_offsets(policies):
    X, y = np.column_stack([policies["age"], policies["city"] == "yes"]), policies["claims"]
    offset = np.log(policies["years"])
    model = ShuffleRegressor("poisson", alpha=1e-9).fit(X, y, offset=offset)
    assert_allclose(model.predict(X, offset), peer_means(policies), rtol=3e-3)
    model.partial_fit(X[:50], y[:50], offset=offset[:50])
    assert_allclose(model.predict(X, offset), peer_means(policies), rtol=0.1)

    shifted = ShuffleClassifier(tol=1e-12).fit(X, y > 0, offset=np.full(2000, 3.0))
    plain = ShuffleClassifier(tol=1e-12).fit(X, y > 0)
    assert_allclose(shifted.predict_proba(X, np.full(2000, 3.0)), plain.predict_proba(X), atol=1e-5)
