"""Time networks, bursts and video on large inputs: python -m benchmarks.large WORK [WORD]...

Each row is one run in a separate process, on all cores (Linux only), with untrained weights. A WORD
selects the rows whose names contain it. The inputs are generated into the directory WORK.
"""

import shlex
import subprocess
import sys
from pathlib import Path

from benchmarks.features import measure_process
from benchmarks.tables import print_header, print_row

INPUT_SCRIPT = """
import os, pathlib, sys, isp, learned
from benchmarks.speed import create_test_image
from isp.io.video_writer import open_video_writer
os.chdir(sys.argv[1])
image = create_test_image(3000, 4000)
isp.write_image("a.png", image)
clips = ("short", 20, 1080, 1920), ("long", 200, 1080, 1920), ("small", 10, 270, 480)
for name, frame_count, height, width in clips:
    with open_video_writer(pathlib.Path(f"{name}.mp4"), None, False) as write_frame:
        for index in range(frame_count):
            write_frame(image[:height, index : index + width])
for index, frame in enumerate(isp.rgb2burst(image, seed=0).frames):
    frame.save(f"burst/{index}.dng")
learned.build("wvu").save("srgb.safetensors")
learned.build("wvu", raw=True, burst=8).save("raw.safetensors")
"""
CALL_SCRIPT = """
import time, torch, isp, learned
torch.set_grad_enabled(False)
image = isp.read_image("a.png", torch.uint8)
isp.rgb2burst(image[:, :64, :64])
start = time.perf_counter()
{statement}
print(time.perf_counter() - start)
"""
CALLS = {
    "`rgb2burst`, 12 MP": "isp.rgb2burst(image)",
    "`video2raw`, 20 frames of 1080p": "sum(1 for _ in isp.video2raw('short.mp4'))",
    "`video2raw`, 200 frames of 1080p": "sum(1 for _ in isp.video2raw('long.mp4'))",
    **{
        f"`rgb2raw`, `{name}`, 12 MP": f"isp.rgb2raw(image, learned.build('{name}'))"
        for name in ("mbispld", "mialgo", "noahtcv")
    },
}
COMMANDS = {
    "`isp models`": "models",
    "`isp synthesize`, 20 frames of 1080p": "synthesize short.mp4 -o out",
    "`isp upscale`, 10 frames to 1080p": "upscale small.mp4 --model srgb.safetensors -o out/a.mp4",
    "`isp upscale`, 8 RAW frames to 12 MP": "upscale burst --model raw.safetensors -o out/a.dng",
}


def main(work_directory, filters):
    if not work_directory.exists():
        work_directory.mkdir(parents=True)
        subprocess.run([sys.executable, "-c", INPUT_SCRIPT, work_directory], check=True)
    print_header("Workload", "Time and peak memory")
    for name in CALLS | COMMANDS:
        if filters and not any(word in name for word in filters):
            continue
        is_call = name in CALLS
        if is_call:
            command = [sys.executable, "-c", CALL_SCRIPT.format(statement=CALLS[name])]
        else:
            command = [sys.executable, "-m", "isp", *shlex.split(COMMANDS[name])]
        output_directory = work_directory / "out"
        cell = measure_process(command, work_directory, output_directory, is_self_timed=is_call)
        print_row(name, cell)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:])
