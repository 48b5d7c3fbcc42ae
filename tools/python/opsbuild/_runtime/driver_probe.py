"""Prints the driver's CUDA version and each visible GPU's capability, or nothing if there is no working driver."""

from __future__ import annotations

import ctypes


def ask_driver() -> tuple[str, list[int]]:
    """Raises OSError if there is no working driver."""
    major_attribute, minor_attribute = 75, 76
    driver = ctypes.CDLL("libcuda.so.1")

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        if getattr(driver, function)(ctypes.byref(answer), *arguments) != 0:
            raise OSError(f"{function} has failed")
        return answer.value

    version = ask("cuDriverGetVersion")
    if driver.cuInit(0) != 0:
        raise OSError("cuInit has failed")
    devices = [ask("cuDeviceGet", index) for index in range(ask("cuDeviceGetCount"))]
    capabilities = [
        10 * ask("cuDeviceGetAttribute", major_attribute, device) + ask("cuDeviceGetAttribute", minor_attribute, device)
        for device in devices
    ]
    return f"{version // 1000}.{version % 1000 // 10}", capabilities


if __name__ == "__main__":
    cuda, gpus = ask_driver()
    print(f"\nopsbuild-result: {cuda}", *gpus)
