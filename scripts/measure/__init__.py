"""The parts of scripts/compare and scripts/profile."""
