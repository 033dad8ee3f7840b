"""Deciding each operator's type and each activation's coding, from what calibration saw."""
