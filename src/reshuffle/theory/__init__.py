"""What the two papers prove: constants, bounds, plans, and tests of their assumptions.

Examples
--------
>>> import reshuffle as rs
>>> rs.theory.ahn_sra_bound(0.01, n=4, epochs=1, L=2, mu=1, G=1, r0=1).round(6)
array([0.961586])
"""

from reshuffle.theory._ahn_sra import AhnSraBounds, ahn_sra_bound
from reshuffle.theory._ball import radius
from reshuffle.theory._chung import chung, chung_variant
from reshuffle.theory._constants import Constants, constants
from reshuffle.theory._diagnose import Diagnosis, diagnose
from reshuffle.theory._guarantee import guarantee
from reshuffle.theory._nguyen_tran import NguyenTranBounds, network_pl, star_smoothness
from reshuffle.theory._plan import Plan, plan
from reshuffle.theory._solution import solution
from reshuffle.theory._tables import AHN_SRA_TABLE, NGUYEN_TRAN_TABLE

__all__ = [
    "AHN_SRA_TABLE",
    "NGUYEN_TRAN_TABLE",
    "AhnSraBounds",
    "Constants",
    "Diagnosis",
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
