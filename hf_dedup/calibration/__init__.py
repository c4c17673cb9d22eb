"""Choose weights and thresholds from labelled pairs, and count the effect of other thresholds on a stored run."""

from hf_dedup.calibration.fitting import calibrate
from hf_dedup.calibration.outcome import Calibration
from hf_dedup.calibration.sample import draw_sample
from hf_dedup.calibration.sweeping import sweep

__all__ = ["Calibration", "calibrate", "draw_sample", "sweep"]
