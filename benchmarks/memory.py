"""Read the memory use of the current process (Linux only)."""

from pathlib import Path


def read_peak_memory_gb():
    """Return the peak resident set size of the current process, in GB."""
    status = Path("/proc/self/status").read_text()
    kilobytes = int(status.split("VmHWM:")[1].split()[0])
    return kilobytes / 1e6
