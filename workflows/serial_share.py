"""Measure the part of a command that more cores would not speed up, and project its time by Amdahl's law.

Usage: python workflows/serial_share.py classify scene.tif -o map.tif --train samples.tif

The serial part is the main thread's CPU time: starting up, the serial steps of the fit, ordering tiles and writing.
Some of it overlaps with the tiles' work, which favours more cores; waits for the GIL, memory and the disk do not.
"""

import sys
import time

from hemseg.cli.main import main


def measure(arguments: list[str]) -> None:
    main(["--quiet", *arguments, "--workers", "2"], standalone_mode=False)
    serial, total = time.thread_time(), time.process_time()
    print(f"CPU time: {total:.1f} s, of which {serial:.1f} s ({serial / total:.0%}) on the main thread")
    for cores in (2, 16, 64):
        seconds = serial + (total - serial) / cores
        print(f"Projected for {cores} cores: {seconds:.1f} s, {total / seconds:.1f} times as fast as one")


if __name__ == "__main__":
    measure(sys.argv[1:])
