"""What a device is (`base.py`), and the devices: each turns IR into something launchable."""

GPU_DEVICES = ("gpu", "tileir")
DEVICE_NAMES = (*GPU_DEVICES, "cpu", "reference")
