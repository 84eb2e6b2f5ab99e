import pytest


def test_ridge_on_diabetes_does_not_interpolate(cli):
    outcome = cli("diagnose", "diabetes", "--epochs", 10)
    assert "(interpolation): refuted" in outcome.out
    assert "(average PL): holds" in outcome.out


@pytest.mark.slow
def test_the_papers_network_refutes_star_smooth_convexity(cli):
    options = "--model", "mlp", "--schedule", 0.005, "--epochs", 4, "--json"
    report = cli("diagnose", "diabetes", *options).json
    assert report["mu_pl"] >= 1 and report["N"] > 0 and report["step"] == 0.005
    assert report["findings"][-1]["verdict"] == "refuted"


def test_a_run_that_diverges_is_refused(cli):
    assert "smaller step" in cli("diagnose", "diabetes", "--schedule", 10).refusal


def test_an_intercept_can_be_diagnosed(cli):
    options = "diagnose", "diabetes", "--epochs", 2, "--schedule", 0.01, "--json"
    assert cli(*options, "--intercept").json["L"] != cli(*options).json["L"]
