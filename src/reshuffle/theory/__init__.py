"""This package holds what the papers prove (bounds, plans, tests of assumptions), and forecasts.

Examples
--------
>>> import reshuffle as rs
>>> rs.theory.ahn_sra_bound(0.01, n=4, epochs=1, L=2, mu=1, G=1, r0=1).round(6)
array([0.961586])
"""

from reshuffle.theory.ahn_sra import AhnSraBounds, ahn_sra_bound
from reshuffle.theory.ball import radius
from reshuffle.theory.chung_lemmas import chung, chung_variant
from reshuffle.theory.diagnosis import diagnose
from reshuffle.theory.findings import Diagnosis
from reshuffle.theory.forecast import Forecast
from reshuffle.theory.guarantees import guarantee
from reshuffle.theory.nguyen_tran import NguyenTranBounds, network_pl, star_smoothness
from reshuffle.theory.optimum import solution
from reshuffle.theory.planning import Plan, plan
from reshuffle.theory.problem_constants import Constants, constants
from reshuffle.theory.tables import AHN_SRA_TABLE, NGUYEN_TRAN_TABLE

__all__ = [
    "AHN_SRA_TABLE",
    "NGUYEN_TRAN_TABLE",
    "AhnSraBounds",
    "Constants",
    "Diagnosis",
    "Forecast",
    "NguyenTranBounds",
    "Plan",
    "ahn_sra_bound",
    "chung",
    "chung_variant",
    "constants",
    "diagnose",
    "guarantee",
    "network_pl",
    "plan",
    "radius",
    "solution",
    "star_smoothness",
]
