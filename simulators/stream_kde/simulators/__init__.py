"""Seeded signals with known densities and dynamics."""

from stream_kde.simulators.effects import Effects
from stream_kde.simulators.processes import (
    Bimodal,
    Cyclic,
    OrnsteinUhlenbeck,
    Wong,
    bimodal,
    cyclic,
    diffusion,
    ornstein_uhlenbeck,
    wong,
)
from stream_kde.simulators.sensor import PROCESSES, Publication, Sensor

__all__ = [
    "PROCESSES",
    "Bimodal",
    "Cyclic",
    "Effects",
    "OrnsteinUhlenbeck",
    "Publication",
    "Sensor",
    "Wong",
    "bimodal",
    "cyclic",
    "diffusion",
    "ornstein_uhlenbeck",
    "wong",
]
