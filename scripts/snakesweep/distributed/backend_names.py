"""The names of the collective backends. Planning imports this module, so it imports no torch."""

from typing import Literal

Backend = Literal["gloo", "nccl", "mpi"]
