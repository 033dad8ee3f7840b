"""What a compiled model costs on a microcontroller, counted in an emulator. Start at `profile.py`."""

try:
    from .profile import TARGETS, DeviceProfile, DeviceRow, profile_on_target
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] not in ("unicorn", "capstone", "elftools"):
        raise
    raise ImportError("profiling for a target needs an emulator: pip install 'minirt[device]'") from error

__all__ = ["TARGETS", "DeviceProfile", "DeviceRow", "profile_on_target"]
