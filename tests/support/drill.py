"""The parts of the kill drill that tests use."""

from benchmarks.reliability.drill import SCRIPT, Moment, history, kill_at, largest_difference, still_alive

__all__ = ["SCRIPT", "Moment", "history", "kill_at", "largest_difference", "still_alive"]
