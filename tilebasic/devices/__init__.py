"""What a device is (`base.py`), and the devices: each turns IR into something launchable."""

DEVICE_NAMES = ("gpu", "tileir", "cpu", "reference")
